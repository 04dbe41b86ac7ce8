"""Are the classes as far apart as the real ones, and does a classifier learn from them?"""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.comparison import Comparison, Pool
from bids_brainsim.evaluation.estimates import Estimate, Measured, bootstrap
from bids_brainsim.model import svm
from bids_brainsim.model.training import folds


def use(comparison: Comparison, rng: np.random.Generator) -> dict[str, Measured]:
    pool, members, unseen = comparison.pool, comparison.members, comparison.unseen
    if min(len(np.unique(pool.labels[rows])) for rows in (members, unseen)) < 2:
        return {}
    # Separability grows with the number of scans, so synthetic and real get the same.
    size = min(len(members), pool.n_synthetic)
    alike = (rng.permutation(rows)[:size] for rows in (pool.synthetic, members))
    on_real = transfer(pool, members, unseen)
    return {
        "separability": Measured(*(separability(pool, rows, rng) for rows in alike)),
        "accuracy_trained_on_synthetic": Measured(transfer(pool, pool.synthetic, unseen), on_real),
        "accuracy_trained_on_both": Measured(transfer(pool, np.r_[members, pool.synthetic], unseen), on_real),
    }


def separability(pool: Pool, rows: Array, rng: np.random.Generator) -> Estimate:
    """The five-fold balanced accuracy of a linear SVM within `rows`."""
    labels = pool.labels[rows]
    splits = list(folds(labels, pool.people[rows], 5, rng))
    return _accuracy(pool, rows, svm.cross_validated(pool.gram[np.ix_(rows, rows)], labels, splits))


def transfer(pool: Pool, train: Array, test: Array) -> Estimate:
    return _accuracy(pool, test, svm.predict(pool.gram, pool.labels, train, test))


def _accuracy(pool: Pool, rows: Array, predicted: Array) -> Estimate:
    truth = pool.labels[rows]
    return bootstrap(lambda picked: svm.balanced_accuracy(truth[picked], predicted[picked]), pool.people[rows])
