"""Keeping a model, and the step that starts a run from one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from bids_brainsim.api.saved import SavedModel
from bids_brainsim.dataset.classes import unused_class_column
from bids_brainsim.dataset.kind import UNKNOWN_SUFFIX, Kind
from bids_brainsim.errors import CannotCreateError, DataError, UsageError
from bids_brainsim.evaluation.portrait import portray
from bids_brainsim.files import nearest_existing
from bids_brainsim.model.population import Population
from bids_brainsim.model.sampling import Sampler
from bids_brainsim.progress import log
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
    path, population, brief = settings.save_model, approved.population, approved.brief
    if path is None:
        yield
        return
    saved = SavedModel(population, list(population.classes), brief.grid, kind=brief.kind)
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
    population = saved.population
    if saved.grid is None:
        raise DataError(f"{path} was fitted to an array, so it has no grid. Fit it to images, or draw in Python.")
    if settings.evaluate == "full" and not saved.evaluation.experiments:
        raise UsageError(f"--evaluate full needs the real scans, and {path} was saved without it. Leave it out.")
    log.info("Loaded a %s model of %d scans: %s.", population.recipe.model, sum(population.class_sizes), saved.grid)
    budget = Budget(4 * population.n_voxels, on_disk=False)
    kind = saved.kind or _unknown_kind(population)
    brief = brief_for(settings, kind, saved.grid, population.sizes, population.columns, budget)
    require_privacy(saved.evaluation, settings.max_membership_auc)
    portrait = (
        None if settings.evaluate == "none" else portray(Sampler(population, settings.seed), None, settings.nprocs)
    )
    return Approved(brief, population, None, saved.evaluation, portrait)


def _unknown_kind(population: Population) -> Kind:
    """Python is given images that are already normalized, and is not told what they are."""
    class_column = unused_class_column(column.name for column in population.columns)
    return Kind(UNKNOWN_SUFFIX, "anat", {}, {}, "unknown", "arbitrary", class_column)
