"""The distribution of the covariates in each class: a copula for the numbers, then each category given the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.models.covariates.columns import Column, CovariateTable
from bids_brainsim.models.covariates.marginals import fit_numbers, spikes_of
from bids_brainsim.models.covariates.rules import Exclusion, Ordering, exclusions_of, orderings_of
from bids_brainsim.models.covariates.top_coding import top_coded_table
from bids_brainsim.numerics.copula import Copula
from bids_brainsim.numerics.state import stored

# Scaling up the class indicators all but frees each class's level frequencies from the penalty.
CLASS_WEIGHT = 10.0
# Added to a logit, this makes a level's probability exactly zero.
NEVER = -1000.0


@dataclass(frozen=True, eq=False)
class CovariateDistribution:
    """`means` is (classes, numeric columns). `logits` has a (levels, predictors) matrix for each categorical column.

    A row that breaks a rule is drawn again, up to `attempts` times.
    """

    classes: tuple[str, ...] = stored("/classes", "classes")
    columns: tuple[Column, ...] = stored("columns", "columns")
    means: Array = stored("means", "classes variables")
    copulas: tuple[Copula, ...] = stored("copulas", "copulas")
    logits: tuple[Array, ...] = stored("logits", "categorical levels predictors")
    exclusions: tuple[Exclusion, ...] = stored("exclusions", "exclusions")
    orderings: tuple[Ordering, ...] = stored("orderings", "orderings")
    class_weight: float = stored("class_weight", default=CLASS_WEIGHT)
    attempts: int = stored("attempts", default=10_000)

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
    def fit(
        cls, table: CovariateTable, classes: tuple[str, ...], labels: Array, people: Array
    ) -> "CovariateDistribution":
        """Each part is fitted to the rows that have the values it describes. `labels` index `classes`."""
        columns, indicators = table.columns, np.eye(len(classes))[labels]
        numeric, categorical = _by_type(columns)
        # Drawing one number in may put it under another, so orders are read before that.
        orderings, table = tuple(orderings_of(table.values, numeric)), top_coded_table(table, labels, people)
        points = [
            list(map(float, range(len(column.levels)))) or spikes_of(column, values, labels, people)
            for column, values in zip(columns, table.values.T, strict=True)
        ]
        rows = np.column_stack([table.values, labels])
        exclusions = tuple(exclusions_of(rows, [*points, range(len(classes))]))
        blocks, logits = table.filled(indicators), []
        for position, index in enumerate(categorical):
            predictors = np.hstack([CLASS_WEIGHT * indicators, *(blocks[i] for i in numeric + categorical[:position])])
            seen, so_far = ~np.isnan(rows[:, index]), rows.copy()
            so_far[:, categorical[position:]] = np.nan
            allowed = _allowed(so_far[seen], index, len(columns[index].levels), exclusions)
            logits.append(_logistic(predictors[seen], rows[seen, index].astype(int), allowed, len(classes)))
        numbers = [columns[i] for i in numeric], table.values[:, numeric], [points[i] for i in numeric]
        means, copulas = (
            fit_numbers(*numbers, labels, people, len(classes)) if numeric else (np.zeros((len(classes), 0)), ())
        )
        return cls(classes, columns, means, copulas, tuple(logits), exclusions, orderings)

    def draw(self, label: int, rng: np.random.Generator) -> Array:
        """One subject's covariates, with NaN for those that its class does not have."""
        for _ in range(self.attempts):
            if (row := self._attempt(label, rng)) is not None:
                return row
        raise DataError(f"No possible row of covariates was found for class {self.classes[label]!r}. Use fewer.")

    def _attempt(self, label: int, rng: np.random.Generator) -> Array | None:
        numeric, categorical = _by_type(self.columns)
        row = np.array([[*[np.nan] * len(self.columns), label]])
        has = [self.classes[label] not in column.absent for column in self.columns]
        if numeric:
            numbers = self.means[label] + self.copulas[label].transform(rng.standard_normal((1, len(numeric))))[0]
            for index, number in zip(numeric, numbers, strict=True):
                row[0, index] = self.columns[index].nearest(number) if has[index] else np.nan
        rules: tuple[Exclusion | Ordering, ...] = (*self.orderings, *self.exclusions)
        if any(rule.broken(row)[0] for rule in rules if not set(rule.columns) & set(categorical)):
            return None
        predictors = [self.class_weight * np.eye(len(self.means))[label]]
        predictors += [self.columns[index].coded(row[:, index])[0] for index in numeric]
        for index, logits in zip(categorical, self.logits, strict=True):
            if has[index]:
                if not (allowed := _allowed(row, index, len(logits), self.exclusions)[0]).any():
                    return None
                scores = logits @ np.nan_to_num(np.concatenate(predictors))
                row[0, index] = rng.choice(len(logits), p=softmax(np.where(allowed, scores, -np.inf)))
            predictors.append(self.columns[index].coded(row[:, index])[0])
        return row[0, :-1]


def _by_type(columns: tuple[Column, ...]) -> tuple[list[int], list[int]]:
    """The positions of the numeric columns, and of the categorical ones."""
    numeric = [index for index, column in enumerate(columns) if not column.levels]
    return numeric, [index for index in range(len(columns)) if index not in numeric]


def _allowed(rows: Array, index: int, n_levels: int, exclusions: Sequence[Exclusion]) -> Array:
    """(rows, levels): which levels of a column each row may take, given the cells that it has so far."""
    trials = np.repeat(rows, n_levels, axis=0)
    trials[:, index] = np.tile(np.arange(n_levels), len(rows))
    broken = np.zeros(len(trials), bool)
    for rule in exclusions:
        if index in rule.columns:
            broken |= rule.broken(trials)
    return ~broken.reshape(len(rows), n_levels)


def _logistic(predictors: Array, codes: Array, allowed: Array, n_classes: int) -> Array:
    """Ridge-penalized multinomial regression, in which each row chooses among its `allowed` levels.

    Fitted without them, it would put weight on excluded levels, and the draws would have too few of those elsewhere.
    """
    from scipy.optimize import minimize

    chosen = np.eye(allowed.shape[1])[codes]
    shape = (allowed.shape[1], predictors.shape[1])

    def loss(flat: Array) -> tuple[float, Array]:
        log_p = log_softmax(predictors @ flat.reshape(shape).T + NEVER * ~allowed, axis=1)
        return flat @ flat / 2 - (chosen * log_p).sum(), flat + ((np.exp(log_p) - chosen).T @ predictors).ravel()

    logits = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B").x.reshape(shape)
    # A part of the cohort, as in the audit, may lack a level.
    logits[~chosen.any(0), :n_classes] = -CLASS_WEIGHT
    return logits
