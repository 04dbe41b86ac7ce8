"""The only way from real data to the private model.

A `Curator` holds the cohort, and answers nothing but noisy totals. Whoever asks gives a statistic, which sees one scan
at a time. A person's scans are averaged into one row, and that row is bounded here, whatever it holds. OpenDP adds the
noise, from the system's random source, and refuses any question that would overspend the budget. So whatever is made
of the answers is (epsilon, delta)-differentially private for adding or removing one person.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import MissingInputError
from bids_brainsim.models.private.guarantee import Guarantee
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.parallel import thread_map

# Rows are summed as whole numbers, this many to the radius, so that rounding cannot make one person count for more.
UNITS = 2**30
# Rows are clipped this little inside the radius, which covers the rounding of norms.
MARGIN = 1 - 1e-6
# For a median, each person also votes for the neighbouring candidates. Otherwise close values would tie them all.
NEIGHBOURS = np.arange(-3, 4)
# The share of delta for the chance that `commonest` lets a rare text through. The rest converts rho to epsilon.
RARE_TEXT_SHARE = 0.25


class Record(NamedTuple):
    """One scan: its (voxels,) values, the position of its class, and its (columns,) covariates."""

    scan: Array
    label: int
    covariates: Array


Statistic = Callable[[Record], Array]


class Noisy(NamedTuple):
    """Released `values`, each with Gaussian noise of this `sd`."""

    values: Array
    sd: float


def opendp() -> Any:
    """The library, with the features that user-defined statistics need."""
    try:
        import opendp.prelude as dp
    except ImportError:
        raise MissingInputError(
            "--epsilon needs OpenDP. Install it with: pip install 'bids-brainsim[private]'"
        ) from None
    dp.enable_features("contrib", "honest-but-curious")
    return dp


def _people() -> tuple[Any, Any]:
    """OpenDP sees a list of people's numbers. Neighbouring lists differ by one person."""
    dp = opendp()
    return dp.vector_domain(dp.atom_domain(T=int)), dp.symmetric_distance()


def _filter(rho: float, delta: float) -> Any:
    """What answers questions until they add up to `rho`, in zero-concentrated differential privacy."""
    dp = opendp()
    odometer = dp.c.make_fully_adaptive_composition(*_people(), dp.approximate(dp.zero_concentrated_divergence()))
    return dp.c.make_privacy_filter(odometer, 1, (rho, RARE_TEXT_SHARE * delta))


def epsilon_of(rho: float, delta: float) -> float:
    dp = opendp()
    return float(dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(_filter(rho, delta)), delta).map(1)[0])


@lru_cache
def rho_of(epsilon: float, delta: float) -> float:
    """The highest rho that gives (epsilon, delta)."""
    return float(opendp().binary_search(lambda rho: epsilon_of(rho, delta) <= epsilon, (0.0, 2.0 * epsilon + 1)))


def clipped(row: Array, radius: float) -> Array:
    """A finite row, shortened to the radius if it is longer, in whole `UNITS`."""
    largest = max(float(np.abs(row).max()), radius)
    row = row / largest
    return (row * (MARGIN * UNITS / max(float(np.linalg.norm(row)), radius / largest))).astype(np.int64)


class Curator:
    """Each question takes a `share` of the budget `rho`. `texts` has one for each scan, if `commonest` is wanted."""

    def __init__(self, cohort: TrainingSet, epsilon: float, delta: float, texts: Sequence[str] = ()) -> None:
        self.rho = rho_of(epsilon, delta)
        self.guarantee = Guarantee(epsilon, delta, self.rho)
        self._cohort, self._texts = cohort, texts
        self._scans_of = [np.flatnonzero(cohort.people == person).tolist() for person in np.unique(cohort.people)]
        self._answer = _filter(self.rho, delta)(list(range(len(self._scans_of))))
        self._remembered: tuple[Statistic | None, list[Array]] = (None, [])

    @property
    def spent(self) -> float:
        """The share of the budget that is gone, by OpenDP's count."""
        return float(self._answer.privacy_loss(1)[0]) / self.rho

    def sum(self, statistic: Statistic, radius: float, share: float) -> Noisy:
        """The sum of people's rows, each clipped to the `radius`."""
        return self._gaussian(lambda people: self._total(statistic, people, radius), radius, share)

    def norms(self, statistic: Statistic, parts: Array, radius: float, share: float) -> Noisy:
        """The norm of each part of that sum. Together they move no further than the sum does."""

        def by_part(people: list[int]) -> Array:
            squares = np.square(self._total(statistic, people, radius), dtype=np.float64)
            return np.sqrt(np.bincount(parts, squares)).astype(np.int64)

        return self._gaussian(by_part, radius, share)

    def median_norm(self, statistic: Statistic, candidates: Array, share: float) -> float:
        """The one of the rising `candidates` that is about the median length of people's rows.

        The rows are kept, so that a sum of the same statistic does not compute them again.
        """
        dp = opendp()
        self._remembered = statistic, list(self._rows(statistic, range(len(self._scans_of))))
        bounds = np.sqrt(candidates[1:] * candidates[:-1])

        def votes(people: list[int]) -> list[int]:
            with np.errstate(over="ignore"):
                nearest = np.searchsorted(bounds, [np.linalg.norm(row) for row in self._rows(statistic, people)])
            return (nearest[:, None] + NEIGHBOURS).clip(0, len(bounds)).ravel().tolist()

        # The exponential mechanism, whose rho is (the votes of one person / scale) ** 2 / 8.
        scale = len(NEIGHBOURS) / np.sqrt(8 * share * self.rho)
        pick = dp.m.then_private_quantile(dp.zero_concentrated_divergence(), list(range(len(candidates))), 0.5, scale)
        voting = dp.t.make_user_transformation(*_people(), *_people(), votes, lambda n: n * len(NEIGHBOURS))
        return float(candidates[self._release(dp.c.make_approximate(voting >> pick))])

    def commonest(self, share: float) -> str | None:
        """The text of most people's first scan, if so many have it that no one is given away."""
        dp = opendp()
        scale = 1 / np.sqrt(2 * share * self.rho)
        counting = dp.t.make_user_transformation(
            *_people(),
            dp.map_domain(dp.atom_domain(T=str), dp.atom_domain(T=int)),
            dp.l02inf_distance(dp.absolute_distance(T=float)),
            lambda people: dict(Counter(self._texts[self._scans_of[person][0]] for person in people)),
            lambda n: (n, float(n), float(n)),
        )
        threshold = int(np.ceil(scale * np.sqrt(-2 * np.log(RARE_TEXT_SHARE * self.guarantee.delta)))) + 1
        counts = self._release(counting >> dp.m.then_gaussian_threshold(scale, threshold))
        return max(sorted(counts), key=counts.get, default=None)

    def _gaussian(self, total: Callable[[list[int]], Array], radius: float, share: float) -> Noisy:
        """One person moves the `total` by at most UNITS. The Gaussian mechanism's rho is (that / scale) ** 2 / 2."""
        dp, scale = opendp(), UNITS / np.sqrt(2 * share * self.rho)
        vectors = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T=float)
        summing = dp.t.make_user_transformation(*_people(), *vectors, total, lambda n: float(n * UNITS))
        values = self._release(dp.c.make_approximate(summing >> dp.m.then_gaussian(scale)))
        return Noisy(np.array(values) * (radius / UNITS), float(scale * radius / UNITS))

    def _release(self, measurement: Any) -> Any:
        """Every answer leaves through here."""
        return self._answer(measurement)

    def _total(self, statistic: Statistic, people: list[int], radius: float) -> Array:
        return np.asarray(sum(clipped(row, radius) for row in self._rows(statistic, people)))

    def _rows(self, statistic: Statistic, people: Iterable[int]) -> Iterator[Array]:
        """Each person's row: the mean of the statistic over their scans, with 0 for what is not a finite number."""
        if statistic is self._remembered[0]:
            return (self._remembered[1][person] for person in people)
        cohort = self._cohort

        def of_scan(row: int) -> Array:
            covariates = cohort.covariates.values[row] if cohort.covariates else np.empty(0)
            return statistic(Record(cohort.scans.take([row])[0], int(cohort.labels[row]), covariates))

        def of_person(person: int) -> Array:
            with np.errstate(all="ignore"):
                rows = [np.asarray(of_scan(row), np.float64).ravel() for row in self._scans_of[person]]
                row = sum(rows[1:], rows[0]) / len(rows)
            return np.where(np.isfinite(row), row, 0)

        return thread_map(of_person, people, cohort.scans.threads)
