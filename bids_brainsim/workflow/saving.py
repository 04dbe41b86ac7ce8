"""Keeping a model, and the step that starts a run from one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from bids_brainsim.errors import CannotCreateError, DataError, UsageError
from bids_brainsim.evaluation.maps import report_maps_of
from bids_brainsim.io.bids.classes import unused_class_column
from bids_brainsim.io.bids.image_type import UNKNOWN_SUFFIX, ImageType
from bids_brainsim.io.files import nearest_existing
from bids_brainsim.io.model_file.archive import SavedModel
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.progress import log
from bids_brainsim.sampling.sampler import Sampler
from bids_brainsim.workflow.auditing import Approved, require_privacy
from bids_brainsim.workflow.brief import brief_for
from bids_brainsim.workflow.budget import Budget
from bids_brainsim.workflow.run import Run
from bids_brainsim.workflow.settings import Settings


def require_savable(settings: Settings) -> None:
    path = settings.save_model
    if path is None:
        return
    folder = nearest_existing(path.parent)
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise CannotCreateError(f"Cannot write {path}. Give --save-model a file in a writable folder.")
    if os.path.lexists(path):
        try:
            SavedModel.read(path)
        except ValueError:
            raise CannotCreateError(f"{path} exists, and is not a saved model. Choose another name.") from None
        if not settings.overwrite:
            raise CannotCreateError(f"{path} holds an earlier model. Pass --overwrite, or choose another name.")


@contextmanager
def saving_model(settings: Settings, approved: Approved) -> Iterator[None]:
    """Write the model now, and give it its name only if publishing succeeds."""
    path, cohort_model, brief = settings.save_model, approved.cohort_model, approved.brief
    if path is None:
        yield
        return
    saved = SavedModel(cohort_model, list(cohort_model.classes), brief.grid, image_type=brief.kind)
    pending = path.with_name(f".{path.name}.pending")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        (saved if settings.evaluate == "none" else replace(saved, evaluation=approved.evaluation)).write(pending)
        yield
        pending.replace(path)
    finally:
        pending.unlink(missing_ok=True)


def restore(run: Run) -> Approved:
    """Stands in for reading, fitting and evaluating: BIDS_DIR is not touched."""
    settings, path = run.settings, run.settings.from_model
    assert path is not None
    saved = SavedModel.read(path)
    cohort_model = saved.cohort_model
    if saved.grid is None:
        raise DataError(f"{path} was fitted to an array, so it has no grid. Fit it to images, or draw in Python.")
    if settings.evaluate == "full" and not saved.evaluation.experiments:
        raise UsageError(f"--evaluate full needs the real scans, and {path} was saved without it. Leave it out.")
    log.info("Loaded a %s model of %d scans: %s.", cohort_model.config.model, sum(cohort_model.class_sizes), saved.grid)
    for warning in cohort_model.warnings():
        log.warning("%s", warning)
    budget = Budget(4 * cohort_model.n_voxels, on_disk=False)
    kind = saved.image_type or _unknown_kind(cohort_model)
    brief = brief_for(settings, kind, saved.grid, cohort_model.sizes, cohort_model.columns, budget)
    require_privacy(saved.evaluation, settings.max_membership_auc)
    report_maps = (
        None
        if settings.evaluate == "none"
        else report_maps_of(Sampler(cohort_model, settings.seed), None, settings.nprocs)
    )
    return Approved(brief, cohort_model, None, saved.evaluation, report_maps)


def _unknown_kind(cohort_model: CohortModel) -> ImageType:
    """Python is given images that are already normalized, and is not told what they are."""
    class_column = unused_class_column(column.name for column in cohort_model.columns)
    return ImageType(UNKNOWN_SUFFIX, "anat", {}, {}, "unknown", "arbitrary", class_column)
