"""The cohort as a (scans, voxels) matrix, visited a block at a time so that it may live on disk."""

import mmap
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from math import prod
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.parallel import thread_each, thread_map

Result = TypeVar("Result")

# Fixed, so that sums run in one order whatever the threads and memory.
BLOCK_VOXELS = 4096
# Standardizing divides by no less than this share of the largest SD, so that near-constant voxels are not blown up.
RELATIVE_SD_FLOOR = np.float32(1e-3)


class Matrix(Protocol):
    """A float32 array, or anything that answers `matrix[row_numbers, column_slice]` with a new one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> Array: ...


# Makes an empty float32 matrix of a given shape.
Allocate = Callable[[tuple[int, int]], Any]


def in_memory(shape: tuple[int, ...]) -> Array:
    """A large one has pages of its own. They go back to the system when it does, and are quick to get again."""
    n_bytes = 4 * prod(shape)
    if n_bytes <= 2**18:
        return np.empty(shape, np.float32)
    # A scan is filled at once, so Linux may as well give all its pages now. A matrix gets them row by row.
    at_once = getattr(mmap, "MAP_POPULATE", 0) if len(shape) == 1 else 0
    return np.ndarray(shape, np.float32, mmap.mmap(-1, n_bytes, mmap.MAP_PRIVATE | at_once))


class ScanMatrix:
    """Some rows of a matrix. Subsets share their parent's storage and Gram matrix.

    `allocate` makes the matrices that follow from this one: on disk, if memory cannot hold it. Any that are worth
    keeping go in `derived`.
    """

    def __init__(
        self, matrix: Matrix, threads: int = 1, rows: Array | None = None, allocate: Allocate = in_memory
    ) -> None:
        self.matrix, self.threads, self.allocate = matrix, threads, allocate
        self.rows = np.arange(matrix.shape[0]) if rows is None else rows
        self.n_voxels = matrix.shape[1]
        self.derived: dict[Hashable, ScanMatrix] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, rows: Array) -> "ScanMatrix":
        part = ScanMatrix(self.matrix, self.threads, self.rows[rows], self.allocate)
        if "gram" in vars(self):
            part.gram = recentre(self.gram, rows, rows)
        return part

    def take(self, rows: Array | list[int], voxels: slice = slice(None)) -> Array:
        """A copy of some scans: (rows, voxels)."""
        return self.matrix[self.rows[rows], voxels]

    def put(self, row: int, values: Array) -> None:
        """Replace a scan, in a matrix of one's own that is still being built."""
        cast("Any", self.matrix)[int(self.rows[row])] = values

    def map_rows(self, function: Callable[[Array], Result]) -> Iterator[Result]:
        """`function` of a copy of each scan."""
        return thread_map(lambda row: function(self.take([row])[0]), range(len(self)), self.threads)

    def mapped(self, function: Callable[[Array], Array]) -> "ScanMatrix":
        """A new matrix, of `function` of each scan."""
        matrix = self.allocate((len(self), len(function(self.take([0])[0]))))

        def fill(row: int) -> None:
            matrix[row] = function(self.take([row])[0])

        thread_each(fill, range(len(self)), self.threads)
        return ScanMatrix(matrix, self.threads, allocate=self.allocate)

    def at(self, voxels: Array) -> Array:
        """A few voxels of every scan."""
        return np.stack(list(self.map_rows(lambda scan: scan[voxels])))

    def map_blocks(self, function: Callable[[Array, slice], Result]) -> Iterator[Result]:
        """`function(block, voxels)` for each block of voxels. The block is a copy, free to be changed."""
        blocks = (slice(start, start + BLOCK_VOXELS) for start in range(0, self.n_voxels, BLOCK_VOXELS))
        return thread_map(lambda voxels: function(self.matrix[self.rows, voxels], voxels), blocks, self.threads)

    def per_voxel(self, function: Callable[[Array, slice], Array], n_maps: int) -> Array:
        """The (n_maps, voxels) array that `function(block, voxels)` gives block by block."""
        maps = np.empty((n_maps, self.n_voxels), np.float32)
        for _ in self.map_blocks(lambda block, voxels: np.copyto(maps[:, voxels], function(block, voxels))):
            pass
        return maps

    def summed(self, function: Callable[[Array, slice], Array]) -> Array:
        """The sum over blocks of `function(block, voxels)`, in double precision."""
        parts = self.map_blocks(function)
        total = next(parts).astype(np.float64)
        for part in parts:
            total += part
        return total

    @cached_property
    def mean(self) -> Array:
        return self.per_voxel(lambda block, _: _mean(block), 1)[0]

    @cached_property
    def sd(self) -> Array:
        return self.per_voxel(_about(self.mean, lambda block, _: np.sqrt(np.square(block, out=block).mean(0))), 1)[0]

    @cached_property
    def gram(self) -> Array:
        """Inner products of the centred scans: (scans, scans)."""
        return self.summed(_about(self.mean, lambda block, _: block @ block.T))

    def combine(self, weights: Array) -> Array:
        """Weighted sums of the centred scans: (maps, scans) -> (maps, voxels)."""
        single = weights.astype(np.float32)
        return self.per_voxel(_about(self.mean, lambda block, _: single @ block), len(weights))

    def project(self, maps: Array, origin: Array) -> Array:
        """Inner products of the scans, less `origin`, with `maps`: (scans, maps)."""
        return self.summed(_about(origin, lambda block, voxels: block @ maps[:, voxels].T))

    def standardized(self, sd: Array) -> "ScanMatrix":
        """Divided by `sd`, voxel by voxel."""
        weights = 1 / np.maximum(sd, RELATIVE_SD_FLOOR * sd.max())
        return self.adjusted(lambda block, _, voxels: np.multiply(block, weights[voxels], out=block))

    def adjusted(self, adjust: Callable[[Array, Array, slice], Array]) -> "ScanMatrix":
        """These scans as changed by `adjust(block, rows, voxels)`, without a second copy of them."""
        return ScanMatrix(_Adjusted(self, adjust), self.threads, allocate=self.allocate)


class _Adjusted:
    def __init__(self, scans: ScanMatrix, adjust: Callable[[Array, Array, slice], Array]) -> None:
        self.scans, self.adjust = scans, adjust
        self.shape = (len(scans), scans.n_voxels)

    def __getitem__(self, index: tuple[Array, slice]) -> Array:
        return self.adjust(self.scans.take(*index), *index)


def _about(origin: Array, function: Callable[[Array, slice], Array]) -> Callable[[Array, slice], Array]:
    """`function`, given each block less its part of `origin`."""
    return lambda block, voxels: function(np.subtract(block, origin[voxels], out=block), voxels)


def _mean(block: Array) -> Array:
    return block.mean(0, dtype=np.float64).astype(np.float32)


def centre(block: Array) -> Array:
    """Subtract each voxel's mean, in place."""
    block -= _mean(block)
    return block


def mean_weights(labels: Array, n_classes: int) -> Array:
    """The (classes, scans) weights that average each class."""
    members = labels == np.arange(n_classes)[:, None]
    return members / np.maximum(members.sum(1, keepdims=True), 1)


def recentre(gram: Array, rows: Array, training: Array) -> Array:
    """Inner products of `rows` with `training`, both centred on the mean of `training`: (rows, training).

    With that mean m, <x - m, y - m> = <x, y> - <x, m> - <m, y> + <m, m>, and each term is a mean of `gram`'s entries.
    scikit-learn's `KernelCenterer` does the same, but takes a second to import, and 7 times as long on a small fold.
    """
    columns = gram.take(training, 1)
    within, block = columns[training].mean(0), columns[rows]
    block -= block.mean(1, keepdims=True)
    block -= within - within.mean()
    return block


def energy_about(gram: Array, rows: Array, training: Array) -> Array:
    """Squared distances of `rows` from the mean m of `training`, as <x, x> - 2 <x, m> + <m, m>: (rows,)."""
    return gram[rows, rows] - 2 * gram[np.ix_(rows, training)].mean(1) + gram[np.ix_(training, training)].mean()


def squared_distances(gram: Array) -> Array:
    """Between all scans, as <x, x> + <y, y> - 2 <x, y>: (scans, scans)."""
    energy = gram.diagonal()
    return np.maximum(energy[:, None] + energy - 2 * gram, 0)
