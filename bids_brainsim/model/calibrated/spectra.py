"""Power spectra: measuring a scan's energy by band, imposing it, and drawing random fields."""

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.model.cosines import Cosines, along_axes
from bids_brainsim.model.training import Geometry

N_SHELLS = 48
N_LEVELS = 7
LONGEST_MM = 100


class Shells:
    """Thin shells of frequency, even on a log scale, and the overlapping bands whose log energies are `levels`."""

    def __init__(self, geometry: Geometry) -> None:
        self.cosines = Cosines(geometry)
        cycles = np.maximum(self.cosines.radial * LONGEST_MM, 1)
        self.index = np.rint(np.log(cycles) / np.log(max(cycles.max(), 2)) * (N_SHELLS - 1)).astype(np.intp)
        band = np.interp(np.arange(N_SHELLS) / (N_SHELLS - 1), (0.08, 0.92), (0, N_LEVELS - 1))
        self._bands = np.maximum(1 - np.abs(band - np.arange(N_LEVELS)[:, None]), 0)

    def sums(self, power: Array) -> Array:
        return np.bincount(self.index.ravel(), power.ravel(), N_SHELLS)

    def levels(self, sums: Array) -> Array:
        return np.log(self._bands @ sums / self.index.size + 1e-14)

    def with_levels(self, row: Array, levels: Array) -> Array:
        """`row` under the smooth filter that gives it these levels."""
        coefficients = self.cosines.of_row(row)
        sums, change = self.sums(np.square(coefficients)), np.zeros(N_LEVELS)
        for _ in range(8):
            change = np.clip(change + levels - self.levels(sums * np.exp(change @ self._bands)), -12, 6)
        coefficients *= np.exp(0.5 * change @ self._bands).astype(np.float32).take(self.index)
        return self.cosines.to_row(coefficients)

    def trend(self, power: Array) -> Array:
        """The mean of each coefficient's shell."""
        counts = np.maximum(np.bincount(self.index.ravel(), minlength=N_SHELLS), 1)
        return (self.sums(power) / counts + 1e-20).astype(np.float32)[self.index]

    def smoothed(self, power: Array, width: float) -> Array:
        """Averaged over `width` neighbours of the same parity, which keeps any mirror symmetry of the scans."""
        trend = self.trend(power)
        ratio = power / trend
        for corner in np.ndindex(2, 2, 2):
            part = ratio[tuple(slice(start, None, 2) for start in corner)]
            part[:] = ndimage.gaussian_filter(part, width)
        return ratio * trend


class Field:
    """A Gaussian random field of unit variance, with `amplitudes` on the cosines down to `shortest` millimetres."""

    def __init__(self, geometry: Geometry, shortest: float, amplitudes: Array) -> None:
        self.cosines = Cosines(geometry, shortest)
        self.amplitudes = self.cosines.within(amplitudes) / amplitudes.max()
        # Cosines pile up at the faces of the box, and along a plane of symmetry.
        variance = along_axes(self.amplitudes**2, [np.square(matrix.T) for matrix in self.cosines.matrices])
        self._per_sd = 1 / np.sqrt(variance[self.cosines.box.mask] + np.float32(1e-20))

    @classmethod
    def smooth(cls, geometry: Geometry, length: float) -> "Field":
        """With a Gaussian correlation whose SD is `length` millimetres."""
        return cls(geometry, 1.3 * length, Cosines(geometry, 1.3 * length).gaussian(length / np.sqrt(2)))

    def draw(self, rng: np.random.Generator) -> Array:
        coefficients = rng.standard_normal(self.amplitudes.shape, np.float32)
        row = self.cosines.to_row(np.multiply(coefficients, self.amplitudes, out=coefficients))
        return np.multiply(row, self._per_sd, out=row)
