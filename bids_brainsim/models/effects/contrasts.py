"""Which contrasts between people show in their scans beyond chance, by a permutation test on the Gram matrix."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.statistics import residual, shuffled_within, span_of

N_PERMUTATIONS = 200
# A contrast is trusted not at all up to the first z score, and fully from the second.
TRUSTED_FROM = (1.5, 3.5)


def trusted_contrasts(training: TrainingSet, design: Array, nuisance: Array) -> tuple[Array, Array]:
    """The design's real contrasts as orthonormal (scans, contrasts) columns, strongest first, and the trust in each.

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
    found, trust = np.empty((len(person), 0)), [1.0]
    while untested.shape[1]:
        between = residual(residual(kernel, found).T, found) * others
        strengths, rotation = np.linalg.eigh(untested.T @ between @ untested)
        shuffled = np.stack([_permuted(untested, person, by_person, rng) for _ in range(N_PERMUTATIONS)])
        products = np.tensordot(shuffled, between, (1, 0)) @ shuffled
        chance = np.linalg.eigvalsh(products)[:, -1]
        z = (strengths[-1] - chance.mean()) / max(chance.std(), 1e-12)
        if z <= TRUSTED_FROM[0]:
            break
        trust.append(min(float(np.interp(z, TRUSTED_FROM, (0, 1))), trust[-1]))
        untested = untested @ rotation
        found, untested = np.column_stack([found, untested[:, -1]]), untested[:, :-1]
    return found, np.array(trust[1:])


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
