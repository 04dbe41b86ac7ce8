"""How a few numbers move within a person, about their class's course: at the person's own rate, and by chance."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.study.visits import person_means
from bids_brainsim.numerics.pca import symmetric_root
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import residual, span_of

# An arm with fewer degrees of freedom borrows the rest from the whole cohort. Others borrow none, as patients may vary
# many times as much as controls.
ENOUGH_FREEDOM = 6
# Rates are told from chance by third visits, of which it takes this many.
FEWEST_THIRD_VISITS = 6


@dataclass(frozen=True, eq=False)
class Wander:
    """For each arm, roots of the covariances of people's `rates`, and of a visit's `noise`."""

    rates: Array = stored("rates", "arms variables variables")
    noise: Array = stored("noise", "arms variables variables")

    @classmethod
    def fit(cls, values: Array, people: Array, elapsed: Array, arms: Array, design: Array, n_arms: int) -> Self:
        """By the method of moments, from (visits, variables) `values` and what the `design` explains of them."""
        persons = (person_means(people) > 0).T
        moved, freedom = unexplained(values, np.hstack([persons, design]))
        off_line, third_visits = unexplained(values, np.hstack([persons, persons * elapsed[:, None], design]))
        time = residual(elapsed[:, None], span_of(1.0 * persons))[:, 0]
        pooled = moved.T @ moved / max(freedom.sum(), 1)
        rates, noise = np.zeros((2, n_arms, *pooled.shape))
        for arm in range(n_arms):
            own = arms == arm
            borrowed = max(ENOUGH_FREEDOM - freedom[own].sum(), 0)
            total = (moved[own].T @ moved[own] + borrowed * pooled) / (freedom[own].sum() + borrowed)
            drift = np.zeros_like(total)
            if third_visits.sum() >= FEWEST_THIRD_VISITS and time[own].any():
                drift = what_is_left(total, off_line.T @ off_line / third_visits.sum())
                # A rate adds its variance times the squares of a person's centred times.
                n_steps = own.sum() - len(np.unique(people[own]))
                rates[arm] = symmetric_root(drift * n_steps / np.square(time[own]).sum())
            noise[arm] = symmetric_root(total - drift)
        return cls(rates, noise)

    def draw(self, arm: int, elapsed: Array, rng: np.random.Generator, mixing: Array | None = None) -> Array:
        """(visits, variables) departures. A (visits, visits) `mixing` correlates their noise."""
        normals = rng.standard_normal((1 + len(elapsed), self.noise.shape[1]))
        noise = normals[1:] if mixing is None else mixing @ normals[1:]
        return np.outer(elapsed, normals[0] @ self.rates[arm]) + noise @ self.noise[arm]

    def covariance(self, arm: int, mean_square_time: float) -> Array:
        return self.noise[arm] @ self.noise[arm] + mean_square_time * self.rates[arm] @ self.rates[arm]


def what_is_left(total: Array, part: Array) -> Array:
    """The covariance `total` less `part`, in each direction no less than nothing."""
    root = symmetric_root(total)
    whitening = np.linalg.pinv(root, rcond=1e-7, hermitian=True)
    shares, directions = np.linalg.eigh(whitening @ part @ whitening)
    return root @ (directions * np.clip(1 - shares, 0, 1)) @ directions.T @ root


def unexplained(values: Array, design: Array) -> tuple[Array, Array]:
    """The residuals, and each row's share of their degrees of freedom."""
    span = span_of(design)
    return residual(values, span), np.maximum(1 - np.square(span).sum(1), 0)
