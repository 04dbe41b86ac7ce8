"""From a cohort to the private model. On the way to the curator, no scan is changed or left out because of another."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.cohort import Cohort, CohortData, LoadedVolume, as_collection
from bids_brainsim.errors import DataError, UsageError
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.derivatives.space import is_adult_mni
from bids_brainsim.io.nifti.grid import Grid, public_grid
from bids_brainsim.io.nifti.packed import PackedVolume, stack, volume_behind
from bids_brainsim.io.nifti.sources import read_mask
from bids_brainsim.io.tables.data_frames import text_columns
from bids_brainsim.io.templates import read_template
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.private.curator import Curator, rho_of
from bids_brainsim.models.private.declarations import declared_table
from bids_brainsim.models.private.fitting import Declared, fit_private_model
from bids_brainsim.models.private.survey import Survey, SwampedError, advice_for
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.progress import log
from bids_brainsim.roster import labels_and_people
from bids_brainsim.scan_format import ScanFormat, read_images


@dataclass(frozen=True, eq=False)
class SeparateScans:
    """Scans that were each prepared by itself: `read(row)` gives one, and `kinds` has what each one's files say it is.

    The flat `mask` and `reference` are the user's. The other fields are as in `CohortData`.
    """

    grid: Grid
    read: Callable[[int], PackedVolume]
    kinds: Sequence[ImageType] = ()
    mask: Array | None = None
    reference: Array | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    spill: Path | None = None


@dataclass(frozen=True, eq=False)
class SeparateVolume:
    """A scan from `load_cohort(private=True)`."""

    scans: SeparateScans
    row: int

    def unpack(self, n_voxels: int) -> Array:
        return self.scans.read(self.row).unpack(n_voxels)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled image carries its own voxels, not the whole cohort's."""
        packed = self.scans.read(self.row)
        return PackedVolume, (packed.bits, packed.values)


def fit_privately(
    cohort: Cohort, config: ModelConfig, template: Any, mask: Any, threads: int
) -> tuple[CohortModel, Grid, ImageType | None, Mapping[str, Any]]:
    """The model, its grid, what its images are, and the options to record."""
    assert config.epsilon is not None and config.delta is not None
    rho, scans = rho_of(config.epsilon, config.delta), _separate_scans(cohort, threads)
    public = read_template(template, scans.grid, scans.mask if mask is None else read_mask(mask, scans.grid))
    real = _data(cohort, scans, public.geometry, threads, warn=not scans.kinds).training
    log.info("Fitting the private model to %d scans of %d voxels.", len(real), real.scans.n_voxels)
    curator = Curator(real, config.epsilon, config.delta, [json.dumps(astuple(kind)) for kind in scans.kinds])
    try:
        survey = Survey(curator, len(real.classes))
    except SwampedError:
        sizes = dict(zip(real.classes, real.people_per_class.tolist(), strict=True))
        raise DataError(advice_for(sizes, real.n_people, rho, config.epsilon, config.delta)) from None
    kind = _commonest_kind(survey, needs_mni=template is None) if scans.kinds else None
    reference = None if scans.reference is None else scans.reference[public.geometry.mask.ravel()]
    declared = Declared(
        real.classes,
        real.covariates.columns if real.covariates else (),
        normalized=kind is not None and kind.normalization != "none",
        reference=reference if reference is not None and reference.any() else None,
    )
    model = fit_private_model(survey, public, declared, config)
    log.info(
        "This fit spent epsilon = %g, and another would spend as much again. A saved model does not.", config.epsilon
    )
    return model, scans.grid, kind, {**scans.options, "template_given": template is not None}


def owners_data(cohort: Cohort, geometry: Geometry, threads: int) -> CohortData:
    """The real scans on a private model's voxels, for the audit."""
    return _data(cohort, _separate_scans(cohort, threads), geometry, threads, warn=False)


def _commonest_kind(survey: Survey, needs_mni: bool) -> ImageType:
    if (text := survey.curator.commonest(survey.sure_share())) is None:
        raise DataError(
            "The scans' names or sidecars disagree on what they show, and --epsilon publishes only what most share. "
            "Say what they are with --suffix, --tracer-label, --space and --normalization."
        )
    kind = ImageType(*json.loads(text))
    if needs_mni and (space := kind.entities.get("space")) and not is_adult_mni(space):
        raise UsageError(
            f"The scans are in {space} space, not in adult MNI. Pass --template with a public image in it."
        )
    return kind


def _separate_scans(cohort: Cohort, threads: int) -> SeparateScans:
    images = as_collection(cohort.images)
    if isinstance(images, np.ndarray):
        raise UsageError("The private model needs to know where voxels lie. Give it images, not an array.")
    volumes = [volume_behind(image) for image in images]
    if any(isinstance(volume, LoadedVolume) for volume in volumes):
        raise UsageError(
            "These scans were screened and filled in from one another, which epsilon does not cover. "
            "Load them with load_cohort(..., private=True)."
        )
    if all(isinstance(volume, SeparateVolume) and volume.scans is volumes[0].scans for volume in volumes):
        whole, rows = volumes[0].scans, [volume.row for volume in volumes]
        return replace(whole, read=lambda row: whole.read(rows[row]), kinds=[whole.kinds[row] for row in rows])
    grid, packed, _ = read_images(images, threads, public_grid)
    return SeparateScans(grid, packed.__getitem__)


def _data(cohort: Cohort, scans: SeparateScans, geometry: Geometry, threads: int, warn: bool) -> CohortData:
    if geometry.mask.shape != scans.grid.shape[::-1]:
        raise DataError("These scans are on another grid than the model.")
    n_scans, table = len(as_collection(cohort.images)), None
    if cohort.covariates is not None:
        cells, places = text_columns(cohort.covariates, "covariates")
        if len(places) != n_scans:
            raise DataError(f"There are {n_scans} scans, but {len(places)} rows of covariates. Give one for each.")
        table = declared_table(cells, warn)
    matrix = stack(scans.read, n_scans, geometry.mask.ravel(), threads, scans.spill)
    training = TrainingSet.of(matrix, *labels_and_people(cohort, n_scans), geometry, table)
    return CohortData(training, ScanFormat(geometry, scans.grid), np.arange(n_scans))
