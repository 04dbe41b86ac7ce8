"""Where the columns of a matrix lie in space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.state import stored

FWHM_PER_SD = 2.3548


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where a matrix's columns lie: they are `volume[mask]`, with `spacing` millimetres along each axis."""

    mask: Array = stored("mask", "z y x", dtype="b")
    spacing: Array = stored("spacing", "3")

    def volume(self, row: Array) -> Array:
        volume = np.zeros(self.mask.shape, row.dtype)
        volume[self.mask] = row
        return volume

    def scaled(self, factor: float) -> "Geometry":
        return Geometry(self.mask, self.spacing * factor)

    def radius_of_gyration(self, weights: Array) -> float:
        """The root mean square distance of the (voxels,) `weights` from their centre, in millimetres."""
        volume, variance = self.volume(weights), 0.0
        for axis, spacing in enumerate(self.spacing):
            profile = np.moveaxis(volume, axis, 0).sum((1, 2), dtype=np.float64)
            variance += float(np.cov(np.arange(len(profile)) * spacing, aweights=profile + 1e-300, bias=True))
        return variance**0.5

    @cached_property
    def nearest_columns(self) -> Array:
        """A volume of each voxel's column, or outside the mask that of the nearest voxel inside."""
        nearest = ndimage.distance_transform_edt(~self.mask, self.spacing, return_distances=False, return_indices=True)
        return self.volume(np.arange(self.mask.sum()))[tuple(nearest)]

    def coarsened(self, step: float) -> "Geometry":
        """A whole grid over the same box, with points about `step` millimetres apart, or as they are if further."""
        shape = np.rint(self.mask.shape * self.spacing / np.maximum(self.spacing, step)).astype(int).clip(1)
        return Geometry(np.ones(shape, bool), self.spacing * (self.mask.shape / shape))

    @cached_property
    def cropped(self) -> "Geometry":
        """The same columns, in the smallest box that holds them."""
        occupied = (np.flatnonzero(self.mask.any(others)) for others in ((1, 2), (0, 2), (0, 1)))
        return Geometry(self.mask[tuple(slice(line[0], line[-1] + 1) for line in occupied)].copy(), self.spacing)


def nearest_samples(volume: Array, shape: tuple[int, ...]) -> Array:
    """A volume's nearest values at the points of another grid, of this shape, over the same box."""
    return volume[np.ix_(*((2 * np.arange(m) + 1) * n // (2 * m) for m, n in zip(shape, volume.shape, strict=True)))]
