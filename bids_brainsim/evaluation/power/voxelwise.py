"""Voxelwise t-tests with family-wise correction by the largest |t|, in studies resampled from synthetic scans.

Each study gives the least effect that it would have detected. So one simulation serves effects of every size, which
the confidence limits need.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.power.groups import Comparison
from bids_brainsim.parallel import thread_map

# The group sizes that are simulated. Between them, results are nearly linear in 1 / (size - 1), on a log scale.
SIMULATED_SIZES = (3, 5, 9, 20, 60, 10_000)
# The scans that studies are resampled from, and the studies of each size. They give a sample size to about 5%.
N_SCANS, N_STUDIES = 400, 600
# Null studies are added, up to a limit, until so many pass the threshold. Under LEAST_ALPHA too few would place it.
N_BEYOND, MOST_NULL_STUDIES, LEAST_ALPHA = 100, 5000, 0.005
BLOCK_VOXELS = 128
# Groups of up to this size are summed quicker by a sparse product.
MOST_SPARSE = 20
# A resample of a voxel that is nearly always empty may not vary. It is given this share of the usual variance.
LEAST_VARIANCE = np.float32(1e-3)
# Each group's (groups, voxels) mean, and its mean square about that.
Moments = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class VoxelwiseTest:
    """For each simulated size: the corrected threshold of |t|, and each study's least `detectable` effect, sorted.

    That is (sizes, studies), and holds Cohen's d at the effect's peak times sqrt(size / 2). The effect that was given
    has `effect_size` there.
    """

    thresholds: Array
    detectable: Array
    effect_size: float

    @classmethod
    def simulate(
        cls,
        groups: Comparison,
        noise: Sequence[Array],
        searched: Array,
        region: Array,
        alpha: float,
        rng: np.random.Generator,
        threads: int,
    ) -> "VoxelwiseTest":
        """`noise` holds (scans, searched voxels) z scores: of each group, or one set for both.

        `searched` are the positions of the voxels that are tested. A study succeeds if one in `region` is significant.
        """
        thresholds = _thresholds(noise, alpha, rng, threads)
        columns = np.searchsorted(searched, region)
        variances = np.array([groups.first.variance[region], groups.second.variance[region]])
        pooled = variances.mean(0)
        effects = (groups.second.mean - groups.first.mean)[region] / np.sqrt(pooled)
        peak = float(np.abs(effects).max())
        shape = (effects / peak if peak else np.ones(len(effects))).astype(np.float32)
        sds = np.sqrt(variances / pooled).astype(np.float32)
        pools = noise[0], noise[-1]
        weights = [[_resamples(size, len(pool), N_STUDIES, rng) for pool in pools] for size in SIMULATED_SIZES]

        def least_detected(block: slice) -> Array:
            scores = [_rescaled(pool[:, columns[block]]) * sd[block] for pool, sd in zip(pools, sds, strict=True)]
            least = np.empty((len(SIMULATED_SIZES), N_STUDIES))
            for row, size in enumerate(SIMULATED_SIZES):
                first, second = (_moments(*pair) for pair in zip(weights[row], scores, strict=True))
                chance, sd = _contrast(first, second, size)
                # A voxel is significant once |effect * shape + chance| passes `needed`.
                needed = np.float32(thresholds[row]) * sd
                effect = (needed - np.sign(shape[block]) * chance) / np.maximum(np.abs(shape[block]), 1e-12)
                least[row] = np.where(np.abs(chance) > needed, 0, effect).min(1)
            return least

        return cls(thresholds, np.sort(_over_blocks(least_detected, np.minimum, len(columns), threads)), peak)

    def power(self, effect_size: float, size: int, /) -> float:
        """For the effect scaled to this Cohen's d at its peak."""
        return float(np.mean(_at_size(self.detectable, size) <= effect_size * np.sqrt(size / 2)))

    def threshold(self, size: int) -> float:
        return float(_at_size(self.thresholds, size))


def _thresholds(noise: Sequence[Array], alpha: float, rng: np.random.Generator, threads: int) -> Array:
    """The |t| that some voxel passes in `alpha` of null studies. As under permutation, both groups share all scans."""
    n_studies = min(max(N_STUDIES, round(N_BEYOND / alpha)), MOST_NULL_STUDIES)
    weights = [_disjoint_resamples(size, sum(map(len, noise)), n_studies + 1, rng) for size in SIMULATED_SIZES]
    weights = [
        csr_array(own) if size <= MOST_SPARSE else own for size, own in zip(SIMULATED_SIZES, weights, strict=True)
    ]

    def largest_t(block: slice) -> Array:
        scores, largest = np.vstack([_rescaled(pool[:, block]) for pool in noise]), []
        for size, own in zip(SIMULATED_SIZES, weights, strict=True):
            # Each resample is compared with the next, which halves the work.
            mean, variance = _moments(own, scores)
            difference, sd = _contrast((mean[:-1], variance[:-1]), (mean[1:], variance[1:]), size)
            largest.append(np.abs(np.divide(difference, sd, out=sd), out=sd).max(1))
        return np.array(largest)

    return np.quantile(_over_blocks(largest_t, np.maximum, noise[0].shape[1], threads), 1 - alpha, axis=1)


def _over_blocks(function: Callable[[slice], Array], join: np.ufunc, n_voxels: int, threads: int) -> Array:
    blocks = (slice(start, start + BLOCK_VOXELS) for start in range(0, n_voxels, BLOCK_VOXELS))
    return reduce(join, thread_map(function, blocks, threads))


def _resamples(size: int, n_scans: int, n_groups: int, rng: np.random.Generator) -> Array:
    """(groups, scans): each scan's share of a group of `size`, drawn with replacement."""
    return (rng.multinomial(size, np.full(n_scans, 1 / n_scans), n_groups) / size).astype(np.float32)


def _disjoint_resamples(size: int, n_scans: int, n_groups: int, rng: np.random.Generator) -> Array:
    """The same, but no scan is twice in a group or the next, if there are enough. Repeats would fatten t's tails."""
    if 2 * size > n_scans:
        return _resamples(size, n_scans, n_groups, rng)
    weights = np.zeros((n_groups, n_scans), np.float32)
    for row in range(n_groups):
        weights[row, np.argpartition(rng.random(n_scans) + (weights[row - 1] > 0), size)[:size]] = 1 / size
    return weights


def _rescaled(scores: Array) -> Array:
    """(scans, voxels) with a mean of exactly 0 and an SD of 1, which their resamples then inherit."""
    scores = scores.astype(np.float32)
    scores -= scores.mean(0)
    return scores / np.maximum(scores.std(0), np.float32(1e-6))


def _moments(weights: Any, scores: Array) -> Moments:
    mean, variance = weights @ scores, weights @ np.square(scores)
    variance -= np.square(mean)
    return mean, variance


def _contrast(first: Moments, second: Moments, size: int) -> tuple[Array, Array]:
    """The numerator of t between two groups, and its denominator, which is the pooled SD."""
    difference, variance = second[0] - first[0], first[1] + second[1]
    difference *= np.float32(np.sqrt(size / 2))
    variance *= np.float32(size / (size - 1) / 2)
    return difference, np.sqrt(np.maximum(variance, LEAST_VARIANCE, out=variance), out=variance)


def _at_size(values: Array, size: int) -> Array:
    """Interpolates along the first axis, which is that of the simulated sizes."""
    knots = -1 / (np.array(SIMULATED_SIZES) - 1)
    shares = np.array([np.interp(-1 / (size - 1), knots, one) for one in np.eye(len(knots))])
    return np.expm1(shares @ np.log1p(values))
