"""Voxel grids, and whether two of them are the same."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import nibabel as nib
import numpy as np

from bids_brainsim.arrays import Array

# Grids are equal when no voxel centre moves by more than this fraction of a voxel.
ROUNDING = 0.02
# NIfTI's code for a space that is aligned to another image.
ALIGNED = 2
_UNTURNED = np.array([[0.0, 1], [1, 1], [2, 1]])


@dataclass(frozen=True, eq=False)
class Grid:
    """A shape, a voxel-to-millimetre affine, and the NIfTI code of the space that it maps to."""

    shape: tuple[int, ...]
    affine: Array
    code: int = ALIGNED

    @property
    def n_voxels(self) -> int:
        return prod(self.shape)

    @property
    def voxel_sizes(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def __str__(self) -> str:
        sizes = "x".join(f"{size:.4g}" for size in self.voxel_sizes)
        origin = ", ".join(f"{position:.5g}" for position in self.affine[:3, 3])
        axes = "".join(nib.aff2axcodes(self.affine))
        return f"{'x'.join(map(str, self.shape))} voxels of {sizes} mm, {axes}, from ({origin})"

    def reorientation_to(self, other: "Grid") -> Array | None:
        """The axis swaps and flips that turn this grid into `other`, or None if it is really another grid."""
        if self.shape == other.shape and np.array_equal(self.affine, other.affine):
            return _UNTURNED
        # solve() gives the (4, 4) map from these voxels to the other's. Once turned, compare the (4, 8) corners in mm.
        orientation = nib.io_orientation(np.linalg.solve(other.affine, self.affine))
        if tuple(self.shape[axis] for axis in np.argsort(orientation[:, 0])) != other.shape:
            return None
        affine = self.affine @ nib.orientations.inv_ornt_aff(orientation, self.shape)
        corners = np.array(list(product(*((0, n - 1) for n in other.shape), [1]))).T
        moved = np.linalg.norm((affine - other.affine) @ corners, axis=0).max()
        return orientation if moved <= ROUNDING * other.voxel_sizes.min() else None

    def key(self) -> tuple[object, ...]:
        """Equal for grids that are identical to the last digit."""
        return self.shape, tuple(self.affine.ravel().tolist()), self.code


def commonest_grid(grids: Sequence[Grid]) -> Grid:
    """The grid that most images are stored on; the first of them on a tie."""
    by_key = {grid.key(): grid for grid in grids}
    exact = Counter(grid.key() for grid in grids)

    def support(candidate: Grid) -> tuple[int, int]:
        """How many images can be turned onto it, and how many need no turning."""
        turns = [(by_key[key].reorientation_to(candidate), count) for key, count in exact.items()]
        fitting = [(turn, count) for turn, count in turns if turn is not None]
        return sum(n for _, n in fitting), sum(n for turn, n in fitting if np.array_equal(turn, _UNTURNED))

    # Rounding can give every image an affine of its own, so the leading candidates also count their near equals.
    return max((by_key[key] for key, _ in exact.most_common(5)), key=support)


def public_grid(grids: Sequence[Grid]) -> Grid:
    """The commonest grid. If few images have its very digits, which would tell whose header it is, they are rounded."""
    grid = commonest_grid(grids)
    if 4 * sum(other.key() == grid.key() for other in grids) >= len(grids):
        return grid
    turns = ((other, other.reorientation_to(grid)) for other in grids)
    alike = [other.affine for other, turn in turns if turn is not None and np.array_equal(turn, _UNTURNED)]
    # Each column keeps the decimals that hold every voxel to within a quarter of the tolerance.
    steps = ROUNDING * grid.voxel_sizes.min() / 8 / np.r_[grid.shape, 1]
    scales = 10 ** np.ceil(-np.log10(steps))
    return replace(grid, affine=np.round(np.median(alike, axis=0) * scales) / scales + 0.0)
