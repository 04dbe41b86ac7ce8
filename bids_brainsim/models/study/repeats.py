"""What a person keeps from visit to visit and what is new each time: by spatial scale, and along the model's axes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.covariates.marginals import correlation_root
from bids_brainsim.models.study.changes import Changes, Coding
from bids_brainsim.models.study.conditions import Conditions
from bids_brainsim.models.study.course import Course
from bids_brainsim.models.study.textures import TextureBands
from bids_brainsim.models.study.visits import Visits, person_means
from bids_brainsim.models.study.wander import Wander
from bids_brainsim.models.training import FEWEST_PEOPLE, TrainingSet
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import beyond_noise, residual, span_of
from bids_brainsim.parallel import thread_map

# Maps of pure change between visits, each a mix of everyone's, whose spectra are averaged.
N_MAPS = 24
# Trial draws of scores and traits, which give their covariance in the model.
N_TRIALS = 4000


@dataclass(frozen=True, eq=False)
class Repeats:
    """A person's scores follow a `course` over time, or else differ between `conditions`.

    `fresh` is the share of the texture's energy in each band that is a visit's own, and `fresh_traits` that of the
    variance of its traits. Some visits are more alike than others: `likeness` is how the own parts of two correlate,
    by their kinds, of which the last is any unusual one.
    """

    changes: Changes = stored("changes")
    course: Course | None = stored("course")
    conditions: Conditions | None = stored("conditions")
    fresh: Array = stored("fresh", "bands")
    fresh_traits: float = stored("fresh_traits")
    likeness: Array = stored("likeness", "kinds kinds")

    def mixing(self, kinds: Array) -> Array:
        """The (visits, visits) matrix that gives independent parts the likeness of these kinds of visit."""
        return correlation_root(self.likeness[np.ix_(kinds, kinds)]).T

    @classmethod
    def fit(
        cls,
        model: CalibratedModel,
        changes: Changes,
        training: TrainingSet,
        visits: Visits,
        rows: Array,
        coding: Coding,
    ) -> Self:
        """`training` has the scans as they were read, and `rows` are their visits."""
        scans, n_axes, rng = training.scans, len(model.axes), np.random.default_rng(0)
        regressors, arms = coding.regressors(visits)[rows], coding.arms(visits)[rows]
        design = np.hstack([training.indicators, *(regressors @ step for step in coding.steps(visits, rows))])
        scores = scans.project(model.axes, model.mean)
        normals = rng.standard_normal((N_TRIALS, model.centres.shape[1]))
        trials = [model.variables(cluster, normals) for cluster in range(len(model.offsets))]
        levels = [np.exp(model.traits(drawn)[:, : model.texture.bands.n_levels]).mean(0) for drawn in trials]
        within = np.array([np.atleast_2d(np.cov(drawn[:, :n_axes].T)) for drawn in trials])
        course, conditions, elapsed = None, None, visits.elapsed[rows]
        if coding.conditions:
            conditions = Conditions.fit(model, within, scores, training, design)
        else:
            wander = Wander.fit(scores, training.people, elapsed, arms, design, coding.n_classes)
            course = Course.of(model, within, wander, training, arms, elapsed)

        # Orthonormal weights that cancel every person and every effect leave only what is new at a visit.
        span = span_of(np.hstack([person_means(training.people).T, design]))
        weights = span_of(residual(rng.standard_normal((len(training), N_MAPS)), span)).T
        bands, shares = TextureBands(model), training.class_sizes @ model.weights / len(training)
        new = list(thread_map(lambda one: bands.energies(bands.rough(one)), scans.combine(weights), scans.threads))
        whole = np.exp(model.texture.centre[:-2]) * (shares @ levels)
        fresh = np.minimum(np.mean(new, axis=0) / whole, 1)
        # The Gram matrix of the scans' textures.
        known, along = span_of(design), scores - scores.mean(0)
        gram = residual(residual(scans.gram - along @ along.T, known).T, known)
        fresh_traits = min(
            float(fresh @ whole / whole.sum()), _within_share(np.log(gram.diagonal().clip(1e-30)), training.people)
        )
        n_kinds = 1 + (coding.n_classes if coding.conditions else len(coding.sessions))
        return cls(
            changes,
            course,
            conditions,
            fresh,
            fresh_traits,
            _likeness(gram, training.people, coding.kinds(visits)[rows], n_kinds),
        )


def _within_share(values: Array, people: Array) -> float:
    persons = span_of(person_means(people).T)
    return float(
        np.square(residual(values, persons)).sum() / (len(values) - persons.shape[1]) / (values.var(ddof=1) + 1e-30)
    )


def _likeness(gram: Array, people: Array, kinds: Array, n_kinds: int) -> Array:
    """How much more two kinds of visit correlate than the usual pair, as a share of what that pair does not."""
    first, second = np.nonzero(np.triu(people[:, None] == people, 1))
    pairs = np.sort(np.column_stack([kinds[first], kinds[second]]))
    shared, energies = gram[first, second], gram.diagonal()

    def correlation(some: Array) -> float:
        ordered = np.where(
            (kinds[first] <= kinds[second])[some], [first[some], second[some]], [second[some], first[some]]
        )
        return float(shared[some].sum() / np.sqrt(energies[ordered].sum(1).prod() + 1e-300))

    likeness, found = np.zeros((n_kinds, n_kinds)), {}
    for pair in np.unique(pairs[pairs[:, 0] >= 0], axis=0):
        if len(some := np.flatnonzero((pairs == pair).all(1))) >= FEWEST_PEOPLE:
            # The jackknife gives its error.
            error = np.std([correlation(np.delete(some, left)) for left in range(len(some))]) * np.sqrt(len(some) - 1)
            found[tuple(pair)] = correlation(some), error, len(some)
    usual = sum(value * n for value, _, n in found.values()) / max(sum(n for *_, n in found.values()), 1)
    for (one, other), (value, error, _) in found.items():
        likeness[one, other] = likeness[other, one] = beyond_noise(np.array(value - usual), error) / max(
            1 - usual, 1e-6
        )
    return likeness.clip(-1, 1)
