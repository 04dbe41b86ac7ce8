"""Top and bottom coding: the most unusual people's numbers are drawn in, so that no model gives them away.

A fence is set by the other people alone. Whatever lies beyond it counts as lying on it, so a model is the same for an
age of 95 as for one of 103. Unremarkable values stay as they are.
"""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.covariates.screening import spacing_of
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.statistics import count_people

# The cohort's fence lies beyond its third most extreme person by a share of that person's distance from the median:
# the first number, plus the second over the number of people. In normal data that is about one SD at any size.
REACH, SMALL_SAMPLE_REACH = 0.35, 12
# A class that hardly varies still has this share of the cohort's reach.
LEAST_REACH = 0.5
# Smaller groups have no ends to speak of, and get no fences. Under twice as many, a fence hides one person.
FEWEST_FENCED = 6


def top_coded_table(table: CovariateTable, labels: Array, people: Array) -> CovariateTable:
    """The table with its numbers drawn in, each to a value that its column can hold."""
    values = table.values.copy()
    for column, own in zip(table.columns, values.T, strict=True):
        if not column.levels:
            coded = own if column.scale else top_coded(own, labels, people)
            unfit = ~np.isin(coded, column.scale) if column.scale else (coded < column.low) | (coded > column.high)
            own[:] = coded
            for row in np.flatnonzero(unfit & ~np.isnan(own)):
                own[row] = column.nearest(own[row])
    return CovariateTable(table.columns, values)


def top_coded(values: Array, labels: Array, people: Array) -> Array:
    """Within the cohort's fences, which hide two people at each end, and those of each class, which hide one."""
    values, seen = values.copy(), ~np.isnan(values)
    if (n_people := count_people(people[seen])) < FEWEST_FENCED:
        return values
    rank = FEWEST_PEOPLE if n_people >= 2 * FEWEST_FENCED else 2
    for sign in (1, -1):
        stated, own_labels, own_people = sign * values[seen], labels[seen], people[seen]
        anchor, reach = _anchor_and_reach(stated, own_people, rank)
        # Whole steps of the other values keep a fence among the numbers that the column can hold.
        step = spacing_of(stated[stated <= anchor])
        fences = np.full(len(stated), _fence(anchor, reach, step))
        for label in np.unique(own_labels):
            rows = own_labels == label
            if count_people(own_people[rows]) >= FEWEST_FENCED:
                second, own_reach = _anchor_and_reach(stated[rows], own_people[rows], 2)
                fences[rows] = np.minimum(fences[rows], _fence(second, max(own_reach, LEAST_REACH * reach), step))
        values[seen] = sign * np.minimum(stated, fences)
    return values


def _anchor_and_reach(values: Array, people: Array, rank: int) -> tuple[float, float]:
    """The value of the person who is `rank`-th highest, and how far beyond it a value is still unremarkable."""
    highest = np.sort([values[people == person].max() for person in np.unique(people)])
    anchor, median = highest[-rank], np.median(highest)
    share = REACH + SMALL_SAMPLE_REACH / len(highest)
    reach = share * (anchor - median)
    # Concentrations and doses have long upper tails, so they get the same reach on a log scale.
    return anchor, max(reach, anchor * ((anchor / median) ** min(share, 1) - 1) if median > 0 else 0)


def _fence(anchor: float, reach: float, step: float) -> float:
    return float(f"{anchor + step * max(round(reach / step), 1):.14g}")
