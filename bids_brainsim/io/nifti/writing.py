"""Volumes out, as NIfTI images and files."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from bids_brainsim.arrays import Array
from bids_brainsim.io.files import atomic_write
from bids_brainsim.io.nifti.grid import Grid


def as_image(volume: Any, grid: Grid) -> nib.Nifti1Image:
    """An image whose header holds the grid and nothing else."""
    image = nib.Nifti1Image(volume, grid.affine)
    image.set_qform(grid.affine, _qform_code(grid))
    image.set_sform(grid.affine, grid.code)
    image.header.set_xyzt_units("mm", "sec")
    return image


@lru_cache(maxsize=1)
def _qform_code(grid: Grid) -> int:
    """A qform cannot hold a shear. Where it would misplace voxels, it is marked as unknown."""
    header = nib.Nifti1Header()
    header.set_qform(grid.affine)
    return 0 if Grid(grid.shape, header.get_qform()).reorientation_to(grid) is None else grid.code


def write_volume(path: Path, volume: Array, grid: Grid) -> None:
    """Write a .nii.gz file. The same volume always gives the same bytes. Only a mask's uint8 is kept."""
    dtype = np.uint8 if volume.dtype == np.uint8 else np.float32
    with atomic_write(path) as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        _header(grid, dtype).write_to(stream)
        stream.write(volume.astype(dtype, copy=False).ravel("F").data)


@lru_cache(maxsize=8)
def _header(grid: Grid, dtype: type) -> Any:
    header = as_image(np.empty(grid.shape, dtype), grid).header
    header.set_slope_inter(1, 0)
    return header
