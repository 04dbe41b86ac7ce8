"""NIfTI and Analyze files in: headers first, voxels only when asked."""

import codecs
import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DamagedFileError, DataError
from bids_brainsim.io.files import require_file
from bids_brainsim.io.nifti.grid import ALIGNED, Grid

MAX_VOXELS = 100_000_000
MAX_FRAMES = 1000
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI unit code: metres, microns
_HEADER_SIZES = {size.to_bytes(4, order) for size in (348, 540) for order in ("little", "big")}
_READ_ERRORS: tuple[Any, ...] = (
    EOFError,
    ValueError,
    OverflowError,
    zlib.error,
    isal_zlib.error,
    gzip.BadGzipFile,
    igzip.BadGzipFile,
    nib.filebasedimages.ImageFileError,
    nib.spatialimages.HeaderDataError,
    nib.wrapstruct.WrapStructError,
)


@dataclass(frozen=True, eq=False)
class ImageFile:
    """An image's header, and where its voxels are."""

    path: Path
    grid: Grid
    n_frames: int
    is_analyze: bool
    voxel_path: Path
    dtype: np.dtype[Any]
    offset: int
    slope: float
    intercept: float

    def read(self, weights: Sequence[float] = (1.0,)) -> Array:
        """The weighted sum of the frames, as float32. NaN and infinity count as 0."""
        total = None
        with _reporting_damage(self.path), _open(self.voxel_path) as stream:
            stream.seek(self.offset)
            for weight in weights:
                stored = np.empty(self.grid.n_voxels, self.dtype)
                if stream.readinto(stored.view(np.uint8).data) < stored.nbytes:
                    raise EOFError("it ends before its last voxel")
                if weight:
                    frame = self._scaled(stored)
                    if weight != 1:
                        frame *= weight
                    total = frame if total is None else total + frame
            stream.read(1)  # Reaching the end of a gzip stream verifies its checksum.
        assert total is not None
        return total.reshape(self.grid.shape, order="F")

    def _scaled(self, stored: Array) -> Array:
        if (self.slope, self.intercept) == (1, 0):
            return finite(stored)
        values = stored * np.float64(self.slope) + self.intercept
        if self.dtype.kind != "f":
            # With an intercept no stored integer means exactly 0, so the background comes back slightly off it.
            values[np.abs(values) <= abs(self.slope) / 2] = 0
        return finite(values)


def open_image(path: Path) -> ImageFile:
    """Read and check a header."""
    require_file(path)
    for suffix, other in ((".hdr", ".img"), (".img", ".hdr")):
        if path.suffix == suffix:
            require_file(path.with_suffix(other))
    with _reporting_damage(path):
        image = _load(path)
    if not isinstance(image, nib.AnalyzeImage):
        raise DataError(f"{path} is neither NIfTI nor Analyze. Convert it to NIfTI.")
    grid = grid_of(image, str(path))
    proxy: Any = image.dataobj
    return ImageFile(
        path,
        grid,
        prod(image.shape[3:]),
        not isinstance(image, nib.Nifti1Pair),
        Path(proxy.file_like),
        proxy.dtype,
        proxy.offset,
        float(proxy.slope),
        float(proxy.inter),
    )


def _load(path: Path) -> Any:
    try:
        return nib.load(path)
    except Exception as error:
        # SPM keeps an Analyze image's orientation in a MATLAB file, whose reader raises errors of many types.
        if path.suffix in (".hdr", ".img") and (matrix := path.with_suffix(".mat")).exists():
            raise DamagedFileError(
                f"{path} or {matrix.name} cannot be read ({error}). Copy both again, or convert the image to NIfTI."
            ) from None
        raise


def grid_of(image: Any, name: str) -> Grid:
    """The checked grid of a nibabel image."""
    shape = tuple(int(n) for n in image.shape)
    if len(shape) < 3 or prod(shape[4:]) != 1 or min(shape) < 1 or image.get_data_dtype().kind not in "fiu":
        raise DataError(f"{name} is not a 3D or 4D image of real numbers (shape {shape}). Use a volume.")
    if prod(shape[:3]) > MAX_VOXELS or prod(shape[3:]) > MAX_FRAMES:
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
    return igzip.open(path) if path.suffix.lower() == ".gz" else nib.openers.ImageOpener(str(path))


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except DamagedFileError:
        raise
    except _READ_ERRORS as error:
        with path.open("rb") as file:
            first = file.read(200)
        start = first.removeprefix(codecs.BOM_UTF8).lstrip().lower()
        if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
            cause = "is a web page (HTML) saved under an image's name. Download the image again"
        elif start.startswith((b"/annex/objects", b"version https://git-lfs")) or b".git/annex/objects" in start:
            cause = "is a pointer to content that is not here. Fetch it with `datalad get` or `git lfs pull`"
        elif start.startswith(b"\x1f\x8b") and path.suffix == ".nii":
            cause = "is compressed but not named so. Rename it to .nii.gz"
        elif path.suffix == ".gz" and first[:4] in _HEADER_SIZES:
            cause = "is not compressed, though named so. Remove .gz from its name"
        else:
            cause = f"is cut short, damaged or not an image ({' '.join(str(error).split())}). Copy it again"
        raise DamagedFileError(f"{path} {cause}.") from None
