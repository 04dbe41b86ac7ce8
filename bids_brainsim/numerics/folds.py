"""Splitting scans by person."""

from collections.abc import Iterator

import numpy as np

from bids_brainsim.arrays import Array

# Thinning leaves a class enough scans to be cross-validated.
FEWEST_KEPT = 10


def assign_folds(labels: Array, people: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """A fold number for each scan. A person's scans share a fold, and every class is spread evenly.

    `StratifiedGroupKFold` gives other folds, which would change the images of a seed, and takes a second to import.
    """
    _, person = np.unique(people, return_inverse=True)
    belongs = np.zeros((labels.max() + 1, person.max() + 1), bool)
    belongs[labels, person] = True
    # Sort people by the (classes, people) membership, ties at random, and give them the folds in turn.
    order = np.lexsort([rng.permutation(belongs.shape[1]), *belongs])
    return (np.argsort(order) % n_folds)[person]


def folds(labels: Array, people: Array, n_folds: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """The training and test rows of each fold, by person."""
    fold = assign_folds(labels, people, n_folds, rng)
    for number in np.unique(fold):
        yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)


def at_most(labels: Array, people: Array, n_scans: int, rng: np.random.Generator) -> Array:
    """The rows of about `n_scans` scans or fewer, by person. Small classes are thinned last."""
    per_class = np.bincount(labels)
    if len(labels) <= n_scans:
        return np.arange(len(labels))
    cap = max(size for size in range(per_class.max() + 1) if np.minimum(per_class, size).sum() <= n_scans)
    order = np.argsort(rng.permutation(people.max() + 1)[people], kind="stable")
    kept = [order[labels[order] == label][: max(cap, FEWEST_KEPT)] for label in range(len(per_class))]
    return np.sort(np.concatenate(kept))
