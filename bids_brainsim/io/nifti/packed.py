"""Volumes kept without their background."""

import mmap
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.writing import as_image

_BITS_SET = np.array([byte.bit_count() for byte in range(256)], np.uint8)


@dataclass(frozen=True, eq=False)
class PackedVolume:
    """One bit for each voxel of the grid, and the values of those whose bit is set."""

    bits: Array
    values: Array

    @classmethod
    def of(cls, flat: Array) -> "PackedVolume":
        present = flat != 0
        values = flat[present]
        # Memory from the allocator would not go back to the system as scans move into the cohort's matrix.
        if values.nbytes > 2**18:
            own = np.frombuffer(mmap.mmap(-1, values.nbytes, mmap.MAP_PRIVATE), np.float32)
            own[:] = values
            values = own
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

    def image(self, grid: Grid) -> nib.Nifti1Image:
        """A nibabel image that, like one loaded from a file, builds its volume when asked."""
        return as_image(_Proxy(self, grid), grid)


def packed_in(image: object) -> PackedVolume | None:
    """The packed volume behind an image that `PackedVolume.image` made."""
    proxy = getattr(image, "dataobj", None)
    return proxy.packed if isinstance(proxy, _Proxy) else None


class _Proxy:
    is_proxy = True
    dtype = np.dtype(np.float32)
    ndim = 3

    def __init__(self, packed: PackedVolume, grid: Grid) -> None:
        self.packed, self.shape, self.size = packed, grid.shape, grid.n_voxels

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.packed.unpack(self.size).reshape(self.shape, order="F"), dtype)

    def __getitem__(self, index: Any) -> Array:
        return self.__array__()[index]
