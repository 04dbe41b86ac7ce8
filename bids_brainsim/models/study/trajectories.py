"""Covariates that vary from visit to visit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import Column
from bids_brainsim.models.study.changes import Coding
from bids_brainsim.models.study.visits import Visits, person_means
from bids_brainsim.models.study.wander import Wander
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import count_people, residual, span_of


@dataclass(frozen=True, eq=False)
class Number:
    """A numeric `column` follows the `trend`, a coefficient for each regressor of a visit, and wanders about it.

    It is `rising` if no real person's ever fell, as with age in whole years.
    """

    column: int = stored("column")
    trend: Array = stored("trend", "regressors")
    wander: Wander = stored("wander")
    rising: bool = stored("rising")


@dataclass(frozen=True, eq=False)
class Category:
    """The `chances` of a `column`'s levels, by class, session and the level before; the last session and the last level
    before stand for any other, and for none.
    """

    column: int = stored("column")
    chances: Array = stored("chances", "classes sessions before levels")


@dataclass(frozen=True, eq=False)
class Trajectories:
    """The covariates that vary within a few people at least. The `clock` is one of them, if it is not negative."""

    clock: int = stored("clock")
    numbers: tuple[Number, ...] = stored("numbers", "numbers")
    categories: tuple[Category, ...] = stored("categories", "categories")

    @property
    def varying(self) -> list[int]:
        """The columns' positions."""
        parts: tuple[Number | Category, ...] = (*self.numbers, *self.categories)
        return sorted([one.column for one in parts] + [self.clock] * (self.clock >= 0))

    @classmethod
    def fit(cls, visits: Visits, columns: tuple[Column, ...], coding: Coding, clock: int) -> Self:
        numbers, categories = [], []
        for index, column in enumerate(columns):
            rows = np.flatnonzero(~np.isnan(visits.values[:, index]))
            values, people = visits.values[rows, index], visits.people[rows]
            changes = (np.diff(people) == 0) & (np.diff(values) != 0)
            if index == clock or count_people(people[1:][changes]) < FEWEST_PEOPLE:
                continue
            if column.levels:
                categories.append(Category(index, _chances(visits, index, len(column.levels), coding)))
            else:
                numbers.append(_number(visits, rows, index, coding))
        return cls(clock, tuple(numbers), tuple(categories))

    def draw(
        self,
        visits: Visits,
        first: Array,
        given: bool,
        columns: tuple[Column, ...],
        coding: Coding,
        rng: np.random.Generator,
    ) -> Visits:
        """One person's visits, with covariates that start from the row `first`. Unless `given`, it may give way."""
        values = np.tile(first, (len(visits), 1))
        if self.clock >= 0 and not np.isnan(first[self.clock]):
            column = columns[self.clock]
            start = column.low if given else max(min(first[self.clock], column.high - visits.elapsed[-1]), column.low)
            times = _nearest(column, start + visits.elapsed)
            if given:
                # Time passes even for someone who starts at the end of the real range.
                times = np.round(first[self.clock] + times - times[0], column.decimals)
            values[:, self.clock] = times
            visits = replace(visits, elapsed=times - times[0])
        regressors, arm = coding.without_covariates.regressors(visits), coding.arms(visits)[0]
        for one in self.numbers:
            course = regressors @ one.trend + one.wander.draw(arm, visits.elapsed, rng)[:, 0]
            course = np.maximum.accumulate(course) if one.rising else course
            values[:, one.column] = _nearest(columns[one.column], first[one.column] + course - course[0])
        for category in self.categories:
            level = -1
            for row, (label, session) in enumerate(zip(visits.labels, coding.positions(visits), strict=True)):
                chances = category.chances[label, session, level]
                level = int(first[category.column]) if given and not row else rng.choice(len(chances), p=chances)
                values[row, category.column] = level
        return replace(visits, values=values)


def _nearest(column: Column, values: Array) -> Array:
    return np.array([value if np.isnan(value) else column.nearest(value) for value in values])


def _number(visits: Visits, rows: Array, index: int, coding: Coding) -> Number:
    regressors, people, values = coding.regressors(visits)[rows], visits.people[rows], visits.values[rows, index]
    # Unlike an image, a number has no class means of its own for conditions to move.
    terms = np.hstack([np.empty((regressors.shape[1], 0)), *replace(coding, conditions=False).steps(visits, rows)])
    within = residual(regressors @ terms, span_of(person_means(people).T))
    trend = terms @ np.linalg.lstsq(within, values, rcond=1e-8)[0]
    course = (people, visits.elapsed[rows], coding.arms(visits)[rows], regressors @ terms)
    rising = bool((np.diff(values)[np.diff(people) == 0] >= 0).all())
    return Number(index, trend, Wander.fit(values[:, None], *course, coding.n_classes), rising)


def _chances(visits: Visits, index: int, n_levels: int, coding: Coding) -> Array:
    """From the narrowest kind of visit that enough people show. A step that too few took is never taken."""
    levels = np.nan_to_num(visits.values[:, index], nan=-1).astype(int)
    before = np.full(len(levels), -1)
    before[visits.later] = levels[visits.later - 1]
    sessions, shape = coding.positions(visits), (coding.n_classes, len(coding.sessions) + 1, n_levels + 1)
    chances = np.empty((*shape, n_levels))
    for label, session, earlier in np.ndindex(shape):
        follows, then = before % shape[2] == earlier, sessions % shape[1] == session
        for alike in (follows & then & (visits.labels == label), follows & then, follows, np.ones_like(then)):
            counts = np.array([count_people(visits.people[alike & (levels == level)]) for level in range(n_levels)])
            if (counts := counts * (counts >= FEWEST_PEOPLE)).any():
                break
        chances[label, session, earlier] = counts / counts.sum() if counts.any() else 1 / n_levels
    return chances
