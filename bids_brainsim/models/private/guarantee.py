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

    @property
    def chance_beyond(self) -> float:
        """The most that the chance can be of an output that raises the odds by more than exp(epsilon).

        It is above delta, which counts only the excess. Rho bounds the tail of the log odds as a Gaussian's.
        """
        return min(exp(-(max(self.epsilon - self.rho, 0) ** 2) / (4 * self.rho)) + self.delta, 1)

    def highest_belief(self, before: float) -> float:
        """How sure an observer can become that a person took part, but for `chance_beyond`."""
        return before / (before + (1 - before) * exp(-self.epsilon))

    def __str__(self) -> str:
        return f"epsilon = {self.epsilon:g}, delta = {self.delta:g}"
