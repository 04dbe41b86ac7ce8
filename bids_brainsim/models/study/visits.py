"""The visits of real or synthetic people, and the time that passes between them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.matrix import mean_weights

# A covariate tells the time if it rises over this share of the steps from one visit to the next.
RISING = 0.95
# Where time comes from, if not from a covariate: the scans' dates, or else their sessions' labels or order.
DATES, LABELS = -1, -2


@dataclass(frozen=True, eq=False)
class Visits:
    """A row for each visit. A person's rows follow one another, in order of time.

    `people` are numbered from 0, and `labels` index the classes. `sessions` are labels without `ses-`, or "".
    `elapsed` is the time since the person's first visit, and `values` is (visits, covariates).
    """

    people: Array
    labels: Array
    sessions: Array
    elapsed: Array
    values: Array

    def __len__(self) -> int:
        return len(self.people)

    @classmethod
    def joined(cls, people: "list[Visits]") -> "Visits":
        """From each person's."""
        names = ("labels", "sessions", "elapsed", "values")
        numbers = np.repeat(np.arange(len(people)), list(map(len, people)))
        return cls(numbers, *(np.concatenate([getattr(one, name) for one in people]) for name in names))

    def numbered(self) -> "Visits":
        """With each person's sessions labelled 1, 2 and so on."""
        return replace(self, sessions=(np.arange(len(self)) - self.first + 1).astype(str))

    @cached_property
    def rows_by_person(self) -> list[Array]:
        return np.split(np.arange(len(self)), np.flatnonzero(np.diff(self.people)) + 1)

    @cached_property
    def first(self) -> Array:
        """For each visit, the row of the person's first."""
        return np.concatenate([np.full(len(rows), rows[0]) for rows in self.rows_by_person])

    @cached_property
    def later(self) -> Array:
        """The rows that follow another visit of their person."""
        return np.flatnonzero(self.first != np.arange(len(self)))

    @property
    def are_conditions(self) -> bool:
        """Whether most people are scanned in several classes, as under conditions, and not a few, as on converting."""
        return bool(np.mean([np.ptp(self.labels[rows]) > 0 for rows in self.rows_by_person]) > 0.5)

    def arms_by_class(self, n_classes: int) -> tuple[int, ...]:
        """For each class, the one under which people who start in it are counted.

        That is itself. But conditions that people pass between are one arm, named for the first of them.
        """
        arms = np.arange(n_classes)
        for rows in self.rows_by_person if self.are_conditions else ():
            joined = arms[self.labels[rows]]
            arms[np.isin(arms, joined)] = joined.min()
        return tuple(arms.tolist())


def person_means(people: Array) -> Array:
    """The (people, rows) weights that average each person's rows."""
    person = np.unique(people, return_inverse=True)[1]
    return mean_weights(person, person.max() + 1)


def with_time(visits: Visits, table: CovariateTable | None, years: Array | None) -> tuple[Visits, int]:
    """The visits with their `elapsed` times, and the clock: a covariate's position, DATES or LABELS."""
    columns = enumerate(table.columns if table else ())
    # Of several, the one that is recorded most finely.
    fineness = {
        index: np.nanmedian(_steps(visits, visits.values[:, index])) / column.spacing
        for index, column in columns
        if not column.levels and _tells_time(visits, visits.values[:, index])
    }
    if fineness:
        clock = max(fineness, key=fineness.__getitem__)
        times = visits.values[:, clock]
    elif years is not None and _tells_time(visits, years):
        clock, times = DATES, years
    else:
        clock, times = LABELS, np.array([_number_in(session) for session in visits.sessions])
        # Labels that are dates or codes count for their order alone.
        if not _tells_time(visits, times) or times.max() > 1000:
            times = np.arange(len(visits), dtype=float)
    steps = _steps(visits, times)
    known, gaps = steps > 0, np.zeros(len(visits))
    gaps[visits.later] = np.where(known, steps, np.median(steps[known]))
    passed = gaps.cumsum()
    return replace(visits, elapsed=passed - passed[visits.first]), clock


def _steps(visits: Visits, times: Array) -> Array:
    return times[visits.later] - times[visits.later - 1]


def _tells_time(visits: Visits, times: Array) -> bool:
    steps = _steps(visits, times)
    stated = steps[~np.isnan(steps)]
    return bool(len(stated) >= max(len(steps) / 2, FEWEST_PEOPLE) and np.mean(stated > 0) >= RISING)


def _number_in(session: str) -> float:
    """12 for M12, and 0 for a label such as bl."""
    return float(found[0]) if (found := re.search(r"\d{1,9}", session)) else 0.0
