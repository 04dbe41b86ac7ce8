"""What is learned about a cohort while its scans are read: the mask, and which scans look wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import centre, squared_distances

# With fewer non-zero voxels in the sample, different images can be multiples of one another.
FEWEST_COMPARED = 8


@dataclass(eq=False)
class Coverage:
    """For each class, how many scans are non-zero at each voxel."""

    counts: dict[str, Array] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)

    def add(self, label: str, present: Array) -> None:
        if label not in self.counts:
            self.counts[label], self.sizes[label] = np.zeros(len(present), np.uint32), 0
        self.counts[label] += present
        self.sizes[label] += 1

    def mask(self) -> Array:
        """The voxels that are non-zero in at least half the scans of some class."""
        mask = np.any([2 * counts >= self.sizes[label] for label, counts in self.counts.items()], axis=0)
        if not mask.any():
            raise DataError("No voxel is non-zero in half the scans of any class. Check that they are registered.")
        return mask


def geometry_of(mask: Array, grid: Grid) -> Geometry:
    """The geometry of a flat mask. Its axes are the grid's reversed, as NIfTI stores the first axis fastest."""
    return Geometry(mask.reshape(grid.shape[::-1]), grid.voxel_sizes[::-1].round(3))


def duplicates(samples: Array) -> list[tuple[int, int]]:
    """(later, earlier) rows that hold the same image, whatever its scale or stored type."""
    norms = np.linalg.norm(samples.astype(np.float64), axis=1, keepdims=True)
    unit = (samples / np.maximum(norms, 1e-300)).astype(np.float32)
    distances = squared_distances(centre(unit) @ unit.T)
    same = distances <= min(1e-7 + 1e-5 * distances.mean(), 1e-12 + 1e-3 * distances.mean())
    same &= (np.count_nonzero(samples, axis=1)[:, None] >= FEWEST_COMPARED) & np.tri(len(same), k=-1, dtype=bool)
    return [(int(later), int(same[later].argmax())) for later in np.flatnonzero(same.any(1))]


def poorly_correlated(samples: Array, names: Sequence[str]) -> list[str]:
    """A sentence on each scan that follows the others' mean much less closely than is usual."""
    unit = samples - samples.mean(1, keepdims=True)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-30)
    total = unit.sum(0)
    with_total = unit @ total
    correlation = (with_total - 1) / np.sqrt(np.maximum(total @ total - 2 * with_total + 1, 1e-12))
    usual = np.median(correlation)
    spread = 1.4826 * np.median(np.abs(correlation - usual))
    return [
        f"{names[row]} correlates poorly with the cohort (r = {correlation[row]:.2f}, usually {usual:.2f}). "
        "Check its registration."
        for row in np.flatnonzero(correlation < usual - max(0.05, 6 * spread)).tolist()
    ]
