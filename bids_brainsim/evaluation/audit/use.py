"""Are the classes as far apart as the real ones, and does a classifier learn from them?"""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.comparison import Comparison, GramPool
from bids_brainsim.evaluation.estimates import Estimate, Measured, bootstrap
from bids_brainsim.numerics import svm
from bids_brainsim.numerics.folds import folds


def use(comparison: Comparison, rng: np.random.Generator) -> dict[str, Measured]:
    pool, classes = comparison.pool, comparison.shared_classes
    if len(classes) < 2:
        return {}
    # Every accuracy is over the same classes, so that all have one chance level.
    groups = (pool.synthetic, comparison.members, comparison.unseen, *comparison.matched(rng))
    synthetic, members, unseen, *alike = (rows[np.isin(pool.labels[rows], classes)] for rows in groups)
    on_real = transfer(pool, members, unseen)
    return {
        "separability": Measured(*(separability(pool, rows, rng) for rows in alike)),
        "accuracy_trained_on_synthetic": Measured(transfer(pool, synthetic, unseen), on_real),
        "accuracy_trained_on_both": Measured(transfer(pool, np.r_[members, synthetic], unseen), on_real),
    }


def separability(pool: GramPool, rows: Array, rng: np.random.Generator) -> Estimate:
    """The five-fold balanced accuracy of a linear SVM within `rows`."""
    labels = pool.labels[rows]
    splits = list(folds(labels, pool.people[rows], 5, rng))
    (predicted,) = svm.cross_validated(pool.gram[np.ix_(rows, rows)], labels, splits)
    return _accuracy(pool, rows, predicted).cross_validated()


def transfer(pool: GramPool, train: Array, test: Array) -> Estimate:
    return _accuracy(pool, test, svm.predict(pool.gram, pool.labels, train, test))


def _accuracy(pool: GramPool, rows: Array, predicted: Array) -> Estimate:
    truth = pool.labels[rows]
    return bootstrap(lambda picked: svm.balanced_accuracy(truth[picked], predicted[picked]), pool.people[rows])
