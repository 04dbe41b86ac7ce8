"""Pictures of maps: slices in world coordinates, which look the same however voxels are stored, and colour scales."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from bids_brainsim.arrays import Array
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.numerics.geometry import Geometry

X, Y, Z = range(3)
# For a cut across each axis: the axes that run rightwards and upwards, and what lies at its left and right.
_PLANES = {X: (Y, Z, "PA"), Y: (X, Z, "LR"), Z: (X, Y, "LR")}
# Across one cut, which keeps the page small.
MOST_PIXELS = 160
# Around the brain, as a share of its length.
MARGIN = 0.04
# Axial cuts spread at least this far, so that a small focus such as the striatum is seen with its surroundings.
LEAST_SPAN_MM = 30

HEAT = ("#000000", "#24104f", "#6b1d7a", "#b73562", "#ec6a2c", "#fbb826", "#fffbd0")
DIVERGING = ("#c8f4ff", "#42a9f5", "#2757b0", "#26262b", "#ad2f25", "#f5862c", "#fff2a8")
# A palette starts with greys, from black, for the background. The colours take the rest.
_GREYS = 49
_COLOURS = 256 - _GREYS
_LIGHTEST_GREY = 130


class Cut(NamedTuple):
    """`columns` is (height, width): the column of the cohort's matrix at each pixel, or -1."""

    label: str
    sides: str
    columns: Array


@dataclass(frozen=True, eq=False)
class Strip:
    """Cuts of one height, side by side."""

    cuts: Sequence[Cut]

    def pixels(self, values: Array) -> Array:
        """The picture of a (voxels,) map, with NaN outside the mask."""
        columns = np.hstack([cut.columns for cut in self.cuts])
        return np.where(columns < 0, np.nan, values[columns])


class Slicer:
    """Cuts with square pixels and the subject's left on the left, placed where the (voxels,) `interest` is."""

    def __init__(self, grid: Grid, geometry: Geometry, interest: Array) -> None:
        self._columns = geometry.volume(np.arange(1, len(interest) + 1, dtype=np.int32)).T - 1
        self._to_voxels = np.linalg.inv(grid.affine)[:3]
        # (3, voxels): where each voxel of the mask lies, in millimetres.
        positions = grid.affine[:3, :3] @ np.array(np.nonzero(geometry.mask)[::-1]) + grid.affine[:3, 3:]
        self._first, self._spans = positions.min(1), np.ptp(positions, axis=1)
        self._steps = np.abs(grid.affine[:3, :3]).max(1)
        self._pixel = max(grid.voxel_sizes.min(), self._spans.max() / MOST_PIXELS)
        layers = np.rint((positions - self._first[:, None]) / self._steps[:, None]).astype(int)
        self._profiles = [np.bincount(layer, interest) for layer in layers]

    def peak(self, axis: int) -> Cut:
        """The cut through the most interest."""
        smooth = np.convolve(self._profiles[axis], [1, 2, 1])[1:-1]
        return self._cut(axis, int(smooth.argmax()))

    def axial(self, count: int) -> list[Cut]:
        """Up to `count` cuts, spread evenly over the heights that hold nearly all the interest."""
        profile = self._profiles[Z]
        low, high = np.searchsorted(profile.cumsum(), np.array([0.02, 0.98]) * profile.sum())
        span = max(high - low, LEAST_SPAN_MM / self._steps[Z], count)
        layers = (low + high) / 2 + span * ((np.arange(count) + 0.5) / count - 0.5)
        return [self._cut(Z, layer) for layer in np.unique(np.floor(layers + 0.5).clip(0, len(profile) - 1))]

    def _cut(self, axis: int, layer: int) -> Cut:
        across, up, sides = _PLANES[axis]
        position = self._first[axis] + layer * self._steps[axis]
        rightwards, upwards = self._line(across, self._spans[across]), self._line(up, self._spans[[Y, Z]].max())
        points = np.ones((len(upwards), len(rightwards), 4))
        points[..., axis], points[..., across], points[..., up] = position, rightwards, upwards[::-1, None]
        voxels = np.rint(points @ self._to_voxels.T).astype(int)
        inside = ((voxels >= 0) & (voxels < self._columns.shape)).all(-1)
        columns = np.full(inside.shape, -1)
        columns[inside] = self._columns[tuple(voxels[inside].T)]
        return Cut(f"{'xyz'[axis]} = {round(position)}", sides, columns)

    def _line(self, axis: int, span: float) -> Array:
        """Pixel centres over `span` and a margin, about the mask's middle. None falls between two voxels."""
        margin = max(MARGIN * self._spans.max(), 1.5 * self._steps.max())
        count = round((span + 2 * margin) / self._pixel)
        start = round(self._spans[axis] / self._pixel / 2) - count // 2
        return self._first[axis] + (start + np.arange(count) + 0.01) * self._pixel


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
