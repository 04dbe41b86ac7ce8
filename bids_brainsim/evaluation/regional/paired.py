"""What a paired or a longitudinal analysis finds by region, in real people and in synthetic ones."""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.estimates import Estimate, Measured, Metric, bootstrap
from bids_brainsim.evaluation.regional.findings import CLEAREST_SHARE, CONSTANT
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.statistics import count_people

# Findings are picked in half the people and measured in the others, so it takes this many.
FEWEST_TO_HALVE = 2 * FEWEST_PEOPLE
# Of all pairs of two tracers' regions, this share are the most closely linked. Each tracer gives at most so many.
CLOSEST_SHARE, MOST_REGIONS = 0.02, 120


class PersonValues(NamedTuple):
    """One tracer's (scans, regions) means. A person's scans follow one another, in order of time.

    `kinds` is text that is the same for scans that are expected to be alike, such as a class at a session.
    """

    values: Array
    people: Array
    kinds: Array


class _Pairs(NamedTuple):
    """(pairs, regions) values of two scans of one person, with that person and the kind of pair."""

    first: Array
    second: Array
    people: Array
    kinds: Array

    def at(self, rows: Array) -> "_Pairs":
        return _Pairs(*(part[rows] for part in self))

    def centred(self, values: Array) -> Array:
        """Less the mean of each kind of pair, and scaled to keep its variance."""
        kind, sizes = np.unique(self.kinds, return_inverse=True, return_counts=True)[1:]
        means = mean_weights(kind, len(sizes)) @ values
        return (values - means[kind]) * np.sqrt(sizes / np.maximum(sizes - 1, 1))[kind, None]


def compare_visits(real: PersonValues, synthetic: PersonValues) -> dict[str, Metric]:
    """Each later scan is paired with its person's first. There are no figures unless a few people have like pairs."""
    varies = real.values.std(0) > CONSTANT * np.abs(real.values).mean(0)
    cohorts = _alike([_with_first(one._replace(values=one.values[:, varies])) for one in (real, synthetic)])
    if cohorts is None or not varies.any():
        return {}

    def correlation(pairs: _Pairs) -> float:
        return float(np.median(_correlations(pairs.centred(pairs.first), pairs.centred(pairs.second))))

    def spread(pairs: _Pairs) -> float:
        return float(np.exp(np.log(pairs.centred(pairs.second - pairs.first).std(0) + 1e-30).mean()) / unit)

    unit = 1.0
    unit = spread(cohorts[0])
    kinds = np.unique(cohorts[0].kinds)

    def effects(pairs: _Pairs) -> Array:
        """(kinds, regions): the mean change over the SD of change."""
        change = pairs.second - pairs.first
        return mean_weights(np.searchsorted(kinds, pairs.kinds), len(kinds)) @ change / pairs.centred(change).std(0)

    # Both cohorts are weighed alike, as one kind of pair may vary much more than another.
    figures = {
        "within_person_correlation": _metric(cohorts, correlation, (-1, 1)),
        "change_spread": _metric(cohorts, spread, (0, inf)),
    }
    return figures | _where_clearest("paired_effect", cohorts, effects, CLEAREST_SHARE, (-inf, inf))


def compare_tracers(real: Sequence[PersonValues], synthetic: Sequence[PersonValues]) -> dict[str, Metric]:
    """Each cohort has two tracers, and people are numbered alike for both. Their first scans are paired."""
    cohorts = _alike([_across(*one) for one in (real, synthetic)])
    if cohorts is None:
        return {}

    def correlations(pairs: _Pairs) -> Array:
        one, other = (own / (np.linalg.norm(own, axis=0) + 1e-30) for own in map(pairs.centred, pairs[:2]))
        return one.T @ other

    return _where_clearest("tracer_correlation", cohorts, correlations, CLOSEST_SHARE, (-1, 1))


def _with_first(scans: PersonValues) -> _Pairs:
    starts = np.r_[True, np.diff(scans.people) != 0]
    later, first = np.flatnonzero(~starts), np.flatnonzero(starts)[np.cumsum(starts) - 1][~starts]
    kinds = np.array([f"{scans.kinds[one]}\n{scans.kinds[other]}" for one, other in zip(first, later, strict=True)])
    return _Pairs(scans.values[first], scans.values[later], scans.people[later], kinds)


def _across(one: PersonValues, other: PersonValues) -> _Pairs:
    people, *rows = np.intersect1d(one.people, other.people, return_indices=True)
    first, second = (
        scans.values[own, :: -(-scans.values.shape[1] // MOST_REGIONS)]
        for scans, own in zip((one, other), rows, strict=True)
    )
    return _Pairs(first, second, people, one.kinds[rows[0]])


def _alike(cohorts: list[_Pairs]) -> list[_Pairs] | None:
    """Only the kinds of pair that a few people have in both cohorts."""
    kinds = [
        kind
        for kind in np.unique(cohorts[0].kinds)
        if all(count_people(pairs.people[pairs.kinds == kind]) >= FEWEST_PEOPLE for pairs in cohorts)
    ]
    return [pairs.at(np.isin(pairs.kinds, kinds)) for pairs in cohorts] if kinds else None


def _correlations(one: Array, other: Array) -> Array:
    return (one * other).sum(0) / (np.linalg.norm(one, axis=0) * np.linalg.norm(other, axis=0) + 1e-30)


def _estimate(pairs: _Pairs, statistic: Callable[[_Pairs], float]) -> Estimate:
    return bootstrap(lambda rows: statistic(pairs.at(rows)), pairs.people)


def _metric(cohorts: list[_Pairs], statistic: Callable[[_Pairs], float], bounds: tuple[float, float]) -> Metric:
    real, synthetic = (_estimate(pairs, statistic) for pairs in cohorts)
    return Metric.of([Measured(synthetic, real)], bounds)


def _where_clearest(
    name: str, cohorts: list[_Pairs], table: Callable[[_Pairs], Array], share: float, bounds: tuple[float, float]
) -> dict[str, Metric]:
    """The mean size of a `table`'s largest entries. The largest are partly luck, so each half of the real people picks
    them for the other.
    """
    real, synthetic = cohorts
    if count_people(real.people) < FEWEST_TO_HALVE:
        return {}
    # People take turns within each kind of pair, so that both halves have every kind.
    turns = list(dict.fromkeys(real.people[np.argsort(real.kinds, kind="stable")].tolist()))
    halves, repeats = [real.at(np.isin(real.people, turns[start::2])) for start in (0, 1)], []
    for picking, measuring in (halves, halves[::-1]):
        with np.errstate(invalid="ignore", divide="ignore"):
            found = np.nan_to_num(table(picking), posinf=0, neginf=0)
        signs = np.sign(found) * (np.abs(found) >= np.quantile(np.abs(found), 1 - share))

        def size(pairs: _Pairs, signs: Array = signs) -> float:
            return float(np.vdot(signs, table(pairs)) / np.abs(signs).sum())

        with np.errstate(invalid="ignore", divide="ignore"):
            drawn, (value, error) = _estimate(synthetic, size), _estimate(measuring, size)
        repeats.append(Measured(drawn, Estimate(value, error / 2**0.5)))
    return {name: Metric.of(repeats, bounds)} if np.isfinite(repeats).all() else {}
