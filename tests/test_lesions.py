"""Lesions: their truth, their blur, and each case's healthy twin."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from support import AFFINE, SHAPE, make_dataset, refusal, save, snapshot, synthesize, validator_issues, volumes

from bids_brainsim import BrainSimulator, Cohort, SyntheticBatches
from bids_brainsim.demo.anatomy import load_anatomy
from bids_brainsim.demo.cohort import draw_cohort
from bids_brainsim.sampling.tissue import Tissue

FEW = {"AD": 40, "NOR": 2, "MCI": 0}


def stacked(images):
    return np.stack([np.asarray(image.dataobj) for image in images])


def images_of(scans, affine=AFFINE):
    return [nib.Nifti1Image(np.float32(scan), affine) for scan in scans]


@pytest.fixture(scope="module")
def simulator():
    real = draw_cohort("fdg", 4, 5, seed=0)
    scans = real.volumes / real.volumes.mean((1, 2, 3), keepdims=True)
    return BrainSimulator("mvn", 3, random_state=0).fit(images_of(scans, real.affine), real.labels)


@pytest.fixture(scope="module")
def cases(simulator):
    """The sample with lesions, its images, their healthy twins, and the masks."""
    sample = simulator.sample(FEW, lesions=("AD", (-40, -10)), lesion_mm=(15, 35))
    return sample, stacked(sample.images), stacked(simulator.sample(FEW).images), stacked(sample.masks) > 0


def test_the_change_is_the_blurred_mask_times_the_percentage_and_nothing_else(cases):
    sample, images, twins, masks = cases
    table = pd.DataFrame(sample.lesions)
    assert table.scan.tolist() == list(range(40)) and not masks[40:].any()
    assert np.array_equal(images[40:], twins[40:])
    for row in table.itertuples():
        blurred = ndimage.gaussian_filter(1.0 * masks[row.scan], row.blur_fwhm_mm / 2.3548 / 5)
        np.testing.assert_allclose(images[row.scan], twins[row.scan] * (1 + row.percent / 100 * blurred), rtol=2e-3)
        far = ndimage.distance_transform_edt(~masks[row.scan], 5) > 2 * row.blur_fwhm_mm
        assert np.array_equal(images[row.scan][far], twins[row.scan][far])


def test_each_has_its_own_place_size_shape_and_contrast_as_the_table_says(cases):
    sample, masks = cases[0], cases[3][:40]
    table, affine = pd.DataFrame(sample.lesions), sample.images[0].affine
    assert table.volume_ml.to_numpy() == pytest.approx(masks.sum((1, 2, 3)) * 0.125, rel=1e-3)
    centres = nib.affines.apply_affine(affine, [ndimage.center_of_mass(mask) for mask in masks])
    assert table[["x", "y", "z"]].to_numpy() == pytest.approx(centres, abs=0.01)
    assert centres.std(0).min() > 20
    assert table.percent.between(-40, -10).all() and table.percent.std() > 5
    assert table.diameter_mm.between(13, 35.5).all() and table.diameter_mm.std() > 4
    assert all(ndimage.label(mask, np.ones((3, 3, 3)))[1] == 1 for mask in masks)
    # A ball's farthest voxel is one radius from its centre.
    reach = [np.linalg.norm(np.argwhere(mask) - np.argwhere(mask).mean(0), axis=1).max() * 5 for mask in masks]
    assert np.median(reach / (table.diameter_mm / 2)) > 1.25


def test_they_lie_in_the_brain_and_not_in_the_scalp(cases):
    anatomy = load_anatomy(5.0)
    tissue = np.broadcast_to(anatomy.grey + anatomy.white, cases[3].shape)
    assert np.mean(tissue[cases[3]] > 0.5) > 0.95


def test_a_map_and_a_rate_say_where_and_how_often(simulator):
    left = np.zeros((10, 30, 30), "f4")
    left[:] = 7
    affine = nib.affines.from_matvec(3 * np.eye(3), [-60, -60, -10])
    sample = simulator.sample(
        {**FEW, "AD": 200}, lesions=[("AD", 50)], lesion_map=nib.Nifti1Image(left, affine), lesion_rate=0.3
    )
    assert len(sample.lesions["scan"]) == pytest.approx(60, abs=3 * np.sqrt(200 * 0.3 * 0.7))
    x = nib.affines.apply_affine(sample.images[0].affine, np.argwhere(stacked(sample.masks).any(0)))[:, 0]
    assert -62 < x.min() < x.max() < -31


@pytest.mark.parametrize("size", [1, 0.1])
@pytest.mark.parametrize("fwhm", [7, 13])
def test_the_blur_is_the_scanners_at_any_size_of_brain(fwhm, size):
    anatomy, rng = load_anatomy(4.0), np.random.default_rng(0)
    uptake = 4 * anatomy.grey + anatomy.white
    noisy = (uptake + 0.3 * np.sqrt(uptake.clip(0)) * rng.standard_normal(uptake.shape) for _ in range(6))
    scans = [ndimage.gaussian_filter(scan, fwhm / 2.3548 / 4) for scan in noisy]
    model = BrainSimulator("mvn", 3).fit(images_of(scans, np.diag([4 * size] * 3 + [1]))).cohort_model_
    assert Tissue.of(model).fwhm == pytest.approx(fwhm * size, rel=0.25)


def test_batches_give_the_masks_of_the_same_subjects(simulator, cases):
    images, targets, masks = SyntheticBatches(simulator, 6, lesions=("AD", "-40:-10"), lesion_mm=(15, 35))[1]
    assert masks.dtype == np.uint8 and not masks[targets != 0].any()
    assert np.array_equal(masks[targets == 0], cases[3][2:4])
    assert np.array_equal(images[targets == 0], cases[1][2:4])


@pytest.mark.parametrize("model", ["calibrated", "kde", "gaussian", "private"])
def test_every_model_and_its_saved_file_give_the_same_lesions(model, tmp_path):
    images = images_of(volumes(["all"] * 30) / 1000)
    options = {"epsilon": 500, "template": images[0]} if model == "private" else {"n_components": 8}
    simulator = BrainSimulator(model, random_state=1, **options).fit(images)
    simulator.save(tmp_path / "model.npz")
    first, second = (
        one.sample(3, lesions=("all", 80)) for one in (simulator, BrainSimulator.load(tmp_path / "model.npz", 1))
    )
    masks = stacked(first.masks) > 0
    assert np.array_equal(stacked(first.images), stacked(second.images)) and masks.any((1, 2, 3)).all()
    assert (stacked(first.images)[masks] > stacked(simulator.sample(3).images)[masks]).all()


def test_a_person_keeps_their_lesion_over_visits_and_tracers():
    scans = np.repeat(volumes(["all"] * 8) / 1000, 2, 0) * np.random.default_rng(0).normal(1, 0.03, (16, *SHAPE))
    images = images_of(scans) + [image.slicer[2:] for image in images_of(scans**0.5)]
    people, visits = np.tile(np.arange(16) // 2, 2), np.tile(["1", "2"], 16)
    cohort = Cohort(images, np.full(32, "all"), people, sessions=visits, tracers=np.repeat(["A", "B"], 16))
    sample = BrainSimulator(random_state=0).fit(cohort).sample(5, lesions=("all", -50), lesion_mm=(20, 30))
    table = pd.DataFrame(sample.lesions)
    assert table.scan.tolist() == list(range(20))
    assert table.groupby([sample.groups, sample.tracers]).nunique().drop(columns="scan").max().max() == 1
    assert table.groupby(sample.groups)[["x", "y", "z"]].std().max().max() < 8
    assert table.groupby(sample.groups).x.first().nunique() == 5


def test_the_dataset_has_masks_and_a_table(tmp_path):
    source, output = make_dataset(tmp_path / "in"), tmp_path / "out"
    order = ["--lesion", "AD", "-40:-10", "--lesion-mm", "16", "30", "--lesion-rate", "0.5", "-n", "8"]
    synthesize(source, output, *order)
    table = pd.read_csv(output / "docs/truth/lesions.tsv", sep="\t")
    assert 0 < len(table) < 8
    assert sorted(output.glob("sub-*/pet/*_desc-lesion_mask.nii.gz")) == [output / mask for mask in table["mask"]]
    assert not {code for severity, code, _ in validator_issues(output) if severity == "error"}
    assert nib.load(output / table["mask"][0]).get_data_dtype() == np.uint8
    assert json.loads((output / "code/settings.json").read_text())["lesion_rate"] == 0.5
    with_lesions = snapshot(output)
    synthesize(source, output, "-n", "8", "--overwrite")
    changed = {
        name.split("/")[0]
        for name, data in snapshot(output).items()
        if name.endswith(".gz") and data != with_lesions[name]
    }
    assert changed == set(table.participant_id)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--lesion", "PD", "-20"], "no class 'PD'"),
        (["--lesion", "AD", "-120"], "impossible"),
        (["--lesion", "AD", "much"], "such as -40:-10"),
        (["--lesion", "AD", "nan"], "such as -40:-10"),
        (["--lesion", "AD", "-20", "--lesion-mm", "30", "10"], "least and the greatest"),
        (["--lesion", "AD", "-20", "--lesion-mm", "300", "400"], "does not fit"),
        (["--lesion", "AD", "-20", "--lesion-rate", "50"], "from 0 to 1"),
        (["--lesion-rate", "0.5"], "Add --lesion"),
        (["--null-from", "PD"], "no class 'PD'"),
    ],
)
def test_impossible_orders_are_refused(tmp_path, words, cause):
    assert cause in refusal(make_dataset(tmp_path / "in"), tmp_path / "out", *words, code=64)


def test_a_map_beside_the_brain_is_refused(tmp_path):
    corner = np.zeros(SHAPE, "f4")
    corner[0, 0, 0] = 1
    words = ["--lesion", "AD", "-20", "--lesion-map", save(tmp_path / "map.nii.gz", corner)]
    assert "must mark modelled voxels" in refusal(make_dataset(tmp_path / "in"), tmp_path / "out", *words, code=65)


def test_null_from_gives_every_class_the_spread_and_level_of_one():
    rng, labels = np.random.default_rng(0), np.array(["AD", "NOR"] * 30)
    levels = np.where(labels == "AD", rng.normal(0.6, 0.15, 60), rng.normal(1, 0.03, 60))
    scans = levels[:, None] + 0.02 * rng.standard_normal((60, 300))
    sample = BrainSimulator(random_state=0).fit(scans, labels).sample(300, null_from="NOR")
    for name in ("AD", "NOR"):
        drawn, real = sample.images[sample.labels == name].mean(1), levels[labels == "NOR"]
        assert (drawn.mean(), drawn.std()) == (
            pytest.approx(real.mean(), rel=0.01),
            pytest.approx(real.std(), rel=0.25),
        )
