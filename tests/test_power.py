"""Power curves agree with closed forms and with direct simulation, and their intervals with the pilot's size."""

from dataclasses import replace
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage, stats
from support import AFFINE, volumes

from bids_brainsim import BrainSimError, BrainSimulator, Cohort, power_curve
from bids_brainsim.evaluation.power.regional import confidence_limits

SIDE, N = 6, 20
REGION = (np.indices([SIDE] * 3) < 3).all(0).ravel()
LABELS = np.repeat(["NOR", "AD"], N)
PLANTED = {"null_from": "NOR", "effect": (REGION, -3)}
FITTED = {"classes": ("NOR", "AD"), "region": REGION}
QUICK = {"voxelwise": False, "n_draws": 100}


def people(n, seed):
    noise = np.random.default_rng(seed).standard_normal((n, SIDE, SIDE, SIDE))
    return 1 + 0.3 * ndimage.gaussian_filter(noise, (0, 0.8, 0.8, 0.8), mode="wrap").reshape(n, -1)


def pilot(seed, loss=0.04):
    return Cohort(people(2 * N, seed) * (1 - loss * np.outer(LABELS == "AD", REGION)), LABELS)


def fit(cohort, model="mvn"):
    mask = nib.Nifti1Image(np.ones([SIDE] * 3, "f4"), AFFINE)
    return BrainSimulator(model, "all" if model == "mvn" else "auto", mask=mask, random_state=0, n_jobs=1).fit(cohort)


def closed_form(first, second, n, alpha=0.05):
    d = (second.mean() - first.mean()) / np.sqrt((first.var(ddof=1) + second.var(ddof=1)) / 2)
    critical, t = stats.t.isf(alpha / 2, 2 * n - 2), stats.nct(2 * n - 2, d * np.sqrt(n / 2))
    return t.sf(critical) + t.cdf(-critical)


def studies(scans, n, count=1500):
    """Two (studies, n, voxels) groups, with nobody in both."""
    rng = np.random.default_rng(n)
    rows = np.array([rng.choice(len(scans), 2 * n, replace=False) for _ in range(count)])
    return scans[rows[:, :n]], scans[rows[:, n:]]


@pytest.fixture(scope="module")
def cohort():
    return pilot(0)


@pytest.fixture(scope="module")
def simulator(cohort):
    return fit(cohort, "calibrated")


@pytest.fixture(scope="module")
def curve(simulator):
    return power_curve(simulator, **PLANTED)


@pytest.fixture(scope="module")
def controls(simulator):
    return simulator.sample(1000, null_from="NOR", random_state=99).images


@pytest.mark.parametrize("alpha, target", [(0.05, 0.8), (0.01, 0.9)])
@pytest.mark.parametrize("planted", [True, False])
def test_regional_power_is_the_closed_form(simulator, cohort, planted, alpha, target):
    first, second = cohort.images[:, REGION].mean(1).reshape(2, N)
    second = 0.97 * first if planted else second
    options = {"cohort": cohort, "alpha": alpha, "target": target, **QUICK}
    test = power_curve(simulator, **(PLANTED if planted else FITTED), **options).regional
    sizes = np.array([3, 5, 10, 20])
    assert test.power(sizes) == pytest.approx(closed_form(first, second, sizes, alpha), abs=1e-4)
    assert closed_form(first, second, test.size - 1, alpha) < target <= closed_form(first, second, test.size, alpha)


@pytest.mark.parametrize("n", [4, 12])
def test_power_is_how_often_studies_of_the_models_subjects_succeed(curve, controls, n):
    first, second = studies(controls[:, REGION], n)
    regional = stats.ttest_ind(first.mean(2), 0.97 * second.mean(2), axis=1).pvalue < 0.05
    assert curve.regional.power(n) == pytest.approx(regional.mean(), abs=0.06)


def test_the_voxelwise_size_gives_such_studies_their_power(curve, controls):
    first, second = studies(controls[:, REGION], n := curve.voxelwise.size)
    found = np.abs(stats.ttest_ind(first, 0.97 * second, axis=1).statistic).max(1) > curve.threshold(n)
    assert found.mean() == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize("n", [7, 25])
def test_both_tests_have_5_percent_false_positives(curve, controls, n):
    first, second = studies(controls, n)
    regional = stats.ttest_ind(first[..., REGION].mean(2), second[..., REGION].mean(2), axis=1).pvalue < 0.05
    voxelwise = np.abs(stats.ttest_ind(first, second, axis=1).statistic).max(1) > curve.threshold(n)
    assert [regional.mean(), voxelwise.mean()] == pytest.approx([0.05, 0.05], abs=0.02)


def test_no_effect_has_5_percent_power_at_any_size(simulator):
    curve = power_curve(simulator, null_from="NOR", effect=(np.ones(SIDE**3), 0), n_draws=100)
    assert curve.regional.power([5, 500]) == pytest.approx(0.05)
    assert curve.voxelwise.power([10, 500]) == pytest.approx(0.05, abs=0.025)
    assert curve.regional.size == curve.voxelwise.size == np.inf


def test_a_smaller_search_needs_fewer_people(simulator, curve):
    assert curve.regional.size < power_curve(simulator, **PLANTED, mask=REGION).voxelwise.size < curve.voxelwise.size


def test_confidence_limits_invert_the_noncentral_t():
    low, high = confidence_limits(1.2, error := np.sqrt(2 / N), 2 * N - 2, 0.9)
    assert stats.nct.cdf(1.2 / error, 2 * N - 2, [low / error, high / error]) == pytest.approx([0.95, 0.05], abs=1e-3)


def test_pilots_find_the_populations_size_and_cover_it():
    population = people(5000, 1000)[:, REGION].mean(1)
    tests = {"planted": [], "fitted": []}
    for cohort in map(pilot, range(1, 21)):
        simulator = fit(cohort)
        for name, options in {"planted": PLANTED, "fitted": FITTED}.items():
            tests[name].append(power_curve(simulator, **options, cohort=cohort, **QUICK).regional)
    for name, factor in {"planted": 0.97, "fitted": 0.96}.items():
        truth = next(n for n in range(3, 99) if closed_form(population, factor * population, n) >= 0.8)
        assert np.median([test.size for test in tests[name]]) == pytest.approx(truth, rel=0.25)
        assert sum(low <= truth <= high for low, high in (test.size_interval for test in tests[name])) >= 16


def test_the_pilot_sets_the_interval_however_many_are_drawn(simulator, curve):
    expected = np.sqrt(stats.chi2.ppf([0.025, 0.975], N - 1) / (N - 1))
    for test in (curve.regional, curve.voxelwise, power_curve(simulator, **PLANTED, **QUICK).regional):
        assert np.divide(test.effect_interval, test.effect_size) == pytest.approx(expected, abs=0.005)


def test_classes_that_may_be_alike_have_no_upper_limit():
    curve = power_curve(fit(pilot(1, loss=0)), **FITTED, n_draws=100)
    assert curve.regional.size_interval[1] == curve.voxelwise.size_interval[1] == np.inf
    assert "no upper limit" in str(curve)


def test_repeated_scans_count_as_one_person(cohort):
    rescans = cohort.images + 0.3 * (people(2 * N, 7) - 1)
    twice = Cohort(np.vstack([cohort.images, rescans]), np.tile(LABELS, 2), np.tile(np.arange(2 * N), 2))
    once = power_curve(fit(cohort), **PLANTED, cohort=cohort, **QUICK)
    assert str(power_curve(fit(twice), **PLANTED, cohort=twice, **QUICK)) == str(once)
    assert power_curve(fit(twice), **PLANTED, **QUICK).n_people == (N,)
    visits = replace(twice, sessions=np.repeat(["1", "2"], 2 * N))
    study = fit(visits, "calibrated")
    assert str(power_curve(study, **PLANTED, cohort=visits, **QUICK)) == str(once)
    assert power_curve(study, **PLANTED, **QUICK).n_people == (N,)


def test_conditions_within_a_person_are_refused(cohort):
    sessions = np.r_[np.tile(["1", "2"], N // 2), np.tile(["2", "1"], N // 2)]
    crossover = replace(cohort, groups=np.tile(np.arange(N), 2), sessions=sessions)
    with pytest.raises(BrainSimError, match="conditions within a person"):
        power_curve(fit(crossover, "calibrated"), **FITTED)


@pytest.mark.parametrize("model", ["calibrated", "mvn", "kde", "gaussian"])
def test_a_loaded_model_gives_the_same_curve(cohort, model, tmp_path):
    simulator = BrainSimulator(model, 3, random_state=1, n_jobs=1).fit(cohort)
    simulator.save(tmp_path / "model.npz")
    loaded = BrainSimulator.load(tmp_path / "model.npz", 1)
    assert str(power_curve(loaded, **FITTED, **QUICK)) == str(power_curve(simulator, **FITTED, **QUICK))


def test_a_private_model_has_an_interval_only_with_the_real_scans():
    scans = volumes(LABELS.tolist())
    scans /= scans.mean((1, 2, 3), keepdims=True)
    cohort = Cohort([nib.Nifti1Image(scan, AFFINE) for scan in scans], LABELS)
    template = nib.Nifti1Image(volumes(["any"] * 20, seed=9).mean(0), AFFINE)
    simulator = BrainSimulator(epsilon=50, template=template, n_jobs=1).fit(cohort)
    box = np.zeros(scans.shape[1:], "f4")
    box[4:7, 5:8, 4:6] = 1
    options = {"null_from": "NOR", "effect": (nib.Nifti1Image(box, AFFINE), -3), **QUICK}
    alone, owners = power_curve(simulator, **options), power_curve(simulator, **options, cohort=cohort)
    assert alone.regional.size_interval is None and "privacy noise" in alone._repr_svg_()
    real = scans[:N, box > 0].mean(1)
    assert owners.regional.power(10) == pytest.approx(closed_form(real, 0.97 * real, 10), abs=1e-4)
    assert owners.n_people == (N,) and "guarantee" in str(owners)


def test_the_plot_keeps_a_class_name_as_text(curve, tmp_path):
    name = '<script>&"é'
    replace(curve, classes=(name,)).save(tmp_path / "power.svg")
    drawing = ElementTree.parse(tmp_path / "power.svg").getroot()
    text = " ".join(drawing.itertext())
    assert name in text and f"{curve.voxelwise.size} people a group" in text
    assert len(drawing.findall("{*}polyline")) == 2 and drawing.find(".//{*}script") is None
    with pytest.raises(BrainSimError, match=r"must end in \.svg"):
        curve.save(tmp_path / "power.png")


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "Give effect="),
        (PLANTED | FITTED, "Give effect="),
        ({"effect": (REGION, -3)}, "Say with null_from"),
        (PLANTED | {"null_from": "MCI"}, "no class 'MCI'"),
        (PLANTED | {"effect": ("AD", REGION, -3)}, r"one \(map, percent\)"),
        (PLANTED | {"alpha": 5}, "between 0 and 1"),
        (PLANTED | {"tracer": "FDG"}, "one kind of scan"),
        (PLANTED | {"mask": ~REGION, "n_draws": 100}, "outside the mask"),
        (PLANTED | {"cohort": Cohort(people(10, 0), LABELS[15:25])}, "not the scans"),
        ({"classes": ("NOR", "AD")}, "Give the region"),
        (FITTED | {"classes": ("AD", "AD")}, "twice"),
        (FITTED | {"region": REGION * 0}, "misses every"),
    ],
)
def test_bad_requests_are_refused(simulator, options, message):
    with pytest.raises(BrainSimError, match=message):
        power_curve(simulator, **options)
