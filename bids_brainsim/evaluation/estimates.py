"""Metrics with their uncertainty, from resampling people."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array

# Enough for a standard error to within about 7%.
RESAMPLES = 100
# Half the width of a normal 95% interval, in standard errors.
Z_95 = 1.96


class Estimate(NamedTuple):
    value: float
    error: float

    def cross_validated(self) -> "Estimate":
        """This estimate, if from predictions that were cross-validated.

        Each scan then also trains the others' classifiers, which resampling misses. At chance it doubles the variance.
        """
        return Estimate(self.value, self.error * 2**0.5)


class Measured(NamedTuple):
    """A metric for the synthetic scans, and for real scans in their place."""

    synthetic: Estimate
    real: Estimate


@dataclass(frozen=True)
class Metric:
    """A value with its 95% interval, and the same with real scans in place of the synthetic ones.

    Attributes
    ----------
    value : float
        The metric for the synthetic scans.
    low, high : float
        Its 95% interval, from resampling people.
    real : float
        The metric for real scans in their place: what a perfect generator would score.
    real_low, real_high : float
        The 95% interval of `real`.
    """

    value: float
    low: float
    high: float
    real: float
    real_low: float
    real_high: float

    @classmethod
    def of(
        cls, repeats: Sequence[Measured], bounds: tuple[float, float], folded: bool = False, ratio: bool = False
    ) -> "Metric":
        """The mean over splits. They reuse the same people, so the interval stays that of one split.

        With `folded`, an AUC under one half counts as its mirror image, since it reveals as much.
        A `ratio` takes the geometric mean, so that one that halves in one split and doubles in another gives 1.
        """
        numbers = []
        # (splits, synthetic and real, value and error) -> for each of the two, the (splits,) values and errors.
        for values, errors in np.transpose(repeats, (1, 2, 0)):
            value, error = values.mean(), errors.mean()
            if ratio and values.min() > 0:
                value = np.exp(np.log(values).mean())
                error = value * np.mean(errors / values)
            value = 0.5 + abs(value - 0.5) if folded else value
            numbers += np.clip([value, value - Z_95 * error, value + Z_95 * error], *bounds).round(4).tolist()
        return cls(*numbers)


def bootstrap(statistic: Callable[..., float], *groups: Array) -> Estimate:
    """`statistic` of each group's positions, and its standard error when each group's people are resampled.

    A group is the person of each of its scans. `scipy.stats.bootstrap` cannot keep a person's scans together.
    """
    rng = np.random.default_rng(0)
    persons = [np.unique(people, return_inverse=True)[1] for people in groups]

    def resampled(person: Array) -> Array:
        n_people = person.max() + 1
        return np.repeat(np.arange(len(person)), rng.multinomial(n_people, np.full(n_people, 1 / n_people))[person])

    with np.errstate(invalid="ignore", divide="ignore"):
        values = np.array([statistic(*map(resampled, persons)) for _ in range(RESAMPLES)])
    values = values[np.isfinite(values)]
    # Resampling sees no spread in a perfect score, though one more person could spoil it.
    least = 0.5 / sum(person.max() + 1 for person in persons)
    error = max(float(values.std()) if len(values) >= RESAMPLES // 5 else 1.0, least)
    return Estimate(float(statistic(*(np.arange(len(person)) for person in persons))), error)


def auc(positive: Array, negative: Array) -> float:
    """The chance that a positive scores higher than a negative; ties count half.

    The bootstrap calls this thousands of times, and scikit-learn's `roc_auc_score` takes over 100 times as long.
    """
    ordered = np.sort(negative)
    below = np.searchsorted(ordered, positive, "left") + np.searchsorted(ordered, positive, "right")
    return float(below.mean() / (2 * len(negative)))


def auc_estimate(scores: Array, people: Array, n_positive: int) -> Estimate:
    """The AUC of telling the first `n_positive` scores from the rest."""
    positive, negative = scores[:n_positive], scores[n_positive:]
    return bootstrap(lambda i, j: auc(positive[i], negative[j]), people[:n_positive], people[n_positive:])
