"""File formats: which files make up an image, how nibabel opens them, and why it cannot."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener

from bids_brainsim.errors import BrainSimError, DamagedFileError, DataError
from bids_brainsim.io.files import require_file

COMPRESSIONS = ("", ".gz", ".bz2", ".zst")
# The header and the voxels of each format that keeps them apart.
_PAIRS = ((".hdr", ".img"), (".head", ".brik"), (".par", ".rec"))
# A search counts one file of each pair. Of two copies of a scan, it takes the format that comes first.
READABLE = (".nii", ".img", ".mgz", ".mgh", ".mnc", ".head", ".par")
_HEADER_SIZES = {size.to_bytes(4, order) for size in (348, 540) for order in ("little", "big")}
# An MGH header's goodRASFlag. Where it is 0, nibabel makes up an orientation and sets the flag.
_MGH_ORIENTED = slice(28, 30)


class _Foreign(NamedTuple):
    """A format that is not read. `signature` is a pattern for its first bytes."""

    name: str
    extensions: tuple[str, ...]
    signature: bytes
    remedy: str


_WITH_ITK = "Convert it to NIfTI, as with 3D Slicer or ITK-SNAP"
_FOREIGN = (
    _Foreign("ECAT", (".v", ".ecat"), rb"MATRIX\d", "Convert it to NIfTI with PET2BIDS or dcm2niix, and register it"),
    _Foreign("DICOM", (".dcm", ".ima"), rb"(?s).{128}DICM", "Convert the series with dcm2niix, and register it"),
    _Foreign("Interfile", (".hv", ".h33", ".i33"), rb"(?i)\s*!\s*interfile", "Convert it to NIfTI, as with XMedCon"),
    _Foreign("NRRD", (".nrrd", ".nhdr"), rb"NRRD000", _WITH_ITK),
    _Foreign("MetaImage", (".mha", ".mhd"), rb"ObjectType\s*=", _WITH_ITK),
    _Foreign("MRtrix", (".mif", ".mih"), rb"mrtrix image", "Convert it to NIfTI with mrconvert"),
    _Foreign("GIFTI", (".gii",), rb"(?s).*<(!DOCTYPE )?GIFTI", "Use a volume, not a surface"),
)
FOREIGN = tuple(extension for one in _FOREIGN for extension in one.extensions)
_KNOWN = "|".join({*READABLE, *FOREIGN, *(one for pair in _PAIRS for one in pair), ".json", ".mat"})
_ENDING = re.compile(rf"(?i)({_KNOWN.replace('.', '[.]')})(\.gz|\.bz2|\.zst)?$")


def split_extension(name: str) -> tuple[str, str]:
    """The stem, and the format's extension in lower case and without any compression. It is "" if unknown."""
    found = _ENDING.search(name)
    return (name[: found.start()], found[1].lower()) if found else (name, "")


def files_of(path: Path) -> dict[str, Path]:
    """Every file that makes up the image at `path`, by nibabel's name for its part."""
    if path.is_dir():
        raise DataError(f"{path} is a folder. Give an image file, and convert a DICOM series with dcm2niix first.")
    require_file(path)
    extension = split_extension(path.name)[1]
    pair = next((pair for pair in _PAIRS if extension in pair), None)
    if pair is None:
        return {"image": path}
    files = {
        part: path if own == extension else _beside(path, own)
        for part, own in zip(("header", "image"), pair, strict=True)
    }
    # ECAT and Interfile files are named .img and .hdr too.
    if not all(file.exists() for file in files.values()) and (cause := _foreign_format(path)):
        raise DamagedFileError(f"{path} {cause}.")
    for file in files.values():
        require_file(file)
    # SPM keeps an Analyze image's orientation in a MATLAB file.
    return files | ({"mat": matrix} if ".img" in pair and (matrix := _beside(path, ".mat")).exists() else {})


def _beside(path: Path, extension: str) -> Path:
    """The file of the same stem, in either letter case and however compressed."""
    stem = split_extension(path.name)[0]
    cases = (extension, extension.upper())[:: -1 if path.name[len(stem) + 1].isupper() else 1]
    names = [path.with_name(stem + case + compression) for case in cases for compression in COMPRESSIONS]
    return next((name for name in names if name.exists() or name.is_symlink()), names[0])


def load(path: Path, files: dict[str, Path]) -> Any:
    """The volume that `files` make up, as a nibabel image."""
    extension = split_extension(path.name)[1]
    with reporting_damage(path, files):
        image = _load_pair(extension, files) if "header" in files else _load_single(extension, path)
        if isinstance(image, nib.MGHImage) and not any(_first_bytes(path, _MGH_ORIENTED.stop)[_MGH_ORIENTED]):
            return nib.MGHImage(image.dataobj, None)
    if not isinstance(image, nib.spatialimages.SpatialImage):
        name = type(image).__name__.removesuffix("Image").removesuffix("2").upper()
        raise DataError(f"{path} is in {name} format, which holds surfaces. Use a volume.")
    return image


def _load_single(extension: str, path: Path) -> Any:
    try:
        return nib.load(path)
    except nib.spatialimages.HeaderDataError:
        if extension != ".nii":
            raise
        # nibabel refuses a vox_offset that lies within the header. NIfTI says that it means the header's end.
        block = _first_bytes(path, nib.Nifti2Header.sizeof_hdr)
        kind: Any = nib.Nifti2Image if nib.Nifti2Header.may_contain_header(block) else nib.Nifti1Image
        header = kind.header_class(block[: kind.header_class.sizeof_hdr], check=False)
        if not 0 != header["vox_offset"] < header.single_vox_offset:
            raise
        header["vox_offset"] = header.single_vox_offset
        header.check_fix()
        return kind(ArrayProxy(str(path), header), header.get_best_affine(), header)


def _load_pair(extension: str, files: dict[str, Path]) -> Any:
    """`nib.load` would miss a pair of which only one file is compressed."""
    kind: Any = nib.brikhead.AFNIImage if extension in (".head", ".brik") else nib.parrec.PARRECImage
    if extension in (".hdr", ".img"):
        block = _first_bytes(files["header"], nib.Nifti2Header.sizeof_hdr)
        kinds: Any = (nib.Nifti1Pair, nib.Nifti2Pair, nib.Spm2AnalyzeImage, nib.Spm99AnalyzeImage)
        kind = next((one for one in kinds if one.header_class.may_contain_header(block)), None)
        if kind is None:
            raise ValueError("its header is neither NIfTI nor Analyze")
    names = {"mat": _beside(files["header"], ".mat"), **files}
    return kind.from_file_map(kind.make_file_map({part: str(file) for part, file in names.items()}))


def _first_bytes(path: Path, count: int) -> bytes:
    with ImageOpener(str(path)) as stream:
        return bytes(stream.read(count))


def voxels_of(image: Any) -> Any:
    """An image's `dataobj`. nibabel takes a .nii file's vox_offset of 0 at its word, and reads the header as voxels."""
    proxy = image.dataobj
    if type(proxy) is not ArrayProxy or proxy.offset or split_extension(str(proxy.file_like))[1] != ".nii":
        return proxy
    kind = nib.Nifti2Header if isinstance(image.header, nib.Nifti2Header) else nib.Nifti1Header
    return ArrayProxy(proxy.file_like, (proxy.shape, proxy.dtype, kind.single_vox_offset, proxy.slope, proxy.inter))


def axes_of(image: Any) -> list[int]:
    """An image's axes, those of space first. MINC alone may have time before them."""
    minc = getattr(image.dataobj, "minc_file", None)
    axes = range(len(image.shape))
    return sorted(axes, key=lambda axis: not minc._dim_names[axis].endswith("space")) if minc else list(axes)


@contextmanager
def reporting_damage(path: Path, files: dict[str, Path]) -> Iterator[None]:
    """Name the cause of a failure to read. The formats' readers raise errors of a dozen types on bad bytes."""
    try:
        yield
    except (BrainSimError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        for file in files.values():
            if cause := _misnamed(file) or _foreign_format(file) or _missing_library(file):
                raise DamagedFileError(f"{file} {cause}.") from None
        said = " ".join(str(error).split())
        if "mat" in files:
            cause = f"or {files['mat'].name} cannot be read ({said}). Copy both again, or convert the image to NIfTI"
        elif split_extension(path.name)[1]:
            cause = f"is cut short, damaged or not an image ({said}). Copy it again"
        else:
            cause = "is not named as a NIfTI, Analyze, MGH, MINC, AFNI or PAR/REC image is. Convert it to NIfTI"
        raise DamagedFileError(f"{path} {cause}.") from None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(400)


def _misnamed(path: Path) -> str | None:
    first = _start(path)
    text = first.removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if text.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")) and b"gifti" not in text:
        return "is a web page (HTML) saved under an image's name. Download the image again"
    if text.startswith((b"/annex/objects", b"version https://git-lfs")) or b".git/annex/objects" in text:
        return "is a pointer to content that is not here. Fetch it with `datalad get` or `git lfs pull`"
    if first.startswith(b"\x1f\x8b") and path.suffix == ".nii":
        return "is compressed but not named so. Rename it to .nii.gz"
    if first.startswith(b"\x1f\x8b") and path.name.endswith((".mgh", ".mgh.gz")):
        return "is a compressed MGH image. Rename it to .mgz"
    if path.suffix == ".gz" and first[:4] in _HEADER_SIZES:
        return "is not compressed, though named so. Remove .gz from its name"
    return None


def _foreign_format(path: Path) -> str | None:
    """By content, or else by name."""
    first, extension = _start(path), split_extension(path.name)[1]
    found = [one for one in _FOREIGN if re.match(one.signature, first)]
    found += [one for one in _FOREIGN if extension in one.extensions]
    return f"is in {found[0].name} format, which is not read. {found[0].remedy}" if found else None


def _missing_library(path: Path) -> str | None:
    first = _start(path)
    if first.startswith(b"\x89HDF") and path.suffix.lower() == ".mnc" and not find_spec("h5py"):
        return "is in MINC2 format, which takes h5py to read. Install h5py, or convert it to NIfTI with mnc2nii"
    if first.startswith(b"\x28\xb5\x2f\xfd"):
        return "is compressed with Zstandard, and nibabel could not read it. Unpack it with `unzstd`"
    return None
