"""What a private model promises, in terms of what an observer can learn."""

from dataclasses import dataclass
from math import exp, sqrt

from bids_brainsim.numerics.state import stored


@dataclass(frozen=True)
class Guarantee:
    """(epsilon, delta)-differential privacy for each person, which follows from the mechanisms' total `rho`."""

    epsilon: float = stored("/options.epsilon")
    delta: float = stored("/options.delta")
    rho: float = stored("rho")

    @property
    def highest_auc(self) -> float:
        """No test tells whether a person was in the cohort better than this.

        The AUC is the mean, with the person, of a rank that is uniform without them. Rho bounds the Kullback-Leibler
        divergence between the two, and a uniform value is sub-Gaussian with a variance of 1/12.
        """
        return min(0.5 + sqrt(2 * self.rho / 12) + self.delta, 1)

    def highest_belief(self, before: float) -> float:
        """How sure an observer can become that a person took part, but for a chance of about delta."""
        return before / (before + (1 - before) * exp(-self.epsilon))

    def __str__(self) -> str:
        return f"epsilon = {self.epsilon:g}, delta = {self.delta:g}"
