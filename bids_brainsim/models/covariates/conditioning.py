"""The covariates' effects on the images: taken out of real scans, and put into synthetic ones."""

from dataclasses import dataclass, replace

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.covariates.distribution import CovariateDistribution
from bids_brainsim.models.covariates.selection import Selection
from bids_brainsim.models.covariates.terms import Departures, Design
from bids_brainsim.models.covariates.top_coding import top_coded_table
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.batches import padded_product
from bids_brainsim.numerics.state import stored


@dataclass(frozen=True, eq=False)
class Conditioning:
    """The common straight slopes are the `effects`, about each class's mean covariates, its `centres`.

    `departures` holds any slopes by class, and curves. Those named in `within_people` act through the change between
    visits, which a study models.
    """

    distribution: CovariateDistribution = stored("distribution")
    centres: Array = stored("centres", "classes regressors")
    effects: Array = stored("effects", "regressors voxels")
    departures: Departures | None = stored("departures", default=None)
    within_people: tuple[str, ...] = stored("within_people", "within_people", default=())

    def dimensions(self) -> dict[str, int]:
        return {"regressors": sum(column.n_regressors for column in self.distribution.columns)}

    @property
    def without_effect(self) -> list[str]:
        """The covariates for which the scans gave no evidence."""
        acting = self._names(self.effects) + self.by_class + self.curved + list(self.within_people)
        return [column.name for column in self.distribution.columns if column.name not in acting]

    @property
    def by_class(self) -> list[str]:
        """The covariates whose effects differ by class."""
        return self._names(self.departures.by_class) if self.departures else []

    @property
    def curved(self) -> list[str]:
        """The covariates whose effects are curved."""
        return self._names(self.departures.curved) if self.departures else []

    def _names(self, regressors: Array) -> list[str]:
        """The covariates whose part of the (regressors, ...) array is not all zero."""
        columns = self.distribution.columns
        ends = np.cumsum([column.n_regressors for column in columns])
        return [one.name for one, own in zip(columns, np.split(regressors, ends[:-1]), strict=True) if own.any()]

    def shifts(self, labels: Array, values: Array) -> Array:
        """What a batch's covariates add to the images of their classes. A gap adds nothing."""
        coded = np.hstack(CovariateTable(self.distribution.columns, values).coded())
        shifts = padded_product(np.nan_to_num(coded - self.centres[labels]), self.effects)
        if self.departures:
            shifts += padded_product(self.departures.terms(labels, coded), self.departures.maps)
        return shifts


def condition(training: TrainingSet, table: CovariateTable) -> tuple[Conditioning, TrainingSet]:
    """The fitted effects, and the scans without them. Each class keeps its mean image."""
    design = Design(training, top_coded_table(table, training.labels, training.people))
    selection = Selection(training, design)
    distribution = CovariateDistribution.fit(table, training.classes, training.labels, training.people)
    effects = np.zeros((design.regressors.shape[1], training.scans.n_voxels), np.float32)
    if not selection.kept:
        return Conditioning(distribution, design.centres, effects), training
    terms = [kept.term for kept in selection.kept]
    maps = np.stack([selection.map_of(kept) for kept in selection.kept])
    straight, departures = np.array([term.straight for term in terms]), None
    if straight.any():
        effects = np.hstack([term.weights for term in terms if term.straight]).astype(np.float32) @ maps[straight]
    if not straight.all():
        weights = np.concatenate([term.weights for term in terms if not term.straight], -1)
        departures = Departures(design.basis, design.basis_centres, weights, maps[~straight])
    values = np.hstack([term.values for term in terms]).astype(np.float32)
    scans = training.scans.adjusted(lambda block, rows, voxels: block - values[rows] @ maps[:, voxels])
    return Conditioning(distribution, design.centres, effects, departures), replace(training, scans=scans)
