"""The step that fits the model."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from bids_brainsim.arrays import Array
from bids_brainsim.io.bids.preparation import checked_mask
from bids_brainsim.io.nifti.matrix import stack
from bids_brainsim.io.nifti.survey import geometry_of
from bids_brainsim.models.fitted import CohortModel, fit_cohort_model
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.progress import log
from bids_brainsim.sampling.guard import CopyGuard
from bids_brainsim.workflow.budget import fitting_threads
from bids_brainsim.workflow.keys import key_of
from bids_brainsim.workflow.reading import Plan, Prepared
from bids_brainsim.workflow.run import Run

# The matrix is too large to hand from node to node. The nodes that need it all run in the submitting process.
_COHORTS: WeakKeyDictionary[Run, TrainingSet] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Source:
    """Where each scan's prepared volume is stored, and the flat mask of voxels to model."""

    keys: list[str]
    mask: Array


@dataclass(frozen=True, eq=False)
class Fitted:
    """`key` identifies the data and options that the population was fitted with."""

    cohort_model: CohortModel
    guard: CopyGuard
    source: Source
    key: str


def fit(run: Run, plan: Plan, prepared: list[Prepared]) -> Fitted:
    selection, config = plan.selection, run.settings.config
    by_row = {row: key for part in prepared for row, key in part.keys.items()}
    source = Source([by_row[row] for row in sorted(by_row)], checked_mask(selection, [one.survey for one in prepared]))
    who = [(item.scan.subject, item.scan.label) for item in selection.readable]
    key = key_of("fit", source.keys, who, source.mask, selection.grid.key(), selection.covariates, config)

    def compute() -> Fitted:
        log.info("Fitting the %s model to %d scans of %d voxels.", config.model, len(who), source.mask.sum())
        training = real_cohort(run, plan, source)
        cohort_model = fit_cohort_model(training, config)
        cohort_model.digest  # noqa: B018  Computed once here, not by every chunk.
        return Fitted(cohort_model, CopyGuard.of(training), source, key)

    fitted = run.once(key, "fitted model", compute)
    for warning in fitted.cohort_model.warnings():
        log.warning("%s", warning)
    return fitted


def real_cohort(run: Run, plan: Plan, source: Source) -> TrainingSet:
    """The cohort's matrix, built on first use."""
    if run not in _COHORTS:
        selection, keys, spill = plan.selection, source.keys, run.scratch if plan.budget.on_disk else None
        threads = fitting_threads(run.settings, len(keys), selection.grid.n_voxels)
        geometry = geometry_of(source.mask, selection.grid)
        scans, nonnegative = stack(lambda row: run.volumes.take(keys[row]), len(keys), source.mask, threads, spill)
        labels, people = zip(*((item.scan.label, item.scan.subject) for item in selection.readable), strict=True)
        _COHORTS[run] = TrainingSet.of(scans, labels, people, geometry, nonnegative, selection.covariates)
    return _COHORTS[run]


def release_cohort(run: Run) -> None:
    _COHORTS.pop(run, None)
