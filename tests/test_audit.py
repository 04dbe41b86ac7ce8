"""The quick evaluation: every check can fail, the figures match independent answers, and no run is harmed."""

import json
from dataclasses import replace
from functools import cache

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.svm import SVC
from support import AFFINE, SHAPE, images_in, make_dataset, refusal, sidecars_in, synthesize, volumes

from bids_brainsim import BrainSimError, BrainSimulator, Cohort, evaluate
from bids_brainsim.cohort import cohort_data
from bids_brainsim.evaluation.audit.holdout import TOO_ALIKE, audit, hold_outs
from bids_brainsim.evaluation.audit.realism import neighbourhoods
from bids_brainsim.evaluation.comparison import GramPool, Refitter
from bids_brainsim.evaluation.estimates import Estimate, Measured, Metric, auc, bootstrap
from bids_brainsim.evaluation.results import METRICS, Evaluation
from bids_brainsim.models.config import ModelConfig

MASK = nib.Nifti1Image(np.ones(SHAPE, "u1"), AFFINE)
AUDITED = ["--model", "mvn", "--seed", "0", "--nprocs", "1"]


def sample(labels, seed):
    rows = volumes(labels, seed).reshape(len(labels), -1)
    return Cohort(rows / rows.mean(1, keepdims=True), np.array(labels))


def training_of(cohort, groups=None):
    return cohort_data(Cohort(cohort.images, cohort.labels, groups), MASK, 1).training


TRAINING, HELD_OUT, REFERENCE, SECOND = (sample(["AD", "NOR"] * 50, seed) for seed in range(4))
UNSEEN = Cohort(np.vstack([HELD_OUT.images, REFERENCE.images]), np.r_[HELD_OUT.labels, REFERENCE.labels])


@cache
def generated(name):
    if name == "mvn":
        return BrainSimulator("mvn", "all", random_state=0).fit(TRAINING.images, TRAINING.labels).sample(60)
    mean = Cohort(np.tile(TRAINING.images.mean(0), (len(TRAINING), 1)), TRAINING.labels)
    return {"real": SECOND, "copies": TRAINING, "mean": mean}[name]


@cache
def evaluated(name):
    return evaluate(generated(name), TRAINING, HELD_OUT, REFERENCE, mask=MASK)


def levels(evaluation):
    return {topic: verdict.level for topic, verdict in evaluation.verdicts.items()}


def values(evaluation):
    return {name: figure.value for name, figure in evaluation.figures.items()}


def test_a_second_real_sample_is_all_clear():
    evaluation = evaluated("real")
    assert levels(evaluation) == {"realism": "good", "use": "good", "privacy": "good"}
    assert list(evaluation.figures) == list(METRICS)
    for name, ideal in {"variance_ratio": 1, "detection_auc": 0.5, "membership_mean_auc": 0.5}.items():
        assert evaluation.figures[name].low < ideal < evaluation.figures[name].high


def test_copied_patients_look_real_and_fail_privacy():
    evaluation = evaluated("copies")
    found = values(evaluation)
    assert found["membership_span_auc"] == found["membership_nearest_auc"] == 1
    assert found["closest_copy"] < 0.01
    assert min(found["membership_mean_auc"], found["membership_class_mean_auc"]) > 0.65
    assert levels(evaluation) == {"realism": "good", "use": "good", "privacy": "poor"}
    assert "unusually close" in str(evaluation)


def test_emitting_the_mean_fails_realism_and_use_and_still_leaks():
    evaluation = evaluated("mean")
    found = values(evaluation)
    assert found["variance_ratio"] == found["recall"] == 0
    assert found["detection_auc"] > 0.99
    assert abs(found["effect_agreement"]) < 0.1
    assert found["accuracy_trained_on_synthetic"] == pytest.approx(0.5, abs=0.05)
    assert found["membership_mean_auc"] > 0.65
    assert levels(evaluation) == {"realism": "poor", "use": "poor", "privacy": "poor"}
    assert evaluation.membership_auc == found["membership_mean_auc"]


def test_mvn_with_every_component_reveals_its_cohort():
    assert evaluated("mvn").membership_auc > 0.99
    assert levels(evaluated("mvn"))["privacy"] == "poor"


def test_figures_match_answers_from_the_voxels():
    synthetic, labels = generated("mvn").images.astype("f8"), generated("mvn").labels
    origin = synthetic.mean(0)
    centred, candidates = synthetic - origin, np.vstack([TRAINING.images, UNSEEN.images]) - origin
    member = np.arange(len(candidates)) < len(TRAINING)
    residuals = candidates.T - centred.T @ np.linalg.lstsq(centred.T, candidates.T, rcond=1e-4)[0]
    scale = np.sqrt(np.square(centred).sum(1).mean())
    machine = SVC(kernel="linear", C=10).fit(centred / scale, labels)
    expected = {
        "variance_ratio": synthetic.var(0, ddof=1).sum() / UNSEEN.images.var(0, ddof=1).sum(),
        "membership_span_auc": roc_auc_score(member, -(residuals**2).sum(0) / (candidates**2).sum(1)),
        "membership_nearest_auc": roc_auc_score(member, -cdist(candidates, centred, "cosine").min(1)),
        "closest_copy": cdist(synthetic, TRAINING.images).min() / cdist(UNSEEN.images, TRAINING.images).min(),
        "accuracy_trained_on_synthetic": balanced_accuracy_score(
            UNSEEN.labels, machine.predict((UNSEEN.images - origin) / scale)
        ),
    }
    assert {name: values(evaluated("mvn"))[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_effect_agreement_is_the_correlation_of_cohens_d():
    def d(cohort):
        one, other = (cohort.images[cohort.labels == name][:, cohort.images.any(0)] for name in ("AD", "NOR"))
        return (one.mean(0) - other.mean(0)) / np.sqrt(one.var(0) + other.var(0))

    expected = np.corrcoef(d(SECOND), d(UNSEEN))[0, 1]
    assert values(evaluated("real"))["effect_agreement"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("scans_each", [1, 2])
def test_neighbourhoods_match_their_definitions_and_skip_a_persons_own_scans(scans_each):
    real, drawn = np.random.default_rng(0).standard_normal((2, 30, 3))
    real, people = real.repeat(scans_each, 0), np.arange(30).repeat(scans_each)
    points, n = np.vstack([real, drawn]), len(real)
    pool = GramPool(points @ points.T, np.zeros(n + 30, int), np.r_[people, 30 + np.arange(30)], 30)
    in_real = cdist(drawn, real) < np.sort(cdist(real, real))[:, 4 + scans_each]
    in_drawn = cdist(real, drawn) < np.sort(cdist(drawn, drawn))[:, 5]
    expected = [in_real.any(1).mean(), in_drawn.any(1).mean(), in_real.sum() / 5 / 30, in_real.any(0).mean()]
    assert [one.value for one in neighbourhoods(pool, pool.synthetic, np.arange(n)).values()] == pytest.approx(expected)


def test_auc_counts_ties_as_half():
    scores = np.random.default_rng(0).integers(5, size=50)
    assert auc(scores[:20], scores[20:]) == pytest.approx(roc_auc_score(np.arange(50) < 20, scores))


@pytest.mark.parametrize("scans_each", [1, 4])
def test_repeated_scans_do_not_narrow_an_interval(scans_each):
    measures = np.random.default_rng(0).standard_normal(100).repeat(scans_each)
    estimate = bootstrap(lambda picked: measures[picked].mean(), np.arange(100).repeat(scans_each))
    assert estimate.error == pytest.approx(measures.std() / 10, rel=0.2)


@pytest.mark.parametrize(
    ("value", "error", "level"),
    [
        (0.55, 0.03, "good"),
        (0.55, 0.14, "uncertain"),
        (0.7, 0.14, "uncertain"),
        (0.7, 0.03, "fair"),
        (0.1, 0.03, "poor"),
    ],
)
def test_privacy_is_good_only_if_the_interval_rules_out_a_leak(value, error, level):
    span = Metric.of([Measured(Estimate(value, error), Estimate(0.5, error))], (0, 1), folded=True)
    assert levels(Evaluation(evaluated("real").figures | {"membership_span_auc": span}))["privacy"] == level


def test_a_ratio_and_its_inverse_average_to_one():
    swapped = [Measured(*[Estimate(ratio, ratio / 10)] * 2) for ratio in (4, 0.25)]
    assert Metric.of(swapped, (0, np.inf), ratio=True) == Metric(*[1, 0.804, 1.196] * 2)


def test_use_is_not_good_where_real_scans_teach_nothing():
    figures = evaluated("real").figures | {"accuracy_trained_on_synthetic": Metric(*[0.52, 0.45, 0.59] * 2)}
    assert levels(Evaluation(figures, design={"classes": 2}))["use"] == "uncertain"
    assert levels(Evaluation(figures, design={"classes": 4}))["use"] == "good"


def test_use_is_not_good_on_accuracies_just_above_chance():
    figures = evaluated("real").figures | {"accuracy_trained_on_synthetic": Metric(*[0.56, 0.52, 0.6] * 2)}
    assert levels(replace(evaluated("real"), figures=figures))["use"] == "uncertain"


@pytest.mark.parametrize(
    ("interval", "level"),
    [((0.45, 0.1, 0.79), "uncertain"), ((0.7, 0.52, 0.88), "uncertain"), ((0.6, 0.45, 0.75), "good")],
)
def test_realism_is_good_only_on_a_narrow_interval(interval, level):
    card = Evaluation(evaluated("real").figures | {"detection_auc": Metric(*interval, 0.5, 0.3, 0.7)}).cards["realism"]
    assert card.level == level
    assert f"{interval[1]:.2f} to {interval[2]:.2f}" in card.certainty


def test_a_lost_covariate_effect_that_may_be_luck_is_still_told():
    lost = {"covariate_effect_kept": Metric(0.1, -0.1, 0.3, 0.7, 0, 1.4)}
    level, text = replace(evaluated("real"), regional=evaluated("real").regional | lost).verdicts["use"]
    assert level == "uncertain" and "covariate effects are kept at 10%" in text


def test_splits_are_by_person_and_swap_their_halves():
    real = training_of(sample(list("abcd") * 16, 0), np.arange(16).repeat(4))
    splits = hold_outs(real, 3, np.random.default_rng(0))
    for members, unseen in splits:
        assert len(members) == len(unseen) == 32
        assert not set(real.people[members]) & set(real.people[unseen])
    assert np.array_equal(splits[0][0], splits[1][1])


def test_a_class_too_small_to_hold_out_is_left_out_of_the_accuracies():
    real = training_of(sample(["a", "b"] * 9 + ["c"] * 3, 0))
    evaluation = audit(real, Refitter(ModelConfig("mvn", 3)), np.random.default_rng(0))
    assert evaluation.design["classes"] == 2
    equal = dict.fromkeys(("separability", "accuracy_trained_on_synthetic"), Metric(*[0.9, 0.8, 1] * 2))
    assert "50% is chance" in str(replace(evaluation, figures=evaluation.figures | equal))
    json.dumps(evaluation.to_json(), allow_nan=False)


def test_scans_that_hardly_differ_give_a_reason():
    alike = Cohort(TRAINING.images[[1] + [0] * 19], TRAINING.labels[:20])
    assert audit(training_of(alike), Refitter(ModelConfig("mvn", 1)), np.random.default_rng(0)).reason == TOO_ALIKE


def first(cohort, n, scale=1.0, groups=None):
    return Cohort(cohort.images[:n] * np.float32(scale), cohort.labels[:n], groups)


def test_figures_do_not_depend_on_units():
    tiny, huge = (
        values(evaluate(*(first(one, 16, scale) for one in (SECOND, TRAINING, HELD_OUT)), mask=MASK))
        for scale in (2.0**-40, 2.0**40)
    )
    assert tiny == pytest.approx(huge, abs=1e-3)


def test_synthetic_scans_of_one_class_have_no_separability():
    one_class = Cohort(SECOND.images[:40:2], SECOND.labels[:40:2])
    evaluation = evaluate(one_class, first(TRAINING, 16), first(HELD_OUT, 16))
    assert "separability" not in evaluation.figures and evaluation.effect_kept is None
    assert "Regional SDs" in evaluation.verdicts["use"].text and "class difference" not in str(evaluation)


@pytest.mark.parametrize("unseen", [[first(HELD_OUT, 7)], [first(HELD_OUT, 20), first(REFERENCE, 1)]])
def test_too_few_unseen_people_give_a_reason(unseen):
    evaluation = evaluate(SECOND, TRAINING, *unseen)
    assert evaluation.membership_auc is None
    assert "4 people" in evaluation.reason


@pytest.mark.parametrize(
    ("cohorts", "message"),
    [
        ([SECOND, first(TRAINING, 10, groups=range(10)), first(HELD_OUT, 10, groups=range(9, 19))], "Split by person"),
        ([Cohort(SECOND.images, np.full(100, "MCI")), TRAINING, HELD_OUT], "MCI"),
        ([SECOND, Cohort(TRAINING.images, TRAINING.labels[1:]), HELD_OUT], "one label for each"),
        ([Cohort(SECOND.images[:, 1:], SECOND.labels), TRAINING, HELD_OUT], "same columns"),
        ([first(SECOND, 4), TRAINING, HELD_OUT], "at least 8"),
    ],
)
def test_unusable_cohorts_are_refused(cohorts, message):
    with pytest.raises(BrainSimError, match=message):
        evaluate(*cohorts)


@pytest.fixture
def twenty(tmp_path):
    return make_dataset(tmp_path / "twenty", ["AD", "NOR"] * 10)


def test_a_leak_above_the_limit_publishes_nothing(twenty, output):
    message = refusal(twenty, output, "-L", "all", "--max-membership-auc", "0.8", code=65, base=AUDITED)
    assert "above --max-membership-auc 0.8" in message
    assert not list(output.rglob("*.nii.gz"))


def test_the_gate_follows_the_worst_test_and_its_advice_works(twenty, output):
    options = ["--model", "calibrated", "-n", "1"]
    message = refusal(twenty, output, *options, "--max-membership-auc", "0.8", code=65, base=AUDITED)
    assert "--epsilon" in message and "leave --max-membership-auc out" in message
    synthesize(twenty, output, *options, base=AUDITED)
    found = json.loads((output / "docs/evaluation.json").read_bytes())
    assert found["figures"]["membership_nearest_auc"]["value"] < 0.8 < found["membership_auc"]
    assert found["membership_auc"] == max(
        one["value"] for name, one in found["figures"].items() if "membership" in name
    )


def test_a_limit_that_cannot_be_checked_publishes_nothing(dataset, output):
    assert "not measured" in refusal(dataset, output, "-L", "3", "--max-membership-auc", "1", code=65, base=AUDITED)


def test_too_few_people_give_null_figures_with_the_reason(dataset, output):
    synthesize(dataset, output, "-L", "3", base=AUDITED)
    found = json.loads((output / "docs/evaluation.json").read_bytes())
    assert found["variance_ratio"] is found["detection_auc"] is found["membership_auc"] is None
    assert "Of 12 people" in found["reason"]
    assert found["verdicts"]["privacy"]["level"] == "not measured"


def test_evaluating_changes_neither_l_nor_the_images(tmp_path):
    source = make_dataset(tmp_path / "in", ["all"] * 16)
    for level, options in {"none": [], "quick": ["--max-membership-auc", "1"], "full": []}.items():
        synthesize(source, tmp_path / level, "--evaluate", level, *options, base=AUDITED)
        assert np.array_equal(images_in(tmp_path / level), images_in(tmp_path / "none"))
        assert sidecars_in(tmp_path / level) == sidecars_in(tmp_path / "none")
    quick, full = (json.loads((tmp_path / level / "docs/evaluation.json").read_bytes()) for level in ("quick", "full"))
    assert quick["figures"] == full["figures"] != {}
    assert quick["design"]["L"] == min(sidecars_in(tmp_path / "none")[0]["L"], 7)
    assert full["experiments"]["real_against_synthetic"]
