"""The covariates: their distribution in each class, and their effects on the images.

The distribution is a copula for the numbers, then each category given the rest. The effects are taken out of real
scans, and put into synthetic ones.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import Column, CovariateTable
from bids_brainsim.models.effects import shrunk_effects
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.batches import padded_product
from bids_brainsim.numerics.copula import Copula, fit_copulas
from bids_brainsim.numerics.denoising import Bands
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.state import stored

# Scaling up the class indicators all but frees each class's level frequencies from the penalty.
CLASS_WEIGHT = 10.0


@dataclass(frozen=True, eq=False)
class CovariateDistribution:
    """`means` is (classes, numeric columns). `logits` has a (levels, predictors) matrix for each categorical column."""

    columns: tuple[Column, ...] = stored("columns", "columns")
    means: Array = stored("means", "classes variables")
    copulas: tuple[Copula, ...] = stored("copulas", "copulas")
    logits: tuple[Array, ...] = stored("logits", "categorical levels predictors")
    class_weight: float = stored("class_weight", default=CLASS_WEIGHT)

    def dimensions(self) -> dict[str, int | list[int]]:
        numeric, categorical = _by_type(self.columns)
        widths = [self.columns[index].n_regressors for index in categorical]
        return {
            "variables": len(numeric),
            "copulas": len(self.means) if numeric else 0,
            "categorical": len(categorical),
            "levels": [width + 1 for width in widths],
            "predictors": [len(self.means) + len(numeric) + sum(widths[:n]) for n in range(len(widths))],
        }

    @classmethod
    def fit(cls, table: CovariateTable, labels: Array, n_classes: int) -> "CovariateDistribution":
        numeric, categorical = _by_type(table.columns)
        numbers = table.values[:, numeric]
        means = np.stack([numbers[labels == label].mean(0) for label in range(n_classes)])
        logits = []
        for position, index in enumerate(categorical):
            predictors = _predictors(table, CLASS_WEIGHT * np.eye(n_classes)[labels], numeric + categorical[:position])
            codes, n_levels = table.values[:, index].astype(int), len(table.columns[index].levels)
            logits.append(_logistic(predictors, codes, n_levels, n_classes))
        return cls(table.columns, means, fit_copulas(numbers, labels, n_classes) if numeric else (), tuple(logits))

    def draw(self, label: int, rng: np.random.Generator) -> Array:
        numeric, categorical = _by_type(self.columns)
        row = CovariateTable(self.columns, np.zeros((1, len(self.columns))))
        if numeric:
            numbers = self.means[label] + self.copulas[label].transform(rng.standard_normal((1, len(numeric))))[0]
            row.values[0, numeric] = [_unlike_real(self.columns[i], x) for i, x in zip(numeric, numbers, strict=True)]
        indicator = self.class_weight * np.eye(len(self.means))[[label]]
        for position, (index, logits) in enumerate(zip(categorical, self.logits, strict=True)):
            predictors = _predictors(row, indicator, numeric + categorical[:position])
            row.values[0, index] = rng.choice(len(logits), p=softmax(logits @ predictors[0]))
        return row.values[0]


def _by_type(columns: tuple[Column, ...]) -> tuple[list[int], list[int]]:
    """The positions of the numeric columns, and of the categorical ones."""
    numeric = [index for index, column in enumerate(columns) if not column.levels]
    return numeric, [index for index in range(len(columns)) if index not in numeric]


def _predictors(table: CovariateTable, indicators: Array, known: list[int]) -> Array:
    """(rows, predictors): the weighted class indicators, then the `known` columns."""
    blocks = table.coded()
    return np.hstack([indicators, *(blocks[index] for index in known)])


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


@dataclass(frozen=True, eq=False)
class Conditioning:
    """`effects` is (regressors, voxels), and `centres` (classes, regressors) holds each class's mean covariates."""

    distribution: CovariateDistribution = stored("distribution")
    centres: Array = stored("centres", "classes regressors")
    effects: Array = stored("effects", "regressors voxels")

    def dimensions(self) -> dict[str, int]:
        return {"regressors": sum(column.n_regressors for column in self.distribution.columns)}

    @property
    def without_effect(self) -> list[str]:
        """The covariates for which the scans gave no evidence."""
        columns = self.distribution.columns
        ends = np.cumsum([column.n_regressors for column in columns])
        return [one.name for one, own in zip(columns, np.split(self.effects, ends[:-1]), strict=True) if not own.any()]

    def shifts(self, labels: Array, values: Array) -> Array:
        """What a batch's covariates add to the images of their classes."""
        coded = np.hstack(CovariateTable(self.distribution.columns, values).coded())
        return padded_product(coded - self.centres[labels], self.effects)


def condition(training: TrainingSet, table: CovariateTable) -> tuple[Conditioning, TrainingSet]:
    """The fitted effects, and the scans as they would be with their class's mean covariates."""
    blocks, bands, n_classes = table.coded(), Bands(training.geometry), len(training.classes)

    def effect(number: int) -> Array:
        others = np.hstack([training.indicators, *blocks[:number], *blocks[number + 1 :]])
        return shrunk_effects(training, blocks[number], others, bands)

    effects = np.vstack([effect(number) for number in range(len(blocks))]) * (training.scans.sd > 0)
    centres = mean_weights(training.labels, n_classes) @ np.hstack(blocks)
    within = (np.hstack(blocks) - centres[training.labels]).astype(np.float32)
    conditioning = Conditioning(CovariateDistribution.fit(table, training.labels, n_classes), centres, effects)
    if not effects.any():
        return conditioning, training
    scans = training.scans.adjusted(lambda block, rows, voxels: block - within[rows] @ effects[:, voxels])
    return conditioning, replace(training, scans=scans)
