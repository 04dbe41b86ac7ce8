"""Planted effects and null cohorts."""

import json

import nibabel as nib
import numpy as np
import pytest
from orders_support import BACK, FRONT, blob, cohort, fitted, image_of
from scipy import stats
from support import AFFINE, REPEATABLE_MODELS, SHAPE, images_in, refusal, save, sidecars_in, synthesize

from bids_brainsim import BrainSimError

REGION = blob(FRONT) > 0.4


@pytest.fixture(scope="module", params=REPEATABLE_MODELS)
def simulator(request):
    """Of a cohort whose classes differ strongly, in the very region where effects are planted."""
    scans, labels, _ = cohort(40, shape=SHAPE)
    scans[labels == "AD"] *= 1 + 0.4 * blob(FRONT).astype("f4")
    return fitted(request.param, scans, labels, n_components=10)


def test_a_planted_effect_is_recovered_and_is_nowhere_else(simulator):
    inside = REGION.ravel()
    plain = simulator.sample(300, null=True).images
    planted = simulator.sample(300, null=True, effects=[("AD", inside, -15)]).images
    patients, controls = planted[:300], planted[300:]
    assert 100 * (patients[:, inside].mean() / controls[:, inside].mean() - 1) == pytest.approx(-15, abs=2)
    assert np.array_equal(planted[:, ~inside], plain[:, ~inside])
    assert np.array_equal(controls, plain[300:])


def family_wise_p(images, rng):
    """Of the largest |t| between the halves, by permutation."""
    images = images[:, images.std(0) > 0]
    standard = (images - images.mean(0)) / images.std(0)
    signs = np.repeat(np.float32([1, -1]), len(images) // 2)
    largest = np.abs(np.vstack([signs, rng.permuted(np.tile(signs, (99, 1)), axis=1)]) @ standard).max(1)
    return np.mean(largest >= largest[0])


def test_fwe_tests_reject_about_5_percent_of_null_cohorts(simulator):
    # The calibrated model is the slowest to draw, so pairs of groups are dealt from one large cohort.
    rng, n = np.random.default_rng(0), 400
    images = simulator.sample(n, null=True).images
    pairs = (np.concatenate([rng.choice(n, 15, False), n + rng.choice(n, 15, False)]) for _ in range(400))
    rate = np.mean([family_wise_p(images[rows], rng) <= 0.05 for rows in pairs])
    assert 0.02 < rate < 0.09
    assert family_wise_p(simulator.sample(15).images, rng) <= 0.05


def test_null_covariates_do_not_differ_by_class():
    simulator = fitted("mvn", *cohort(60))
    for null in (False, True):
        scores = simulator.sample(200, null=null).covariates["score"]
        assert (stats.ttest_ind(scores[:200], scores[200:]).pvalue > 0.01) == null


def test_graded_and_repeated_effects_and_their_record(dataset, output, tmp_path):
    maps = [blob(FRONT), blob(BACK) - blob(FRONT), REGION]
    effects = list(zip(["AD", "AD", "NOR"], [-15, 10, 20.5], strict=True))
    words = []
    for number, (name, percent) in enumerate(effects):
        words += ["--effect", name, save(tmp_path / f"{number}.nii", maps[number].astype("f4")), percent]
    synthesize(dataset, tmp_path / "plain", "-n", "1")
    synthesize(dataset, output, "-n", "1", *words)
    plain, planted = images_in(tmp_path / "plain"), images_in(output)
    assert np.allclose(planted[0], plain[0] * (1 - 0.15 * maps[0]) * (1 + 0.1 * maps[1]))
    assert np.allclose(planted[1], plain[1] * (1 + 0.205 * maps[2]))
    recorded = sidecars_in(output)[0]["Effects"]
    assert [(one["Class"], one["Percent"]) for one in recorded] == effects
    assert json.loads((output / "code/settings.json").read_bytes())["effects"] == recorded
    for one, given in zip(recorded, maps, strict=True):
        truth = nib.load(output / one["Map"])
        assert np.allclose(truth.affine, AFFINE) and np.allclose(truth.get_fdata(), given * (plain[0] > 0))
    synthesize(dataset, output, "--overwrite")
    assert not (output / "docs/truth").exists()


def test_a_map_on_another_grid_is_resampled(dataset, output, tmp_path):
    def ramp(affine, shape):
        x, y, z = np.moveaxis(nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)), -1, 0)
        return (0.5 + x / 300 + y / 500 - z / 700).astype("f4")

    affine = nib.affines.from_matvec(5 * np.eye(3), [-61, -72, -43])
    path = save(tmp_path / "map.nii", ramp(affine, (25, 27, 20)), affine)
    synthesize(dataset, tmp_path / "plain", "-n", "1")
    synthesize(dataset, output, "-n", "1", "--effect", "AD", path, "-15")
    plain, truth = images_in(tmp_path / "plain")[0], nib.load(output / "docs/truth/effect-1.nii.gz").get_fdata()
    assert np.allclose(truth, ramp(AFFINE, SHAPE) * (plain > 0), atol=1e-5)
    assert np.allclose(images_in(output)[0], plain * (1 - 0.15 * truth))


@pytest.mark.parametrize(
    ("name", "weights", "percent", "code", "words"),
    [
        ("PD", REGION, "-15", 64, "no class 'PD'"),
        ("AD", REGION, "-150", 64, "impossible"),
        ("AD", REGION, "nan", 64, "impossible"),
        ("AD", REGION, "1e40", 64, "impossible"),
        ("AD", REGION, "some", 64, "a number such as -15"),
        ("AD", -blob(FRONT), "200", 64, "where its map is negative"),
        ("AD", 255 * REGION, "-15", 65, "values up to 255"),
        ("AD", 0 * REGION, "-15", 65, "misses every modelled voxel"),
    ],
)
def test_faulty_effects(dataset, output, tmp_path, name, weights, percent, code, words):
    image_of(weights).to_filename(tmp_path / "map.nii")
    assert words in refusal(dataset, output, "--effect", name, tmp_path / "map.nii", percent, code=code)


@pytest.mark.parametrize(
    ("effects", "words"),
    [
        (("AD", REGION.ravel(), -15), "a list of"),
        ([("AD", REGION, -15)], "must be 1680 numbers"),
        ([("AD", REGION.ravel(), "-15")], "Give a number"),
    ],
)
def test_faulty_effects_in_python(effects, words):
    with pytest.raises(BrainSimError, match=words):
        fitted("mvn", *cohort(12)[:2]).sample(effects=effects)


def test_one_persons_map_is_not_published_as_the_truth(dataset, output):
    scan = next(dataset.glob("sub-*/**/*.nii.gz"))
    assert "one person's" in refusal(dataset, output, "--effect", "AD", scan, "-10", code=64)


def test_an_effect_does_not_disguise_a_copy():
    scans, labels, _ = cohort(40)
    labels[:3], scans[:3] = "X", scans[0] + np.float32(1e-3) * scans[1:4]
    simulator = fitted("mvn", scans, labels, n_components="all")
    with pytest.raises(BrainSimError, match="near copies"):
        simulator.sample({"X": 1}, effects=[("X", np.ones(scans[0].size), -50)])
