"""Real and synthetic scans side by side, with the inner products of all of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.fitted import CohortModel, fit_cohort_model
from bids_brainsim.models.registry import model_class
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.models.working_grid import Enlargement
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.sampling.request import Request
from bids_brainsim.sampling.sampler import Sampler


@dataclass(frozen=True, eq=False)
class GramPool:
    """Scans known by their inner products about one origin: the real ones first, then `n_synthetic` others."""

    gram: Array
    labels: Array
    people: Array
    n_synthetic: int

    @classmethod
    def of(cls, real: TrainingSet, cross: Array, within: Array, labels: Array) -> "GramPool":
        """From the (synthetic, real) and (synthetic, synthetic) products. Each synthetic scan is a new person."""
        gram = np.block([[real.scans.gram, cross.T], [cross, within]])
        people = np.concatenate([real.people, real.people.max() + 1 + np.arange(len(labels))])
        return cls(gram, np.concatenate([real.labels, labels]), people, len(labels))

    @classmethod
    def from_voxels(cls, real: TrainingSet, synthetic: ScanMatrix, labels: Array) -> "GramPool":
        origin, everyone = real.scans.mean, np.arange(len(real))

        def products(block: Array, voxels: slice) -> Array:
            block -= origin[voxels]
            others = real.scans.take(everyone, voxels)
            others -= origin[voxels]
            return np.hstack([block @ others.T, block @ block.T])

        cross, within = np.hsplit(synthetic.summed(products), [len(real)])
        return cls.of(real, cross, within, labels)

    @property
    def synthetic(self) -> Array:
        return np.arange(len(self.labels) - self.n_synthetic, len(self.labels))

    def distances(self, rows: Array, others: Array) -> Array:
        energy = self.gram.diagonal()
        return np.sqrt(np.maximum(energy[rows, None] + energy[others] - 2 * self.gram[np.ix_(rows, others)], 0))


class WholeScans(NamedTuple):
    """The `real` scans on their own grid, and the way there from a working grid."""

    real: TrainingSet
    enlargement: Enlargement


@dataclass(frozen=True, eq=False)
class Comparison:
    """A model's images, and the real rows by role.

    The model saw the `members`. The `outsiders` and the `reference` are two groups of people that it did not.
    Unless the user chose that reference, the two are halves of one group. `model_mean` is the (voxels,) mean that a
    saved model would hold, and that a large release tends to, where the model is at hand. `whole` is given if the scans
    here lie on a working grid.
    """

    real: TrainingSet
    synthetic: ScanMatrix
    pool: GramPool
    members: Array
    outsiders: Array
    reference: Array
    reference_given: bool = False
    model_mean: Array | None = None
    whole: WholeScans | None = None

    @property
    def unseen(self) -> Array:
        return np.concatenate([self.outsiders, self.reference])

    @property
    def shared_classes(self) -> Array:
        """The classes with two or more scans among the members, the unseen and the synthetic alike."""
        groups = (self.members, self.unseen, self.pool.synthetic)
        counts = [np.bincount(self.pool.labels[rows], minlength=len(self.real.classes)) for rows in groups]
        return np.flatnonzero(np.min(counts, axis=0) >= 2)

    def matched(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Synthetic rows and member rows with as many of each class, for figures that depend on those numbers."""
        labels, by_class = self.pool.labels, []
        groups = [rng.permutation(rows) for rows in (self.pool.synthetic, self.members)]
        for label in range(len(self.real.classes)):
            own = [rows[labels[rows] == label] for rows in groups]
            by_class.append(np.stack([rows[: min(map(len, own))] for rows in own]))
        synthetic, members = rng.permutation(np.hstack(by_class), axis=1)
        return synthetic, members

    def scans(self, rows: Array) -> ScanMatrix:
        """The voxels of some of the pool's rows: all real, or all synthetic."""
        source, first = (self.real.scans, 0) if rows[0] < len(self.real) else (self.synthetic, len(self.real))
        return ScanMatrix(source.matrix, source.threads, source.rows[rows - first])

    def map_whole(self, function: Callable[[Array], Array], rows: Array) -> Array:
        """`function` of each of these `scans` as a user would see it."""
        if not self.whole:
            return np.stack(list(self.scans(rows).map_rows(function)))
        real, enlargement = self.whole
        if rows[0] < len(real):
            return np.stack(list(real.where_measured(real.scans).subset(rows).map_rows(function)))

        def enlarged(points: Array) -> Array:
            return function(real.where_measured(ScanMatrix(enlargement.images(points[None]))).take([0])[0])

        return np.stack(list(self.scans(rows).map_rows(enlarged)))


def draws_of(
    cohort_model: CohortModel, counts: Array, rng: np.random.Generator, like: ScanMatrix
) -> tuple[ScanMatrix, Array]:
    """So many synthetic scans of each class, held as those of `like` are; and their labels."""
    request = Request(dict(zip(cohort_model.classes, counts.tolist(), strict=True)))
    matrix = Sampler(cohort_model, int(rng.integers(2**31)), None, request).matrix(like.threads, like.allocate)
    return ScanMatrix(matrix, like.threads), np.repeat(np.arange(len(counts)), counts)


@dataclass(frozen=True)
class Refitter:
    """Fits the run's model again to some of the real scans, and draws from the result."""

    config: ModelConfig

    @property
    def most_components(self) -> int | None:
        """The highest L worth trying, or None if every L is."""
        return model_class(self.config.model).most_components

    def for_audit(self, cohort_model: CohortModel) -> "Refitter":
        """The refitter whose models reveal as much as `cohort_model`, the one that is published."""
        return self.with_components(cohort_model.n_components) if cohort_model.model.audit_holds_components else self

    def with_components(self, n_components: int | str) -> "Refitter":
        """This refitter at another L."""
        return replace(self, config=replace(self.config, n_components=n_components))

    def draw(
        self, training: TrainingSet, counts: Array, rng: np.random.Generator
    ) -> tuple[ScanMatrix, Array, CohortModel]:
        """Synthetic scans, their labels, and the model that drew them."""
        cohort_model = fit_cohort_model(training, self.config.within(len(training)))
        return *draws_of(cohort_model, counts, rng, training.scans), cohort_model

    def pool(self, real: TrainingSet, rows: Array, counts: Array, rng: np.random.Generator) -> GramPool:
        """All of `real`, and synthetic scans from a model fitted to its `rows`."""
        gram = real.scans.gram  # Computed first, so that the subset shares it.
        training, config = real.subset(rows), self.config.within(len(rows))
        labels = np.repeat(np.arange(len(counts)), counts)
        weights = None if real.covariates else model_class(config.model).draw_weights(training, config, labels, rng)
        if weights is None:
            return GramPool.from_voxels(real, *self.draw(training, counts, rng)[:2])
        # The images are `weights @ scans`, but for clipping, so their inner products follow from the Gram matrix.
        cross = weights @ gram[rows]
        return GramPool.of(real, cross, cross[:, rows] @ weights.T, labels)
