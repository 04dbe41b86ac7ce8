"""What a person's scans of two tracers share: their places along the main axes, and their texture, place by place."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.calibrated.structure import orthonormal
from bids_brainsim.models.effects import EffectEstimator
from bids_brainsim.models.study.textures import TextureBands
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.pca import Components, symmetric_root
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import residual, span_of
from bids_brainsim.parallel import thread_map

# A tracer is summed up for the others by so many principal components, and by how diseased each scan looks.
N_COMPONENTS = 2
# The ridge that steadies canonical variates, and the permutations that each pair must beat this share of.
RIDGE, N_PERMUTATIONS, BEATEN = 0.1, 200, 0.9
# So many of them decide which candidate is picked.
N_MATCHED = 2
# Textures are compared in up to this many people. A band's correlation counts from this many standard errors.
MOST_COMPARED, CLEAR_Z = 40, 2.0
# It takes this many degrees of freedom to tell anything.
FEWEST_FREE = 4


@dataclass(frozen=True, eq=False)
class Paired:
    """One tracer's side of the people who have both: `weights` is (people, scans), and averages each one's scans.

    `nuisance` is (people, regressors), the same for both sides: their classes and covariates.
    """

    training: TrainingSet
    weights: Array
    nuisance: Array

    @classmethod
    def both(cls, trainings: list[TrainingSet], people: list[Array]) -> list[Self]:
        """`people` numbers the scans' people alike for both tracers."""
        shared = np.intersect1d(people[0], people[1])
        weights = [
            mean_weights(np.where(np.isin(own, shared), np.searchsorted(shared, own), -1), len(shared))
            for own in people
        ]
        first = trainings[0]
        known = np.hstack([first.indicators, *(first.covariates.filled(first.indicators) if first.covariates else ())])
        nuisance = span_of(weights[0] @ known) if len(shared) else np.empty((0, 0))
        return [cls(training, own, nuisance) for training, own in zip(trainings, weights, strict=True)]

    @property
    def n_free(self) -> int:
        return len(self.nuisance) - self.nuisance.shape[1]

    @cached_property
    def departures(self) -> Array:
        """(people, scans) weights that give each person's departure from what their class and covariates predict."""
        return residual(self.weights, self.nuisance)

    def summary(self) -> Array:
        """A few (people, scores) that were chosen without a look at the other tracer."""
        products, training = self.departures @ self.training.scans.gram, self.training
        scores = Components.of(products @ self.departures.T, N_COMPONENTS).scores
        # Each person along the clearest class difference, as the others show it.
        contrasts = training.indicators - training.indicators.mean(0)
        main = contrasts @ np.linalg.eigh(contrasts.T @ training.scans.gram @ contrasts)[1][:, -1]
        return span_of(np.column_stack([scores, residual((products * (self.weights == 0)) @ main, self.nuisance)]))

    def patterns(self, other: "Paired") -> Array:
        """The (maps, voxels) patterns of this tracer that go with the other's summary."""
        rows = np.flatnonzero(self.weights.any(0))
        person = self.weights[:, rows].argmax(0)
        maps = EffectEstimator(self.training.subset(rows))(other.summary()[person], self.nuisance[person]).maps
        return maps[maps.any(1)]


@dataclass(frozen=True, eq=False)
class Coupling:
    """How a tracer follows an `earlier` one.

    Scores on their axes times `theirs` and `ours` give canonical variates, whose normal scores have these
    `correlations`. The textures correlate by `local` in each band, where `sources` gives each voxel's counterpart in
    the earlier tracer, or -1.
    """

    earlier: int = stored("earlier")
    theirs: Array = stored("theirs", "their_axes variates")
    ours: Array = stored("ours", "axes variates")
    correlations: Array = stored("correlations", "variates")
    local: Array = stored("local", "bands")
    sources: Array = stored("sources", "voxels", dtype="i")

    @classmethod
    def fit(cls, earlier: int, models: list[CalibratedModel], sides: list[Paired], sources: Array) -> Self:
        """The earlier tracer comes first in `models` and `sides`."""
        scores = [
            side.departures @ side.training.scans.project(model.axes, model.mean)
            for model, side in zip(models, sides, strict=True)
        ]
        return cls(earlier, *_canonical(scores[0], scores[1]), _local(models, sides, sources), sources)

    def choose(self, theirs: Array, chosen: int, ours: Array, rng: np.random.Generator) -> tuple[int, Array]:
        """Which of our candidates goes with the `chosen` one of theirs, and what its scores still lack for that.

        Both are (candidates, axes) scores. Picking among candidates keeps subgroups apart, but only a few variates can
        be matched so. Regression on the variates does the rest.
        """
        given, rho, variates = normal_scores(theirs @ self.theirs)[chosen], self.correlations, ours @ self.ours
        wanted = rho * given + np.sqrt(1 - rho**2) * rng.standard_normal(len(rho))
        pick = int(np.square(normal_scores(variates) - wanted)[:, :N_MATCHED].sum(1).argmin())
        values = np.array([np.quantile(own, share) for own, share in zip(variates.T, ndtr(wanted), strict=True)])
        slopes = np.linalg.pinv(variates - variates.mean(0)) @ (ours - ours.mean(0))
        return pick, (values - variates[pick]) @ slopes


def carried(rough: Array, models: list[CalibratedModel], sources: Array) -> Array:
    """A rough texture of the first model, at the second's voxels and with its SDs."""
    return np.append(rough / models[0].texture.sd, np.float32(0))[sources] * models[1].texture.sd


def normal_scores(values: Array) -> Array:
    return ndtri((rankdata(values, axis=0) - 0.5) / len(values))


def _canonical(theirs: Array, ours: Array) -> tuple[Array, Array, Array]:
    """The weights of the variates that permutations do not explain, and their correlations."""

    def whitening(scores: Array) -> Array:
        covariance = scores.T @ scores
        return np.linalg.pinv(symmetric_root(covariance + RIDGE * np.diag(covariance.diagonal())), hermitian=True)

    left, right, rng = whitening(theirs), whitening(ours), np.random.default_rng(0)
    one, other = theirs @ left, ours @ right
    u, strengths, v = np.linalg.svd(one.T @ other, full_matrices=False)
    by_chance = [np.linalg.svd(one.T @ rng.permutation(other), compute_uv=False) for _ in range(N_PERMUTATIONS)]
    n = int(np.cumprod(strengths > np.quantile(by_chance, BEATEN, axis=0)).sum())
    weights = left @ u[:, :n], right @ v[:n].T
    a, b = normal_scores(theirs @ weights[0]), normal_scores(ours @ weights[1])
    return *weights, np.clip((a * b).sum(0) / np.sqrt((a * a).sum(0) * (b * b).sum(0)), 0.01, 1)


def _local(models: list[CalibratedModel], sides: list[Paired], sources: Array) -> Array:
    """The textures' correlation in each band, from the energies of their sum and their difference."""
    bands, rng = [TextureBands(model) for model in models], np.random.default_rng(0)
    mixes = span_of(residual(rng.standard_normal((len(sides[0].nuisance), MOST_COMPARED)), sides[0].nuisance)).T
    # What lies along either tracer's axes is missing from its texture, and would pass for disagreement.
    axes = orthonormal(np.vstack([models[1].axes, *(carried(axis, models, sources) for axis in models[0].axes)]))

    def compare(maps: tuple[Array, Array]) -> Array:
        theirs, ours = carried(bands[0].rough(maps[0]), models, sources), bands[1].rough(maps[1])
        theirs, ours = (one - axes @ one @ axes for one in (theirs, ours))
        own, other, together = map(bands[1].energies, (ours, theirs, ours + theirs))
        return (together - own - other) / (2 * np.sqrt(own * other))

    pairs = zip(*(side.training.scans.combine(mixes @ side.departures) for side in sides), strict=True)
    found = np.array(list(thread_map(compare, pairs, sides[0].training.scans.threads)))
    # Rounded, as the last digits depend on the number of threads.
    mean = found.mean(0).clip(-1, 1).round(3)
    return mean * (np.abs(mean) > CLEAR_Z * found.std(0, ddof=1) / np.sqrt(len(found)))
