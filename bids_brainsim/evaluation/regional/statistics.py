"""What a regional analysis of one cohort finds, with standard errors that keep a person's scans together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma, stdtr, stdtrit

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.estimates import RESAMPLES
from bids_brainsim.models.covariates.columns import LEAST_OWN, CovariateTable
from bids_brainsim.numerics.statistics import residual, span_of


class Statistic(NamedTuple):
    """A (measures,) `value` and its degrees of freedom.

    `influence` is (people, measures): each person's part in the value's error. Its squares sum to the variance.
    """

    value: Array
    influence: Array
    df: Array | float

    @property
    def variance(self) -> Array:
        return np.square(self.influence).sum(0)

    def columns(self, chosen: slice) -> "Statistic":
        df = np.broadcast_to(self.df, self.value.shape)
        return Statistic(self.value[chosen], self.influence[:, chosen], df[chosen])

    def averaged(self) -> "Statistic":
        """The mean over the measures."""
        return Statistic(self.value.mean(keepdims=True), self.influence.mean(1, keepdims=True), np.min(self.df))

    def minus(self, other: "Statistic") -> "Statistic":
        """For means, this gives Welch's t-test if the classes share nobody, and the paired one if they share all."""
        df = np.minimum(self.df, other.df)
        if not (self.influence.any(1) & other.influence.any(1)).any():
            share = self.variance / np.maximum(self.variance + other.variance, 1e-300)
            df = 1 / (share**2 / self.df + (1 - share) ** 2 / other.df)
        return Statistic(self.value - other.value, self.influence - other.influence, df)


@dataclass(frozen=True, eq=False)
class Estimates:
    """Several statistics as (rows, measures) arrays. `noise` is (resamples, rows, measures): errors they might have."""

    value: Array
    error: Array
    df: Array
    noise: Array

    @property
    def margin(self) -> Array:
        """Half the width of the 95% interval."""
        return stdtrit(self.df, 0.975) * self.error

    @property
    def t(self) -> Array:
        return np.divide(self.value, self.error, out=np.zeros_like(self.value), where=self.error > 0)

    @property
    def p(self) -> Array:
        return 2 * stdtr(self.df, -np.abs(self.t))


@dataclass(frozen=True, eq=False)
class RegionalSample:
    """A cohort's (scans, measures) `values`, with each scan's class and person numbered from 0.

    An SD counts as at least `least_sd`, so that its logarithm is finite.
    """

    values: Array
    labels: Array
    people: Array
    covariates: CovariateTable | None
    least_sd: Array
    seed: int

    @property
    def n_people(self) -> int:
        return int(self.people.max()) + 1

    @property
    def indicators(self) -> Array:
        return np.eye(self.labels.max() + 1)[self.labels]

    @cached_property
    def means(self) -> list[Statistic]:
        """Of each class."""
        return [mean for mean, _ in self._moments]

    @cached_property
    def log_sds(self) -> list[Statistic]:
        """Of each class."""
        return [log_sd for _, log_sd in self._moments]

    def estimates(self, statistics: Iterable[Statistic]) -> Estimates:
        """Errors are simulated by giving each person's influence a random normal weight."""
        weights = np.random.default_rng(self.seed).standard_normal((RESAMPLES, self.n_people))
        rows = [
            (one.value, np.sqrt(one.variance), one.df + np.zeros_like(one.value), weights @ one.influence)
            for one in statistics
        ]
        value, error, df, noise = map(np.array, zip(*rows, strict=True))
        return Estimates(value, error, df, noise.swapaxes(0, 1))

    def slopes(self) -> dict[int, Statistic]:
        """The effect of each covariate's regressor, given the class and the others, where those leave it estimable."""
        if self.covariates is None:
            return {}
        indicators, slopes = self.indicators, {}
        regressors = np.hstack(self.covariates.filled(indicators))
        span = span_of(np.hstack([indicators, regressors]))
        df = min(self.n_people - 1, len(span) - span.shape[1])
        # Dividing by one less the leverage gives each scan's residual from a fit without it (the HC3 errors).
        errors = residual(self.values, span) / np.maximum(1 - np.square(span).sum(1, keepdims=True), 1e-6)
        for number, regressor in enumerate(regressors.T if df > 1 else ()):
            own = residual(regressor, span_of(np.hstack([indicators, np.delete(regressors, number, 1)])))
            if own @ own > LEAST_OWN * max(len(own) * regressor.var(), 1e-9):
                weights = own / (own @ own)
                slopes[number] = Statistic(weights @ self.values, self._by_person(weights[:, None] * errors), df)
        return slopes

    def correlations(self, measures: Sequence[int] | Array, weights: Array | None = None) -> Array:
        """(measures, measures), within the classes, with a weight for each scan if given."""
        weights = np.ones(len(self.labels)) if weights is None else weights
        values, members = self.values[:, measures], self.indicators.T * weights
        centred = values - (members @ values / members.sum(1, keepdims=True))[self.labels]
        covariance = (centred.T * weights) @ centred / weights.sum()
        sd = np.maximum(np.sqrt(covariance.diagonal()), self.least_sd[measures])
        return covariance / np.outer(sd, sd)

    def resampled_weights(self) -> Iterator[Array]:
        """Weights on the scans, by the Bayesian bootstrap of people, in which no class can vanish."""
        rng = np.random.default_rng(self.seed)
        return (rng.exponential(size=self.n_people)[self.people] for _ in range(RESAMPLES))

    def _by_person(self, values: Array) -> Array:
        """(scans, measures) -> their sums as (people, measures)."""
        sums = np.zeros((self.n_people, values.shape[1]))
        np.add.at(sums, self.people, values)
        return sums

    @cached_property
    def _moments(self) -> list[tuple[Statistic, Statistic]]:
        return [self._jackknife(own) for own in self.indicators.T[:, :, None]]

    def _jackknife(self, own: Array) -> tuple[Statistic, Statistic]:
        """The mean and log SD of the scans that the (scans, 1) `own` marks, and their change without each person."""
        origin = (own * self.values).sum(0) / own.sum()
        centred = own * (self.values - origin)
        parts = [self._by_person(part) for part in (own, centred, centred**2)]
        present = parts[0][:, 0] > 0
        n = int(present.sum())
        # Each is (1 + people, measures): the total, and then the total without each person of the class.
        count, total, squares = (part.sum(0) - np.vstack([0 * part[:1], part[present]]) for part in parts)
        variance = np.maximum((squares - total**2 / count) / (count - 1), self.least_sd**2)
        # The log SD of a normal sample is too low by this much: 6% with ten people.
        bias = (digamma((n - 1) / 2) - np.log((n - 1) / 2)) / 2

        def statistic(replicates: Array) -> Statistic:
            influence = np.zeros((self.n_people, len(origin)))
            influence[present] = (replicates[1:].mean(0) - replicates[1:]) * np.sqrt((n - 1) / n)
            return Statistic(replicates[0], influence, n - 1)

        log_sd = statistic(np.log(variance) / 2 - bias)
        # A few people seldom show their tails, so the error of a log SD is at least that of a normal sample.
        shortfall = polygamma(1, (n - 1) / 2) / 4 / np.maximum(log_sd.variance, 1e-12)
        log_sd = log_sd._replace(influence=log_sd.influence * np.sqrt(np.maximum(shortfall, 1)))
        return statistic(origin + total / count), log_sd
