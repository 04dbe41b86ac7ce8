"""Do synthetic scans vary as real ones do, and look like them?"""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.audit.reference import Reference
from bids_brainsim.evaluation.comparison import Comparison, GramPool
from bids_brainsim.evaluation.estimates import Estimate, Measured, auc_estimate, bootstrap
from bids_brainsim.numerics.folds import folds
from bids_brainsim.numerics.statistics import count_people
from bids_brainsim.sampling.guard import spread_sample

# The k that Naeem et al. (2020) recommend.
NEIGHBOURS = 5
# The most pairs of classes, scans shown to the detector, and scans compared. They bound the time on a large cohort.
MOST_PAIRS = 200
MOST_DETECTED = 200
MOST_COMPARED = 400


def realism(comparison: Comparison, rng: np.random.Generator) -> dict[str, Measured]:
    pool = comparison.pool
    metrics = {"variance_ratio": _variance(comparison), "detection_auc": _detection(comparison, rng)}
    alike = [rows[:MOST_COMPARED] for rows in comparison.matched(rng)]
    unseen = rng.permutation(comparison.unseen)[:MOST_COMPARED]
    synthetic, real = (neighbourhoods(pool, rows, unseen) for rows in alike)
    metrics |= {name: Measured(synthetic[name], real[name]) for name in synthetic}
    return metrics | _effect_agreement(comparison, alike, unseen)


def _variance(comparison: Comparison) -> Measured:
    pool = comparison.pool
    synthetic, real = (variance_ratio(pool, rows, comparison.unseen) for rows in (pool.synthetic, comparison.members))
    # However many are drawn, synthetic scans inherit the members' sampling error.
    inherited = real.error * synthetic.value / real.value if real.value > 0 else 0.0
    return Measured(Estimate(synthetic.value, max(synthetic.error, inherited)), real)


def variance_ratio(pool: GramPool, rows: Array, real: Array) -> Estimate:
    """The summed voxel variances of `rows` over those of `real`."""
    grams = [pool.gram[np.ix_(group, group)] for group in (rows, real)]

    def variance(gram: Array, picked: Array) -> Any:
        """Mean squared norm less the mean's squared norm, from the (scans, scans) `gram`, with Bessel's factor."""
        weights = np.bincount(picked, minlength=len(gram)) / len(picked)
        biased = np.maximum(weights @ gram.diagonal() - weights @ gram @ weights, 0)
        return biased * len(picked) / max(len(picked) - 1, 1)

    return bootstrap(lambda i, j: variance(grams[0], i) / variance(grams[1], j), pool.people[rows], pool.people[real])


def neighbourhoods(pool: GramPool, rows: Array, real: Array) -> dict[str, Estimate]:
    """Precision and recall (Kynkaanniemi et al., 2019), and density and coverage (Naeem et al., 2020)."""
    k = max(min(NEIGHBOURS, *(count_people(pool.people[group]) - 1 for group in (rows, real))), 1)

    def radius(group: Array) -> Array:
        """To the k-th nearest scan of another person: one's own scans would shrink it, but for real scans only."""
        same = pool.people[group, None] == pool.people[group]
        return np.sort(np.where(same, np.inf, pool.distances(group, group)))[:, k - 1]

    own_radius, real_radius = radius(rows), radius(real)
    distances = pool.distances(rows, real)
    in_real, in_own = distances < real_radius, own_radius > distances.T

    def mean(score: Callable[[Array], Array], linked: Array, group: Array, others: Array) -> Estimate:
        """The mean `score` of how many of `others` each of `group` is linked to, resampling both."""
        links = linked.astype(np.float32)

        def statistic(picked: Array, picked_others: Array) -> float:
            return score(links @ np.bincount(picked_others, minlength=len(others)).astype(np.float32))[picked].mean()

        return bootstrap(statistic, pool.people[group], pool.people[others])

    return {
        "precision": mean(np.sign, in_real, rows, real),
        "recall": mean(np.sign, in_own, real, rows),
        "density": mean(lambda count: count / k, in_real, rows, real),
        "coverage": mean(np.sign, in_real.T, real, rows),
    }


def _detection(comparison: Comparison, rng: np.random.Generator) -> Measured:
    from sklearn.ensemble import RandomForestClassifier

    pool, real = comparison.pool, (comparison.whole or comparison).real
    reference = Reference(real.where_measured(real.scans).subset(comparison.reference[:MOST_DETECTED]), real.geometry)
    groups = (pool.synthetic, comparison.members, comparison.outsiders)
    size = min(MOST_DETECTED, *map(len, groups))
    synthetic, members, outsiders = (rng.permutation(rows)[:size] for rows in groups)

    unseen = comparison.map_whole(reference.features, outsiders)

    def detect(rows: Array) -> Estimate:
        table, truth = np.vstack([comparison.map_whole(reference.features, rows), unseen]), np.repeat([1, 0], size)
        people, scores = pool.people[np.concatenate([rows, outsiders])], np.empty(2 * size)
        for train, test in folds(truth, people, 5, rng):
            forest = RandomForestClassifier(80, min_samples_leaf=min(3, size // 4 + 1), random_state=0)
            scores[test] = forest.fit(table[train], truth[train]).predict_proba(table[test]) @ forest.classes_
        return auc_estimate(scores, people, size).cross_validated()

    return Measured(detect(synthetic), detect(members))


def _effect_agreement(comparison: Comparison, candidates: list[Array], unseen: Array) -> dict[str, Measured]:
    """The correlation of Cohen's d maps with those of unseen people, over every pair of classes."""
    pool, voxels = comparison.pool, spread_sample(comparison.synthetic.n_voxels)
    n_classes = len(comparison.real.classes)
    fewest = np.min([np.bincount(pool.labels[rows], minlength=n_classes) for rows in (*candidates, unseen)], axis=0)
    classes = np.flatnonzero(fewest >= 2)
    if len(classes) < 2:
        return {}
    first, second = np.array(sorted(combinations(range(len(classes)), 2), key=np.ptp)[:MOST_PAIRS]).T
    origin, unit = comparison.real.scans.mean[voxels], np.float32(comparison.real.scans.sd.max())

    def effects_of(rows: Array) -> Callable[[Array], Array]:
        values = (comparison.scans(rows).at(voxels) - origin) / unit
        moments, members = np.hstack([values, values**2]), pool.labels[rows] == classes[:, None]

        def effects(picked: Array) -> Array:
            # (classes, scans) weights times (scans, 2 * voxels) moments give each class's mean and mean square.
            weights = members * np.bincount(picked, minlength=len(rows))
            mean, square = np.hsplit((weights / weights.sum(1, keepdims=True)).astype(np.float32) @ moments, 2)
            sd = np.sqrt(np.maximum(square - mean**2, 0).mean(0) + 1e-8)
            return ((mean[first] - mean[second]) / sd).ravel()

        return effects

    real = effects_of(unseen)

    def agreement(rows: Array) -> Estimate:
        own = effects_of(rows)
        return bootstrap(lambda i, j: correlation(own(i), real(j)), pool.people[rows], pool.people[unseen])

    return {"effect_agreement": Measured(*map(agreement, candidates))}


def correlation(one: Array, other: Array) -> float:
    """Pearson's r; 0 if either is constant, where `np.corrcoef` gives NaN."""
    one, other = one - one.mean(), other - other.mean()
    return float(one @ other) / (float(np.linalg.norm(one) * np.linalg.norm(other)) or 1.0)
