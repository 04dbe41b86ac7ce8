"""Image files in: headers first, voxels only when asked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.nifti.formats import axes_of, files_of, load, reporting_damage, voxels_of
from bids_brainsim.io.nifti.grid import ALIGNED, Grid
from bids_brainsim.io.nifti.writing import as_image

MAX_VOXELS = 100_000_000
MAX_FRAMES = 1000
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI unit code: metres, microns
# More than the notes that FreeSurfer keeps after the voxels.
_TRAILER_BYTES = 2**16


@dataclass(frozen=True, eq=False)
class ImageFile:
    """An image's header, and the files that make it up.

    `proxy` says where the voxels lie if they are one plain array, as in NIfTI, Analyze and MGH. Those are streamed
    frame by frame, and nibabel reads the other formats whole.
    """

    path: Path
    grid: Grid
    n_frames: int
    is_analyze: bool
    files: dict[str, Path]
    proxy: Any

    def read(self, weights: Sequence[float] = (1.0,)) -> Array:
        """The weighted sum of the frames, as float32. NaN and infinity count as 0."""
        total = None
        with reporting_damage(self.path, self.files):
            for weight, stored in zip(weights, self._stored_frames(), strict=True):
                if weight:
                    frame = self._scaled(stored)
                    if weight != 1:
                        frame *= weight
                    total = frame if total is None else total + frame
        assert total is not None
        return total.reshape(self.grid.shape, order="F")

    def _stored_frames(self) -> Iterator[Array]:
        """Each is flat, the first axis fastest."""
        if self.proxy is None:
            frames = frames_of(load(self.path, self.files))
            yield from (frames[..., number].flatten("F") for number in range(self.n_frames))
            return
        with _open(self.files["image"]) as stream:
            stream.seek(self.proxy.offset)
            for _ in range(self.n_frames):
                stored = np.empty(self.grid.n_voxels, self.proxy.dtype)
                if stream.readinto(stored.view(np.uint8).data) < stored.nbytes:
                    raise EOFError("it ends before its last voxel")
                yield stored
            stream.read(_TRAILER_BYTES)  # Reaching the end of a gzip stream verifies its checksum.

    def _scaled(self, stored: Array) -> Array:
        slope, intercept = (1, 0) if self.proxy is None else (float(self.proxy.slope), float(self.proxy.inter))
        if (slope, intercept) == (1, 0):
            return finite(stored)
        values = stored * np.float64(slope) + intercept
        if stored.dtype.kind != "f":
            # With an intercept no stored integer means exactly 0, so the background comes back slightly off it.
            values[np.abs(values) <= abs(slope) / 2] = 0
        return finite(values)


def open_image(path: Path) -> ImageFile:
    """Read and check a header."""
    files = files_of(path)
    image = load(path, files)
    grid, voxels = grid_of(image, str(path)), voxels_of(image)
    is_analyze = isinstance(image, nib.AnalyzeImage) and not isinstance(image, nib.Nifti1Pair)
    proxy = voxels if type(voxels) is nib.arrayproxy.ArrayProxy else None
    return ImageFile(path, grid, count_frames(image), is_analyze, files, proxy)


def count_frames(image: Any) -> int:
    return prod(int(image.shape[axis]) for axis in axes_of(image)[3:])


def frames_of(image: Any) -> Array:
    """The voxels of a nibabel image, as (x, y, z, frames)."""
    voxels = np.asanyarray(voxels_of(image)).transpose(axes_of(image))
    return voxels.reshape(*voxels.shape[:3], -1)


def split_frames(image: Any) -> list[Any]:
    """A 3D image for each frame."""
    grid, frames = grid_of(image, "The 4D image", most_frames=np.inf), frames_of(image)
    return [as_image(frames[..., number].astype(np.float32, copy=False), grid) for number in range(frames.shape[3])]


def grid_of(image: Any, name: str, most_frames: float = MAX_FRAMES) -> Grid:
    """The checked grid of a nibabel image."""
    shape = tuple(int(image.shape[axis]) for axis in axes_of(image))
    if len(shape) < 3 or prod(shape[4:]) != 1 or min(shape) < 1 or image.get_data_dtype().kind not in "fiu":
        raise DataError(f"{name} is not a 3D or 4D image of real numbers (shape {shape}). Use a volume.")
    if prod(shape[:3]) > MAX_VOXELS or prod(shape[3:]) > most_frames:
        raise DataError(
            f"{name} has shape {shape}, past the limit of {MAX_VOXELS:,} voxels and {MAX_FRAMES:,} frames. "
            "Check its header, or resample it."
        )
    code, scale = ALIGNED, 1.0
    if isinstance(image, nib.Nifti1Pair):
        code = int(image.header["sform_code"]) or int(image.header["qform_code"])
        scale = MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1.0)
    affine = image.affine
    if not code or affine is None or not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise DataError(
            f"{name} has no usable orientation (sform or qform), so left cannot be told from right. "
            "Export it again, or copy the header of its template."
        )
    return Grid(shape[:3], np.diag([scale, scale, scale, 1]) @ affine, code)


def finite(values: Array) -> Array:
    """As float32, with 0 for NaN and infinity. `values` itself is not changed."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    usable = np.isfinite(values)
    return values if usable.all() else np.where(usable, values, np.float32(0))


def _open(path: Path) -> Any:
    return igzip.open(path) if path.suffix.lower() in (".gz", ".mgz") else nib.openers.ImageOpener(str(path))
