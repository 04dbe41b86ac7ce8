"""Power spectra: measuring a scan's energy by band, imposing it, and drawing random fields."""

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.dct import DCT, along_axes
from bids_brainsim.numerics.geometry import Geometry

N_SHELLS = 48
N_LEVELS = 7
LONGEST_MM, SHORTEST_MM = 100, 8


def shells_of(dct: DCT) -> Array:
    """Each coefficient's shell of frequency. Shells are even on a log scale."""
    cycles = np.maximum(dct.radial * LONGEST_MM, 1)
    return np.rint(np.log(cycles) / np.log(max(cycles.max(), 2)) * (N_SHELLS - 1)).astype(np.intp)


class Levels:
    """The log energies of a scan in overlapping bands. All that is finer than SHORTEST_MM counts to the last."""

    def __init__(self, geometry: Geometry) -> None:
        self._dct = DCT(geometry, SHORTEST_MM)
        self._shells, self._n_voxels = shells_of(self._dct), self._dct.box.mask.size
        band = np.interp(np.arange(N_SHELLS) / (N_SHELLS - 1), (0.08, 0.92), (0, N_LEVELS - 1))
        self._bands = np.maximum(1 - np.abs(band - np.arange(N_LEVELS)[:, None]), 0)

    def of(self, row: Array, coefficients: Array) -> Array:
        """Given the row's `coefficients` on these cosines, or on finer ones."""
        return self._levels(self._sums(row, self._dct.within(coefficients)))

    def imposed(self, row: Array, levels: Array) -> Array:
        """`row` under the smooth filter that gives it these levels."""
        coefficients = self._dct.of_row(row)
        sums, change = self._sums(row, coefficients), np.zeros(N_LEVELS)
        for _ in range(8):
            change = np.clip(change + levels - self._levels(sums * np.exp(change @ self._bands)), -12, 6)
        gains = np.exp(0.5 * change @ self._bands).astype(np.float32)
        coefficients *= (gains - gains[-1]).take(self._shells)
        return self._dct.to_row(coefficients) + gains[-1] * row

    def _sums(self, row: Array, coefficients: Array) -> Array:
        sums = np.bincount(self._shells.ravel(), np.square(coefficients).ravel(), N_SHELLS)
        if coefficients.size < self._n_voxels:
            sums[-1] += max(np.square(row).sum(dtype=np.float64) - sums.sum(), 0)
        return sums

    def _levels(self, sums: Array) -> Array:
        return np.log(self._bands @ sums / self._n_voxels + 1e-14)


def radial_trend(power: Array, dct: DCT) -> Array:
    """The mean of each coefficient's shell."""
    shells = shells_of(dct)
    means = np.bincount(shells.ravel(), power.ravel()) / np.maximum(np.bincount(shells.ravel()), 1)
    return (means + 1e-20).astype(np.float32)[shells]


def smoothed(power: Array, dct: DCT, width: float) -> Array:
    """Averaged over `width` neighbours of the same parity, which keeps any mirror symmetry of the scans."""
    trend = radial_trend(power, dct)
    ratio = power / trend
    for corner in np.ndindex(2, 2, 2):
        part = ratio[tuple(slice(start, None, 2) for start in corner)]
        part[:] = ndimage.gaussian_filter(part, width)
    return ratio * trend


class Field:
    """A Gaussian random field of unit variance, with `amplitudes` on the cosines down to `shortest` millimetres."""

    def __init__(self, geometry: Geometry, shortest: float, amplitudes: Array) -> None:
        self.dct = DCT(geometry, shortest)
        self.amplitudes = self.dct.within(amplitudes) / (amplitudes.max() or 1)
        # Cosines pile up at the faces of the box, and along a plane of symmetry.
        variance = along_axes(self.amplitudes**2, [np.square(matrix.T) for matrix in self.dct.matrices])
        self._per_sd = 1 / np.sqrt(variance[self.dct.box.mask] + np.float32(1e-20))

    @classmethod
    def smooth(cls, geometry: Geometry, length: float) -> "Field":
        """With a Gaussian correlation whose SD is `length` millimetres."""
        return cls(geometry, 1.3 * length, DCT(geometry, 1.3 * length).gaussian(length / np.sqrt(2)))

    def draw(self, rng: np.random.Generator) -> Array:
        coefficients = rng.standard_normal(self.amplitudes.shape, np.float32)
        row = self.dct.to_row(np.multiply(coefficients, self.amplitudes, out=coefficients))
        return np.multiply(row, self._per_sd, out=row)
