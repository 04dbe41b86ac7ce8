"""What the synthetic scans tell someone who holds a real person's scan."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.audit.reference import Reference
from bids_brainsim.evaluation.comparison import Comparison, GramPool
from bids_brainsim.evaluation.estimates import Estimate, Measured, auc_estimate, bootstrap
from bids_brainsim.numerics.matrix import energy_about, mean_weights, recentre
from bids_brainsim.numerics.pca import Components


def privacy(comparison: Comparison, reference: Reference) -> dict[str, Measured]:
    """For the real-against-real values, the reference scans stand in for the synthetic ones."""
    pool, members = comparison.pool, comparison.members
    roles = [(pool.synthetic, members, comparison.unseen), (comparison.reference, members, comparison.outsiders)]
    synthetic, real = (membership(pool, *role) | {"closest_copy": closest_copy(pool, *role)} for role in roles)
    metrics = {name: Measured(synthetic[name], real[name]) for name in synthetic}
    # Here the real value is what the members' own mean images would reveal.
    synthetic, real = (mean_membership(comparison, reference, rows) for rows in (pool.synthetic, members))
    return metrics | {name: Measured(synthetic[name], real[name]) for name in synthetic if name in real}


def membership(pool: GramPool, released: Array, members: Array, outsiders: Array) -> dict[str, Estimate]:
    """AUCs of telling members from outsiders: by closeness to the released scans' span, and to the nearest one."""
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
    people = pool.people[candidates]
    return {
        "membership_span_auc": auc_estimate(span, people, len(members)),
        "membership_nearest_auc": auc_estimate(nearest, people, len(members)),
    }


def closest_copy(pool: GramPool, released: Array, members: Array, outsiders: Array) -> Estimate:
    """The least distance from a released scan to a member, over the least from an outsider. A copy gives 0."""
    own, usual = (pool.distances(rows, members).min(1) for rows in (released, outsiders))
    usual = np.maximum(usual, 1e-6 * np.sqrt(pool.gram.diagonal().mean()))
    return bootstrap(lambda i, j: own[i].min() / usual[j].min(), pool.people[released], pool.people[outsiders])


def mean_membership(comparison: Comparison, reference: Reference, released: Array) -> dict[str, Estimate]:
    """AUCs of telling members from outsiders by how the released means lean towards them, beside the reference's."""
    pool, n_classes, n_members = comparison.pool, len(comparison.real.classes), len(comparison.members)
    scans, candidates = comparison.scans(released), np.concatenate([comparison.members, comparison.outsiders])
    labels, people = pool.labels[candidates], pool.people[candidates]
    overall = scans.mean - reference.mean
    differences = [overall]
    known = pool.labels[comparison.reference[: len(reference.scans)]]
    by_class = n_classes > 1 and all(len(np.unique(some)) == n_classes for some in (known, pool.labels[released]))
    if by_class:
        own = scans.combine(mean_weights(pool.labels[released], n_classes))
        differences += list(overall + own - reference.scans.combine(mean_weights(known, n_classes)))
    filters = np.stack([reference.matched_filter(difference) for difference in differences])
    scores = comparison.scans(candidates).project(filters, reference.mean)
    metrics = {"membership_mean_auc": auc_estimate(scores[:, 0], people, n_members)}
    if by_class:
        own_class = scores[np.arange(len(labels)), 1 + labels]
        own_class -= (mean_weights(labels, n_classes) @ own_class)[labels]
        metrics["membership_class_mean_auc"] = auc_estimate(own_class, people, n_members)
    return metrics
