"""Taking the covariates' effects out of real scans, and putting them into synthetic ones."""

from dataclasses import dataclass, replace

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.covariates.distribution import CovariateDistribution
from bids_brainsim.models.effects.shrinkage import shrunk_effects
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.bands import Bands
from bids_brainsim.numerics.batches import padded_product
from bids_brainsim.numerics.matrix import mean_weights


@dataclass(frozen=True, eq=False)
class Conditioning:
    """`effects` is (regressors, voxels), and `centres` (classes, regressors) holds each class's mean covariates."""

    distribution: CovariateDistribution
    centres: Array
    effects: Array

    @property
    def without_effect(self) -> list[str]:
        """The covariates for which the scans gave no evidence."""
        columns = self.distribution.columns
        ends = np.cumsum([column.coded(np.zeros(1)).shape[1] for column in columns])
        return [one.name for one, own in zip(columns, np.split(self.effects, ends[:-1]), strict=True) if not own.any()]

    def shifts(self, labels: Array, values: Array) -> Array:
        """What a batch's covariates add to the images of their classes."""
        coded = np.hstack(CovariateTable(self.distribution.columns, values).coded())
        return padded_product(coded - self.centres[labels], self.effects)


def condition(training: TrainingSet, table: CovariateTable) -> tuple[Conditioning, TrainingSet]:
    """The fitted effects, and the scans as they would be with their class's mean covariates."""
    blocks, bands, n_classes = table.coded(), Bands(training.geometry), len(training.classes)

    def effect(number: int) -> Array:
        others = np.hstack([training.indicators, *blocks[:number], *blocks[number + 1 :]])
        return shrunk_effects(training, blocks[number], others, bands)

    effects = np.vstack([effect(number) for number in range(len(blocks))]) * (training.scans.sd > 0)
    centres = mean_weights(training.labels, n_classes) @ np.hstack(blocks)
    within = (np.hstack(blocks) - centres[training.labels]).astype(np.float32)
    conditioning = Conditioning(CovariateDistribution.fit(table, training.labels, n_classes), centres, effects)
    if not effects.any():
        return conditioning, training
    scans = training.scans.adjusted(lambda block, rows, voxels: block - within[rows] @ effects[:, voxels])
    return conditioning, replace(training, scans=scans)
