"""Images give the same result however they are stored, and unusable ones are named."""

import gzip

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inputs_support import SCANS, assert_clean, list_images
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support import AFFINE, SHAPE, image_paths, images_in, refusal, save, scan_path, synthesize

from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.reading import ImageFile
from bids_brainsim.io.nifti.sources import flatten, read_map


def scaled_integers(volume):
    image = nib.Nifti1Image(volume, AFFINE)
    image.set_data_dtype("i2")
    return image


def in_metres(volume):
    image = nib.Nifti1Image(volume, np.diag([0.001, 0.001, 0.001, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    return image


def qform_only(volume):
    image = nib.Nifti1Image(volume, None)
    image.set_qform(AFFINE, 2)
    return image


FORMS = [
    lambda volume: nib.Nifti2Image(volume.astype("f8"), AFFINE),
    lambda volume: nib.Nifti1Image(volume, AFFINE, nib.Nifti1Header(endianness=">")),
    lambda volume: nib.Nifti1Image(np.where(volume == 0, np.nan, volume), AFFINE),
    lambda volume: nib.Nifti1Image(volume[..., None], AFFINE),
    lambda volume: nib.Nifti1Image(volume, AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]]),
    lambda volume: nib.Nifti1Image(volume, AFFINE + np.pad(np.full((3, 4), 1e-4), ((0, 1), (0, 0)))),
    scaled_integers,
    in_metres,
    qform_only,
]


def test_every_way_of_storing_gives_the_same_images(dataset, output):
    for number, form in enumerate(FORMS):
        form(SCANS[number]).to_filename(scan_path(dataset, number))
    synthesize(dataset, output)
    assert_clean(output, tolerance=1e-3)
    np.testing.assert_allclose(nib.load(image_paths(output)[0]).affine, AFFINE)


def test_analyze_pairs_are_read_with_their_mat_files(tmp_path, output):
    paths = [tmp_path / "in" / f"scan{number}.img" for number in range(len(SCANS))]
    table = list_images(tmp_path / "in", paths)
    for path, volume in zip(paths, SCANS, strict=True):
        nib.Spm2AnalyzeImage(volume, AFFINE, nib.Spm2AnalyzeHeader(endianness=">")).to_filename(path)
    options = ["--labels", table, "--suffix", "pet"]
    assert "which side is left" in synthesize(tmp_path / "in", output, *options).err
    assert_clean(output)
    paths[0].with_suffix(".hdr").unlink()
    paths[1].with_suffix(".mat").write_bytes(b"cut")
    message = refusal(tmp_path / "in", tmp_path / "other", *options, code=65)
    assert "scan0.hdr does not exist" in message
    assert "scan1.mat cannot be read" in message


@given(
    axes=st.permutations(range(3)),
    flips=st.tuples(*[st.sampled_from([-1, 1])] * 3),
    angles=st.tuples(*[st.floats(-180, 180)] * 3),
    sizes=st.tuples(*[st.floats(0.5, 8)] * 3),
    shape=st.tuples(*[st.integers(2, 5)] * 3),
)
def test_any_axis_order_is_turned_back_without_loss(axes, flips, angles, sizes, shape):
    affine = nib.affines.from_matvec(Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * sizes, [9, -7, 5])
    volume = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    stored = nib.Nifti1Image(volume, affine).as_reoriented(np.column_stack([axes, flips]))
    rounded = Grid(stored.shape, stored.affine.round(4))
    turned = flatten(np.asarray(stored.dataobj), rounded.reorientation_to(Grid(shape, affine)))
    np.testing.assert_array_equal(turned, volume.ravel("F"))
    assert rounded.reorientation_to(Grid(shape, affine @ nib.affines.from_matvec(np.eye(3), [0.1, 0, 0]))) is None


def test_the_output_has_the_commonest_orientation_despite_rounding(dataset, output):
    for number, volume in enumerate(SCANS):
        image = nib.Nifti1Image(volume, nib.affines.from_matvec(np.eye(3), [1e-4 * number] * 3) @ AFFINE)
        (image if number else nib.as_closest_canonical(image)).to_filename(scan_path(dataset, number))
    synthesize(dataset, output)
    assert_clean(output)


def test_bad_headers_are_refused_before_any_voxel_is_read(dataset, output, monkeypatch):
    save(scan_path(dataset, 0), SCANS[0][1:])
    save(scan_path(dataset, 1), SCANS[1], AFFINE * [1, 1, 1.1, 1])
    save(scan_path(dataset, 2), SCANS[2], None)
    save(scan_path(dataset, 3), SCANS[3][0])
    header = nib.load(scan_path(dataset, 4)).header
    header.set_data_shape((30000,) * 3)
    scan_path(dataset, 4).write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    monkeypatch.delattr(ImageFile, "read")
    lines = sorted(refusal(dataset, output, code=65).splitlines()[1:])
    causes = ["another grid", "another grid", "no usable orientation", "not a 3D", "past the limit"]
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_damaged_files_are_reported_together(dataset, output):
    paths = [scan_path(dataset, number) for number in range(9)]
    paths[0].write_bytes(paths[0].read_bytes()[:-200])
    paths[1].write_text("<!DOCTYPE html><title>Sign in</title>")
    paths[2].unlink()
    paths[2].symlink_to("../../.git/annex/objects/x")
    paths[3].write_text("/annex/objects/MD5E-s1--0.nii.gz\n")
    paths[4].write_bytes(b"")
    paths[5].write_bytes(gzip.decompress(paths[5].read_bytes()))
    paths[6].write_bytes(paths[6].read_bytes()[:-8] + bytes(8))
    save(paths[7], np.full(SHAPE, np.nan, "f4"))
    save(paths[8], SCANS[9] * 3)
    lines = sorted(refusal(dataset, output, code=65).splitlines()[1:])
    causes = ["cut short", "HTML", "datalad get", "datalad get", "empty", "Remove .gz", "damaged", "blank", "duplicate"]
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_only_a_misregistered_scan_is_named(dataset, output):
    save(scan_path(dataset, 4), np.roll(SCANS[4], 3, axis=0))
    (line,) = [line for line in synthesize(dataset, output).err.splitlines() if "It is left out" in line]
    assert "sub-real005" in line


@pytest.mark.parametrize(("outside", "inside"), [(0, 255), (np.nan, 1), (-0.01, 0.9), (0.2, 1.02)])
def test_a_mask_on_another_grid_is_resampled(outside, inside, dataset, tmp_path, output):
    expected = np.zeros(SHAPE, bool)
    expected[3:7, 4:9, 3:6] = True
    fine = np.where(np.kron(expected, np.ones((2, 2, 2))), inside, outside).astype("f4")
    image = nib.Nifti1Image(fine, AFFINE @ nib.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3))
    nib.as_closest_canonical(image).to_filename(tmp_path / "mask.nii")
    synthesize(dataset, output, "--mask", tmp_path / "mask.nii")
    np.testing.assert_array_equal(images_in(output).any(0), expected)


def test_a_mask_that_misses_the_scans_is_refused(dataset, tmp_path, output):
    elsewhere = save(tmp_path / "far.nii", np.ones(SHAPE, "u1"), nib.affines.from_matvec(np.eye(3), [500] * 3))
    assert "far.nii marks no voxel" in refusal(dataset, output, "--mask", elsewhere, code=65)
    background = save(tmp_path / "background.nii", (SCANS[0] == 0).astype("u1"))
    assert "mask" in refusal(dataset, output, "--mask", background, code=65)


@pytest.mark.parametrize(("angle", "size", "shift"), [(0, 2, 4), (0, 1, 0), (0, 3, -1.3), (0.3, 1.5, 2), (0, 2, 900)])
def test_a_map_is_resampled_linearly_and_fades_to_zero_at_its_edge(angle, size, shift):
    volume = np.random.default_rng(0).random((9, 8, 7), np.float32) + 1
    affine = nib.affines.from_matvec(size * nib.eulerangles.euler2mat(angle), [shift] * 3)
    grid = Grid((10, 11, 12), np.diag([2.0, 2, 2, 1]))
    to_source = np.linalg.solve(affine, grid.affine)
    expected = ndimage.affine_transform(volume, to_source, output_shape=grid.shape, order=1, mode="grid-constant")
    np.testing.assert_array_equal(read_map(nib.Nifti1Image(volume, affine), grid), expected.ravel("F"))
