"""What is learned about a cohort while its scans are read: where they have values, and so the mask."""

from dataclasses import dataclass, field

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.numerics.geometry import Geometry


@dataclass(eq=False)
class Coverage:
    """For each class, how many scans are non-zero at each voxel, and how many did not measure it."""

    counts: dict[str, Array] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    absent: dict[str, Array] = field(default_factory=dict)

    def add(self, label: str, present: Array) -> None:
        if label not in self.counts:
            self.counts[label], self.sizes[label] = np.zeros(len(present), np.uint32), 0
        self.counts[label] += present
        self.sizes[label] += 1

    def remove(self, label: str, present: Array) -> None:
        self.counts[label] -= present
        self.sizes[label] -= 1

    def abstain(self, label: str, present: Array, hole: Array) -> None:
        """Take back what a scan that was added says within its hole."""
        self.counts[label] -= present & hole
        self.absent[label] = self.absent.get(label, np.uint32(0)) + hole

    def total(self) -> Array:
        return np.add.reduce(list(self.counts.values()))

    def mask(self) -> Array:
        """The voxels that are non-zero in at least half of some class's scans that measured them."""
        halves = (np.maximum(self.sizes[label] - self.absent.get(label, 0), 1) for label in self.counts)
        mask = np.any([2 * counts >= size for counts, size in zip(self.counts.values(), halves, strict=True)], axis=0)
        if not mask.any():
            raise DataError("No voxel is non-zero in half the scans of any class. Check that they are registered.")
        return mask


def geometry_of(mask: Array, grid: Grid) -> Geometry:
    """The geometry of a flat mask. Its axes are the grid's reversed, as NIfTI stores the first axis fastest."""
    return Geometry(mask.reshape(grid.shape[::-1]), grid.voxel_sizes[::-1].round(3))


def whole_grid(grid: Grid) -> Geometry:
    """The geometry of a flat image."""
    return geometry_of(np.ones(grid.n_voxels, bool), grid)
