"""The distribution of one class's scores. Each density turns standard normal draws into scores."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.copula import Z_LIMIT, from_normal, kernel_quantiles
from bids_brainsim.numerics.pca import symmetric_root
from bids_brainsim.numerics.state import stored


class Density(Protocol):
    @classmethod
    def fit(cls, scores: Array) -> Self:
        """Fit to (scans, L) scores."""

    def transform(self, normals: Array) -> Array:
        """(draws, L) standard normal values to (draws, L) scores."""


@dataclass(frozen=True, eq=False)
class MultivariateNormal:
    """The class mean, and the square root of a Ledoit-Wolf covariance."""

    mean: Array = stored("mean", "components")
    root: Array = stored("root", "components components")

    @classmethod
    def fit(cls, scores: Array) -> Self:
        from sklearn.covariance import ledoit_wolf

        return cls(scores.mean(0), symmetric_root(ledoit_wolf(scores)[0]))

    def transform(self, normals: Array) -> Array:
        return self.mean + normals @ self.root


@dataclass(frozen=True, eq=False)
class IndependentNormal:
    """A normal distribution for each component."""

    mean: Array = stored("mean", "components")
    sd: Array = stored("sd", "components")

    @classmethod
    def fit(cls, scores: Array) -> Self:
        return cls(scores.mean(0), scores.std(0, ddof=1))

    def transform(self, normals: Array) -> Array:
        return self.mean + normals * self.sd


@dataclass(frozen=True, eq=False)
class KernelDensity:
    """A Gaussian kernel density for each component, kept as its inverse CDF."""

    quantiles: Array = stored("quantiles", "components knots")
    z_limit: float = stored("z_limit", default=Z_LIMIT)

    @classmethod
    def fit(cls, scores: Array) -> Self:
        return cls(np.stack([kernel_quantiles(column, botev_bandwidth(column)) for column in scores.T]))

    def transform(self, normals: Array) -> Array:
        return from_normal(self.quantiles, normals, self.z_limit)


def botev_bandwidth(values: Array) -> float:
    """The diffusion bandwidth of Botev et al. (2010), in the units of `values`."""
    from KDEpy.bw_selection import improved_sheather_jones

    span = float(np.ptp(values))
    if span == 0:
        return 0.0
    # No density needs more than this (Terrell, 1990). It also serves where a tiny sample has no solution.
    widest = 1.144 * float(values.std(ddof=1)) * len(values) ** -0.2
    # KDEpy pads its grid by half the range or 6 units, whichever is more, yet scales its answer by the range alone.
    # At a range of 100 the grid is always twice the range, whatever the data's units.
    rescaled = (values - values.min()) * (100 / span)
    try:
        with np.errstate(all="ignore"):
            return min(2 * float(improved_sheather_jones(rescaled[:, None])) * span / 100, widest)
    except ValueError:
        return widest
