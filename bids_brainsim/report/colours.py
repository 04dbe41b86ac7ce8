"""Colour scales, and the palette images that they make."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from bids_brainsim.arrays import Array

HEAT = ("#000000", "#24104f", "#6b1d7a", "#b73562", "#ec6a2c", "#fbb826", "#fffbd0")
DIVERGING = ("#c8f4ff", "#42a9f5", "#2757b0", "#26262b", "#ad2f25", "#f5862c", "#fff2a8")
# A palette starts with greys, from black, for the background. The colours take the rest.
_GREYS = 49
_COLOURS = 256 - _GREYS
_LIGHTEST_GREY = 130


@dataclass(frozen=True)
class Scale:
    """From 0 to `limit`, or if `signed` from -`limit`."""

    limit: float
    signed: bool
    units: str

    @classmethod
    def fitting(cls, maps: Iterable[Array], signed: bool, units: str) -> "Scale":
        """One scale for all the `maps`, which saturates only their most extreme pixels."""
        return cls(float(f"{max(map(extent, maps)):.2g}"), signed, units)

    @property
    def stops(self) -> tuple[str, ...]:
        return DIVERGING if self.signed else HEAT

    @property
    def lowest(self) -> float:
        return -self.limit if self.signed else 0

    def image(self, pixels: Array, backdrop: Array | None = None) -> str:
        """A PNG data URI. Where a pixel is NaN, it shows the `backdrop` in grey, or black."""
        shares = np.clip((pixels - self.lowest) / (self.limit - self.lowest), 0, 1)
        greys = 0 if backdrop is None else np.nan_to_num(np.clip(backdrop, 0, 1)) * (_GREYS - 1)
        indices = np.where(np.isnan(pixels), greys, _GREYS + shares * (_COLOURS - 1))
        return "data:image/png;base64," + base64.b64encode(_png(indices.round(), self._palette())).decode()

    def _palette(self) -> Array:
        stops = np.array([list(bytes.fromhex(stop[1:])) for stop in self.stops])
        positions = np.linspace(0, len(stops) - 1, _COLOURS)
        colours = np.column_stack([np.interp(positions, range(len(stops)), channel) for channel in stops.T])
        return np.vstack([np.linspace([0] * 3, [_LIGHTEST_GREY] * 3, _GREYS), colours]).round()


def extent(values: Array) -> float:
    """Nearly the largest magnitude, and never 0."""
    sizes = np.abs(values[np.isfinite(values)])
    return float(np.quantile(sizes, 0.999) or sizes.max()) if sizes.any() else 1.0


def _png(indices: Array, palette: Array) -> bytes:
    image, file = Image.fromarray(indices.astype(np.uint8)), io.BytesIO()
    image.putpalette(palette.astype(np.uint8).tobytes())
    image.save(file, "PNG")
    return file.getvalue()
