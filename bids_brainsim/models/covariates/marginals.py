"""The numeric covariates of each class: marginals with spikes and bounds, tied by a Gaussian copula."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import Column
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.copula import KERNEL_WIDTH, Z_LIMIT, Copula
from bids_brainsim.numerics.pca import symmetric_root
from bids_brainsim.numerics.statistics import count_people

# So many quantiles that under 0.4% of draws fall between a spike and its neighbour.
N_KNOTS = 901
N_BINS = 1000
# A density is corrected for its limits in this many rounds, by at most this many SDs in each.
N_CORRECTIONS, MOST_CORRECTION = 4, 0.15
# A value is a spike if this share of some class has it: the first at zero or an end of the range, the second within it.
END_SPIKE, INNER_SPIKE = 0.15, 0.35
# A round number is the end of a scale if several people lie within this many steps of it.
NEAR_STEPS = 2
# A class of this many people has an equal say with the whole cohort in its correlations.
EQUAL_SAY = 20
# No combination of the covariates is drawn with less variance than this, in normal scores.
LEAST_EIGENVALUE = 0.01


def spikes_of(column: Column, values: Array, labels: Array, people: Array) -> list[float]:
    """The values that are drawn exactly as often as they occur: all those of a short scale, or else the piles."""
    if column.scale:
        return list(column.scale)
    seen = ~np.isnan(values)
    points, counts = np.unique(values[seen], return_counts=True)
    spikes = []
    for point in points[counts >= FEWEST_PEOPLE]:
        least = END_SPIKE if point in (0, points[0], points[-1]) else INNER_SPIKE
        for label in np.unique(labels[values == point]):
            sharing = (labels == label) & (values == point)
            if count_people(people[sharing]) >= FEWEST_PEOPLE and sharing.sum() >= least * seen[labels == label].sum():
                spikes.append(float(point))
                break
    return spikes


def fit_numbers(
    columns: Sequence[Column],
    values: Array,
    spikes: Sequence[list[float]],
    labels: Array,
    people: Array,
    n_classes: int,
) -> tuple[Array, tuple[Copula, ...]]:
    """The (classes, columns) means, and each class's copula about them, from the stated (scans, columns) values."""
    quantiles, means = np.zeros((n_classes, len(columns), N_KNOTS)), np.zeros((n_classes, len(columns)))
    for number, (column, own) in enumerate(zip(columns, values.T, strict=True)):
        seen = ~np.isnan(own)
        everyone = own[seen] if seen.any() else np.array([column.low, column.high])
        limits = _limits(column, everyone, people[seen] if seen.any() else np.arange(2), spikes[number])
        for label in range(n_classes):
            rows = seen & (labels == label)
            stated = own[rows] if rows.any() else everyone
            means[label, number] = stated.mean()
            quantiles[label, number] = _quantiles(stated, spikes[number], limits, column.spacing) - stated.mean()
    roots = map(correlation_root, _correlations(values, labels, n_classes))
    return means, tuple(Copula(own, root) for own, root in zip(quantiles, roots, strict=True))


def _limits(column: Column, values: Array, people: Array, spikes: list[float]) -> tuple[float, float]:
    """Where the smooth part lies: in the rounded range, or less where the values show a bound."""
    limits = []
    for end, rounded, inwards in ((values.min(), column.low, 1), (values.max(), column.high, -1)):
        # Scales end at round numbers, and ratings start at 1.
        is_round = column.spacing in (0.5, 1) and (end % 5 == 0 or end == 1)
        # An end is one person's own value, unless others share it or come close to a round one.
        near = np.abs(values - end) <= is_round * NEAR_STEPS * column.spacing
        limit = end if count_people(people[near]) >= FEWEST_PEOPLE else rounded
        if end in spikes or limit == 0 != end:
            limit += inwards * column.spacing
        limits.append(limit - inwards * column.spacing / 2)
    return limits[0], limits[1]


def _quantiles(values: Array, spikes: list[float], limits: tuple[float, float], spacing: float) -> Array:
    """The inverse CDF of the spikes as they are, and of a kernel density of the other values."""
    piled = np.isin(values, spikes)
    points, masses = np.unique(values[piled], return_counts=True)
    if not piled.all():
        rest = values[~piled]
        # One or two people have no spread of their own to hide in: they get half their distance from the class.
        apart = abs(rest.mean() - np.median(values)) / 2 if len(rest) < FEWEST_PEOPLE else 0
        centres, shares = _smoothed(rest, limits, max(apart, spacing / 4))
        points, masses = np.append(points, centres), np.append(masses, shares * len(rest))
    order = np.argsort(points)
    cumulative = np.cumsum(masses[order]) / masses.sum()
    found = np.searchsorted(cumulative, ndtr(np.linspace(-Z_LIMIT, Z_LIMIT, N_KNOTS)))
    return points[order][np.minimum(found, len(points) - 1)]


def _smoothed(values: Array, limits: tuple[float, float], least_sd: float) -> tuple[Array, Array]:
    """Bins between the limits, and their shares of a kernel density that has the values' mean and variance."""
    edges = np.linspace(*limits, N_BINS + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    mean, sd = values.mean(), max(values.std(ddof=1) if len(values) > 1 else 0, least_sd)
    # Concentrations and doses are smoothed as logarithms, which keeps their long tail and keeps them off zero.
    if edges[0] > 0 and len(values) > FEWEST_PEOPLE and abs(_skew(np.log(values))) < _skew(values) / 2:
        values, edges = np.log(values), np.log(edges)
        spread = max(values.std(), least_sd / mean)
    else:
        spread = sd
    width, standard = min(KERNEL_WIDTH * len(values) ** -0.2, 1), (values - values.mean()) / spread
    # Limits narrow and shift a density, so it is moved and stretched until it has the right moments again.
    shift, stretch = 0.0, 1 / np.hypot(standard.std(), width)
    for _ in range(N_CORRECTIONS):
        kernels = np.clip(values.mean() + spread * (shift + stretch * standard), edges[0], edges[-1])
        # What a kernel has beyond a limit is folded back, so the limit gets no pile.
        mirrored = np.concatenate([kernels, 2 * edges[0] - kernels, 2 * edges[-1] - kernels])
        shares = np.diff(ndtr((edges[:, None] - mirrored) / (spread * stretch * width)).sum(1))
        shares /= shares.sum()
        found = shares @ centres
        shift += np.clip((mean - found) / sd, -MOST_CORRECTION, MOST_CORRECTION)
        stretch *= min(sd / max(np.sqrt(shares @ (centres - found) ** 2), 1e-300), 1 + MOST_CORRECTION)
    return centres, shares


def _skew(values: Array) -> float:
    return float(np.mean((values - values.mean()) ** 3) / max(values.std() ** 3, 1e-300))


def _normal_scores(values: Array) -> Array:
    """The mean of a standard normal variable over each value's ranks; tied values share theirs. A gap gives 0."""
    seen, scores = ~np.isnan(values), np.zeros(len(values))
    _, which, counts = np.unique(values[seen], return_inverse=True, return_counts=True)
    shares = counts / max(seen.sum(), 1)
    density = np.exp(-(ndtri(np.minimum(np.cumsum([0, *shares]), 1)) ** 2) / 2) / np.sqrt(2 * np.pi)
    scores[seen] = (-np.diff(density) / shares)[which]
    return scores


def _correlations(values: Array, labels: Array, n_classes: int) -> Array:
    """(classes, columns, columns) correlations of the normal variables behind the values, from complete pairs.

    Ties take variance from a column's scores, and weaken its correlations by the root of the share that is left.
    """
    sums, weights = np.zeros((2, n_classes, values.shape[1], values.shape[1]))
    for label in np.unique(labels):
        own = values[labels == label]
        seen, scores = 1.0 * ~np.isnan(own), np.column_stack([_normal_scores(column) for column in own.T])
        untied = [np.square(_normal_scores(np.arange(count))).sum() for count in seen.sum(0)]
        left = np.square(scores).sum(0) / np.maximum(untied, 1e-12)
        # [i, j] is the sum of column i's squared scores over the rows that have column j.
        squares = np.square(scores).T @ seen
        observed = scores.T @ scores / np.maximum(np.sqrt(squares * squares.T), 1e-12)
        pairs = np.maximum(seen.T @ seen - 1, 0)
        sums[label], weights[label] = pairs * observed * np.sqrt(np.outer(left, left)), pairs * np.outer(left, left)
    pooled = sums.sum(0) / np.maximum(weights.sum(0), 1)
    return np.clip((sums + EQUAL_SAY * pooled) / (weights + EQUAL_SAY), -1, 1)


def correlation_root(correlation: Array) -> Array:
    """Correlations from different rows need not fit together, so the nearest ones that do are taken."""
    np.fill_diagonal(correlation, 1)
    variances, axes = np.linalg.eigh(correlation)
    root = symmetric_root(axes * np.maximum(variances, LEAST_EIGENVALUE) @ axes.T)
    return root / np.linalg.norm(root, axis=0)
