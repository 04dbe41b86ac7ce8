"""Choosing L, the number of eigenbrains, for the paper's models."""

from collections.abc import Callable

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.interface import ComponentChoice
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics import svm
from bids_brainsim.numerics.folds import at_most, folds
from bids_brainsim.numerics.matrix import energy_about, recentre
from bids_brainsim.numerics.pca import Components

# The candidates for L. They include the paper's 40.
LADDER = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 96, 128, 192, 256, 384, 512)
# The paper draws this many subjects of each class.
PAPER_PER_CLASS = 200
# More scans than this slow the choice without changing it much.
MOST_SCANS = 600
BY_LIKELIHOOD, BY_ACCURACY = "held-out likelihood", "the paper's accuracy rule"
RULES = {
    BY_LIKELIHOOD: "L was chosen to maximize the likelihood of held-out people.",
    BY_ACCURACY: "L was the highest candidate at which a linear support vector machine told the synthetic classes "
    "apart as accurately as the real ones, within one standard deviation, or else the closest.",
}


def candidates_up_to(most: int) -> tuple[int, ...]:
    return tuple(sorted({min(n, most) for n in LADDER}))


def by_likelihood(training: TrainingSet, most: int) -> ComponentChoice:
    """The L under which probabilistic PCA finds held-out people most likely."""
    gram, n_voxels = training.scans.gram, training.scans.n_voxels
    rng = np.random.default_rng(0)
    curves = []
    for train, test in folds(training.labels, training.people, 5, rng):
        # Each array has a value for each L: the held-out energy along component L and outside the first L, and the
        # training variance that is left for each of the other dimensions.
        within = recentre(gram, train, train)
        components = Components.of(within, LADDER[-1])
        variances = components.values / len(train)
        projected = np.mean((recentre(gram, test, train) @ components.weights.T) ** 2, 0)
        outside = np.maximum(energy_about(gram, test, train).mean() - np.cumsum(projected), 0)
        n_outside = np.maximum(n_voxels - np.arange(1, len(components) + 1), 1)
        noise = np.maximum(within.trace() / len(train) - np.cumsum(variances), variances[0] * 1e-9) / n_outside
        # Variances count relative to the cohort's, so that the curve does not depend on the units.
        unit = gram.trace() / len(gram) / n_voxels
        inside = np.cumsum(np.log(variances / unit) + projected / variances)
        curves.append(-0.5 * (inside + n_outside * np.log(noise / unit) + outside / noise) / n_voxels)
    # A fold's last component leaves no variance for the noise term.
    usable = max(min(most, *(len(curve) - 1 for curve in curves)), 1)
    curve = np.mean([curve[:usable] for curve in curves], 0)
    return ComponentChoice(
        int(curve.argmax()) + 1,
        BY_LIKELIHOOD,
        "Held-out log likelihood per voxel",
        tuple(range(1, usable + 1)),
        tuple(curve.tolist()),
    )


def by_accuracy(training: TrainingSet, most: int, synthetic_gram: Callable[[int, Array], Array]) -> ComponentChoice:
    """The paper's rule: the highest L whose synthetic classes are told apart as well as the real, within one SD.

    `synthetic_gram(L, labels)` gives the Gram matrix of a synthetic cohort with those labels.
    """
    rng = np.random.default_rng(0)
    real = training.subset(at_most(training.labels, training.people, MOST_SCANS, rng))
    cost = svm.best_cost(real.scans.gram, real.labels, real.people, rng)

    def accuracy(gram: Array, labels: Array, people: Array) -> tuple[float, float]:
        splits = list(folds(labels, people, min(10, np.bincount(labels).min()), rng))
        (predicted,) = svm.cross_validated(gram, labels, splits, [cost])
        by_fold = [svm.balanced_accuracy(labels[test], predicted[test]) for _, test in splits]
        return svm.balanced_accuracy(labels, predicted), float(np.std(by_fold, ddof=1))

    target, sd = accuracy(real.scans.gram, real.labels, real.people)
    n_classes = len(training.classes)
    labels = np.repeat(np.arange(n_classes), np.clip(MOST_SCANS // n_classes, 10, PAPER_PER_CLASS))
    candidates = candidates_up_to(most)
    values = [accuracy(synthetic_gram(n, labels), labels, np.arange(len(labels)))[0] for n in candidates]
    # Where no L comes within one SD, the closest does.
    excess = np.maximum(np.abs(np.array(values) - target) - sd, 0)
    chosen = candidates[np.flatnonzero(excess == excess.min())[-1]]
    band = (target - sd, target + sd)
    return ComponentChoice(chosen, BY_ACCURACY, "Balanced accuracy, synthetic", candidates, tuple(values), band)
