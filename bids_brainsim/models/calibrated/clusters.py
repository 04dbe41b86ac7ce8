"""Subgroups within a class, such as amyloid-positive and negative patients, or those ill on the left or the right."""

import numpy as np
from scipy import linalg

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.statistics import count_people

# A subgroup's mean is published, so it takes this many people, and a class has no more than this many subgroups.
FEWEST_PEOPLE, MOST_CLUSTERS = 5, 4
# The log likelihood that a split must gain along a direction of the disease. Chance has more tries along the other
# directions, and in splitting a part again, and each of those takes this much more.
LEAST_GAIN, MORE_TRIES = 2.0, 6.0
# At these ratios of a class's variance on a disease map to the other classes', a split on it takes this much more.
DOUBT_BY_EXCESS = ((1.2, 2.0, 4.0), (MORE_TRIES, 0.0, -3.0))
# In a large class, mere skew would gain that much, and one density follows skew well enough.
LEAST_GAIN_A_SCAN = 0.05
# In a small one, chance gains up to this much over the number of scans.
LUCKY_GAIN = 50
# Each side's variance takes in this many scans' worth of the pooled one, so that a tight handful does not count.
POOLED_SCANS = 6
# A split is also looked for along this many directions in which a group varies most, against the other classes.
N_DIRECTIONS = 2
# A covariance is blended with this share of its mean variance before it is inverted, as few people measure it.
RIDGE = 0.3
# Enough scans of other classes to show ordinary variation.
MOST_OTHERS = 500


def find_clusters(training: TrainingSet, scores: Array, disease: Array) -> Array:
    """A cluster number for each scan. Clusters lie within classes, in the classes' order.

    A split is looked for in each scan's (scans, axes) `scores`, and above all in its scores on the `disease` maps.
    """
    labels, people = training.labels, training.people
    centring = np.eye(len(labels)) - mean_weights(labels, len(training.classes))[labels]
    scores, disease = centring @ scores / (scores.std() or 1), centring @ disease
    gram = centring @ training.scans.gram @ centring.T
    clusters, number = np.empty(len(labels), int), 0
    for label in range(len(training.classes)):
        own, others = np.flatnonzero(labels == label), np.flatnonzero(labels != label)[:MOST_OTHERS]
        # The other classes show how much of a disease score is ordinary variation, by kernel ridge regression.
        kernel = gram[np.ix_(others, others)] + (RIDGE * gram.diagonal().mean() or 1) * np.eye(len(others))
        likely = np.hstack([disease, disease - gram[:, others] @ np.linalg.solve(kernel, disease[others])])
        # Subgroups along a map make a class vary more on it than the other classes do.
        excess = np.tile(disease[own].var(0) / (np.square(disease[others]).sum(0) / max(len(others), 1) + 1e-300), 2)
        doubt = np.interp(excess, *DOUBT_BY_EXCESS)
        usual, untried, first = _covariance(scores[others]), [own], number
        while untried:
            rows = untried.pop(0)
            room = number - first + len(untried) + 2 <= MOST_CLUSTERS and len(rows) >= 2 * FEWEST_PEOPLE
            low = _best_split(likely[rows], doubt, scores[rows], usual, len(rows) < len(own)) if room else None
            if low is not None and min(count_people(people[rows[side]]) for side in (low, ~low)) >= FEWEST_PEOPLE:
                untried += [rows[low], rows[~low]]
            else:
                clusters[rows], number = number, number + 1
    return clusters


def _covariance(centred: Array) -> Array:
    covariance = centred.T @ centred / max(len(centred), 1)
    return covariance + (RIDGE * covariance.diagonal().mean() or 1) * np.eye(len(covariance))


def _best_split(likely: Array, doubt: Array, scores: Array, usual: Array, again: bool) -> Array | None:
    """Which scans lie below the cut at which two normal distributions gain the most over one, if they gain enough."""
    n, centred = len(scores), scores - scores.mean(0)
    distinctive = linalg.eigh(centred.T @ centred, usual)[1][:, -N_DIRECTIONS:]
    values = np.hstack([likely - likely.mean(0), centred, centred @ distinctive])
    varies = np.ptp(np.sort(values, axis=0)[1:-1], axis=0) > 1e-9 * np.abs(values).max(0)
    # One person far out must not pass for a subgroup.
    values = np.clip(values, *np.sort(values, axis=0)[[1, -2]])
    values = (values - values.mean(0)) / np.where(values.std(0) > 0, values.std(0), 1)
    ordered = np.sort(values, axis=0)
    # For every cut and direction, (cuts, directions): the size of each side, and its sum of squares about its mean.
    below = np.arange(FEWEST_PEOPLE, n - FEWEST_PEOPLE + 1)[:, None]
    sums, squares = (np.cumsum(ordered**power, 0)[below[:, 0] - 1] for power in (1, 2))
    sides = ((below, squares - sums**2 / below), (n - below, n - squares - sums**2 / (n - below)))
    pooled = (sides[0][1] + sides[1][1]) / (n - 2)
    needed = np.r_[doubt, np.full(len(varies) - len(doubt), MORE_TRIES)]
    needed += max(LEAST_GAIN, LEAST_GAIN_A_SCAN * n, LUCKY_GAIN / n) + again * MORE_TRIES
    gains = np.zeros_like(sums) - np.where(varies, needed, np.inf)
    for size, spread in sides:
        variance = np.maximum((spread + POOLED_SCANS * pooled) / (size - 1 + POOLED_SCANS), 1e-9)
        gains += size * (np.log(size / n) - np.log(variance) / 2)
    if gains[:, : likely.shape[1]].max(initial=0) > 0:
        gains = gains[:, : likely.shape[1]]
    cut, direction = np.unravel_index(np.argmax(gains), gains.shape)
    return values[:, direction] <= ordered[below[cut, 0] - 1, direction] if gains.max() > 0 else None
