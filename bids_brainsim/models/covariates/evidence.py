"""A permutation test of whether the scans show a covariate's term, anywhere or where related effects lie."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.effects import EffectEstimator
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.denoising import unexplained_share
from bids_brainsim.numerics.statistics import residual, shuffled_within, span_of

# Permutations come in rounds. They stop once this many have beaten the scans, or the scans are this many SDs ahead.
ROUND, N_ROUNDS, ENOUGH_BEATEN, BEYOND_DOUBT = 100, 20, 40, 12.0
# The SD of a blur in millimetres, and whether the hemispheres are averaged: for a nucleus, a focus, a lobe and more.
VIEWS = ((4.0, False), (9.0, False), (9.0, True), (18.0, True))
# A focus stands out better once widespread variation is damped: that over this many times a scan's mean energy.
DAMPED_FROM = 4.0
# Of the chance of a false finding, a look along a pattern gets this many times the share of another look.
PATTERN_WEIGHT = 2.0
# An effect lies where it has this share of its highest z squared.
CORE = 0.5


class Evidence(NamedTuple):
    """`p` allows for every look that was taken. `z` is that of the best look, and orders terms whose `p` is least.

    `direction` mixes the terms into the one that is clearest, and the (views, places) `pattern` is where that shows.
    """

    p: float
    z: float
    direction: Array
    pattern: Array


class TermTest:
    """Looks at whole scans, at the clearest place of each view, and along given patterns.

    A slope that differs by class, or curves, mostly does so where the classes differ or the slope is. A look along such
    a pattern pays for no search, and so sees far smaller terms.
    """

    def __init__(self, training: TrainingSet, estimator: EffectEstimator) -> None:
        self._training, mean = training, training.scans.mean
        levels, *views = zip(*training.scans.map_rows(lambda scan: estimator.views(scan - mean, VIEWS)), strict=True)
        # (scans, 1) and (views, scans, places)
        self._levels, self._views = np.array(levels), np.array(views)
        # So wide an effect is much of the overall level, which the views lack.
        self._views[-1] += self._levels
        self._person = np.unique(training.people, return_inverse=True)[1]
        self._sources, self._signs = _permutations(self._person, training.labels)
        classes = span_of(training.indicators - training.indicators.mean(0))
        centred = self._prepared(span_of(np.ones((len(training), 1))))
        self._of_classes = [_pattern(classes, centred)[1]] if classes.size else []

    def __call__(self, terms: Array, known: Array, patterns: Sequence[Array], within: bool) -> Evidence:
        """The evidence for orthonormal (scans, terms), which are free of the orthonormal `known`.

        `within` says that they hold only changes within people.
        """
        nuisance = span_of(np.hstack([known, np.eye(self._training.n_people)[self._person]])) if within else known
        kernel, views = _kernel(self._training.scans.gram, nuisance), self._prepared(nuisance)
        patterns = [*self._of_classes, *patterns]
        scores = np.column_stack([self._levels, *(np.einsum("vnp,vp->n", views, one) for one in patterns)])
        scores = _standardized(scores, nuisance)

        def looks(designs: Array) -> Array:
            """(designs, scans, terms) -> (designs, looks): each view's best, whole scans, the level, each pattern."""
            each = designs.transpose(2, 0, 1)
            local = reduce(np.add, (np.square(term.astype(np.float32) @ views) for term in each))
            whole = (each @ kernel * each).sum((0, 2))
            return np.column_stack([*np.sqrt(local.max(2)), whole, np.linalg.norm(each @ scores, axis=0)])

        found = looks(terms[None])
        weights = np.r_[np.ones(len(VIEWS) + 2), np.full(len(patterns), PATTERN_WEIGHT)]
        for sources, signs in zip(self._sources, self._signs, strict=True):
            shuffled = residual(terms[sources] * signs[..., None], known)
            found = np.vstack([found, looks(np.linalg.qr(shuffled)[0])])
            z = (found[0] - found[1:].mean(0)) / (found[1:].std(0) + 1e-6 * np.abs(found).max(0) + 1e-300)
            # Westfall and Young's method: each design counts with its best rank among the looks.
            ranks = (len(found) - np.column_stack([np.sort(one).searchsorted(one) for one in found.T])) / weights
            beaten = int((ranks[1:].min(1) <= ranks[0].min()).sum())
            if beaten >= ENOUGH_BEATEN or z.max() > BEYOND_DOUBT:
                break
        best = np.lexsort([-z, ranks[0]])[0] - len(VIEWS)
        if best < 0:
            direction, pattern = _pattern(terms, views, best)
        else:
            shown = kernel if best == 0 else np.outer(scores[:, best - 1], scores[:, best - 1])
            direction = np.linalg.eigh(terms.T @ shown @ terms)[1][:, -1]
            pattern = patterns[best - 2] if best > 1 else _pattern(terms @ direction[:, None], views)[1]
        return Evidence(0.0 if z.max() > BEYOND_DOUBT else beaten / (len(found) - 1), z.max(), direction, pattern)

    def _prepared(self, nuisance: Array) -> Array:
        """The views' residuals, each place in units of its SD. Those that look for a focus are then damped."""
        views = _standardized(self._views, nuisance)
        for view, (_, symmetric) in zip(views, VIEWS, strict=True):
            if not symmetric:
                view[:] = DAMPED_FROM * _whitening(view @ view.T, DAMPED_FROM) @ view
        return views


def _permutations(person: Array, labels: Array) -> tuple[Array, Array]:
    """Where each scan takes its design from, and with what sign: both (rounds, permutations, scans).

    Whole people change places, among those of their class with as many scans. Classes may thus differ in variance, and
    each person may have a slope of their own.
    """
    rng, rows, counts = np.random.default_rng(0), np.argsort(person, kind="stable"), np.bincount(person)
    firsts = np.cumsum(counts) - counts
    strata, visits = counts * (labels.max() + 1) + labels[rows[firsts]], np.argsort(rows) - firsts[person]
    donors = np.reshape([shuffled_within(strata, rng) for _ in range(N_ROUNDS * ROUND)], (N_ROUNDS, ROUND, -1))
    return rows[firsts[donors][..., person] + visits], rng.choice([-1, 1], donors.shape)[..., person]


def _whitening(gram: Array, ridge: float) -> Array:
    """Mixing scans by this damps each principal direction as the inverse of their ridged covariance would."""
    return np.linalg.inv(gram / (gram.diagonal().mean() or 1) + ridge * np.eye(len(gram), dtype=gram.dtype))


def _standardized(values: Array, nuisance: Array) -> Array:
    """The residuals of (..., scans, any) values, of unit length."""
    rest = residual(values, nuisance.astype(values.dtype))
    return rest / (np.linalg.norm(rest, axis=-2, keepdims=True) + np.abs(values).max() * 1e-5 + 1e-30)


def _kernel(gram: Array, nuisance: Array) -> Array:
    """Inner products of the residual scans, in which the few largest directions do not drown the rest.

    A scan's likeness to itself is taken out, as it was before the nuisance took its share. Otherwise terms that weigh
    the same extreme people as the nuisance does, as curves do, would stand out by that alone.
    """
    gram = residual(residual(gram, nuisance).T, nuisance)
    kernel = _whitening(gram, 1) @ gram
    return kernel - np.diag(kernel.diagonal() / unexplained_share(nuisance))


def _pattern(terms: Array, views: Array, view: int | None = None) -> tuple[Array, Array]:
    """The clearest mix of orthonormal terms, and its (views, places) core: in one view, or else in the clearest."""
    effects = terms.T @ views
    shares = np.square(effects).sum(1)
    z_squared = shares / np.maximum(np.square(views).sum(1) - shares, 1e-6)
    view = int(z_squared.max(1).argmax()) if view is None else view
    core = z_squared[view] >= CORE * z_squared[view].max()
    directions, _, shapes = np.linalg.svd(effects[view][:, core], full_matrices=False)
    pattern = np.zeros(z_squared.shape, np.float32)
    pattern[view, core] = shapes[0]
    return directions[:, 0], pattern
