"""Volumes kept without their background, and the cohort's matrix that is stacked from them."""

import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.writing import as_image
from bids_brainsim.numerics.matrix import Allocate, ScanMatrix, in_memory
from bids_brainsim.parallel import thread_each

_BITS_SET = np.array([byte.bit_count() for byte in range(256)], np.uint8)


@dataclass(frozen=True, eq=False)
class PackedVolume:
    """One bit for each voxel of the grid, and the values of those whose bit is set."""

    bits: Array
    values: Array

    @classmethod
    def of(cls, flat: Array) -> "PackedVolume":
        present = flat != 0
        values = in_memory((int(np.count_nonzero(present)),))
        values[:] = flat[present]
        return cls(np.packbits(present), values)

    def present(self, n_voxels: int) -> Array:
        return np.unpackbits(self.bits, count=n_voxels).view(bool)

    def unpack(self, n_voxels: int) -> Array:
        flat = np.zeros(n_voxels, np.float32)
        flat[self.present(n_voxels)] = self.values
        return flat

    def at(self, voxels: Array) -> Array:
        """The values of a few voxels, without unpacking the rest."""
        byte, bit = np.divmod(voxels, 8)
        before = np.cumsum(_BITS_SET.take(self.bits), dtype=np.int32)[byte] - _BITS_SET[self.bits[byte] & (255 >> bit)]
        return np.where(self.bits[byte] & (128 >> bit), self.values.take(before, mode="clip"), np.float32(0))

    def split(self, mask: Array, blank: "PackedVolume") -> tuple["PackedVolume", "PackedVolume"]:
        """The voxels of a flat mask, zeros included; and the rest, which is `blank` if there is none."""
        bits = np.packbits(mask)
        if np.array_equal(bits, self.bits):
            return self, blank
        flat = self.unpack(len(mask))
        inside = PackedVolume(bits, flat[mask])
        if not (self.bits & ~bits).any():
            return inside, blank
        flat[mask] = 0
        return inside, PackedVolume.of(flat)


def lazy_images(volumes: Iterable[Any], grid: Grid) -> list[nib.Nifti1Image]:
    """nibabel images that, like those loaded from a file, `unpack` their volume when asked."""
    header = as_image(np.broadcast_to(np.float32(0), grid.shape), grid).header
    return [nib.Nifti1Image(_Proxy(volume, grid), grid.affine, header) for volume in volumes]


def volume_behind(image: Any) -> Any:
    """What one of `lazy_images` was made of; None for any other image."""
    proxy = getattr(image, "dataobj", None)
    return proxy.packed if isinstance(proxy, _Proxy) and np.array_equal(image.affine, proxy.affine) else None


class _Proxy:
    is_proxy = True
    dtype = np.dtype(np.float32)
    ndim = 3

    def __init__(self, packed: Any, grid: Grid) -> None:
        self.packed, self.shape, self.size, self.affine = packed, grid.shape, grid.n_voxels, grid.affine

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.packed.unpack(self.size).reshape(self.shape, order="F"), dtype)

    def __getitem__(self, index: Any) -> Array:
        return self.__array__()[index]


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
) -> ScanMatrix:
    """The masked volumes as one matrix, kept in the folder `spill` if given."""
    allocate: Allocate = partial(DiskMatrix, folder=spill) if spill else in_memory
    matrix = allocate((n_scans, int(mask.sum())))
    mask_bits = np.packbits(mask)

    def fill(row: int) -> None:
        packed = volume(row)
        matrix[row] = packed.values if np.array_equal(packed.bits, mask_bits) else packed.unpack(len(mask))[mask]

    thread_each(fill, range(n_scans), threads)
    return ScanMatrix(matrix, threads, allocate=allocate)
