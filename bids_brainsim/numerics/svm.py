"""Linear support vector machines on voxels, computed from inner products alone."""

from collections.abc import Sequence

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.folds import folds
from bids_brainsim.numerics.matrix import recentre

# Costs apply to scans scaled to a mean squared norm of one, so they suit any intensity units.
COSTS = (0.1, 1.0, 10.0, 100.0)
USUAL_COST = 10.0


def predict(gram: Array, labels: Array, train: Array, test: Array, cost: float = USUAL_COST) -> Array:
    """The labels that a machine trained on rows `train` gives to rows `test`."""
    from sklearn import config_context
    from sklearn.svm import SVC

    if len(np.unique(labels[train])) == 1:
        return np.full(len(test), labels[train[0]])
    kernel = recentre(gram, train, train)
    scale = kernel.diagonal().mean() or 1.0
    with config_context(assume_finite=True, skip_parameter_validation=True):
        machine = SVC(kernel="precomputed", C=cost, class_weight="balanced").fit(kernel / scale, labels[train])
        return machine.predict(recentre(gram, test, train) / scale)


def balanced_accuracy(truth: Array, predicted: Array) -> float:
    return float(np.mean([np.mean(predicted[truth == label] == label) for label in np.unique(truth)]))


def cross_validated(
    gram: Array, labels: Array, splits: Sequence[tuple[Array, Array]], cost: float = USUAL_COST
) -> Array:
    """Each row's label as predicted by the fold that held it out."""
    predicted = np.empty_like(labels)
    for train, test in splits:
        predicted[test] = predict(gram, labels, train, test, cost)
    return predicted


def best_cost(gram: Array, labels: Array, people: Array, rng: np.random.Generator) -> float:
    """The cost that a five-fold grid search prefers; the smallest on a tie."""
    splits = list(folds(labels, people, 5, rng))
    return max(COSTS, key=lambda cost: balanced_accuracy(labels, cross_validated(gram, labels, splits, cost)))
