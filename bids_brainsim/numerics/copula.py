"""The joint distribution of a few numbers, by class: smooth marginals tied by a Gaussian copula."""

from dataclasses import dataclass

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.pca import symmetric_root
from bids_brainsim.numerics.quantiles import from_normal, kernel_quantiles

# A class of this many people has an equal say with the whole cohort in the shape of its marginals.
EQUAL_SAY = 50


@dataclass(frozen=True, eq=False)
class Copula:
    """A quantile grid for each variable, and a square root of their correlation matrix."""

    quantiles: Array
    root: Array

    def transform(self, normals: Array) -> Array:
        return from_normal(self.quantiles, normals @ self.root)


def fit_copulas(values: Array, labels: Array, n_classes: int) -> tuple[Copula, ...]:
    """Zero-mean distributions of (scans, variables). A class departs from the rest only as far as its people show."""
    n = len(values)
    groups = [values[labels == label] - values[labels == label].mean(0) for label in range(n_classes)]
    sds = _class_sds(groups)
    standard = [group / sd for group, sd in zip(groups, sds, strict=True)]
    shapes, correlation = _shapes(np.vstack(standard)), _correlation(np.vstack(standard))
    off = correlation[~np.eye(len(correlation), dtype=bool)]
    # The summed sampling variance of the correlations, times the number of scans.
    chance = np.square(1 - off**2).sum()
    pooled = correlation * np.sqrt(max(1 - chance / n / max(off @ off, 1e-9), 0))
    np.fill_diagonal(pooled, 1)
    copulas = []
    for group, sd in zip(standard, sds, strict=True):
        difference = _correlation(group) - correlation
        trust = _stein(np.square(difference).sum(), chance * (1 / len(group) - 1 / n), max(len(off) / 2, 1))
        root = symmetric_root(pooled + trust * difference)
        say = len(group) / (len(group) + EQUAL_SAY)
        quantiles = (say * _shapes(group) + (1 - say) * shapes) * sd[:, None]
        copulas.append(Copula(quantiles, root / np.linalg.norm(root, axis=0)))
    return tuple(copulas)


def _class_sds(groups: list[Array]) -> Array:
    """Each class's SDs, shrunk towards the pooled ones, whose variance they keep."""
    sizes = np.array([len(group) for group in groups])[:, None]
    squares = np.array([np.square(group).sum(0) for group in groups])
    pooled = np.maximum(squares.sum(0) / (sizes - 1).sum(), 1e-200)
    ratio = np.log(np.maximum(squares / (sizes - 1) / pooled, 1e-3))
    relative = np.exp(ratio * _stein(ratio**2, 2 / (sizes - 1) * (1 - sizes / sizes.sum()), 2))
    return np.sqrt(pooled * relative / np.average(relative, 0, sizes[:, 0]))


def _stein(statistic: Array, chance: Array, dof: float) -> Array:
    """James-Stein shrinkage of estimates whose squares sum to `statistic`, with one SD of `chance` as a margin."""
    return np.maximum(1 - chance * (1 + np.sqrt(2 / dof)) / np.maximum(statistic, 1e-100), 0)


def _correlation(values: Array) -> Array:
    unit = values / np.maximum(np.linalg.norm(values, axis=0), 1e-100)
    correlation = unit.T @ unit
    np.fill_diagonal(correlation, 1)
    return correlation


def _shapes(values: Array) -> Array:
    """The quantiles of each column's kernel density, rescaled to unit variance."""
    width = min(1.2 * len(values) ** -0.2, 1)
    standard = values / np.maximum(values.std(0), 1e-100)
    return np.stack([kernel_quantiles(column, width) for column in standard.T]) / np.sqrt(1 + width**2)
