"""A fitted model of a cohort, whichever kind it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.limits import Limits
from bids_brainsim.models.calibrated.model import CalibratedModel, fit_calibrated
from bids_brainsim.models.codec import digest_of, encode
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import Column
from bids_brainsim.models.covariates.conditioning import Conditioning, condition
from bids_brainsim.models.paper.model import fit_paper_model
from bids_brainsim.models.paper.selection import ComponentChoice
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.progress import log


class ImageModel(Protocol):
    @property
    def mean(self) -> Array:
        """(voxels,)."""

    @property
    def eigenbrains(self) -> Array:
        """(L, voxels)."""

    def draw(self, labels: Array, streams: Sequence[np.random.Generator], shifts: Array | None) -> Array:
        """One batch, (draws, voxels). Each image depends only on its class, its stream and what `shifts` adds to it."""


@dataclass(frozen=True, eq=False)
class CohortModel:
    """Everything needed to draw subjects. It holds summaries of the cohort, and no row of it."""

    config: ModelConfig
    classes: tuple[str, ...]
    class_sizes: tuple[int, ...]
    geometry: Geometry
    nonnegative: bool
    model: ImageModel
    choice: ComponentChoice
    conditioning: Conditioning | None

    @property
    def n_components(self) -> int:
        return self.choice.n_components

    @property
    def n_voxels(self) -> int:
        return len(self.model.mean)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.classes, self.class_sizes, strict=True))

    @property
    def shares(self) -> Array:
        return np.array(self.class_sizes) / sum(self.class_sizes)

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.conditioning.distribution.columns if self.conditioning else ()

    @cached_property
    def digest(self) -> str:
        """Identifies the fitted values."""
        return digest_of(*encode((self.classes, self.geometry, self.nonnegative, self.model, self.conditioning)))


def fit_cohort_model(training: TrainingSet, config: ModelConfig) -> CohortModel:
    conditioning, adjusted = condition(training, training.covariates) if training.covariates else (None, training)
    model: ImageModel
    if config.is_paper_model:
        model, choice = fit_paper_model(adjusted, config)
    else:
        model, choice = fit_calibrated(adjusted, config, Limits.of(training))
    cohort = (training.classes, tuple(training.class_sizes.tolist()), training.geometry, training.nonnegative)
    return CohortModel(config, *cohort, model, choice, conditioning)


def warn_if_alike(cohort_model: CohortModel) -> None:
    model = cohort_model.model
    if isinstance(model, CalibratedModel) and len(model.offsets) > 1 and not model.offsets.any():
        log.warning("The classes do not differ beyond chance in these scans, so their synthetic means are the same.")
