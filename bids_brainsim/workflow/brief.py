"""What the user ordered, checked against the cohort before any long work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bids_brainsim.io.bids.covariates import read_design
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.derivatives.dataset import read_user_description, require_writable
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.sources import read_effect_map
from bids_brainsim.io.tables.reading import clean
from bids_brainsim.models.covariates.columns import Column
from bids_brainsim.sampling.request import PlantedEffect, Request
from bids_brainsim.workflow.budget import Budget, require_output_space
from bids_brainsim.workflow.settings import Settings


@dataclass(frozen=True, eq=False)
class Brief:
    """The request's effect maps cover the whole grid. `description` is the user's part of the dataset's."""

    kind: ImageType
    grid: Grid
    request: Request
    description: dict[str, Any]


def brief_for(
    settings: Settings, kind: ImageType, grid: Grid, sizes: Mapping[str, int], columns: Sequence[Column], budget: Budget
) -> Brief:
    require_writable(kind.class_column, sizes, columns)
    description = read_user_description(settings.dataset_description) if settings.dataset_description else {}
    design = read_design(settings.design, kind.class_column, list(sizes), columns) if settings.design else None
    effects = [
        PlantedEffect(clean(name), read_effect_map(path, grid), percent) for name, path, percent in settings.effects
    ]
    request = Request.of(sizes, settings.n_subjects, design, settings.null, effects)
    require_output_space(settings.output_dir, budget, request.total)
    return Brief(kind, grid, request, description)
