"""The paper's experiments, and the shuffled control."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import volumes

from bids_brainsim.cohort import Cohort, cohort_data
from bids_brainsim.evaluation.comparison import GramPool, Refitter
from bids_brainsim.evaluation.paper.experiments import SIZES, Experiments, shuffled, shuffled_control, within_folds
from bids_brainsim.evaluation.paper.tmaps import TMap, dice, t_map
from bids_brainsim.evaluation.paper.vaf import Pair, balanced, pairs_of, scores_over, vaf
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.paper.model import PaperModel, ScoreModel
from bids_brainsim.models.registry import model_class
from bids_brainsim.numerics.matrix import ScanMatrix


def mvn(n_components):
    return Refitter(ModelConfig("mvn", n_components))


def noise(n_scans):
    """Scans with no class difference, and so many voxels that a machine can learn any labels by heart."""
    rows = np.random.default_rng(0).standard_normal((n_scans, 1000))
    return cohort_data(Cohort(rows, np.arange(n_scans) % 2), None, 1).training


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_t_maps_match_scipy(unit):
    rows = (np.random.default_rng(0).standard_normal((30, 5000)) + 50).astype("f4")
    rows[:12, :100] += 4
    rows[:, -1] = 7
    found = t_map(ScanMatrix(rows[:12] * np.float32(unit)), ScanMatrix(rows[12:] * np.float32(unit)))
    expected = stats.ttest_ind(rows[:12, :-1].astype("f8"), rows[12:, :-1].astype("f8"))
    np.testing.assert_allclose(found.t, [*expected.statistic, 0], atol=1e-3)
    assert np.array_equal(found.significant[:-1], expected.pvalue * 5000 < 0.05)
    assert found.significant.sum() >= 95


def test_dice_needs_the_same_sign():
    one = TMap(np.array([5.0, 5, -5, 0]), 3)
    assert dice(one, TMap(np.array([5.0, -5, 0, 0]), 3)) == 0.4
    assert dice(one._replace(threshold=9), one._replace(threshold=9)) is None


def test_controls_are_the_negative_class():
    assert pairs_of(("HC", "PD")) == [Pair(1, 0)]
    assert pairs_of(("AD", "MCI", "NOR")) == [Pair(0, 1), Pair(0, 2), Pair(1, 2)]


def test_scores_skip_folds_that_lack_a_class():
    tested = [(np.array([1, 1, 0, 0]), np.array([1, 0, 0, 0])), (np.array([0, 0]), np.array([0, 1]))]
    expected = {"accuracy": [0.625, 0.125], "sensitivity": [0.5, 0], "specificity": [0.75, 0.25]}
    assert scores_over(tested, 1) == expected


def test_vaf_folds_are_by_person():
    real = noise(40)
    twice = np.arange(40).repeat(2)
    pool = GramPool(real.scans.gram[np.ix_(twice, twice)], real.labels[twice], twice, 0)
    assert balanced(vaf(pool, np.arange(80), 1)) < 0.7
    assert balanced(vaf(replace(pool, people=np.arange(80)), np.arange(80), 1)) > 0.85


@pytest.mark.parametrize("model", ["mvn", "kde"])
def test_the_gram_matrix_alone_gives_what_the_voxels_do(model):
    real, rows, counts, config = noise(30), np.arange(6, 30), np.array([7, 5]), ModelConfig(model, 8)
    quick = Refitter(config).pool(real, rows, counts, np.random.default_rng(1))
    training, labels = real.subset(rows), np.repeat([0, 1], counts)
    fitted = ScoreModel(training, config, model_class(config.model).density)
    paper = PaperModel(training.scans.mean, training.scans.combine(fitted.components.weights), fitted.densities(8))
    images = paper.draw(labels, [np.random.default_rng(1)] * len(labels), None)
    np.testing.assert_allclose(quick.gram, GramPool.from_voxels(real, ScanMatrix(images), labels).gram, atol=0.01)


def test_the_model_never_sees_its_test_fold():
    tables = within_folds(noise(40), mvn("all"), np.array([30, 30]), np.random.default_rng(0))
    itself, synthetic = tables["tested_on_synthetic"]
    assert (itself["L"], synthetic["L"]) == ("resubstitution", "all")
    assert itself["accuracy"][0] > 0.95
    assert tables["trained_on_synthetic"][0]["accuracy"][0] < 0.7


def test_shuffled_labels_expose_the_differences_that_mvn_invents():
    (many,), (few,) = (
        shuffled_control(noise(100), mvn(n), np.array([150, 150]), np.random.default_rng(0)) for n in ("all", 2)
    )
    assert many["synthetic"] > 0.75
    assert max(few["synthetic"], many["real"]) < 0.63


def test_repeated_people_keep_their_classes_when_shuffled():
    labels, people = np.tile(np.arange(4), 10), np.arange(10).repeat(4)
    mixed = shuffled(labels, people, np.random.default_rng(0))
    assert not np.array_equal(mixed, labels)
    assert np.array_equal(np.sort(mixed.reshape(10, 4)).ravel(), labels)


def test_the_smallest_classes_fill_every_table(tmp_path):
    labels = ["AD"] * 3 + ["NOR"] * 5
    real = cohort_data(Cohort(volumes(labels).reshape(8, -1), labels), None, 1).training
    experiments = Experiments(real, mvn("all"), 7, np.random.default_rng(0))
    tables = experiments.run()
    assert [row["N"] for row in tables["by_size"]] == list(SIZES)
    assert [row["L"] for row in tables["by_components"]] == [2, 4, 7]
    assert all(tables.values())
    assert list(experiments.t_maps) == [("AD", "NOR")]

    path = tmp_path / "evaluation.json"
    path.write_text(json.dumps(Evaluation(reason="Too few.", experiments=tables).to_json(), allow_nan=False))
    script = Path(__file__).parents[1] / "benchmarks/validation_tables.py"
    printed = subprocess.run([sys.executable, script, path], capture_output=True, text=True, check=True).stdout
    assert "Too few." in printed
    assert "| AD v NOR | Trained on synthetic, L = all |" in printed
