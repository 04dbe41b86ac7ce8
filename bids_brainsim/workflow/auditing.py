"""The step that evaluates the model, before anything is written."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bids_brainsim.errors import DataError
from bids_brainsim.evaluation.audit.holdout import audit
from bids_brainsim.evaluation.comparison import Refitter
from bids_brainsim.evaluation.maps import ReportMaps, report_maps_of
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.io.nifti.matrix import DiskMatrix
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.sampling.guard import CopyGuard
from bids_brainsim.sampling.sampler import Sampler, in_memory
from bids_brainsim.workflow.brief import Brief
from bids_brainsim.workflow.fitting import Fitted, real_cohort, release_cohort
from bids_brainsim.workflow.keys import key_of
from bids_brainsim.workflow.reading import Plan
from bids_brainsim.workflow.run import Run


@dataclass(frozen=True, eq=False)
class Approved:
    """A model that may be drawn from, with the evidence on it. One from a file has no guard."""

    brief: Brief
    cohort_model: CohortModel
    guard: CopyGuard | None
    evaluation: Evaluation
    report_maps: ReportMaps | None


def evaluate(run: Run, plan: Plan, fitted: Fitted) -> Approved:
    settings = run.settings
    evaluation, report_maps = Evaluation(reason="The run had --evaluate none."), None
    if settings.evaluate != "none":
        key = key_of("evaluation", fitted.key, settings.evaluate, settings.seed)
        evaluation, report_maps = run.once(key, "evaluation", partial(_gather, run, plan, fitted))
    release_cohort(run)
    require_privacy(evaluation, settings.max_membership_auc)
    assert plan.brief is not None
    return Approved(plan.brief, fitted.cohort_model, fitted.guard, evaluation, report_maps)


def _gather(run: Run, plan: Plan, fitted: Fitted) -> tuple[Evaluation, ReportMaps]:
    settings, cohort_model = run.settings, fitted.cohort_model
    real, rng = real_cohort(run, plan, fitted.source), np.random.default_rng(settings.seed)
    generator = Refitter(
        cohort_model.config, partial(DiskMatrix, folder=run.scratch) if plan.budget.on_disk else in_memory
    )
    evaluation = audit(real, generator.for_audit(cohort_model), rng)
    report_maps = report_maps_of(Sampler(cohort_model, settings.seed, fitted.guard), real, settings.nprocs)
    if settings.evaluate == "quick":
        return evaluation, report_maps
    from bids_brainsim.evaluation.paper.experiments import Experiments

    experiments = Experiments(real, generator, cohort_model.n_components, rng)
    return replace(evaluation, experiments=experiments.run()), replace(report_maps, t_maps=experiments.t_maps)


def require_privacy(evaluation: Evaluation, highest: float | None) -> None:
    found = evaluation.membership_auc
    if highest is not None and found is None:
        raise DataError(
            f"Nothing was published, as --max-membership-auc needs a figure that was not measured. {evaluation.reason}"
        )
    if highest is not None and found is not None and found > highest:
        raise DataError(
            f"Nothing was published: the membership AUC is {found:.3f}, above --max-membership-auc {highest:g}. "
            "Use the default model, fewer components or more people."
        )
