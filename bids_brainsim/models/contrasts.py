"""Ranking a design's contrasts by how clearly whole scans show them, with a permutation test on the Gram matrix."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.statistics import residual, shuffled_within, span_of

N_PERMUTATIONS = 200
# Once a contrast has a z score under this, the weaker ones are not tested.
UNCLEAR_Z = 1.5


def ranked_contrasts(training: TrainingSet, design: Array, nuisance: Array) -> tuple[Array, Array]:
    """The design's contrasts as orthonormal (scans, contrasts) columns, strongest first, and the z score of each.

    `design` is already free of `nuisance`, whose columns are orthonormal.
    """
    person = np.unique(training.people, return_inverse=True)[1]
    by_person = mean_weights(person, person.max() + 1)
    untested = span_of(design)
    within_people = np.abs(by_person @ untested).max(initial=0) < 1e-8
    kernel = _kernel(training, span_of(by_person.T) if within_people else nuisance)
    # A person's likeness to themselves says nothing about what people share.
    others = person[:, None] != person
    rng = np.random.default_rng(0)
    found, scores = np.empty((len(person), 0)), [np.inf]
    while untested.shape[1] and scores[-1] > UNCLEAR_Z:
        between = residual(residual(kernel, found).T, found) * others
        strengths, rotation = np.linalg.eigh(untested.T @ between @ untested)
        shuffled = np.stack([_permuted(untested, person, by_person, rng) for _ in range(N_PERMUTATIONS)])
        # design.T @ between @ design for every shuffled design: (permutations, contrasts, contrasts).
        chance = np.linalg.eigvalsh(np.tensordot(shuffled, between, (1, 0)) @ shuffled)[:, -1]
        scores.append(min((strengths[-1] - chance.mean()) / max(chance.std(), 1e-12), scores[-1]))
        untested = untested @ rotation
        found, untested = np.column_stack([found, untested[:, -1]]), untested[:, :-1]
    return np.hstack([found, untested[:, ::-1]]), np.r_[scores[1:], np.zeros(untested.shape[1])]


def _kernel(training: TrainingSet, nuisance: Array) -> Array:
    """Inner products in which every person counts alike, and the few largest directions do not drown the rest."""
    gram = residual(residual(training.scans.gram, nuisance).T, nuisance)
    same = training.people[:, None] == training.people
    size = np.sqrt(np.maximum(same @ gram.diagonal() / same.sum(1), 1e-12 * training.scans.gram.diagonal().mean()))
    gram = residual(residual(gram / np.outer(size, size), nuisance).T, nuisance)
    return np.linalg.solve(gram + np.eye(len(gram)), gram)


def _permuted(design: Array, person: Array, by_person: Array, rng: np.random.Generator) -> Array:
    """People's means move between people, and departures from them among each person's own scans."""
    if len(by_person) == len(person):
        return rng.permutation(design)
    means = by_person @ design
    order = shuffled_within(person, rng)
    return rng.permutation(means)[person] + (design - means[person])[order]
