"""The regional audit: it fails wrong models, passes new real scans, and its statistics match SciPy's."""

import json

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage, stats

from bids_brainsim import BrainSimError, BrainSimulator, Cohort, audit, evaluate
from bids_brainsim.evaluation.regional.findings import RegionalValues, compare_regions
from bids_brainsim.evaluation.regional.regions import Regions, regions_of
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.models.covariates.columns import Column, CovariateTable
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix

SHAPE = (16, 16, 12)
AFFINE = nib.affines.from_matvec(8 * np.eye(3), [-60, -60, -44])
X, Y, Z = np.meshgrid(*(np.linspace(-1, 1, n) for n in SHAPE), indexing="ij")
BRAIN = X**2 + Y**2 + Z**2 < 1.1
MASK = nib.Nifti1Image(BRAIN.astype("u1"), AFFINE)
LEFT, RIGHT = (np.exp(-12 * ((X - x) ** 2 + Y**2 + Z**2)) for x in (-0.5, 0.5))


def cohort(n, seed, effect=0.25, either_side=0.0, noisier=1.0, pooled=False, swapped=False, per_year=0.0):
    """Patients lose `effect` on the left. If `pooled`, what makes them vary more falls on both classes alike."""
    rng = np.random.default_rng(seed)
    sick, age = np.arange(2 * n) >= n, rng.uniform(50, 90, 2 * n).round()
    scans = []
    for ill, varies, years in zip(sick, rng.permutation(sick) if pooled else sick, age - 70, strict=True):
        noise = 0.3 * ndimage.gaussian_filter(rng.standard_normal(SHAPE), 1, mode="wrap") * (noisier if varies else 1)
        side = varies * either_side * rng.choice([-1, 1]) * (LEFT - RIGHT)
        scan = 2 + 0.5 * np.cos(5 * Y) * np.cos(4 * Z) + noise - ill * effect * LEFT + side + per_year * years * RIGHT
        scans.append((scan[::-1] if swapped else scan)[BRAIN])
    return Cohort(np.array(scans, "f4"), np.where(sick, "AD", "NOR"), covariates={"age": age} if per_year else None)


def judged(synthetic, real, **options):
    """With too few held out for anything but the regional audit."""
    return evaluate(synthetic, real, cohort(2, 99), mask=MASK, **options)


def fails(evaluation):
    return evaluation.verdicts["use"].level in ("fair", "poor")


@pytest.mark.parametrize("n", [10, 25])
@pytest.mark.parametrize("share", [0, 0.3])
def test_a_model_that_loses_an_effect_fails(n, share):
    evaluation = judged(cohort(60, 1, effect=0.25 * share), cohort(n, 0))
    assert evaluation.effect_kept == pytest.approx(share, abs=0.15)
    assert fails(evaluation)
    assert "effect sizes" in evaluation.cards["use"].advice


def test_a_model_that_doubles_an_effect_fails():
    assert fails(judged(cohort(60, 1, effect=0.5), cohort(25, 0)))


@pytest.mark.parametrize("n", [10, 25])
@pytest.mark.parametrize("source", [{"either_side": 0.3}, {"noisier": 2.5}])
def test_a_model_that_pools_the_classes_variance_fails(n, source):
    real = cohort(n, 0, effect=0, **source)
    pooled = judged(cohort(60, 1, effect=0, pooled=True, **source), real)
    assert fails(pooled)
    assert pooled.regional["spread_difference_kept"].value < 0.4
    assert not fails(judged(cohort(60, 1, effect=0, **source), real))


@pytest.mark.parametrize("n", [10, 25])
def test_a_model_that_swaps_sides_fails(n):
    evaluation = judged(cohort(60, 1, swapped=True), cohort(n, 0))
    assert evaluation.regional["asymmetry_kept"].value == pytest.approx(-1, abs=0.25)
    assert evaluation.verdicts["use"].level == "poor"
    assert "left-right differences are reversed" in evaluation.verdicts["use"].text


def test_a_model_that_loses_a_covariates_effect_fails():
    real, drawn = cohort(20, 0, per_year=0.01), cohort(60, 1, per_year=0.01)
    assert judged(drawn, real).regional["covariate_effect_kept"].value == pytest.approx(1, abs=0.2)
    shuffled = {"age": np.random.default_rng(0).permutation(drawn.covariates["age"])}
    assert "covariate effects" in str(judged(Cohort(drawn.images, drawn.labels, covariates=shuffled), real))


def test_new_real_scans_of_a_decent_cohort_are_good():
    evaluation = evaluate(cohort(60, 1), cohort(30, 0), cohort(30, 2), mask=MASK)
    assert evaluation.effect_kept == pytest.approx(1, abs=0.15)
    assert evaluation.verdicts["use"].level == "good"
    for name in ("regional_mean_error", "regional_correlation_error"):
        assert evaluation.regional[name].value == pytest.approx(evaluation.regional[name].real, rel=0.25)


def regional_values(n, rng, d=0.0, n_regions=40):
    labels = np.repeat([0, 1], n)
    values = rng.standard_normal((2 * n, n_regions)) + 0.5 * rng.standard_normal((2 * n, 1))
    values[:, :8:2] += d * labels[:, None]
    return RegionalValues(values, labels, np.arange(2 * n))


def compared(real, synthetic):
    index = np.arange(real.values.shape[1])
    return compare_regions(Regions(index, tuple(map(str, index)), index.reshape(-1, 2)), ["a", "b"], real, synthetic)


@pytest.mark.parametrize("d", [0, 1.5, 3])
def test_new_real_scans_seldom_fail_at_ten_a_class(d):
    """Where d is 1.5, the clear findings are the lucky ones, and new scans do not repeat them in full."""
    rng = np.random.default_rng(0)
    runs = [compared(regional_values(10, rng, d), regional_values(96, rng, d)).figures for _ in range(50)]
    assert np.mean([fails(Evaluation(regional=figures)) for figures in runs]) <= 0.1
    clear = np.mean(["effect_kept" in figures for figures in runs])
    assert clear <= 0.1 if d == 0 else clear > 0.3


@pytest.mark.parametrize(("people", "test"), [(np.arange(24), "welch"), (np.arange(24) % 12, "paired")])
def test_class_differences_are_t_tests(people, test):
    rng = np.random.default_rng(0)
    real = regional_values(12, rng, 3)._replace(people=people)
    real.values[12:] *= 2
    synthetic = regional_values(50, rng, 2)
    regional = compared(real, synthetic)
    found, groups = regional.findings["differences"], (real.values[:12], real.values[12:])
    expected = stats.ttest_rel(*groups) if test == "paired" else stats.ttest_ind(*groups, equal_var=False)
    assert found.real.p[0] == pytest.approx(expected.pvalue)
    assert (found.real.value + found.real.margin)[0] == pytest.approx(expected.confidence_interval().high)
    chosen = np.flatnonzero(found.clearest[0])
    assert {0, 2, 4, 6} <= set(chosen) <= set(np.flatnonzero(stats.false_discovery_control(expected.pvalue) <= 0.05))
    x, y = (np.subtract(*one.values[:, chosen].reshape(2, -1, len(chosen)).mean(1)) for one in (real, synthetic))
    assert regional.figures["effect_kept"].value == pytest.approx(x @ y / (x @ x), abs=1e-4)


def test_slopes_and_correlations_match_least_squares():
    rng = np.random.default_rng(0)
    real, age = regional_values(15, rng, 2), rng.uniform(0, 4, 30)
    real = real._replace(covariates=CovariateTable((Column("age", low=0, high=4),), age[:, None]))
    regional, classes = compared(real, real), np.eye(2)[real.labels]
    slopes = np.linalg.lstsq(np.column_stack([age, classes]), real.values, rcond=None)[0][0]
    assert regional.findings["covariates"].real.value[0] == pytest.approx(slopes)
    within = real.values - classes @ np.linalg.lstsq(classes, real.values, rcond=None)[0]
    assert regional.correlations[0] == pytest.approx(np.corrcoef(within.T))


def test_constant_regions_and_constant_draws_give_finite_figures():
    real = regional_values(10, np.random.default_rng(0), 3)
    real.values[:, 1], real.values[:10, 3] = 1, 0
    regional = compared(real, real._replace(values=np.ones_like(real.values)))
    assert regional.n_regions == 39
    evaluation = Evaluation(regional=regional.figures)
    assert evaluation.verdicts["use"].level == "poor"
    json.dumps(evaluation.to_json(), allow_nan=False)


def cut(volume, affine):
    image = nib.Nifti1Image(volume.astype("f4"), affine)
    geometry = Geometry(np.ones(volume.shape, bool), np.array(image.header.get_zooms()))
    return regions_of(ScanMatrix(np.tile(volume.astype("f4").ravel(), (2, 1))), geometry, affine, None)


@pytest.mark.parametrize(("mm", "centre"), [(4, 0), (0.25, 0), (4, 100)])
def test_regions_are_mirrored_and_in_the_brain_at_any_size(mm, centre):
    x, y, z = np.mgrid[-24:25, -24:25, -20:21]
    brain = (x / 18) ** 2 + (y / 21) ** 2 + (z / 16) ** 2 < 1
    affine = nib.affines.from_matvec(np.diag([-mm, mm, mm]), [centre + 24 * mm, -24 * mm, -20 * mm])
    regions = cut(np.where(brain, 1, 0.05), affine)
    index = regions.index.reshape(brain.shape)
    assert 150 < len(regions.names) == regions.pairs.size < 300
    assert (index[~brain] == -1).all() and (index[brain] >= 0).mean() > 0.85
    for left, right in regions.pairs:
        assert np.array_equal(index == left, (index == right)[::-1])
        assert x[index == left].min() > 0 and regions.names[left].startswith("Left")


def test_arrays_and_images_give_the_same_figures():
    def as_images(one):
        volumes = np.zeros((len(one), *SHAPE), "f4")
        volumes[:, BRAIN] = one.images
        return Cohort([nib.Nifti1Image(volume, AFFINE) for volume in volumes], one.labels)

    cohorts = cohort(20, 1), cohort(10, 0), cohort(2, 99)
    atlas = nib.Nifti1Image((1 + (X > 0) + 2 * (np.abs(Y) < 0.3)).astype("u1"), AFFINE)
    for given in (None, atlas):
        arrays, images = evaluate(*cohorts, mask=MASK, atlas=given), evaluate(*map(as_images, cohorts), atlas=given)
        assert arrays.n_regions == images.n_regions
        for name in ("effect_kept", "asymmetry_kept", "regional_spread"):
            assert arrays.regional[name].value == pytest.approx(images.regional[name].value, abs=1e-3)
    assert arrays.n_regions == 4


def test_a_model_of_an_array_without_a_mask_is_audited_but_has_no_sides():
    real = cohort(7, 0, effect=1)
    simulator = BrainSimulator("mvn", "all", random_state=0).fit(real)
    assert "asymmetry_kept" not in audit(simulator, real).regional
    evaluation = audit(simulator, real, atlas=1 + (LEFT[BRAIN] > 0.5))
    assert (evaluation.figures, evaluation.n_regions) == ({}, 2)
    assert evaluation.effect_kept == pytest.approx(1, abs=0.1)
    with pytest.raises(BrainSimError, match="one a column"):
        audit(simulator, real, atlas=MASK)
