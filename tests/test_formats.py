"""Every format that holds an oriented volume gives the same result, and the others are named."""

import gzip
import shutil
import struct
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from inputs_support import DECOYS, SCANS, assert_clean, list_images
from scipy.io import netcdf_file, savemat
from support import AFFINE, SHAPE, image_paths, make_dataset, refusal, scan_path, synthesize

from bids_brainsim.cohort import as_collection
from bids_brainsim.errors import DataError
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.reading import open_image
from bids_brainsim.io.nifti.sources import Volume, read_mask

NIBABEL_DATA = Path(nib.__file__).parent / "tests/data"


def by_nibabel(kind, extension):
    def write(stem, volume):
        kind(volume, AFFINE).to_filename(path := Path(f"{stem}{extension}"))
        return path

    return write


def with_offset(kind, offset):
    def write(stem, volume):
        content = bytearray(kind(volume, AFFINE).to_bytes())
        struct.pack_into(*(("f", content, 108) if kind is nib.Nifti1Image else ("q", content, 168)), offset)
        (path := Path(f"{stem}.nii")).write_bytes(content)
        return path

    return write


def half_compressed(stem, volume):
    plain = by_nibabel(nib.Spm2AnalyzeImage, ".img")(stem, volume)
    (path := Path(f"{plain}.gz")).write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    return path


def minc1(stem, volume):
    """MINC stores time first, and x last."""
    names = ("xspace", "yspace", "zspace", "time")[: volume.ndim]
    with netcdf_file(path := Path(f"{stem}.mnc"), "w") as file:
        for axis, name in enumerate(names):
            file.createDimension(name, volume.shape[axis])
            dimension = file.createVariable(name, "d", ())
            dimension.spacing, dimension.step, dimension.start = "regular__", AFFINE[axis, axis], AFFINE[axis, 3]
        file.createVariable("image", "f", names[::-1])[:] = volume.T
        file.createVariable("image-max", "d", ())
        file.createVariable("image-min", "d", ())
    return path


def afni(stem, volume):
    attributes = [
        ("integer", "DATASET_RANK", [3, 1]),
        ("integer", "DATASET_DIMENSIONS", volume.shape),
        ("integer", "BRICK_TYPES", [3]),
        ("float", "DELTA", [8, -8, 8]),
        ("float", "IJK_TO_DICOM_REAL", (AFFINE[:3] * [[-1], [-1], [1]]).ravel()),
        ("string", "BYTEORDER_STRING", ["'LSB_FIRST~"]),
    ]
    blocks = [
        f"\ntype = {kind}-attribute\nname = {name}\ncount = {len(values)}\n{' '.join(map(str, values))}\n"
        for kind, name, values in attributes
    ]
    Path(f"{stem}+tlrc.BRIK.gz").write_bytes(gzip.compress(volume.astype("<f4").tobytes("F")))
    (path := Path(f"{stem}+tlrc.HEAD")).write_text("".join(blocks))
    return path


WRITERS = [
    by_nibabel(nib.MGHImage, ".mgz"),
    by_nibabel(nib.MGHImage, ".mgh"),
    by_nibabel(nib.Nifti1Image, ".nii.bz2"),
    by_nibabel(nib.Nifti1Pair, ".img.gz"),
    by_nibabel(nib.Nifti2Pair, ".hdr"),
    half_compressed,
    with_offset(nib.Nifti1Image, 0),
    with_offset(nib.Nifti1Image, 348),
    with_offset(nib.Nifti2Image, 0),
    with_offset(nib.Nifti2Image, 352),
    minc1,
    afni,
]


def stem_of(dataset, number):
    """Where a scan was, once it is removed."""
    scan_path(dataset, number).unlink()
    return str(scan_path(dataset, number)).removesuffix(".nii.gz")


@pytest.mark.parametrize("listed", [False, True])
def test_every_format_gives_the_same_images(listed, dataset, output):
    paths = [write(stem_of(dataset, number), SCANS[number]) for number, write in enumerate(WRITERS)]
    synthesize(dataset, output, *(["--labels", list_images(dataset, paths)] if listed else []))
    assert_clean(output)


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_serves_as_a_mask(write, tmp_path):
    expected = SCANS[0] > SCANS[0].mean()
    path = write(tmp_path / "mask", expected.astype("f4"))
    np.testing.assert_array_equal(read_mask(path, Grid(SHAPE, AFFINE)), expected.ravel("F"))


@pytest.mark.parametrize("write", [WRITERS[0], WRITERS[6], WRITERS[8], minc1, afni])
def test_images_that_nibabel_opened_are_read_alike(write, tmp_path):
    path = write(tmp_path / "scan", SCANS[0])
    np.testing.assert_array_equal(Volume(nib.load(path)).read(), Volume(path).read())


def test_minc_frames_come_first(tmp_path):
    path = minc1(tmp_path / "scan", np.stack([SCANS[0], SCANS[1]], -1))
    np.testing.assert_allclose(open_image(path).read([0.25, 0.75]).T, 0.25 * SCANS[0] + 0.75 * SCANS[1], rtol=1e-6)
    np.testing.assert_array_equal(as_collection(nib.load(path))[1].get_fdata().T, SCANS[1])


def test_par_rec_is_read_as_nibabel_reads_it():
    path = NIBABEL_DATA / "phantom_varscale.PAR"
    file, image = open_image(path.with_suffix(".REC")), nib.load(path)
    np.testing.assert_allclose(file.read([0, 1, 0]), image.get_fdata()[..., 1], rtol=1e-6)
    np.testing.assert_array_equal(file.grid.affine, image.affine)


def test_a_converted_copy_beside_a_scan_is_passed_over(dataset, output):
    stem = str(scan_path(dataset, 0)).removesuffix(".nii.gz")
    WRITERS[0](stem, DECOYS[0])
    Path(f"{stem}.v").write_bytes(b"MATRIX72v")
    Path(f"{stem.replace('preproc', 'other')}.nrrd").write_bytes(b"NRRD0004")
    synthesize(dataset, output)
    assert_clean(output)


def test_formats_that_are_not_read_are_named(dataset, output, monkeypatch):
    monkeypatch.setattr("bids_brainsim.io.nifti.formats.find_spec", lambda _: None)
    files = {
        "ECAT": (".v", b"MATRIX72v"),
        "in ECAT": (".img", b"MATRIX70v"),
        "DICOM": (".nii", bytes(128) + b"DICM"),
        "Interfile": (".hdr", b"!INTERFILE :=\n"),
        "NRRD": (".nrrd", b"NRRD0004\n"),
        "MetaImage": (".mha", b"ObjectType = Image\n"),
        "Install h5py": (".mnc", b"\x89HDF\r\n\x1a\n"),
        "GIFTI": (".gii", nib.GiftiImage().to_bytes()),
        "CIFTI": (".nii", (NIBABEL_DATA / "row_major.dconn.nii").read_bytes()),
        "no usable orientation": (
            ".mgh",
            nib.MGHImage(SCANS[0], AFFINE).to_bytes().replace(b"\0\1\x41", b"\0\0\x41", 1),
        ),
    }
    for number, (extension, content) in enumerate(files.values()):
        Path(stem_of(dataset, number) + extension).write_bytes(content)
    next(dataset.rglob("*.hdr")).with_suffix(".img").write_bytes(bytes(99))
    lines = sorted(refusal(dataset, output, code=65).splitlines()[1:])
    assert [cause for cause, line in zip(files, lines, strict=True) if cause not in line] == []
    with pytest.raises(DataError, match="DICOM series"):
        open_image(dataset)


def test_the_work_folder_sees_a_change_in_any_file_of_a_scan(dataset, tmp_path):
    for suffix in (".PAR", ".REC"):
        shutil.copy(NIBABEL_DATA / f"phantom_varscale{suffix}", tmp_path)
    assert len(open_image(tmp_path / "phantom_varscale.PAR").files) == 2
    header = afni(stem_of(dataset, 0), SCANS[0])
    matrix = by_nibabel(nib.Spm2AnalyzeImage, ".img")(stem_of(dataset, 1), SCANS[1]).with_suffix(".mat")
    synthesize(dataset, tmp_path / "first", "-w", tmp_path / "work")
    header.write_text(header.read_text() + "\ntype = float-attribute\nname = BRICK_FLOAT_FACS\ncount = 1\n2\n")
    savemat(matrix, {"mat": AFFINE @ nib.affines.from_matvec(np.eye(3), [-1, -1, -1])})
    assert "Reusing 10 prepared" in synthesize(dataset, tmp_path / "second", "-w", tmp_path / "work").err


@pytest.mark.parametrize(("shear", "has_qform"), [(0, True), (0.1, False)])
def test_a_qform_is_written_only_if_it_is_right(shear, has_qform, tmp_path, output):
    turn = nib.eulerangles.euler2mat(0.3, 0.2) @ [[1, shear, 0], [0, 1, 0], [0, 0, 1]]
    affine = nib.affines.from_matvec(turn) @ AFFINE
    dataset = make_dataset(tmp_path / "in")
    for number, volume in enumerate(SCANS):
        nib.Nifti1Image(volume, affine).to_filename(scan_path(dataset, number))
    synthesize(dataset, output)
    header = nib.load(image_paths(output)[0]).header
    np.testing.assert_allclose(header.get_sform(coded=True)[0], affine, atol=1e-4)
    assert bool(header["qform_code"]) == has_qform == np.allclose(header.get_qform(), affine, atol=1e-3)
