"""The cohort's (scans, voxels) matrix, in memory or in a file that has no name."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.io.nifti.packed import PackedVolume
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.parallel import thread_each


class DiskMatrix:
    """A float32 matrix read and written by system calls, so that it counts towards no limit on memory.

    The file is never linked into a folder, so it goes when the process does, however that ends.
    """

    def __init__(self, shape: tuple[int, int], folder: Path) -> None:
        self.shape = shape
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __setitem__(self, row: int, values: Array) -> None:
        write_at(self._file.fileno(), values.data, 4 * row * self.shape[1])

    def __getitem__(self, index: tuple[Array, slice]) -> Array:
        rows, columns = index
        start, stop, _ = columns.indices(self.shape[1])
        block = np.empty((len(rows), stop - start), np.float32)
        descriptor = self._file.fileno()
        for target, offset in zip(block, (4 * (rows * self.shape[1] + start)).tolist(), strict=True):
            os.preadv(descriptor, [target.data], offset)
        return block


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    """Write all of `data`. One call may stop short, as it does just before a disk is full."""
    rest = memoryview(data).cast("B")
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[written:], offset + written


def stack(
    volume: Callable[[int], PackedVolume], n_scans: int, mask: Array, threads: int, spill: Path | None = None
) -> tuple[ScanMatrix, bool]:
    """The masked volumes as one matrix, kept in the folder `spill` if given; and whether none is negative."""
    shape = (n_scans, int(mask.sum()))
    matrix = DiskMatrix(shape, spill) if spill else np.empty(shape, np.float32)
    mask_bits = np.packbits(mask)
    lowest = np.empty(n_scans)

    def fill(row: int) -> None:
        packed = volume(row)
        values = packed.values if np.array_equal(packed.bits, mask_bits) else packed.unpack(len(mask))[mask]
        matrix[row], lowest[row] = values, values.min()

    thread_each(fill, range(n_scans), threads)
    return ScanMatrix(matrix, threads), bool(lowest.min() >= 0)
