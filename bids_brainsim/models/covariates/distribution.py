"""The joint distribution of covariates in each class: a copula for numbers, then each category given the rest."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import Column, CovariateTable
from bids_brainsim.numerics.copula import Copula, fit_copulas

# Scaling up the class indicators all but frees each class's level frequencies from the penalty.
CLASS_WEIGHT = 10.0


@dataclass(frozen=True, eq=False)
class CovariateDistribution:
    """`means` is (classes, numeric columns). `logits` has a (levels, predictors) matrix for each categorical column."""

    columns: tuple[Column, ...]
    means: Array
    copulas: tuple[Copula, ...]
    logits: tuple[Array, ...]

    @classmethod
    def fit(cls, table: CovariateTable, labels: Array, n_classes: int) -> "CovariateDistribution":
        numeric, categorical = _by_type(table.columns)
        numbers = table.values[:, numeric]
        means = np.stack([numbers[labels == label].mean(0) for label in range(n_classes)])
        logits = []
        for position, index in enumerate(categorical):
            predictors = _predictors(table, labels, n_classes, numeric + categorical[:position])
            codes, n_levels = table.values[:, index].astype(int), len(table.columns[index].levels)
            logits.append(_logistic(predictors, codes, n_levels, n_classes))
        return cls(table.columns, means, fit_copulas(numbers, labels, n_classes) if numeric else (), tuple(logits))

    def draw(self, label: int, rng: np.random.Generator) -> Array:
        numeric, categorical = _by_type(self.columns)
        row = CovariateTable(self.columns, np.zeros((1, len(self.columns))))
        if numeric:
            numbers = self.means[label] + self.copulas[label].transform(rng.standard_normal((1, len(numeric))))[0]
            row.values[0, numeric] = [_unlike_real(self.columns[i], x) for i, x in zip(numeric, numbers, strict=True)]
        for position, (index, logits) in enumerate(zip(categorical, self.logits, strict=True)):
            predictors = _predictors(row, np.array([label]), len(self.means), numeric + categorical[:position])
            row.values[0, index] = rng.choice(len(logits), p=softmax(logits @ predictors[0]))
        return row.values[0]


def _by_type(columns: tuple[Column, ...]) -> tuple[list[int], list[int]]:
    """The positions of the numeric columns, and of the categorical ones."""
    numeric = [index for index, column in enumerate(columns) if not column.levels]
    return numeric, [index for index in range(len(columns)) if index not in numeric]


def _predictors(table: CovariateTable, labels: Array, n_classes: int, known: list[int]) -> Array:
    blocks = table.coded()
    return np.hstack([CLASS_WEIGHT * np.eye(n_classes)[labels], *(blocks[index] for index in known)])


def _logistic(predictors: Array, codes: Array, n_levels: int, n_classes: int) -> Array:
    from sklearn.linear_model import LogisticRegression

    logits, present = np.zeros((n_levels, predictors.shape[1])), np.unique(codes)
    if len(present) > 1:
        weights = LogisticRegression(fit_intercept=False, max_iter=1000).fit(predictors, codes).coef_
        logits[present[-len(weights) :]] = weights
    # A part of the cohort, as in the audit, may lack a level.
    logits[np.setdiff1d(range(n_levels), present), :n_classes] = -CLASS_WEIGHT
    return logits


def _unlike_real(column: Column, value: float) -> float:
    """In range, and with one decimal more than any real value, so that no drawn row equals a real one."""
    scale = 10 ** (column.decimals + 1)
    lowest, highest = round(column.low * scale) + 1, round(column.high * scale) - 1
    ticks = min(max(round(value * scale), lowest), highest)
    if ticks % 10 == 0:
        ticks += 1 if (value * scale > ticks or ticks == lowest) and ticks < highest else -1
    return ticks / scale
