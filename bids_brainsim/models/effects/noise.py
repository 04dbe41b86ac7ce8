"""The sampling noise in maps that are weighted sums of the scans."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.denoising import sign_flips
from bids_brainsim.numerics.statistics import residual, span_of


class SamplingNoise:
    """Estimated from what is left of the scans once the (scans, regressors) `design` is fitted to them."""

    def __init__(self, training: TrainingSet, design: Array) -> None:
        self._span = span_of(np.column_stack([np.ones(len(training)), design]))
        self._unexplained = np.maximum(1 - np.square(self._span).sum(1), 0.05)
        gram = residual(residual(training.scans.gram, self._span).T, self._span)
        self._own = np.where(training.people[:, None] == training.people, gram, 0)
        self.null_energy = max(float(self._own.sum()), 1e-300)
        self.nulls = training.scans.combine(residual(sign_flips(training.people).T, self._span).T)

    def variance(self, weights: Array, leverage: float = 0.5) -> float:
        """The noise variance of the map `weights @ scans`, relative to that of the nulls.

        Scans that the fit leans on look closer to it than they are. A `leverage` of 0.5 undoes that; 1 errs high.
        """
        inflated = weights / self._unexplained**leverage
        return max(float(inflated @ self._own @ inflated), 0) / self.null_energy


def carrier_of(training: TrainingSet) -> Array:
    """What variation is roughly proportional to: uptake where values are never negative, and otherwise nothing."""
    mean = training.scans.mean
    if not training.nonnegative:
        return np.ones_like(mean)
    return np.maximum(mean, 0) / np.float32(np.quantile(mean, 0.95) or mean.max()) + np.float32(0.15)
