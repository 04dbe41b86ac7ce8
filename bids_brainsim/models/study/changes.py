"""How a class changes from visit to visit: with time, by session, and on passing into another class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.structure import MIDLINE_MM
from bids_brainsim.models.covariates.columns import Column
from bids_brainsim.models.effects import EffectEstimator
from bids_brainsim.models.study.visits import Visits, person_means
from bids_brainsim.models.training import FEWEST_PEOPLE, TrainingSet
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.pca import symmetric_root
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import count_people, residual, span_of

# Sessions have effects of their own in each class while that takes no more regressors than this.
MOST_SESSION_TERMS = 8
# People's own rates are modelled along so many of the changes.
N_PATTERNS = 2
# A term needs this share of its variance to be its own. Of yearly sessions, time leaves only how late each visit was,
# and a chance effect of that would scatter synthetic people, who are late in other ways.
LEAST_DISTINCT = 0.1


@dataclass(frozen=True)
class Coding:
    """Turns visits into regressors, in blocks: time in each arm, the class, the session, and how far the `columns` at
    the positions `varying` have moved since the first visit.
    """

    arms_by_class: tuple[int, ...] = stored("arms_by_class", "classes")
    sessions: tuple[str, ...] = stored("sessions", "sessions")
    conditions: bool = stored("conditions")
    sessions_by_arm: bool = stored("sessions_by_arm")
    varying: tuple[int, ...] = stored("varying", "varying", default=())
    columns: tuple[Column, ...] = stored("columns", "varying", default=())

    @classmethod
    def of(cls, arms_by_class: tuple[int, ...], sessions: list[str], conditions: bool) -> Self:
        by_arm = len(arms_by_class) * (len(sessions) - 2) <= MOST_SESSION_TERMS
        return cls(arms_by_class, tuple(sessions), conditions, by_arm)

    @property
    def n_classes(self) -> int:
        return len(self.arms_by_class)

    def arms(self, visits: Visits) -> Array:
        """For each visit, the class that its person is counted under."""
        return np.take(self.arms_by_class, visits.labels[visits.first])

    @property
    def without_covariates(self) -> Self:
        return replace(self, varying=(), columns=())

    def kinds(self, visits: Visits) -> Array:
        """Each visit's condition, or else the position of its session, which is -1 for an unusual one."""
        return visits.labels if self.conditions else self.positions(visits)

    def positions(self, visits: Visits) -> Array:
        return np.array([self.sessions.index(one) if one in self.sessions else -1 for one in visits.sessions])

    def blocks(self, visits: Visits) -> list[Array]:
        classes, arms = (np.eye(self.n_classes)[one] for one in (visits.labels, self.arms(visits)))
        sessions = 1.0 * (visits.sessions[:, None] == np.array(self.sessions))
        if self.sessions_by_arm:
            sessions = (arms[:, :, None] * sessions[:, None]).reshape(len(visits), -1)
        # Only a change of class counts here. The class itself is the model's.
        changed = np.concatenate([classes[rows] - classes[rows].mean(0) for rows in visits.rows_by_person])
        coded = [one.coded(visits.values[:, index]) for index, one in zip(self.varying, self.columns, strict=True)]
        moved = [np.nan_to_num(block - block[visits.first]) for block in coded]
        return [arms * visits.elapsed[:, None], changed, sessions, *moved]

    def regressors(self, visits: Visits) -> Array:
        return np.hstack(self.blocks(visits))

    def by_block(self, rows: Array, visits: Visits) -> list[Array]:
        """An array with a row for each regressor, split into the blocks."""
        return np.split(rows, np.cumsum([block.shape[1] for block in self.blocks(visits)])[:-1])

    def steps(self, visits: Visits, rows: Array) -> list[Array]:
        """(regressors, terms) matrices, in the order of fitting. At these `rows`, each one's terms vary within people,
        in a few of them at least, and in no way that earlier ones explain.

        Conditions come first, and are left out, as the model's classes have them. A conversion is what time leaves.
        """
        regressors, people = self.regressors(visits)[rows], visits.people[rows]
        within = residual(regressors, span_of(person_means(people).T))
        shared = np.array([count_people(people[np.abs(column) > 1e-9]) >= FEWEST_PEOPLE for column in within.T])
        time, changed, *rest = (block.T for block in self.by_block(np.diag(1.0 * shared), visits))
        known, steps = np.empty((len(shared), 0)), []
        for block in (changed, time, *rest) if self.conditions else (time, changed, *rest):
            own = block - known @ np.linalg.lstsq(within @ known, within @ block, rcond=1e-8)[0]
            own = own @ _distinct(within @ block, within @ own)
            own = own[:, np.linalg.norm(within @ own, axis=0) > 1e-6 * np.linalg.norm(within @ block, axis=0)]
            known = np.hstack([known, own])
            steps.append(own)
        return [step for step in steps[self.conditions :] if step.size]


def _distinct(terms: Array, unexplained: Array) -> Array:
    """The (terms, terms) projection on the combinations of which enough is `unexplained` by earlier terms."""
    whitening = np.linalg.pinv(root := symmetric_root(terms.T @ terms), rcond=1e-6, hermitian=True)
    shares, directions = np.linalg.eigh(whitening @ unexplained.T @ unexplained @ whitening)
    kept = directions[:, shares > LEAST_DISTINCT]
    return whitening @ kept @ kept.T @ root


@dataclass(frozen=True, eq=False)
class Changes:
    """A visit's regressors times the (regressors, maps) `loadings` weigh the (maps, voxels) `maps`.

    `centres` is (classes, maps): each class's mean weights, which the model's class means hold already. `evidence`
    is the z score of the clearest change.
    """

    loadings: Array = stored("loadings", "regressors maps")
    centres: Array = stored("centres", "classes maps")
    maps: Array = stored("maps", "maps voxels")
    evidence: float = stored("evidence")


def fit_changes(training: TrainingSet, visits: Visits, rows: Array, coding: Coding) -> tuple[Changes, TrainingSet]:
    """Each person is their own control. `rows` are the scans' visits.

    Also gives the scans without these changes, and with the patterns along which people may change at their own rates.
    """
    regressors, estimate = coding.regressors(visits)[rows], EffectEstimator(training)
    nuisance = np.hstack([person_means(training.people).T, training.indicators * coding.conditions])
    loadings, maps = [np.empty((regressors.shape[1], 0))], [np.empty((0, training.scans.n_voxels), np.float32)]
    # People respond to a condition in their own measure, just as they change at their own rates.
    responses = maps[0]
    if coding.conditions:
        responses = estimate(training.indicators[:, 1:], person_means(training.people).T, of_classes=True).maps
    evidence = 0.0
    for number, step in enumerate(coding.steps(visits, rows)):
        design = residual(regressors @ step, span_of(nuisance))
        # The course over time and sessions is what a study is about. Conversions and covariates must prove themselves.
        _, _, of_sessions, *of_covariates = coding.by_block(step, visits)
        planned = not number or (bool(of_sessions.any()) and not any(map(np.any, of_covariates)))
        effects = estimate(design, nuisance, of_classes=planned)
        found, evidence = effects.maps.any(1), effects.evidence.max(initial=evidence)
        loadings.append(step @ np.linalg.pinv(design, rcond=1e-8) @ effects.contrasts[:, found])
        maps.append(effects.maps[found] * (training.scans.sd > 0))
        nuisance = np.hstack([nuisance, design])
    weights = regressors @ np.hstack(loadings)
    centres = mean_weights(training.labels, coding.n_classes) @ weights
    changes = Changes(np.hstack(loadings), centres, np.vstack(maps), round(float(evidence), 1))
    if len(changes.maps):
        centred = (weights - centres[training.labels]).astype(np.float32)
        scans = training.scans.adjusted(lambda block, some, voxels: block - centred[some] @ changes.maps[:, voxels])
        training = replace(training, scans=scans)
    patterns = np.vstack([responses[responses.any(1)], changes.maps])
    if not len(patterns):
        return changes, training
    # A map is the effect of a contrast of unit length, so the longest explain most. Disease often favours a side.
    leading = patterns[np.argsort(-np.linalg.norm(patterns, axis=1))[:N_PATTERNS]]
    sided = leading[:1] * np.tanh(estimate.midline.distances() / np.float32(MIDLINE_MM))
    return changes, training.with_patterns(np.vstack([leading, sided]))
