"""The discrete cosine transform of masked volumes, with frequencies in cycles per millimetre."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.geometry import Geometry


def along_axes(volume: Array, matrices: Sequence[Array]) -> Array:
    """Multiply each of a volume's three axes by a matrix. At brain sizes this beats an FFT, and suits any size."""
    # Each product takes the last axis and puts it first, so three of them restore the order.
    for matrix in reversed(matrices):
        volume = (matrix @ volume.reshape(-1, volume.shape[2]).T).reshape(len(matrix), *volume.shape[:2])
    return volume


class DCT:
    """Orthonormal cosines on the mask's bounding box, down to a wavelength of `shortest` millimetres."""

    def __init__(self, geometry: Geometry, shortest: float = 0.0) -> None:
        self.box = geometry.cropped
        self.matrices, self.frequencies = [], []
        for length, spacing in zip(self.box.mask.shape, self.box.spacing, strict=True):
            frequencies = np.arange(length) / (2 * length * spacing)
            order = np.flatnonzero(frequencies * shortest <= 1)
            matrix = np.cos(np.pi * np.outer(order, np.arange(length) + 0.5) / length)
            self.matrices.append((matrix / np.linalg.norm(matrix, axis=1, keepdims=True)).astype(np.float32))
            self.frequencies.append(frequencies[order])
        self.shape = tuple(len(matrix) for matrix in self.matrices)
        self._inverses = [np.ascontiguousarray(matrix.T) for matrix in self.matrices]

    @cached_property
    def radial(self) -> Array:
        """The frequency of each coefficient."""
        return np.sqrt(sum(axis**2 for axis in np.ix_(*self.frequencies))).astype(np.float32)

    def of_volume(self, volume: Array) -> Array:
        return along_axes(volume, self.matrices)

    def to_volume(self, coefficients: Array) -> Array:
        return along_axes(coefficients, self._inverses)

    def of_row(self, row: Array) -> Array:
        return self.of_volume(self.box.volume(row))

    def to_row(self, coefficients: Array) -> Array:
        return self.to_volume(coefficients)[self.box.mask]

    def gaussian(self, sigma: float) -> Array:
        """What a Gaussian blur of `sigma` millimetres multiplies each coefficient by."""
        return np.exp(np.float32(-2 * (np.pi * sigma) ** 2) * self.radial**2)

    def within(self, coefficients: Array) -> Array:
        """Those of a finer transform's coefficients that these cosines have."""
        return coefficients[tuple(map(slice, self.shape))]


class Blur:
    """A Gaussian blur, done among the few cosines that survive it."""

    def __init__(self, geometry: Geometry, sigma: float) -> None:
        self.dct = DCT(geometry, 1.6 * sigma)
        self.response = self.dct.gaussian(sigma)

    def of_volume(self, volume: Array) -> Array:
        return self.dct.to_volume(self.dct.of_volume(volume) * self.response)

    def of_row(self, row: Array) -> Array:
        """An average over the mask alone."""
        box = self.dct.box
        values, weight = (self.of_volume(box.volume(one))[box.mask] for one in (row, np.ones_like(row)))
        return values / np.maximum(weight, np.float32(1e-3))


class Shells:
    """Cosines in `n` groups, such as shells of frequency. `index` has each one's group."""

    def __init__(self, index: Array, n: int) -> None:
        self.index, members = index, np.arange(index.size, dtype=np.int32)
        self._sums = csr_array(
            (np.ones(index.size, np.float32), (index.ravel().astype(np.int32), members)), (n, index.size)
        )

    def energies(self, coefficients: Array) -> Array:
        return (self._sums @ np.square(coefficients).ravel()).astype(np.float64)
