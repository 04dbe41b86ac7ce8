"""One-dimensional distributions as quantile grids: summaries that hold no single observation."""

import numpy as np
from scipy.special import ndtr

from bids_brainsim.arrays import Array

# Quantiles are kept at the probabilities of these normal scores, which spaces them finely in the tails.
NORMAL_SCORES = np.linspace(-4.5, 4.5, 181)


def kernel_quantiles(values: Array, bandwidth: float) -> Array:
    """The inverse CDF, at NORMAL_SCORES, of a Gaussian kernel density."""
    if bandwidth == 0:
        return np.full(len(NORMAL_SCORES), values.mean())
    grid = np.linspace(values.min() - 5 * bandwidth, values.max() + 5 * bandwidth, 512)
    cdf = ndtr((grid[:, None] - values) / bandwidth).mean(1)
    return np.interp(ndtr(NORMAL_SCORES), cdf, grid)


def from_normal(quantiles: Array, normals: Array) -> Array:
    """Inverse-CDF sampling: (variables, quantiles) grids turn (draws, variables) normal values into samples."""
    position = np.interp(normals, NORMAL_SCORES, np.arange(len(NORMAL_SCORES)))
    below = np.minimum(position.astype(int), len(NORMAL_SCORES) - 2)
    variable = np.arange(len(quantiles))
    low, high = quantiles[variable, below], quantiles[variable, below + 1]
    return low + (position - below) * (high - low)
