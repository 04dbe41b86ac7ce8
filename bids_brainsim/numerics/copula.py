"""The joint distribution of a few numbers, by class: smooth marginals tied by a Gaussian copula.

Marginals are kept as quantile grids, which hold no single observation.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.pca import symmetric_root
from bids_brainsim.numerics.state import stored

# Quantiles are kept at the probabilities of evenly spaced normal scores, which spaces them finely in the tails.
Z_LIMIT, N_QUANTILES = 4.5, 181
# A class of this many people has an equal say with the whole cohort in its marginals' shape and its correlations.
EQUAL_SAY = 8
# A class keeps half its departure from the pooled log variance where the squared z score of that is this.
SD_DOUBT = 0.5
# Kernels are this many SDs times n ** -0.2 wide: over the normal optimum of 1.06, so that no one person makes a bump.
KERNEL_WIDTH = 1.2
# Each kernel sits on the mean of at least this many values.
POOLED = 3


def kernel_quantiles(values: Array, bandwidth: float) -> Array:
    """The inverse CDF, at normal scores from -Z_LIMIT to Z_LIMIT, of a Gaussian kernel density."""
    if bandwidth == 0:
        return np.full(N_QUANTILES, values.mean())
    grid = np.linspace(values.min() - 5 * bandwidth, values.max() + 5 * bandwidth, 512)
    cdf = ndtr((grid[:, None] - values) / bandwidth).mean(1)
    return np.interp(ndtr(np.linspace(-Z_LIMIT, Z_LIMIT, N_QUANTILES)), cdf, grid)


def from_normal(quantiles: Array, normals: Array, z_limit: float) -> Array:
    """Inverse-CDF sampling: (variables, quantiles) grids turn (draws, variables) normal values into samples."""
    n = quantiles.shape[1]
    position = np.interp(normals, np.linspace(-z_limit, z_limit, n), np.arange(n))
    below = np.minimum(position.astype(int), n - 2)
    variable = np.arange(len(quantiles))
    low, high = quantiles[variable, below], quantiles[variable, below + 1]
    return low + (position - below) * (high - low)


@dataclass(frozen=True, eq=False)
class Copula:
    """A quantile grid for each variable, and a square root of their correlation matrix."""

    quantiles: Array = stored("quantiles", "variables knots")
    root: Array = stored("root", "variables variables")
    z_limit: float = stored("z_limit", default=Z_LIMIT)

    def transform(self, normals: Array) -> Array:
        """Independent (draws, variables) standard normal values to samples."""
        return from_normal(self.quantiles, normals @ self.root, self.z_limit)


def fit_copulas(values: Array, labels: Array, n_classes: int) -> tuple[Copula, ...]:
    """Zero-mean distributions of (scans, variables). A class departs from the rest only as far as its people show."""
    n = len(values)
    groups = [values[labels == label] - values[labels == label].mean(0) for label in range(n_classes)]
    sds = _class_sds(groups)
    standard = [group / sd for group, sd in zip(groups, sds, strict=True)]
    shapes, correlation = _shapes(np.vstack(standard)), _correlation(np.vstack(standard))
    chance = (1 - correlation**2) ** 2 / max(n - n_classes, 1)
    # Breiman's nonnegative garrote: a correlation within one standard error of 0 goes, and a clear one stays.
    pooled = correlation * np.maximum(1 - chance / np.maximum(correlation**2, 1e-100), 0)
    copulas = []
    for group, sd in zip(standard, sds, strict=True):
        say = len(group) / (len(group) + EQUAL_SAY)
        root = symmetric_root(say * _correlation(group) + (1 - say) * pooled)
        quantiles = (say * _shapes(group) + (1 - say) * shapes) * sd[:, None]
        copulas.append(Copula(quantiles, root / np.linalg.norm(root, axis=0)))
    return tuple(copulas)


def _class_sds(groups: list[Array]) -> Array:
    """Each class's SDs, shrunk towards the pooled ones, whose variance they keep."""
    sizes = np.array([len(group) for group in groups])[:, None]
    squares = np.array([np.square(group).sum(0) for group in groups])
    own = np.maximum(squares / (sizes - 1), 1e-200)
    pooled = np.maximum(squares.sum(0) / (sizes - 1).sum(), 1e-200)
    # A class cannot be told from the rest within one standard error of its log variance. Beyond, it soon is its own.
    ratio = np.log(np.maximum(own / pooled, 1e-3))
    chance = SD_DOUBT * 2 / (sizes - 1) * (1 - sizes / sizes.sum())
    relative = np.exp(ratio**3 / (ratio**2 + chance + 1e-100))
    return np.sqrt(pooled * relative / np.average(relative, 0, sizes[:, 0]))


def _correlation(values: Array) -> Array:
    unit = values / np.maximum(np.linalg.norm(values, axis=0), 1e-100)
    correlation = unit.T @ unit
    np.fill_diagonal(correlation, 1)
    return correlation


def _shapes(values: Array) -> Array:
    """The quantiles of each column's kernel density, rescaled to unit variance.

    A density's last knots would give away the most extreme value, so kernels sit on the means of neighbouring values.
    """
    width = min(KERNEL_WIDTH * len(values) ** -0.2, 1)
    groups = np.array_split(np.sort(values, axis=0), max(len(values) // POOLED, 1))
    pooled = np.repeat([group.mean(0) for group in groups], [len(group) for group in groups], axis=0)
    standard = (pooled - pooled.mean(0)) / np.maximum(values.std(0), 1e-100)
    quantiles = np.stack([kernel_quantiles(column, width) for column in standard.T])
    return quantiles / np.hypot(standard.std(0), width)[:, None]
