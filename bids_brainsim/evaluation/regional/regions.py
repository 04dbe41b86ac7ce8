"""Regions of the modelled voxels, from an atlas or cut from the brain itself, and their left and right pairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix

# A cube holds this share of the brain: 2 cm across in an adult, about the size of a putamen.
CUBE_SHARE = 1 / 200
# Cubes that the brain's edge cuts to less than this share of the largest are mostly noise.
SMALLEST_CUBE = 0.25
# The brain is brighter than this share of the global mean. As in SPM, that mean leaves out what is under an eighth.
BRAIN_LEVEL, AIR_LEVEL = 0.5, 1 / 8
# The midline is x = 0 if the brain's centre is within this share of its width from there.
CENTRED = 0.05
# Two regions are a pair if each overlaps the other's mirror image most, and by this Dice coefficient.
PAIR_OVERLAP = 0.3


@dataclass(frozen=True, eq=False)
class Atlas:
    """A label for each voxel, with 0 for none, and the names that are known. `source` names it in messages."""

    labels: Array
    names: Mapping[int, str]
    source: str

    def within(self, voxels: Array) -> "Atlas":
        """The labels of the modelled `voxels` alone, of which some must have one."""
        if not self.labels[voxels].any():
            raise DataError(f"{self.source} labels none of the modelled voxels. Give an atlas in the scans' space.")
        return Atlas(self.labels[voxels], self.names, self.source)


@dataclass(frozen=True, eq=False)
class Regions:
    """`index` is (voxels,): each one's position in `names`, or -1. `pairs` is (pairs, 2): left, then right."""

    index: Array
    names: tuple[str, ...]
    pairs: Array

    def means(self, images: Array) -> Array:
        """(images, voxels) -> (images, regions), or the same for one image."""
        return (self._weights @ images.T).T

    def means_of(self, scans: ScanMatrix) -> Array:
        """(scans, regions), in one pass."""
        return np.stack(list(scans.map_rows(self.means)))

    @cached_property
    def _weights(self) -> Any:
        voxels = np.flatnonzero(self.index >= 0)
        regions = self.index[voxels]
        return csr_array((1 / np.bincount(regions)[regions], (regions, voxels)), (len(self.names), len(self.index)))


def regions_of(scans: ScanMatrix, geometry: Geometry, affine: Array | None, atlas: Atlas | None) -> Regions:
    """The regions of `atlas`, which labels the columns of `scans`, or else cubes of the brain.

    `affine` takes indices of `geometry.mask` to millimetres. Without it left is not known from right, so no regions
    are paired.
    """
    to_world = np.diag([*geometry.spacing, 1]) if affine is None else affine
    positions = to_world[:3, :3] @ np.array(np.nonzero(geometry.mask)) + to_world[:3, 3:]
    if atlas is None:
        brain = _brain(np.hypot(scans.mean, scans.sd, dtype=np.float64))
        side = (CUBE_SHARE * brain.sum() * np.prod(geometry.spacing)) ** (1 / 3)
        return _cubes(positions, brain, side, sided=affine is not None and np.ptp(positions[0, brain]) > side)
    labels, index = _numbered(atlas.labels, atlas.labels > 0)
    names = tuple(atlas.names.get(label, f"Label {label}") for label in labels.tolist())
    pairs = np.empty((0, 2), int) if affine is None else _mirror_pairs(index, positions, geometry, affine)
    return Regions(index, names, pairs)


def _brain(magnitude: Array) -> Array:
    """Leaves out the air that an unmasked scan has around the head."""
    return magnitude >= BRAIN_LEVEL * magnitude[magnitude >= AIR_LEVEL * magnitude.mean()].mean()


def _midline(x: Array) -> float:
    return 0.0 if abs(x.mean()) <= CENTRED * np.ptp(x) else float(x.mean())


def _numbered(keys: Array, included: Array) -> tuple[Array, Array]:
    """The different keys of the `included` voxels, and each voxel's position among them, or -1."""
    index = np.full(len(keys), -1)
    found, index[included] = np.unique(keys[included], return_inverse=True)
    return found, index


def _cubes(positions: Array, brain: Array, side: float, sided: bool) -> Regions:
    """Cubes of `side` millimetres. If `sided`, they are laid outwards from the midline, alike on both sides."""
    offsets = positions - positions[:, brain].mean(1, keepdims=True)
    if sided:
        offsets[0] = (positions[0] - _midline(positions[0, brain])).round(6)
        brain = brain & (offsets[0] != 0)
    right = sided & (offsets[0] > 0)
    cells = np.floor(np.array([np.abs(offsets[0]) if sided else offsets[0], *offsets[1:]]) / side + 1e-6).astype(int)
    cells -= cells.min(1, keepdims=True)
    # A left cube has an even key, and its mirror image the next one.
    keys = 2 * np.ravel_multi_index(tuple(cells), tuple(cells.max(1) + 1)) + right
    _, index = _numbered(keys, brain)
    sizes = np.bincount(index[brain])
    kept = brain & (sizes[index] >= SMALLEST_CUBE * sizes.max())
    found, index = _numbered(keys, kept)
    centres = np.array([np.bincount(index[kept], line[kept]) for line in positions]) / np.bincount(index[kept])
    decimals = 0 if side >= 5 else 1
    places = [", ".join(f"{mm:.{decimals}f}" for mm in centre) for centre in centres.T.round(decimals) + 0.0]
    sides = [("Left", "Right")[key % 2] if sided else "Cube" for key in found]
    left = np.flatnonzero((found[:-1] % 2 == 0) & (np.diff(found) == 1))
    names = tuple(f"{word} ({place})" for word, place in zip(sides, places, strict=True))
    return Regions(index, names, np.column_stack([left, left + 1]))


def _mirror_pairs(index: Array, positions: Array, geometry: Geometry, affine: Array) -> Array:
    """Pairs of regions that are each other's mirror image. One that straddles the midline is its own, and has none."""
    own, mirrored = index[index >= 0], positions[:, index >= 0]
    sizes = np.bincount(own)
    x = np.bincount(own, mirrored[0]) / sizes
    mirrored[0] = 2 * _midline(positions[0]) - mirrored[0]
    voxels = np.rint(np.linalg.solve(affine[:3, :3], mirrored - affine[:3, 3:])).astype(int)
    inside = ((voxels >= 0) & (geometry.mask.shape > voxels.T).T).all(0)
    # (regions, 1 + regions): how many voxels of each region land in no region, and in each.
    overlap = np.zeros((len(sizes), 1 + len(sizes)))
    np.add.at(overlap, (own[inside], geometry.volume(index + 1)[tuple(voxels[:, inside])]), 1)
    dice = 2 * overlap[:, 1:] / (sizes[:, None] + sizes)
    best, regions = dice.argmax(1), np.arange(len(sizes))
    left = np.flatnonzero((best[best] == regions) & (x < x[best]) & (dice[regions, best] >= PAIR_OVERLAP))
    return np.column_stack([left, best[left]])
