"""The ways in which a covariate may act: along one straight line, by class, and on a curve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import CovariateTable, own_contrasts
from bids_brainsim.models.training import FEWEST_PEOPLE, TrainingSet
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import count_people, residual, span_of

# The p value under which each kind of term is kept. Together they are about how often a meaningless number leaves a
# trace, and the plainer kinds get the most, being the likeliest.
STRAIGHT, BY_CLASS, CURVE, S_CURVE, CURVE_BY_CLASS = 0.06, 0.04, 0.03, 0.005, 0.005
# A curve bends between the means of the lowest and highest of this many equal parts of the values.
N_PARTS = 8
# A class says nothing of values that lie more SDs than this from its mean.
CLASS_REACH = 2.5
# A covariate with this share of its variance within people is judged by their changes, which are far more precise.
LEAST_WITHIN = 0.25
# A term with less than this share of its length left, once others are known, cannot be told from them.
LEAST_LENGTH = 0.05


@dataclass(frozen=True, eq=False)
class Basis:
    """Each regressor's first three powers. They go on straight beyond the `knots`, and stop at a class's `limits`."""

    knots: Array = stored("knots", "2 regressors")
    limits: Array = stored("limits", "2 classes regressors")

    @classmethod
    def fit(cls, table: CovariateTable, training: TrainingSet) -> "Basis":
        """Knots and limits come from means and SDs, so that none is a person's value."""
        coded = np.hstack(table.coded())
        numeric = np.repeat([not one.levels for one in table.columns], [one.n_regressors for one in table.columns])
        knots, limits = np.zeros((2, len(numeric))), np.zeros((2, len(training.classes), len(numeric)))
        knots[1] = 1
        for number, values in enumerate(coded.T):
            seen = ~np.isnan(values)
            if numeric[number] and seen.any():
                ordered = np.sort(values[seen])
                count = len(ordered) * max(1 / N_PARTS, FEWEST_PEOPLE / count_people(training.people[seen]))
                low, high = ordered[: round(count)].mean(), ordered[-round(count) :].mean()
                knots[:, number] = low, high if high > low + 1e-6 else low + 1
            for label in np.unique(training.labels[seen]):
                own = values[seen & (training.labels == label)]
                reach = own.mean() + CLASS_REACH * own.std() * np.array([-1, 1])
                limits[:, label, number] = reach if numeric[number] else (0, 1)
        return cls(knots, limits)

    def __call__(self, labels: Array, coded: Array) -> Array:
        """(rows, 3, regressors)"""
        low, high = self.knots
        place = (2 * np.clip(coded, *self.limits[:, labels]) - low - high) / (high - low)
        inner = np.clip(place, -1, 1)
        return np.stack([inner**power + power * inner ** (power - 1) * (place - inner) for power in (1, 2, 3)], 1)


@dataclass(frozen=True, eq=False)
class Departures:
    """What class and curvature add to the common straight slopes.

    A term is the `basis`, less its class's `centres`, times its class's `weights`. It scales its one of the `maps`.
    """

    basis: Basis = stored("basis")
    centres: Array = stored("centres", "classes 3 regressors")
    weights: Array = stored("weights", "classes 3 regressors terms")
    maps: Array = stored("maps", "terms voxels")

    def terms(self, labels: Array, coded: Array) -> Array:
        """(rows, terms). A gap gives 0."""
        centred = np.nan_to_num(self.basis(labels, coded) - self.centres[labels])
        return np.einsum("npr,nprt->nt", centred, self.weights[labels])

    @property
    def by_class(self) -> Array:
        """Whether each regressor's effect differs by class."""
        return ~np.isclose(self.weights, self.weights[0]).all((0, 1, 3))

    @property
    def curved(self) -> Array:
        """Whether each regressor's effect is curved."""
        return np.abs(self.weights[:, 1:]).sum((0, 1, 3)) > 0


@dataclass(frozen=True, eq=False)
class Family:
    """Terms of one kind for one covariate, which are tested together at the level `alpha`.

    Their (scans, terms) `values` are the design's regressors, or else its basis, times the (..., terms) `weights`.
    `given` holds the plainer terms that they add to.
    """

    covariate: int
    alpha: float
    straight: bool
    weights: Array
    values: Array
    given: Array

    def mixed(self, mixing: Array) -> "Family":
        """The (terms, new terms) combinations of these terms."""
        mixed = (self.weights @ mixing, self.values @ mixing)
        return Family(self.covariate, self.alpha, self.straight, *mixed, self.given)


class Design:
    """A cohort's covariates as regressors, each less its class's mean, and the families of terms that they allow."""

    def __init__(self, training: TrainingSet, table: CovariateTable) -> None:
        self._training, self._columns, labels = training, table.columns, training.labels
        blocks, by_class = table.filled(training.indicators), mean_weights(labels, len(training.classes))
        self._contrasts, self.coded = own_contrasts(blocks, training.indicators), np.hstack(blocks)
        self._owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        self.centres = by_class @ self.coded
        self.regressors = self.coded - self.centres[labels]
        self.basis = Basis.fit(table, training)
        powers = self.basis(labels, self.coded)
        self.basis_centres = np.tensordot(by_class, powers, 1)
        # (scans, classes, 3, regressors): each scan's centred powers, in the place of its class.
        self._powers = training.indicators[:, :, None, None] * (powers - self.basis_centres[labels])[:, None]
        self._person = np.unique(training.people, return_inverse=True)[1]
        self._by_person = mean_weights(self._person, self._person.max() + 1)

    def families(self) -> list[Family]:
        straight = [self._straight(number) for number in range(len(self._columns))]
        further = [family for one in straight if one.values.size for family in self._further(one)]
        return [family for family in straight + further if family.values.size]

    def compared(self, covariate: int, columns: Array) -> Array:
        """The part of the (scans, any) `columns` that a covariate is judged by: all, or the changes within people."""
        return self._changes(columns) if self.within[covariate] else columns

    def _changes(self, columns: Array) -> Array:
        changes = columns - (self._by_person @ columns)[self._person]
        return changes * (np.linalg.norm(changes, axis=0) > 1e-8 * np.linalg.norm(columns, axis=0))

    @cached_property
    def within(self) -> Array:
        """Whether each covariate is judged by the changes within people."""
        changes = residual(self._changes(self.regressors), span_of(self._changes(self._training.indicators)))
        within, total = (np.bincount(self._owners, np.square(part).sum(0)) for part in (changes, self.regressors))
        return within > LEAST_WITHIN * total

    def _straight(self, covariate: int) -> Family:
        weights = np.eye(len(self._owners))[:, self._owners == covariate] @ self._contrasts[covariate]
        return Family(covariate, STRAIGHT, True, weights, self.regressors @ weights, self._training.indicators)

    def _further(self, straight: Family) -> list[Family]:
        n_classes = len(self._training.classes)
        common, each = np.ones((n_classes, 1)), np.eye(n_classes)

        def weights(classes: Array, power: int) -> Array:
            product = np.einsum("ca,p,rb->cprab", classes, np.eye(3)[power - 1], straight.weights)
            return product.reshape(*product.shape[:3], -1)

        line, lines, bend = weights(common, 1), weights(each, 1), weights(common, 2)
        kinds = [(BY_CLASS, lines, [line])]
        if not self._columns[straight.covariate].levels:
            kinds += [
                (CURVE, bend, [line]),
                (S_CURVE, weights(common, 3), [line, bend]),
                (CURVE_BY_CLASS, weights(each, 2), [lines, bend]),
            ]
        return [self._beyond(straight.covariate, alpha, own, np.concatenate(given, -1)) for alpha, own, given in kinds]

    def _beyond(self, covariate: int, alpha: float, weights: Array, plainer: Array) -> Family:
        """What some terms add to plainer ones, so that those keep their meaning whether these are kept or not."""
        values, given = (np.tensordot(self._powers, own, 3) for own in (weights, plainer))
        compared, known = self.compared(covariate, values), self.compared(covariate, given)
        overlap = np.linalg.lstsq(known, compared, rcond=1e-8)[0]
        family = Family(covariate, alpha, False, weights - plainer @ overlap, values - given @ overlap, given)
        known = np.hstack([known, self.compared(covariate, self._training.indicators)])
        mixing = orthonormalizing(self.compared(covariate, family.values), span_of(known), values)
        terms = self.compared(covariate, family.values @ mixing)
        return family.mixed(mixing @ _shared(terms, self._person))


def orthonormalizing(columns: Array, known: Array, whole: Array) -> Array:
    """The (columns, terms) mixing that makes orthonormal what `known` leaves of `columns`, a part of `whole`."""
    _, lengths, directions = np.linalg.svd(residual(columns, known), full_matrices=False)
    kept = lengths > LEAST_LENGTH * np.linalg.norm(whole, 2) + 1e-9
    return directions[kept].T / lengths[kept]


def _shared(terms: Array, person: Array) -> Array:
    """The mixing of orthonormal (scans, terms) in which nobody holds over a third, as the map would show them."""
    mixing = np.eye(terms.shape[1])
    while mixing.shape[1]:
        mixed = terms @ mixing
        leverage = np.bincount(person, np.square(mixed).sum(1))
        if leverage.max() <= 1 / FEWEST_PEOPLE:
            break
        mixing = mixing @ np.linalg.svd(mixed[person == leverage.argmax()])[2][1:].T
    return mixing
