"""What no real row has: empty combinations of two columns, and numbers out of order.

A rule concerns two columns and needs evidence, so the rules never narrow the draws down to the real rows.
They apply to rows that hold the covariates and then the class's number. NaN, for a gap, breaks no rule.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations, product

import numpy as np
from scipy.special import chdtrc, gammaln

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.state import stored

# A combination is impossible if independent columns would leave it empty less often than this.
EMPTY_BY_CHANCE = 0.1
# In two columns that are related beyond this doubt, as sites and scanners are, every empty combination is impossible.
RELATED_BY_CHANCE = 0.001
# An order must hold for this many people: by chance, one of the two would do so under 1% of the time.
FEWEST_ORDERED = 8


@dataclass(frozen=True)
class Exclusion:
    """No row meets both conditions: that each of two columns has its value or, unless `equal`, any other."""

    columns: tuple[int, ...] = stored("columns", "2")
    values: tuple[float, ...] = stored("values", "2")
    equal: tuple[bool, ...] = stored("equal", "2")

    def broken(self, rows: Array) -> Array:
        cells = rows[:, self.columns]
        return (((cells == self.values) == self.equal) & ~np.isnan(cells)).all(1)


@dataclass(frozen=True)
class Ordering:
    """The first of two columns is never above the second. If `strict`, it is always below."""

    columns: tuple[int, ...] = stored("columns", "2")
    strict: bool = stored("strict")

    def broken(self, rows: Array) -> Array:
        first, second = rows[:, self.columns].T
        return first >= second if self.strict else first > second


def exclusions_of(rows: Array, points: Sequence[Sequence[float]]) -> Iterator[Exclusion]:
    """`points` are each column's levels or spikes. All its other values count as one more."""
    for pair in combinations(range(len(points)), 2):
        complete = rows[~np.isnan(rows[:, pair]).any(1)]
        (first, in_first), (second, in_second) = (_conditions(complete[:, one], points[one]) for one in pair)
        counts, n = in_first.T @ in_second, len(complete)
        related = _related(counts[: len(points[pair[0]]), : len(points[pair[1]])])
        for i, j in product(range(len(first)), range(len(second))):
            a, b = in_first[:, i].sum(), in_second[:, j].sum()
            # To tie a rare value to the rest of its row would copy that row.
            if min(a, b) >= FEWEST_PEOPLE and not counts[i, j]:
                # The hypergeometric chance that `a` rows of n miss `b` others.
                chance = np.exp(gammaln(n - a + 1) + gammaln(n - b + 1) - gammaln(n - a - b + 1) - gammaln(n + 1))
                if related or chance < EMPTY_BY_CHANCE:
                    yield Exclusion(pair, (first[i][0], second[j][0]), (first[i][1], second[j][1]))


def _conditions(values: Array, points: Sequence[float]) -> tuple[list[tuple[float, bool]], Array]:
    """Having each point, and lacking it where there are other values; and the (rows, conditions) that meet them."""
    conditions = [(float(point), True) for point in points]
    if not np.isin(values, points).all():
        conditions += [(float(point), False) for point in points]
    met = [(values == point) == equal for point, equal in conditions]
    return conditions, np.array(met, float).reshape(len(conditions), len(values)).T


def _related(counts: Array) -> bool:
    """Pearson's test of a table of counts, without its rare rows and columns, which would mislead it."""
    counts = counts[counts.sum(1) >= FEWEST_PEOPLE][:, counts.sum(0) >= FEWEST_PEOPLE]
    counts = counts[counts.any(1)][:, counts.any(0)]
    if min(counts.shape) < 2:
        return False
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    dof = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return bool(chdtrc(dof, (np.square(counts - expected) / expected).sum()) < RELATED_BY_CHANCE)


def orderings_of(rows: Array, numeric: Sequence[int]) -> Iterator[Ordering]:
    """Such as onset and age, or a subscore and its total."""
    for pair in permutations(numeric, 2):
        first, second = rows[~np.isnan(rows[:, pair]).any(1)][:, pair].T
        if (first <= second).all() and (first < second).sum() >= FEWEST_ORDERED:
            yield Ordering(pair, bool((first < second).all()))
