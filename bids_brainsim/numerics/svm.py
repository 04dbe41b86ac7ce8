"""Linear support vector machines on voxels, computed from inner products alone."""

from collections.abc import Iterable, Sequence

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.folds import folds
from bids_brainsim.numerics.matrix import recentre

# Costs apply to scans scaled to a mean squared norm of one, so they suit any intensity units.
COSTS = (0.1, 1.0, 10.0, 100.0)
USUAL_COST = 10.0


def predict(gram: Array, labels: Array, train: Array, test: Array, cost: float = USUAL_COST) -> Array:
    """The labels that a machine trained on rows `train` gives to rows `test`."""
    return _predictions(gram, labels, train, test, [cost])[0]


def _predictions(gram: Array, labels: Array, train: Array, test: Array, costs: Sequence[float]) -> Array:
    """(costs, test): those of a machine for each cost."""
    from sklearn import config_context
    from sklearn.svm import SVC

    classes, codes, sizes = np.unique(labels[train], return_inverse=True, return_counts=True)
    if len(classes) == 1:
        return np.full((len(costs), len(test)), classes[0])
    within, cross = np.split(recentre(gram, np.r_[train, test], train), [len(train)])
    scale, balancing = within.diagonal().mean() or 1.0, (sizes.mean() / sizes)[codes]
    within, cross = within / scale, cross / scale
    with config_context(assume_finite=True, skip_parameter_validation=True):
        machines = (SVC(kernel="precomputed", C=cost).fit(within, labels[train], balancing) for cost in costs)
        return np.array([machine.predict(cross) for machine in machines])


def balanced_accuracy(truth: Array, predicted: Array) -> float:
    return float(np.mean([np.mean(predicted[truth == label] == label) for label in np.unique(truth)]))


def cross_validated(
    gram: Array, labels: Array, splits: Iterable[tuple[Array, Array]], costs: Sequence[float] = (USUAL_COST,)
) -> Array:
    """(costs, rows): each row's label as predicted by the fold that held it out."""
    predicted = np.empty((len(costs), len(labels)), labels.dtype)
    for train, test in splits:
        predicted[:, test] = _predictions(gram, labels, train, test, costs)
    return predicted


def best_cost(gram: Array, labels: Array, people: Array, rng: np.random.Generator) -> float:
    """The cost that a five-fold grid search prefers; the smallest on a tie."""
    predicted = cross_validated(gram, labels, folds(labels, people, 5, rng), COSTS)
    return COSTS[int(np.argmax([balanced_accuracy(labels, one) for one in predicted]))]
