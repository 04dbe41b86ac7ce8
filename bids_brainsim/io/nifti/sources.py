"""Single volumes, given as paths or nibabel images, brought onto the cohort's grid."""

import os
import warnings
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.reading import count_frames, finite, frames_of, grid_of, open_image

# Interpolation may leave a probability map just outside 0 to 1.
PROBABILITY_RANGE = (-0.2, 1.2)
# A mask is cut at one half. Just under it, so that rounding does not decide a voxel that lies exactly on the edge.
MASK_THRESHOLD = 0.499


class Volume:
    """A 3D image whose header has been checked, and whose voxels are read on demand."""

    def __init__(self, source: Any, name: str = "The image") -> None:
        self.source = source
        if isinstance(source, str | os.PathLike):
            file = open_image(Path(source))
            self.name, self.grid, n_frames = str(source), file.grid, file.n_frames
            self.read = lambda: file.read()
        elif isinstance(source, nib.spatialimages.SpatialImage):
            self.name, self.grid, n_frames = name, grid_of(source, name), count_frames(source)
            self.read = lambda: finite(frames_of(source)).reshape(self.grid.shape)
        else:
            raise DataError(f"{name} is a {type(source).__name__}. Give a path or a nibabel image of a volume.")
        if n_frames != 1:
            raise DataError(f"{self.name} has {n_frames} frames. Give one 3D volume.")


def reorientation(name: str, own: Grid, common: Grid) -> Array:
    """How to turn a scan onto the cohort's grid, which it must share."""
    orientation = own.reorientation_to(common)
    if orientation is None:
        raise DataError(
            f"{name} is on another grid ({own}) than the cohort ({common}). "
            "Register or resample it to the same template, or leave it out."
        )
    return orientation


def flatten(volume: Array, orientation: Array) -> Array:
    """The reoriented voxels in NIfTI's order, the first axis fastest."""
    return nib.apply_orientation(volume, orientation).ravel("F")


def read_map(source: Any, grid: Grid, binary: bool = False) -> Array:
    """A map as flat values on `grid`, resampled linearly if it lies on another."""
    image = Volume(source, "The map")
    volume = image.read()
    if binary:
        is_probability = volume.min() > PROBABILITY_RANGE[0] and 0.5 < volume.max() < PROBABILITY_RANGE[1]
        volume = (volume >= 0.5 if is_probability else volume != 0).astype("f4")
    orientation = image.grid.reorientation_to(grid)
    if orientation is not None:
        return flatten(volume, orientation)
    return _resampled(volume, image.grid, grid).ravel("F")


def _resampled(volume: Array, own: Grid, grid: Grid) -> Array:
    from nilearn.image.resampling import BoundingBoxError, resample_img

    # A border of zeros lets the outermost voxels fade out. nilearn would cut them off at their centres.
    padded = nib.Nifti1Image(np.pad(volume, 1), own.affine @ nib.affines.from_matvec(np.eye(3), [-1, -1, -1]))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Resampling binary images")  # Masks are cut at one half afterwards.
        try:
            image = resample_img(padded, grid.affine, grid.shape, "linear", force_resample=True, copy_header=True)
        except BoundingBoxError:
            return np.zeros(grid.shape, np.float32)
    return np.asarray(image.dataobj)


def read_mask(source: Any, grid: Grid) -> Array:
    mask = read_map(source, grid, binary=True) > MASK_THRESHOLD
    if not mask.any():
        name = source if isinstance(source, str | os.PathLike) else "The mask"
        raise DataError(f"{name} marks no voxel of the scans' grid ({grid}). Give a mask in the scans' space.")
    return mask


def read_effect_map(source: Any, grid: Grid) -> Array:
    return require_weights(
        read_map(source, grid), source if isinstance(source, str | os.PathLike) else "The effect map"
    )


def require_weights(values: Array, name: object) -> Array:
    if not np.abs(values).max() <= 1.001:
        raise DataError(f"{name} has values up to {np.abs(values).max():g}. Scale it so that 1 means the full effect.")
    return values.clip(-1, 1)
