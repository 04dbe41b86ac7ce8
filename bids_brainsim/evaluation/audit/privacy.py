"""What the synthetic scans tell someone who holds a real person's scan."""

from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.audit.mean_attack import MeanAttack
from bids_brainsim.evaluation.comparison import Comparison, GramPool
from bids_brainsim.evaluation.estimates import Estimate, Measured, auc, auc_estimate, bootstrap
from bids_brainsim.evaluation.verdicts import BY_MEANS, TWO_SIDED
from bids_brainsim.numerics.matrix import energy_about, mean_weights, recentre
from bids_brainsim.numerics.pca import Components
from bids_brainsim.numerics.statistics import count_people

# The share identified is measured where one outsider in this many is wrongly picked, so it takes as many people.
ONE_FALSE_IN = 100
# Outsiders are also each other's reference, which resampling misses. At chance that adds half to an AUC's variance.
SHARED_REFERENCE = 1.5**0.5


class Scores(NamedTuple):
    """An attack's `values` for the members' scans and then the outsiders', and whose scans they are."""

    values: Array
    people: Array
    n_members: int

    @property
    def auc(self) -> float:
        return auc(self.values[: self.n_members], self.values[self.n_members :])

    @property
    def n_outsiders(self) -> int:
        return count_people(self.people[self.n_members :])


def privacy(comparison: Comparison, attack: MeanAttack) -> dict[str, Measured]:
    """For the `real` values, the reference stands in for the synthetic scans, and the members' means for theirs."""
    pool, members = comparison.pool, comparison.members
    roles = [(pool.synthetic, members, comparison.unseen), (comparison.reference, members, comparison.outsiders)]
    synthetic, real = (
        _figures(direct_scores(pool, *role) | mean_scores(comparison, attack, of_members))
        | {"closest_copy": closest_copy(pool, *role)}
        for role, of_members in zip(roles, (False, True), strict=True)
    )
    return {name: Measured(synthetic[name], real[name]) for name in synthetic if name in real}


def _figures(tests: dict[str, Scores]) -> dict[str, Estimate]:
    """Each test's AUC and, with outsiders enough, the share that the strongest identifies."""
    figures, oriented = {}, []
    for name, scores in tests.items():
        value, error = auc_estimate(*scores)
        figures[name] = Estimate(value, error * (SHARED_REFERENCE if name in BY_MEANS else 1))
        oriented.append(scores._replace(values=-scores.values) if name in TWO_SIDED and value < 0.5 else scores)
    if tests[BY_MEANS[0]].n_outsiders >= ONE_FALSE_IN:
        large = [scores for scores in oriented if scores.n_outsiders >= ONE_FALSE_IN]
        figures["members_identified"] = share_identified(max(large, key=lambda scores: scores.auc))
    return figures


def share_identified(scores: Scores) -> Estimate:
    """The share of members above a threshold that a new outsider passes at most once in ONE_FALSE_IN."""
    own, others = np.split(scores.values, [scores.n_members])

    def share(members: Array, outsiders: Array) -> float:
        # A new outsider beats the k-th highest of n with a chance of k / (n + 1).
        k = max((len(outsiders) + 1) // ONE_FALSE_IN, 1)
        return float(np.mean(own[members] > np.sort(others[outsiders])[-k]))

    return bootstrap(share, *np.split(scores.people, [scores.n_members]))


def direct_scores(pool: GramPool, released: Array, members: Array, outsiders: Array) -> dict[str, Scores]:
    """How close each candidate is to the released scans' span, and to the nearest one."""
    candidates = np.concatenate([members, outsiders])
    within, cross = recentre(pool.gram, released, released), recentre(pool.gram, candidates, released)
    energy = energy_about(pool.gram, candidates, released)
    span = nearest = np.zeros(len(candidates))
    least = 1e-7 * energy.mean()
    if within.diagonal().mean() > least:  # Identical images span nothing.
        energy = np.maximum(energy, least)
        # `cross` is (candidates, released). Times the PCA weights, it gives each candidate's scores on the released
        # scans' components, whose squares sum to the part of its energy in their span. `nearest` is the top cosine.
        span = np.square(cross @ Components.of(within).weights.T).sum(1) / energy
        nearest = (cross / np.sqrt(np.outer(energy, np.maximum(within.diagonal(), least)))).max(1)
    return {
        name: Scores(values, pool.people[candidates], len(members))
        for name, values in zip(TWO_SIDED, (span, nearest), strict=True)
    }


def closest_copy(pool: GramPool, released: Array, members: Array, outsiders: Array) -> Estimate:
    """The least distance from a released scan to a member, over the least from an outsider. A copy gives 0."""
    own, usual = (pool.distances(rows, members).min(1) for rows in (released, outsiders))
    usual = np.maximum(usual, 1e-6 * np.sqrt(pool.gram.diagonal().mean()))
    return bootstrap(lambda i, j: own[i].min() / usual[j].min(), pool.people[released], pool.people[outsiders])


def mean_scores(comparison: Comparison, attack: MeanAttack, of_members: bool) -> dict[str, Scores]:
    """The attack on the overall mean, and on the mean of each candidate's class: the model's, or the members' own."""
    real, members, unseen, synthetic = comparison.real, comparison.members, comparison.unseen, comparison.synthetic
    outsiders = comparison.outsiders if comparison.reference_given else unseen
    people, n_classes = real.people[np.r_[members, outsiders]], len(real.classes)
    groupings = [np.zeros_like(real.labels), real.labels][:n_classes]
    if of_members:
        means = [attack.means_of(members, groups) for groups in groupings]
    else:
        overall = synthetic.mean if comparison.model_mean is None else comparison.model_mean
        offsets = synthetic.combine(mean_weights(comparison.pool.labels[comparison.pool.synthetic], n_classes))
        means = np.split(attack.whitened(np.vstack([overall, overall + offsets])), [1])
    return {
        name: Scores(attack.scores(released, groups, members, outsiders, unseen), people, len(members))
        for name, released, groups in zip(BY_MEANS, means, groupings, strict=False)
    }
