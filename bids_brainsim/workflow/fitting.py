"""The step that fits the model."""

from dataclasses import dataclass

from bids_brainsim.arrays import Array
from bids_brainsim.dataset.preparation import checked_mask
from bids_brainsim.images.matrix import stack
from bids_brainsim.images.survey import geometry_of
from bids_brainsim.model.copies import CopyGuard
from bids_brainsim.model.population import Population, fit_population
from bids_brainsim.model.training import Training
from bids_brainsim.progress import log
from bids_brainsim.workflow.keys import key_of
from bids_brainsim.workflow.reading import Plan, Prepared
from bids_brainsim.workflow.run import Run


@dataclass(frozen=True, eq=False)
class Fitted:
    population: Population
    guard: CopyGuard | None


def fit(run: Run, plan: Plan, prepared: list[Prepared]) -> Fitted:
    selection, recipe = plan.selection, run.settings.recipe
    mask = checked_mask(selection, [part.survey for part in prepared])
    by_row = {row: key for part in prepared for row, key in part.keys.items()}
    keys = [by_row[row] for row in sorted(by_row)]

    def compute() -> Fitted:
        log.info("Fitting the %s model to %d scans of %d voxels.", recipe.model, len(keys), mask.sum())
        training = _training(run, plan, keys, mask)
        population = fit_population(training, recipe)
        population.digest  # noqa: B018  Computed once here, not by every chunk.
        return Fitted(population, CopyGuard.of(training))

    who = [(item.scan.subject, item.scan.label) for item in selection.readable]
    return run.once(key_of("fit", keys, who, mask, selection.grid.key(), recipe), "fitted model", compute)


def _training(run: Run, plan: Plan, keys: list[str], mask: Array) -> Training:
    selection, spill = plan.selection, run.scratch if plan.budget.on_disk else None
    scans, nonnegative = stack(lambda row: run.volumes.take(keys[row]), len(keys), mask, run.settings.nprocs, spill)
    labels, people = zip(*((item.scan.label, item.scan.subject) for item in selection.readable), strict=True)
    return Training.of(scans, labels, people, geometry_of(mask, selection.grid), nonnegative)
