"""The distribution of the declared covariates in each class, from noisy sums."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr, ndtri

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import Column
from bids_brainsim.models.covariates.distribution import CLASS_WEIGHT, CovariateDistribution
from bids_brainsim.models.private.curator import Record
from bids_brainsim.models.private.survey import Survey
from bids_brainsim.numerics.copula import N_QUANTILES, Z_LIMIT, Copula
from bids_brainsim.numerics.pca import symmetric_root
from bids_brainsim.numerics.statistics import beyond_noise

# Here a number's declared range is -1 to 1. Classes are expected to differ by this SD, in means and in frequencies.
CLASS_SPREAD = 0.3
# The products of a person's numbers are clipped at this length for each number, and no SD under the second is believed.
LONGEST_PRODUCT, LEAST_SD = 0.5, 0.1
# A class is taken not to have a number if that is missing in this share of it.
ABSENT = 0.75
# No level is drawn less often than the first figure, and no combination of numbers with less variance than the second.
LEAST_FREQUENCY, LEAST_EIGENVALUE = 0.01, 0.2
# The share of the covariates' budget for the numbers' variances and correlations.
MOMENTS_PART = 0.3


class Covariates(NamedTuple):
    """The (classes, regressors) `centres`, and their `covariance` within classes, are as columns code them."""

    distribution: CovariateDistribution
    centres: Array
    covariance: Array


def fit_covariates(survey: Survey, columns: tuple[Column, ...], classes: tuple[str, ...], part: float) -> Covariates:
    """Numbers are normal within their range. A categorical column depends on the class alone."""
    numeric = [index for index, column in enumerate(columns) if not column.levels]

    def cells(record: Record) -> Array:
        return np.concatenate([_cell(column, value) for column, value in zip(columns, record.covariates, strict=True)])

    means, sds = survey.by_class(cells, len(columns) ** 0.5, part * (1 - MOMENTS_PART * bool(numeric)))
    widths = [len(column.levels) or 2 for column in columns]
    blocks = np.hsplit(means, np.cumsum(widths)[:-1])
    # A gap that noise explains is none.
    stated = {index: 1 - np.where(blocks[index][:, 1:] > 2 * sds, blocks[index][:, 1:], 0) for index in numeric}
    centres, spreads, logits = [], [], []
    for index, (column, block) in enumerate(zip(columns, blocks, strict=True)):
        if column.levels:
            frequencies = np.maximum(survey.pooled(block, sds, CLASS_SPREAD), LEAST_FREQUENCY)
            frequencies /= frequencies.sum(1, keepdims=True)
            n_predictors = len(numeric) + sum(one.n_regressors for one in columns[:index] if one.levels)
            logits.append(np.pad(np.log(frequencies.T) / CLASS_WEIGHT, ((0, 0), (0, n_predictors))))
            centres.append(others := frequencies[:, 1:])
            spreads.append(np.diag(survey.shares @ others) - others.T * survey.shares @ others)
        else:
            middles = survey.pooled(block[:, :1] / np.maximum(stated[index], 1 - ABSENT), sds, CLASS_SPREAD)
            centres.append(np.clip(middles, -1, 1) * column.coded_range / 2)
            spreads.append(np.ones((1, 1)))
    covariance = block_diag(*spreads)
    marginals: tuple[Array, tuple[Copula, ...]] = np.zeros((len(classes), 0)), ()
    if numeric:
        numbers = [columns[index] for index in numeric]
        halves = np.array([column.coded_range / 2 for column in numbers])
        middles = np.hstack([centres[index] for index in numeric]) / halves
        moments = _moments(survey, columns, numeric, middles, part * MOMENTS_PART)
        positions = np.flatnonzero(
            np.repeat([not one.levels for one in columns], [one.n_regressors for one in columns])
        )
        covariance[np.ix_(positions, positions)] = moments * np.outer(halves, halves)
        marginals = _marginals(numbers, middles, moments)
    lacking = {index: tuple(np.array(classes)[own[:, 0] < 1 - ABSENT].tolist()) for index, own in stated.items()}
    columns = tuple(replace(column, absent=lacking.get(index, ())) for index, column in enumerate(columns))
    distribution = CovariateDistribution(classes, columns, *marginals, tuple(logits), (), ())
    return Covariates(distribution, np.hstack(centres), covariance)


def _cell(column: Column, value: float) -> Array:
    """At most 1 long: an indicator of each level; or the number, and whether it is missing."""
    if column.levels:
        return np.equal(value, np.arange(len(column.levels)))
    return np.array([0, 1] if np.isnan(value) else [_in_range(column, value), 0])


def _in_range(column: Column, value: float) -> float:
    return (2 * value - column.low - column.high) / (column.high - column.low)


def _moments(survey: Survey, columns: tuple[Column, ...], numeric: list[int], middles: Array, part: float) -> Array:
    """The numbers' covariance about their class's `middles`. Correlations are kept as far as they exceed noise."""

    def products(record: Record) -> Array:
        values = np.array([_in_range(columns[index], record.covariates[index]) for index in numeric])
        values = np.nan_to_num(values - middles[record.label])
        return np.outer(values, values)

    noisy = survey.mean(products, LONGEST_PRODUCT * len(numeric), part)
    moments = noisy.values.reshape(len(numeric), -1)
    moments = (moments + moments.T) / 2
    sds = np.sqrt(np.maximum(moments.diagonal(), max(LEAST_SD**2, noisy.sd)))
    correlations = beyond_noise(moments, noisy.sd) / np.outer(sds, sds)
    np.fill_diagonal(correlations, 1)
    variances, axes = np.linalg.eigh(correlations.clip(-1, 1))
    return axes * np.maximum(variances, LEAST_EIGENVALUE) @ axes.T * np.outer(sds, sds)


def _marginals(numbers: list[Column], middles: Array, moments: Array) -> tuple[Array, tuple[Copula, ...]]:
    """Each class's means in the columns' own units, and a copula of normal distributions that are cut at the range."""
    sds = np.sqrt(moments.diagonal())
    lows, widths = np.array([(column.low, (column.high - column.low) / 2) for column in numbers]).T
    root, probabilities = (
        symmetric_root(moments / np.outer(sds, sds)),
        ndtr(np.linspace(-Z_LIMIT, Z_LIMIT, N_QUANTILES)),
    )
    copulas = []
    for middle in middles:
        below, above = (ndtr((end - middle) / sds)[:, None] for end in (-1, 1))
        copulas.append(Copula(ndtri(below + probabilities * (above - below)) * (sds * widths)[:, None], root))
    return lows + (middles + 1) * widths, tuple(copulas)
