"""Splitting a map into octave bands of spatial frequency that add up to it."""

from collections.abc import Iterator

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.dct import DCT, Blur, along_axes
from bids_brainsim.numerics.geometry import Geometry

# The wavelengths, in millimetres, of the first band and of the last, which also holds everything finer.
LONGEST, SHORTEST = 128.0, 4.0
# Local power is averaged under a Gaussian of this share of the band's wavelength, and of at least these millimetres.
WINDOW, NARROWEST = 0.28, 5.0
# On fine grids a band is held at this many points a wavelength, but at most these millimetres apart.
POINTS, COARSEST = 6, 2.0


class Band:
    """One band, on a grid that spans the same box as the `whole` and is no finer than the band needs."""

    def __init__(self, whole: DCT, number: int, last: int) -> None:
        wavelength, box = LONGEST / 2**number, whole.box
        step = min(wavelength / POINTS, COARSEST) if number < last else 0
        shape = np.rint(box.mask.shape * box.spacing / np.maximum(box.spacing, step)).astype(int).clip(1)
        grid = Geometry(np.ones(shape, bool), box.spacing * (box.mask.shape / shape))
        self._points = np.ix_(
            *((2 * np.arange(m) + 1) * n // (2 * m) for m, n in zip(shape, box.mask.shape, strict=True))
        )
        self._enlarging = [
            fine[: len(own)].T @ own for fine, own in zip(whole.matrices, DCT(grid).matrices, strict=True)
        ]
        self._is_whole = tuple(shape) == box.mask.shape
        self.mask = self.sampled(box.mask)
        self._dct = DCT(grid, wavelength / 2 if number < last else 0)
        octave = np.minimum(np.log2(np.maximum(self._dct.radial * LONGEST, 1)), last)
        self._response = np.maximum(1 - np.abs(octave - number), 0)
        self.window = Blur(grid, max(WINDOW * wavelength, NARROWEST))
        self.next_window = Blur(grid, max(WINDOW * wavelength / (2 if number < last else 1), NARROWEST))

    def of(self, coefficients: Array) -> Array:
        """This band's volume, from the whole map's coefficients. It has the energy that it has on the whole grid."""
        return self._dct.to_volume(self._dct.within(coefficients) * self._response)

    def sampled(self, volume: Array) -> Array:
        """A volume of the whole grid, at this band's points."""
        return volume if self._is_whole else volume[self._points]

    def enlarged(self, volume: Array) -> Array:
        """A volume of this band, on the whole grid."""
        return volume if self._is_whole else along_axes(volume, self._enlarging)


class Bands:
    def __init__(self, geometry: Geometry) -> None:
        self._dct = DCT(geometry)
        self.box = self._dct.box
        last = max(round(np.log2(LONGEST / max(2 * geometry.spacing.min(), SHORTEST))), 0)
        self.each = [Band(self._dct, number, last) for number in range(last + 1)]

    def split(self, values: Array) -> Iterator[Array]:
        coefficients = self._dct.of_row(values)
        return (band.of(coefficients) for band in self.each)
