"""Questions to the curator, with the budget that each needs for a cohort of this size."""

from math import ceil

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, listing
from bids_brainsim.models.private.curator import NEIGHBOURS, Curator, Noisy, Statistic, epsilon_of

# A cohort's `strength` is its size times mu, where rho = mu ** 2 / 2: with the whole budget, the noise on a mean would
# be the clipping radius over this. Under the first figure, finding the radii takes half of the budget. Under the
# second, a class's own count is mostly noise.
LEAST_STRENGTH, LEAST_CLASS_STRENGTH = 40, 8
# The shares for counting the classes, and for counting them again if they come within this factor of those limits.
COUNT_SHARE, RECOUNT_SHARE, NEAR_LIMIT = 0.04, 0.08, 2
# Some questions must merely not go wrong. Their shares are (this / strength) ** 2. For a median, a candidate beyond
# everyone's values is then exp(-this) times as likely as the best; for a count, it is the cohort's size in SDs.
SURE_AMONG_MANY, SURE = 13, 9
# Beyond this strength those shares are small, so they shrink no further, and the answers get surer.
SURE_STRENGTH = 105
# The candidates for a radius: of any intensities, and relative to a guess.
ANY_SIZE, NEAR_GUESS = 2.0 ** np.arange(-36, 56, 0.6), 2.0 ** np.arange(-4, 2.1, 0.25)
# Clipping rows at their median length leaves about this share of their mean.
CLIPPING_LEAVES = 0.9
# Advice aims above the limits by this many SDs of a count's noise.
ADVICE_SDS = 3


class SwampedError(DataError):
    """Noise would swamp a cohort of this size."""


class Survey:
    """Making one counts the classes. `sizes` and `n` are noisy, like all that it knows."""

    def __init__(self, curator: Curator, n_classes: int) -> None:
        self.curator, self._mu = curator, np.sqrt(2 * curator.rho)
        self._indicators = np.eye(n_classes)

        def count(share: float) -> Array:
            return curator.sum(lambda record: self._indicators[record.label], 1, share).values

        self.sizes = count(COUNT_SHARE)
        if self._shortfall(self.sizes) * NEAR_LIMIT > 1:
            self.sizes = np.average([self.sizes, count(RECOUNT_SHARE)], axis=0, weights=[COUNT_SHARE, RECOUNT_SHARE])
        if self._shortfall(self.sizes) > 1:
            raise SwampedError("Noise would swamp the cohort.")
        self.n = float(self.sizes.sum())
        self.shares, self.strength = self.sizes / self.n, self.n * self._mu
        self._free = 0.0

    def _shortfall(self, sizes: Array) -> float:
        strengths = np.maximum(sizes * self._mu, 1e-3)
        return float(max(LEAST_STRENGTH / strengths.sum(), LEAST_CLASS_STRENGTH / strengths.min()))

    def sure_share(self, sureness: float = SURE) -> float:
        return float(sureness / min(self.strength, SURE_STRENGTH)) ** 2

    def set_aside(self, n_radii: int) -> None:
        """Keep back what the radii to come will take. From here on, a `part` is a share of the rest."""
        radii = self.sure_share(SURE_AMONG_MANY) + (n_radii - 1) * self.sure_share()
        self._free = (1 - self.curator.spent - radii) * (1 - 1e-6)

    def share(self, part: float) -> float:
        return part * self._free

    def radius(self, statistic: Statistic, guess: float | None) -> float:
        """The median length of people's rows."""
        if guess is not None:
            return self.curator.median_norm(statistic, guess * NEAR_GUESS, self.sure_share())
        radius = self.curator.median_norm(statistic, ANY_SIZE, self.sure_share(SURE_AMONG_MANY))
        # Values beyond the candidates vote for the outermost few.
        if not ANY_SIZE[NEIGHBOURS.max()] < radius < ANY_SIZE[-1 - NEIGHBOURS.max()]:
            raise DataError(
                "Within the template, most scans have values that are too small or too large for --epsilon. Check "
                "their space, or rescale them."
            )
        return radius

    def mean(self, statistic: Statistic, radius: float, part: float) -> Noisy:
        """The mean of people's clipped rows."""
        total = self.curator.sum(statistic, radius, self.share(part))
        return Noisy(total.values / self.n, total.sd / self.n)

    def by_class(self, statistic: Statistic, radius: float, part: float) -> tuple[Array, Array]:
        """The (classes, values) means of each class's clipped rows, and the (classes, 1) SDs of their noise."""
        noisy = self.mean(lambda record: np.outer(self._indicators[record.label], statistic(record)), radius, part)
        return noisy.values.reshape(len(self.shares), -1) / self.shares[:, None], noisy.sd / self.shares[:, None]

    def pooled(self, means: Array, sds: Array, spread: Array | float) -> Array:
        """Class means, each drawn towards the cohort's as far as its noise outweighs the `spread` of classes."""
        overall = self.shares @ means
        return overall + (means - overall) / (1 + np.square(sds / spread))


def advice_for(sizes: dict[str, int], total: int, rho: float, epsilon: float, delta: float) -> str:
    """Why `total` people, in classes of these true sizes, were refused, and what would do. For the owner alone."""
    mu, smallest = np.sqrt(2 * rho), min(sizes.values()) * total / sum(sizes.values())
    margin = ADVICE_SDS / np.sqrt(COUNT_SHARE + RECOUNT_SHARE)
    for_all, for_each = LEAST_STRENGTH + margin * np.sqrt(len(sizes)), LEAST_CLASS_STRENGTH + margin
    people, each, needed = ceil(for_all / mu), ceil(for_each / mu), max(for_all / total, for_each / smallest)
    enough = max(ceil(epsilon_of(needed**2 / 2, delta)), ceil(1.5 * epsilon))
    small = [repr(name) for name, size in sizes.items() if size < each]
    fewer = f", or leave class {listing(small)} out of --classes" if small and total >= people else ""
    weak = " (which guarantees little)" if enough > 10 else ""
    return (
        f"At --epsilon {epsilon:g}, noise would swamp what these {total} people show, so nothing was fitted. It takes "
        f"about {people} people, and {each} in each class. Add people, or pass --epsilon {enough}{weak}{fewer}."
    )
