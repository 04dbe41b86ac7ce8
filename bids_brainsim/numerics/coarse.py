"""Smooth maps on a coarse grid, where blurring and mirroring them cost little."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.dct import DCT, along_axes
from bids_brainsim.numerics.geometry import Geometry


class CoarseGrid:
    """The mask's bounding box, at points about `step` millimetres apart. Every operation is one matrix an axis."""

    def __init__(self, geometry: Geometry, step: float) -> None:
        fine = DCT(geometry)
        self.box = box = fine.box
        points = box.coarsened(step)
        self.shape, self.spacing, self._dct = points.mask.shape, points.spacing, DCT(points)
        # (coarse, fine): to the coarse cosines and back. The root of the lengths' ratio keeps values as they are.
        pairs = [own.T @ whole[: len(own)] for own, whole in zip(self._dct.matrices, fine.matrices, strict=True)]
        self._reducing = [pair * np.float32(np.sqrt(np.divide(*pair.shape))) for pair in pairs]
        self._enlarging = [pair.T / np.float32(np.sqrt(np.divide(*pair.shape))) for pair in pairs]
        self._blurs: dict[float, list[Array]] = {}

    def reduce(self, row: Array) -> Array:
        return self.reduce_volume(self.box.volume(row))

    def reduce_volume(self, volume: Array) -> Array:
        return along_axes(volume, self._reducing)

    def enlarge(self, volume: Array) -> Array:
        return along_axes(volume.astype(np.float32, copy=False), self._enlarging)[self.box.mask]

    def blur(self, volume: Array, sigma: float) -> Array:
        if sigma not in self._blurs:
            responses = (np.exp(-2 * (np.pi * sigma * axis) ** 2, dtype=np.float32) for axis in self._dct.frequencies)
            pairs = zip(self._dct.matrices, responses, strict=True)
            self._blurs[sigma] = [matrix.T * response @ matrix for matrix, response in pairs]
        return along_axes(volume, self._blurs[sigma])


class Midline:
    """The plane about which the (voxels,) `weights` are most nearly symmetric."""

    def __init__(self, grid: CoarseGrid, weights: Array) -> None:
        self._grid, volume = grid, grid.reduce(weights)
        self._centres = [_centre(volume, axis) for axis in range(3)]
        self.axis = min(
            range(3), key=lambda axis: (volume.shape[axis] == 1, np.abs(volume - self._across(volume, axis)).sum())
        )

    def mirrored(self, volume: Array) -> Array:
        """A volume of the coarse grid, as seen in the mirror."""
        return self._across(volume, self.axis)

    @property
    def position(self) -> float:
        """Along its `axis`, in millimetres from the face of the box."""
        return float((self._centres[self.axis] + 0.5) * self._grid.spacing[self.axis])

    def distances(self) -> Array:
        """Each voxel's signed distance from the plane, in millimetres."""
        box, axis = self._grid.box, self.axis
        positions = (np.nonzero(box.mask)[axis] + 0.5) * box.spacing[axis]
        return (positions - self.position).astype(np.float32)

    def _across(self, volume: Array, axis: int) -> Array:
        points = np.arange(volume.shape[axis])
        opposite = np.clip(2 * self._centres[axis] - points, 0, points[-1])
        interpolation = np.maximum(1 - np.abs(opposite[:, None] - points), 0).astype(np.float32)
        return np.moveaxis(np.tensordot(interpolation, volume, (1, axis)), 0, axis)


def _centre(volume: Array, axis: int) -> float:
    """The centre of mass along an axis, to the nearest half point, so that mirroring is exact and does not blur."""
    profile = np.moveaxis(volume, axis, 0).sum((1, 2), dtype=np.float64)
    return round(2 * float(profile @ np.arange(len(profile)) / profile.sum())) / 2
