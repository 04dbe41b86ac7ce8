"""Covariate effects that differ by class or curve: kept where they are clear, and not invented."""

import numpy as np
import pytest
from orders_support import FRONT, blob, fitted, image_of
from support import REPEATABLE_MODELS, SHAPE, make_dataset, synthesize, volumes

from bids_brainsim import BrainSimulator
from bids_brainsim.numerics.state import state_of

REGION = blob(FRONT).ravel() > 0.5
LEAST_KEPT = 0.6


def scans_with(change, labels, seed=0):
    """Volumes on one scale, each with its `change` in the front."""
    scans = volumes(list(labels), seed)
    scans /= 2.5 * scans.mean((1, 2, 3), keepdims=True)
    return (scans + np.multiply.outer(change, blob(FRONT)) * (scans > 0)).astype("f4")


def aged(shape, classes=("AD", "NOR"), n=20, seed=0):
    """`shape` gives the change from the age, on a scale of -1 to 1, and the class."""
    labels, age = np.tile(classes, n), np.random.default_rng(seed + 100).integers(55, 86, n * len(classes))
    return scans_with(shape((age - 70) / 15, labels), labels, seed), labels, {"age": age}


def regional(images):
    return images.reshape(len(images), -1)[:, REGION].mean(1, dtype=float)


def slope_difference(images, labels, values):
    ad, nor = (np.polyfit(values[labels == name], regional(images)[labels == name], 1)[0] for name in ("AD", "NOR"))
    return ad - nor


def course(simulator, label, name, values):
    """The region of one synthetic subject, were its covariate each of these values."""
    return np.array([regional(simulator.sample(design={"class": [label], name: [one]}).images)[0] for one in values])


def conditioning_of(simulator):
    return simulator.cohort_model_.conditioning


def one_declines(x, labels):
    return -0.1 * x * (labels == "AD")


@pytest.mark.parametrize(
    ("model", "slopes"),
    [
        *((model, {"AD": -0.1, "NOR": 0}) for model in REPEATABLE_MODELS),
        ("gaussian", {"AD": -0.15, "NOR": -0.05}),
        ("gaussian", {"AD": -0.05, "NOR": 0.05}),
        ("gaussian", {"AD": -0.1, "MCI": -0.05, "NOR": 0}),
    ],
)
def test_a_slope_that_differs_by_class_is_kept(model, slopes):
    scans, labels, covariates = aged(lambda x, labels: x * [slopes[name] for name in labels], list(slopes))
    simulator = fitted(model, scans, labels, covariates)
    drawn = simulator.sample(100)
    real = slope_difference(scans, labels, covariates["age"])
    assert LEAST_KEPT < slope_difference(drawn.images, drawn.labels, drawn.covariates["age"]) / real < 1.4
    assert (conditioning_of(simulator).by_class, conditioning_of(simulator).without_effect) == (["age"], [])
    # What the slopes explain is not drawn a second time, and each class keeps its mean.
    real, synthetic = regional(scans)[labels == "AD"], regional(drawn.images)[drawn.labels == "AD"]
    assert synthetic.std() == pytest.approx(real.std(), rel=0.3)
    assert synthetic.mean() == pytest.approx(real.mean(), abs=0.4 * real.std())


def test_a_category_may_act_in_one_class():
    labels, male = np.tile(["AD", "NOR"], 20), np.arange(40) % 4 > 1
    scans = scans_with(0.12 * male * (labels == "AD"), labels)
    drawn = fitted("gaussian", scans, labels, {"sex": np.where(male, "M", "F")}).sample(100)
    found = slope_difference(drawn.images, drawn.labels, 1.0 * (drawn.covariates["sex"] == "M"))
    assert LEAST_KEPT < found / slope_difference(scans, labels, 1.0 * male) < 1.4


def test_no_term_rests_on_one_person():
    labels, male = np.tile(["AD", "NOR"], 20), np.arange(40) % 4 == 1
    male[0] = True
    scans = scans_with(0.5 * (np.arange(40) == 0), labels)
    assert not conditioning_of(fitted("gaussian", scans, labels, {"sex": np.where(male, "M", "F")})).by_class


@pytest.mark.parametrize("shape", [np.square, lambda x: 2 * np.maximum(x, 0), lambda x: np.tanh(5 * x)])
def test_a_curve_is_followed_to_the_ends_of_the_range(shape):
    simulator = fitted("gaussian", *aged(lambda x, _: -0.15 * shape(x), n=30))
    ages = np.linspace(55, 85, 13)
    found = course(simulator, "AD", "age", ages)
    truth = regional(np.multiply.outer(-0.15 * shape((ages - 70) / 15), blob(FRONT)))
    found_bend, true_bend = (one - np.polyval(np.polyfit(ages, one, 1), ages) for one in (found, truth))
    assert found_bend @ true_bend / (true_bend @ true_bend) > LEAST_KEPT
    assert np.abs(found - truth - np.mean(found - truth)).max() < 0.25 * np.ptp(truth)
    assert conditioning_of(simulator).curved == ["age"]


def test_a_narrow_class_is_not_extrapolated_over_the_range_of_another():
    labels, spread = np.tile(["AD", "NOR"], 30), np.random.default_rng(0).uniform(-1, 1, 60)
    score = np.where(labels == "AD", 19 + 9 * spread, 28 + 2 * spread).round(1)
    change = 0.1 * spread * (labels == "NOR")
    simulator = fitted("gaussian", scans_with(change, labels), labels, {"score": score})
    assert conditioning_of(simulator).by_class
    assert np.ptp(course(simulator, "NOR", "score", [12, 28])) < np.ptp(change)


def test_shapes_are_rarely_invented():
    """The levels of the terms add up to one in seven, and those of the shapes to one in twelve."""
    scans, labels, covariates = aged(one_declines)
    shuffled = [{"age": np.random.default_rng(seed).permutation(covariates["age"])} for seed in range(20)]
    assert sum(not conditioning_of(fitted("gaussian", scans, labels, one)).without_effect for one in shuffled) <= 5
    straight = [conditioning_of(fitted("gaussian", *aged(lambda x, _: -0.1 * x, seed=seed))) for seed in range(12)]
    assert not any(one.without_effect for one in straight)
    assert sum(one.departures is not None for one in straight) <= 3


def test_a_shape_goes_to_the_covariate_that_has_it():
    scans, labels, covariates = aged(one_declines, n=30)
    score = (30 - 0.3 * covariates["age"] + np.random.default_rng(0).normal(0, 2, 60)).round()
    assert conditioning_of(fitted("gaussian", scans, labels, {"score": score, **covariates})).by_class == ["age"]


@pytest.mark.parametrize("faster", [0, 0.03])
def test_change_over_visits_may_differ_by_class(faster):
    """People differ far more than they change, have one to three visits, and change at their own rates."""
    rng, classes = np.random.default_rng(0), np.tile(["AD", "NOR"], 20)
    people = np.repeat(np.arange(40), rng.integers(1, 4, 40))
    years = (np.arange(len(people)) - np.searchsorted(people, people)) * rng.uniform(0.8, 1.2, len(people))
    labels, rates = classes[people], -0.02 - faster * (classes == "AD") + rng.normal(0, 0.01, 40)
    scans = 0.8 * scans_with(rng.normal(0, 0.1, 40), classes)[people]
    scans += 0.2 * scans_with(5 * rates[people] * years, labels, seed=1)
    simulator = BrainSimulator("gaussian", 5, mask=image_of(np.ones(SHAPE)), random_state=0)
    simulator.fit(scans.reshape(len(scans), -1), labels, people, {"months": (12 * years).round()})
    changes = (np.diff(course(simulator, label, "months", [0, 12]))[0] for label in ("AD", "NOR"))
    ad, nor = (change / blob(FRONT).ravel()[REGION].mean() for change in changes)
    assert nor == pytest.approx(-0.02, rel=1 - LEAST_KEPT)
    assert nor - ad == pytest.approx(faster, rel=1 - LEAST_KEPT, abs=1e-6)


def test_shapes_are_saved_and_do_not_depend_on_the_batch(tmp_path):
    simulator = fitted("mvn", *aged(lambda x, labels: one_declines(x, labels) - 0.15 * x**2))
    assert state_of(simulator.cohort_model_)["covariates.departures.maps"].shape[0] >= 2
    simulator.save(tmp_path / "model.npz")
    loaded = BrainSimulator.load(tmp_path / "model.npz", random_state=0)
    assert np.array_equal(
        loaded.sample({"AD": 3, "NOR": 1}).images[:3], simulator.sample({"AD": 35, "NOR": 1}).images[:3]
    )


def test_the_readme_names_each_shape(tmp_path, output):
    scans, labels, covariates = aged(lambda x, labels: one_declines(x, labels) - 0.15 * x**2)
    source = make_dataset(tmp_path / "in", labels, scans, columns=covariates)
    synthesize(source, output, "--covariates", "age", "-n", 2, "--normalization", "none")
    readme = " ".join((output / "README").read_text().split())
    assert "The effect of age differs by class." in readme and "The effect of age is curved." in readme
    assert "No effect beyond chance" not in readme
