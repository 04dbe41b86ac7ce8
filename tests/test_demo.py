"""The phantoms show the right disease in the right place, overlap as real classes do, and are reproducible."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from bids_brainsim.demo.cohort import draw_cohort, write_cohort
from bids_brainsim.errors import UsageError

CEREBELLUM = (26, -66, -36)
OCCIPITAL = (12, -84, 6)
CAUDATE = (12, 12, 6)
ANTERIOR_PUTAMEN = (24, 6, 0)
POSTERIOR_PUTAMEN = (30, -9, 0)


@pytest.fixture(scope="module")
def fdg():
    return draw_cohort("fdg", 50, 6, seed=0)


@pytest.fixture(scope="module")
def dat():
    return draw_cohort("dat", 50, 6, seed=0)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_cohort(folder, "dat", per_class=3, voxel_size=6, seed=0)
    return folder


def uptake(cohort, point, radius=7, sides=(-1, 1)):
    """Each subject's mean in a ball around an MNI point and its mirror image."""
    positions = nib.affines.apply_affine(cohort.affine, np.moveaxis(np.indices(cohort.volumes.shape[1:]), 0, -1))
    balls = [np.linalg.norm(positions - np.multiply(point, (side, 1, 1)), axis=-1) <= radius for side in sides]
    return cohort.volumes[:, np.any(balls, axis=0)].mean(axis=1)


def fdg_ratio(cohort, point):
    return uptake(cohort, point, 10) / uptake(cohort, CEREBELLUM, 15)


def binding(cohort, point, sides=(-1, 1)):
    return uptake(cohort, point, sides=sides) / uptake(cohort, OCCIPITAL, 15) - 1


def relative_to_controls(cohort, values, group):
    return values[cohort.labels == group].mean() / values[cohort.labels == "NOR"].mean()


def column(cohort, name):
    return np.array([row[name] for row in cohort.table])


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("point", [(4, -54, 34), (48, -60, 36), (58, -40, -10)], ids=str)
def test_precuneus_parietal_and_temporal_cortex_decline_through_mci_to_ad(fdg, point):
    mci, ad = (relative_to_controls(fdg, fdg_ratio(fdg, point), group) for group in ("MCI", "AD"))
    assert 0.65 < ad < 0.9
    assert ad + 0.03 < mci < 0.97


@pytest.mark.parametrize("point", [(38, -20, 56), OCCIPITAL, ANTERIOR_PUTAMEN], ids=str)
def test_ad_spares_sensorimotor_and_visual_cortex_and_striatum(fdg, point):
    assert relative_to_controls(fdg, fdg_ratio(fdg, point), "AD") == pytest.approx(1, abs=0.05)


def test_fdg_is_brighter_in_cortex_than_in_white_matter(fdg):
    assert 2 < np.median(uptake(fdg, OCCIPITAL) / uptake(fdg, (26, -12, 36))) < 4


def test_pd_advances_from_the_posterior_putamen_to_the_caudate(dat):
    points = POSTERIOR_PUTAMEN, ANTERIOR_PUTAMEN, CAUDATE
    posterior, anterior, caudate = (relative_to_controls(dat, binding(dat, point), "PD") for point in points)
    assert posterior + 0.1 < anterior < caudate - 0.1
    assert caudate < 0.85


def test_pd_is_asymmetric_to_either_side(dat):
    left, right = (binding(dat, ANTERIOR_PUTAMEN, sides=[side]) for side in (-1, 1))
    asymmetry = (right - left) / (right + left)
    patients = asymmetry[dat.labels == "PD"]
    assert patients.std() > 2 * asymmetry[dat.labels == "NOR"].std()
    assert 0.3 < np.mean(patients > 0) < 0.7


def test_clinical_scores_follow_the_images_among_patients(fdg, dat):
    ad, pd = fdg.labels == "AD", dat.labels == "PD"
    assert np.corrcoef(column(fdg, "mmse")[ad], fdg_ratio(fdg, (48, -60, 36))[ad])[0, 1] > 0.4
    assert np.corrcoef(column(dat, "updrs")[pd], binding(dat, POSTERIOR_PUTAMEN)[pd])[0, 1] < -0.4


@pytest.mark.parametrize(
    ("tracer", "groups", "lowest", "highest"),
    [
        ("fdg", ["AD", "NOR"], 0.8, 0.96),
        ("fdg", ["MCI", "NOR"], 0.53, 0.8),
        ("fdg", ["MCI", "AD"], 0.53, 0.8),
        ("dat", ["PD", "NOR"], 0.85, 0.99),
    ],
)
def test_classes_overlap(request, tracer, groups, lowest, highest):
    cohort = request.getfixturevalue(tracer)
    chosen = np.isin(cohort.labels, groups)
    voxels = cohort.volumes[chosen].reshape(chosen.sum(), -1)
    voxels /= np.sort(voxels)[:, -round(0.03 * voxels.shape[1]) :].mean(axis=1, keepdims=True)
    voxels -= voxels.mean(axis=0)
    accuracy = cross_val_score(SVC(kernel="precomputed"), voxels @ voxels.T, cohort.labels[chosen], cv=10).mean()
    assert lowest < accuracy < highest


@pytest.mark.parametrize("tracer", ["fdg", "dat"])
def test_images_are_non_negative_empty_outside_the_head_and_arbitrarily_scaled(request, tracer):
    cohort = request.getfixturevalue(tracer)
    assert cohort.volumes.dtype == np.float32
    assert cohort.volumes.min() == 0
    assert not uptake(cohort, (84, 78, 96), 20).any()
    assert 0.15 < np.log(uptake(cohort, CEREBELLUM, 15)).std() < 0.4


def test_another_voxel_size_shows_the_same_people(dat):
    finer = draw_cohort("dat", 3, 2.5, seed=0)
    assert finer.table == dat.table[:6]
    assert uptake(finer, (18, 6, 0), 24) == pytest.approx(uptake(dat, (18, 6, 0), 24)[:6], rel=0.06)


def test_another_seed_gives_other_people(dat):
    other = draw_cohort("dat", 2, 6, seed=1)
    assert not any(np.array_equal(new, old) for new in other.volumes for old in dat.volumes)


def test_files_hold_the_first_subjects_of_a_larger_cohort(written, dat):
    with (written / "participants.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert rows == [{name: str(value) for name, value in row.items()} for row in dat.table[:6]]
    stem = written / "sub-phantom002/pet/sub-phantom002_trc-ioflupane_space-MNI152NLin2009aSym_desc-preproc_pet"
    image = nib.load(stem.with_suffix(".nii.gz"))
    np.testing.assert_array_equal(image.dataobj, dat.volumes[1])
    np.testing.assert_array_equal(image.affine, dat.affine)
    assert json.loads(stem.with_suffix(".json").read_text())["Modality"] == "NM"


def test_threads_do_not_change_the_bytes(written, tmp_path):
    write_cohort(tmp_path, "dat", per_class=3, voxel_size=6, seed=0, threads=3)
    assert contents(tmp_path) == contents(written)


def test_dataset_is_valid_bids(written):
    validator = Path(sys.executable).with_name("bids-validator-deno")
    result = subprocess.run([validator, written], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ({"tracer": "pib"}, "fdg, dat"),
        ({"per_class": 0}, "at least one"),
        ({"voxel_size": 0.5}, "1 to 8 mm"),
        ({"voxel_size": float("nan")}, "1 to 8 mm"),
        ({"seed": -1}, "0 or more"),
    ],
)
def test_bad_arguments_are_refused_before_writing(tmp_path, argument, message):
    with pytest.raises(UsageError, match=message):
        write_cohort(tmp_path, **argument)
    assert not any(tmp_path.iterdir())
