"""Voxels as features (VAF): the paper's linear SVM, with its cost from an inner cross-validation."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.comparison import GramPool
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics import svm
from bids_brainsim.numerics.folds import folds
from bids_brainsim.parallel import thread_map

N_FOLDS = 10
_CONTROLS = {"nor", "normal", "cn", "hc", "nc", "cu", "con", "ctl", "ctrl", "control", "controls", "healthy", "0"}

# For each measure, its mean and SD over folds.
Scores = dict[str, list[float]]
Rows = list[dict[str, Any]]


class Pair(NamedTuple):
    positive: int
    negative: int

    def among(self, labels: Array, rows: Array) -> Array:
        return rows[np.isin(labels[rows], self)]

    def named(self, classes: tuple[str, ...]) -> dict[str, Any]:
        return {"positive": classes[self.positive], "negative": classes[self.negative]}


def pairs_of(classes: tuple[str, ...]) -> list[Pair]:
    """Every pair of classes. Sensitivity is for the first, which is never a class named as controls are."""
    order = sorted(range(len(classes)), key=lambda label: classes[label].casefold() in _CONTROLS)
    return [Pair(*pair) for pair in combinations(order, 2)]


def tuned_predictions(pool: GramPool, train: Array, test: Array) -> Array:
    """Predictions for `test`, with the cost chosen within `train`."""
    gram, labels = pool.gram[np.ix_(train, train)], pool.labels[train]
    cost = svm.best_cost(gram, labels, pool.people[train], np.random.default_rng(0))
    return svm.predict(pool.gram, pool.labels, train, test, cost)


def vaf(pool: GramPool, rows: Array, positive: int) -> Scores:
    """Nested ten-fold cross-validation, by person, within `rows`."""
    splits = folds(pool.labels[rows], pool.people[rows], N_FOLDS, np.random.default_rng(0))
    tested = ((pool.labels[rows[test]], tuned_predictions(pool, rows[train], rows[test])) for train, test in splits)
    return scores_over(tested, positive)


def vaf_rows(real: TrainingSet, pool: GramPool, rows: Array) -> Rows:
    """`vaf` for every pair of classes."""

    def row(pair: Pair) -> dict[str, Any]:
        return pair.named(real.classes) | vaf(pool, pair.among(pool.labels, rows), pair.positive)

    return list(thread_map(row, pairs_of(real.classes), real.scans.threads))


def balanced(scores: Scores) -> float:
    return round((scores["sensitivity"][0] + scores["specificity"][0]) / 2, 4)


def scores_over(tested: Iterable[tuple[Array, Array]], positive: int) -> Scores:
    """From each fold's true and predicted labels. A fold that lacks a class says nothing about it."""
    values: Scores = {"accuracy": [], "sensitivity": [], "specificity": []}
    for truth, predicted in tested:
        right = truth == predicted
        for name, some in zip(values, (right, right[truth == positive], right[truth != positive]), strict=True):
            values[name] += [some.mean()] if len(some) else []
    return {name: [round(float(np.mean(some)), 4), round(float(np.std(some)), 4)] for name, some in values.items()}
