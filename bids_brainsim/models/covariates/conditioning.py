"""The covariates' effects on the images: taken out of real scans, and put into synthetic ones."""

from dataclasses import dataclass, replace

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import CovariateTable, own_contrasts
from bids_brainsim.models.covariates.distribution import CovariateDistribution
from bids_brainsim.models.covariates.top_coding import top_coded_table
from bids_brainsim.models.effects import EffectEstimator
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.batches import padded_product
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.state import stored


@dataclass(frozen=True, eq=False)
class Conditioning:
    """`effects` is (regressors, voxels), and `centres` (classes, regressors) holds each class's mean covariates."""

    distribution: CovariateDistribution = stored("distribution")
    centres: Array = stored("centres", "classes regressors")
    effects: Array = stored("effects", "regressors voxels")

    def dimensions(self) -> dict[str, int]:
        return {"regressors": sum(column.n_regressors for column in self.distribution.columns)}

    @property
    def without_effect(self) -> list[str]:
        """The covariates for which the scans gave no evidence."""
        columns = self.distribution.columns
        ends = np.cumsum([column.n_regressors for column in columns])
        return [one.name for one, own in zip(columns, np.split(self.effects, ends[:-1]), strict=True) if not own.any()]

    def shifts(self, labels: Array, values: Array) -> Array:
        """What a batch's covariates add to the images of their classes. A gap adds nothing."""
        coded = np.hstack(CovariateTable(self.distribution.columns, values).coded())
        return padded_product(np.nan_to_num(coded - self.centres[labels]), self.effects)


def condition(training: TrainingSet, table: CovariateTable) -> tuple[Conditioning, TrainingSet]:
    """The fitted effects, and the scans as they would be with their class's mean covariates."""
    blocks = top_coded_table(table, training.labels, training.people).filled(training.indicators)
    estimate, n_classes = EffectEstimator(training), len(training.classes)
    contrasts = own_contrasts(blocks, training.indicators)
    designs = [block @ own for block, own in zip(blocks, contrasts, strict=True)]

    def effect(number: int) -> Array:
        if not designs[number].size:
            return np.zeros((len(contrasts[number]), training.scans.n_voxels), np.float32)
        others = np.hstack([training.indicators, *designs[:number], *designs[number + 1 :]])
        return contrasts[number].astype(np.float32) @ estimate(designs[number], others).coefficients

    effects = np.vstack([effect(number) for number in range(len(blocks))]) * (training.scans.sd > 0)
    centres = mean_weights(training.labels, n_classes) @ np.hstack(blocks)
    within = (np.hstack(blocks) - centres[training.labels]).astype(np.float32)
    distribution = CovariateDistribution.fit(table, training.classes, training.labels, training.people)
    conditioning = Conditioning(distribution, centres, effects)
    if not effects.any():
        return conditioning, training
    scans = training.scans.adjusted(lambda block, rows, voxels: block - within[rows] @ effects[:, voxels])
    return conditioning, replace(training, scans=scans)
