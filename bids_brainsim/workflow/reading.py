"""The steps that read the real cohort: select, prepare, and the participant level's verdicts."""

from collections import Counter
from dataclasses import dataclass

from bids_brainsim.errors import DataError, listing
from bids_brainsim.io.bids import preparation
from bids_brainsim.io.bids.preparation import Survey
from bids_brainsim.io.bids.selection import Selection
from bids_brainsim.io.bids.selection import select as select_scans
from bids_brainsim.io.nifti.packed import PackedVolume
from bids_brainsim.progress import log
from bids_brainsim.workflow.brief import Brief, brief_for
from bids_brainsim.workflow.budget import Budget, plan_storage
from bids_brainsim.workflow.keys import content_digest, key_of
from bids_brainsim.workflow.run import Run
from bids_brainsim.workflow.stores import SpoolStore


@dataclass(frozen=True, eq=False)
class Plan:
    """The scans to read and, at the group level, the subjects to make of them."""

    selection: Selection
    budget: Budget
    brief: Brief | None = None


@dataclass(frozen=True, eq=False)
class Prepared:
    """What a chunk of scans showed, and the key under which each one's volume is stored."""

    survey: Survey
    keys: dict[int, str]


def select(run: Run) -> Plan:
    settings = run.settings
    group = settings.analysis_level == "group"
    selection = select_scans(settings.query, with_classes=group)
    kind = selection.kind
    if selection.readable:
        log.info("Found %d %s scans: %s.", len(selection.readable), kind.suffix, selection.grid)
        log.info("Intensity normalization: %s.", kind.normalization)
    budget = plan_storage(settings, selection, run.scratch)
    if budget.on_disk and not settings.work_dir:
        run.volumes = SpoolStore(run.scratch)
    if not group:
        return Plan(selection, budget)
    scans = [*(item.scan for item in selection.readable), *(scan for scan, _ in selection.unusable)]
    settings.config.most_components(len(scans))
    sizes = dict(sorted(Counter(scan.label for scan in scans).items()))
    columns = selection.covariates.columns if selection.covariates else ()
    for column in columns:
        values = f"levels {listing(column.levels)}" if column.levels else f"numeric, {column.low:g} to {column.high:g}"
        log.info("Covariate %s: %s.", column.name, values)
    return Plan(selection, budget, brief_for(settings, kind, selection.grid, sizes, columns, budget))


def prepare(run: Run, plan: Plan, chunk: tuple[int, int]) -> Prepared:
    """Read and normalize one of several shares of the scans."""
    selection, keys, reused = plan.selection, {}, []
    config = key_of(selection.kind.normalization, selection.reference, selection.grid.shape)

    def volume(row: int) -> PackedVolume:
        item = selection.readable[row]
        file = item.file
        content = content_digest(file.voxel_path) if run.settings.work_dir else row
        layout = (file.dtype.str, file.offset, file.slope, file.intercept, item.weights, item.orientation.tolist())
        keys[row] = key_of(config, content, layout)
        packed = run.volumes.get(keys[row])
        if packed is None:
            run.volumes.put(keys[row], packed := preparation.prepare(item, selection))
        else:
            reused.append(row)
        return packed

    rows = range(len(selection.readable))[chunk[0] :: chunk[1]]
    survey = preparation.survey(selection, rows, volume, run.settings.nprocs)
    if reused:
        log.info("Reusing %d prepared scans from the work folder.", len(reused))
    return Prepared(survey, keys)


def give_verdicts(run: Run, plan: Plan, prepared: list[Prepared]) -> str:
    selection = plan.selection
    problems = preparation.problems_in(selection, [part.survey for part in prepared])
    verdicts = [(item.scan, problems.get(row)) for row, item in enumerate(selection.readable)]
    verdicts += selection.unusable
    for scan, problem in sorted(verdicts, key=lambda verdict: verdict[0].path):
        visit = f"sub-{scan.subject}" + (f" ses-{scan.session}" if scan.session else "")
        print(f"{visit}: unusable. {problem}" if problem else f"{visit}: ok")
    if n_bad := sum(problem is not None for _, problem in verdicts):
        raise DataError(f"{n_bad} of {len(verdicts)} scans are unusable. Mend or leave out those named above.")
    kept = f" They are kept in {run.settings.work_dir} for the group level." if run.settings.work_dir else ""
    return f"Checked and normalized {len(verdicts)} scans.{kept}"
