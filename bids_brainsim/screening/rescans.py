"""Finding one person's scans under different ids: copies, and rescans that differ by noise alone."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.matrix import centre, squared_distances
from bids_brainsim.numerics.statistics import residual, span_of
from bids_brainsim.screening.sample import Sample, reading

# With fewer non-zero voxels in the sample, different images can be multiples of one another.
FEWEST_COMPARED = 8
# Distances are shares of that to the STRANGER-th nearest scan, so a person may have that many scans. Different people
# are seldom under 0.7, and rescans with 5% noise lie at 0.2 to 0.55.
STRANGER = 4
CLOSE, NEAR = 0.45, 0.65
# A pair that is only NEAR must also share this partial correlation, which takes ENOUGH_SCANS to tell.
OWN_CORRELATION, ENOUGH_SCANS = 0.68, 12
# Where most eigenvalues are under FEW_WAYS of their mean, scans vary in so few ways that some are close by luck. The
# limits then shrink, to leave this CHANCE of a false pair.
FEW_WAYS, CHANCE = 0.1, 1e-3
# Distances use this share of the voxels: those where people differ most, relative to the signal and so to its noise.
TELLING_SHARE = 1 / 3
# Noise does not vanish with the signal: it is as if that were higher by this share of the tissue value.
NOISE_FLOOR = 0.3
# The mean of MOST_AVERAGED scans is blurred by these SDs, as shares of the head's width. What these images
# leave unexplained must correlate this well in a rescan.
BLURS, MOST_AVERAGED, LEAST_CORRELATION = (0.015, 0.03, 0.05), 12, 0.55
# So must what this many other signed maps, the most alike, leave unexplained.
MOST_REGRESSED = 12
# Visits beyond this many would cost time, and show no other person.
MOST_ROUNDS = 6


def duplicates(samples: Array) -> list[tuple[int, int]]:
    """(later, earlier) rows that hold the same image, whatever its scale or stored type."""
    norms = np.sqrt(np.einsum("sv,sv->s", samples, samples, dtype=np.float64))[:, None]
    unit = samples / np.maximum(norms, 1e-30).astype(np.float32)
    distances = squared_distances(centre(unit) @ unit.T)
    same = distances <= min(1e-7 + 1e-5 * distances.mean(), 1e-12 + 1e-3 * distances.mean())
    same &= (np.count_nonzero(samples, axis=1)[:, None] >= FEWEST_COMPARED) & np.tri(len(same), k=-1, dtype=bool)
    return [(int(later), int(same[later].argmax())) for later in np.flatnonzero(same.any(1))]


def rescans(
    sample: Sample, lacking: Array, labels: Array, people: Array, read: Callable[[int], Array]
) -> list[tuple[int, int]]:
    """(later, earlier) rows of one person under two ids, in a sample without duplicates.

    An id's own visits would make strangers look far, so each round compares one scan of each id: its first, then its
    second, or its last if it has no more. `lacking` voxels are not compared.
    """
    visits = [np.flatnonzero(people == person) for person in np.unique(people)]
    pairs = set()
    for turn in range(min(max(map(len, visits), default=0), MOST_ROUNDS)):
        rows = np.sort([own[min(turn, len(own) - 1)] for own in visits])
        close = _close_pairs(sample.subset(rows), lacking[rows], labels[rows], reading(read, rows))
        pairs |= {(int(rows[later]), int(rows[earlier])) for later, earlier in close}
    return sorted(pairs)


def _close_pairs(sample: Sample, lacking: Array, labels: Array, read: Callable[[int], Array]) -> list[tuple[int, int]]:
    n_scans = len(lacking)
    if n_scans <= STRANGER or not sample.is_ample:
        return []
    deviations, has, voxels = _deviations(sample, lacking)
    gram = deviations @ deviations.T
    distances = squared_distances(gram)
    if not has.all():
        # The mean of (x - y)^2 over the voxels that both have. Deviations are 0 elsewhere.
        known = has.astype(np.float32)
        energy, shared = np.square(deviations) @ known.T, known @ known.T
        distances = np.where(shared > has.shape[1] / 5, (energy + energy.T - 2 * gram) / np.maximum(shared, 1), 1e30)
    distances = np.sqrt(np.maximum(distances, 1e-30))
    np.fill_diagonal(distances, np.inf)
    nearest = np.sort(distances, 1)
    # In a small class, the last neighbours are of another class.
    rank = int(np.clip(np.unique(labels, return_counts=True)[1].min() - 1, 2, min(STRANGER, n_scans // 2))) - 1
    # Two people who alone share a disease are far from the rest, but no closer to each other than is usual.
    stranger = np.minimum(nearest[:, rank], np.median(nearest[:, rank]))
    ratios, limit = distances / np.minimum(stranger[:, None], stranger), NEAR
    if sample.signed:
        # A signed map's size is its response. Scaling a strong one down shrinks what sets it apart, so that is undone.
        sizes = np.maximum(sample.levels / np.median(sample.levels), 1)
        ratios *= np.minimum(sizes[:, None], sizes)
    if ratios.min() < limit and np.quantile(np.linalg.eigvalsh(gram), 0.6) < FEW_WAYS * gram.diagonal().mean():
        # In d dimensions the k-th neighbour lies at about k^(1/d), and a ratio under r has a chance of about k r^d.
        growth = np.median(np.log(nearest[:, rank + 1] / nearest[:, rank])) / np.log(2) * (rank + 1)
        limit = min(limit, (CHANCE / (n_scans * (rank + 1))) ** growth)
    same = ratios < min(CLOSE, limit)
    if n_scans >= ENOUGH_SCANS and (near := (ratios < limit) & ~same).any():
        precision = np.linalg.inv(gram + gram.diagonal().mean() * (1 + 0.02 * np.eye(n_scans)))
        same |= near & (-precision > OWN_CORRELATION * np.sqrt(np.outer(precision.diagonal(), precision.diagonal())))
    pairs = [(later, earlier) for later, earlier in np.argwhere(np.tril(same)).tolist()]
    if pairs and sample.signed:
        pairs = _alike_beyond_others(pairs, same, sample.values[:, voxels] * has)
    return _alike_beyond_blur(pairs, sample, lacking, voxels, read) if pairs and sample.located else pairs


def _alike_beyond_others(pairs: list[tuple[int, int]], same: Array, maps: Array) -> list[tuple[int, int]]:
    """People share patterns, in any size and either sign. One person's maps still correlate without the others'."""
    unit = maps / np.linalg.norm(maps, axis=1, keepdims=True).clip(1e-30)

    def correlation(pair: list[int]) -> float:
        others = np.flatnonzero(~same[pair].any(0))
        likest = others[np.argsort(-np.abs(unit @ unit[pair[0]])[others])[:MOST_REGRESSED]]
        return _partial_correlation(unit[pair].T, unit[likest].T)

    return [pair for pair in pairs if correlation(list(pair)) > LEAST_CORRELATION]


def _partial_correlation(pair: Array, known: Array) -> float:
    """Of the two columns of `pair`, without what the columns of `known` explain."""
    left = residual(pair, span_of(known))
    return float(left[:, 0] @ left[:, 1] / np.linalg.norm(left, axis=0).prod().clip(1e-30))


def _alike_beyond_blur(
    pairs: list[tuple[int, int]], sample: Sample, lacking: Array, voxels: Array, read: Callable[[int], Array]
) -> list[tuple[int, int]]:
    """Blur brings different people close. One person's scans still correlate without the blurred mean images."""
    rows = np.argsort(lacking.sum(1), kind="stable")[:MOST_AVERAGED].tolist()
    place, width = sample.place, np.ptp(sample.positions[sample.support], axis=0).max()

    def blurs(row: int) -> Array:
        volume = place.volume(read(row) / sample.levels[row])
        smoothed = (ndimage.gaussian_filter(volume, share * width / place.spacing) for share in BLURS)
        return np.column_stack([one[place.mask][sample.voxels[voxels]] for one in smoothed])

    examples = {row: blurs(row) for row in rows}
    has = ~lacking[:, voxels]
    values = sample.values[:, voxels] / sample.levels[:, None] * has
    total, count = values.sum(0), has.sum(0)

    def correlation(pair: list[int]) -> float:
        others = (total - values[pair].sum(0)) / np.maximum(count - 2, 1)
        blurred = np.sum([one for row, one in examples.items() if row not in pair], axis=0)
        shared = has[pair].all(0)
        return _partial_correlation(values[pair].T[shared], np.column_stack([others, blurred])[shared])

    return [pair for pair in pairs if correlation(list(pair)) > LEAST_CORRELATION]


def _deviations(sample: Sample, lacking: Array) -> tuple[Array, Array, Array]:
    """(scans, telling voxels): each scan on one scale, less the mean; which of them it has; and their numbers."""
    has = ~lacking[:, sample.support]
    values = sample.values[:, sample.support] / sample.levels[:, None] * has
    count = np.maximum(has.sum(0, dtype=np.float32), 1)
    size = np.abs(values).sum(0) / count
    values /= np.maximum((np.abs(values) @ size) / (has @ np.square(size)).clip(1e-20), 1e-20)[:, None]
    values -= values.sum(0) / count
    values *= has
    # The mean absolute deviation, so that one person's lesion does not choose the voxels.
    variation = np.abs(values).sum(0) / count / (size + NOISE_FLOOR)
    telling = variation >= np.quantile(variation, 1 - TELLING_SHARE)
    return values[:, telling], has[:, telling], np.flatnonzero(sample.support)[telling]
