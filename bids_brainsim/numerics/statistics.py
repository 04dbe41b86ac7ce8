"""Small statistical tools that the models and the evaluation share."""

from math import isqrt

import numpy as np

from bids_brainsim.arrays import Array

# The paper normalizes an image by the mean of this share of its voxels, the brightest.
PEAK_SHARE = 0.03
# SPM counts as background what is under this share of the mean of all voxels.
GLOBAL_CUTOFF = 1 / 8


def global_mean(values: Array, n_voxels: int, cutoff: float = GLOBAL_CUTOFF) -> float:
    """SPM's global mean, of a grid of `n_voxels` that holds `values` and otherwise zeros. It leaves out background."""
    overall = float(values.sum(dtype=np.float64)) / n_voxels
    return float(values[values > overall * cutoff].mean(dtype=np.float64)) if overall > 0 else overall


def peak_mean(values: Array, n_voxels: int, share: float = PEAK_SHARE) -> float:
    """The mean of the top `share` of a grid of `n_voxels`, which holds `values` and otherwise zeros."""
    count = n_voxels - int(n_voxels * (1 - share))
    # A sparse sample shows a level that nearly always leaves enough, and spares ranking all that is under it.
    step = isqrt(count) + 1
    bright = values[values >= _highest(values[::step], 2 * step).min()]
    return float(_highest(bright if len(bright) >= count else values, count).sum(dtype=np.float64)) / count


def _highest(values: Array, count: int) -> Array:
    cut = max(len(values) - count, 0)
    return np.partition(values, cut)[cut:]


def span_of(design: Array) -> Array:
    """Orthonormal columns that span those of `design`."""
    vectors, values, _ = np.linalg.svd(design / np.maximum(np.linalg.norm(design, axis=0), 1e-300), full_matrices=False)
    return vectors[:, values > 1e-8]


def residual(columns: Array, span: Array) -> Array:
    """(rows, any) `columns` without their projection on the orthonormal (rows, rank) `span`."""
    return columns - span @ (span.T @ columns)


def tails(values: Array) -> tuple[float, float]:
    """Skewness and kurtosis about zero."""
    squares = values * values
    variance = float(squares.mean()) + 1e-20
    return float(squares @ values) / len(values) / variance**1.5, float(squares @ squares) / len(values) / variance**2


def shuffled_within(blocks: Array, rng: np.random.Generator) -> Array:
    """A permutation that moves each position only within its block."""
    order = np.empty(len(blocks), int)
    order[np.argsort(blocks, kind="stable")] = np.lexsort([rng.random(len(blocks)), blocks])
    return order


def count_people(people: Array) -> int:
    """How many different people these scans are of."""
    return len(np.unique(people))


def beyond_noise(values: Array, sd: Array | float) -> Array:
    """Each value, less what noise of this SD explains of it."""
    return values * np.maximum(1 - np.square(sd) / np.maximum(np.square(values), 1e-300), 0)
