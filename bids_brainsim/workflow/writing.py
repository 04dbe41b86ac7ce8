"""The steps that write the synthetic dataset: stage, synthesize and publish."""

from dataclasses import replace
from itertools import chain, islice

from bids_brainsim.io.derivatives import staging
from bids_brainsim.io.derivatives.dataset import Derivatives
from bids_brainsim.io.text import write_json
from bids_brainsim.numerics.batches import Batch, batches
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import track
from bids_brainsim.report.documents import write_documents
from bids_brainsim.report.notes import notes_on
from bids_brainsim.report.run_info import RunInfo
from bids_brainsim.sampling.sampler import Sampler
from bids_brainsim.workflow.auditing import Approved
from bids_brainsim.workflow.keys import key_of
from bids_brainsim.workflow.run import Run
from bids_brainsim.workflow.saving import saving_model


def stage(run: Run, approved: Approved) -> Derivatives:
    """Open the staging folder. Only an approved model gets here, so a refused one leaves no image on disk."""
    settings, brief, cohort_model = run.settings, approved.brief, approved.cohort_model
    effects = tuple(effect.within(cohort_model.geometry.mask.ravel()) for effect in brief.request.effects)
    sampler = Sampler(cohort_model, settings.seed, approved.guard, replace(brief.request, effects=effects))
    if settings.save_model:
        # The saved model must give these very images, and cannot draw one again.
        sampler = replace(sampler, attempts=1)
        sampler.require_no_copies(settings.nprocs)
    key = key_of(
        cohort_model.digest,
        cohort_model.config,
        brief.kind,
        brief.grid,
        sampler.request,
        settings.seed,
        sampler.attempts,
    )
    staging.begin(settings.output_dir, key)
    return Derivatives(staging.staging_folder(settings.output_dir, key), brief.kind, brief.grid, sampler)


def synthesize(run: Run, dataset: Derivatives, chunk: tuple[int, int]) -> int:
    """Draw and write one of several shares of the subjects, skipping those that an earlier try finished."""
    sampler = dataset.sampler

    def write(batch: Batch) -> range:
        if not all(dataset.sidecar_path(batch.name, draw).exists() for draw in batch.draws):
            for draw, values in zip(batch.draws, sampler.draw(batch), strict=True):
                dataset.write_subject(batch.name, draw, values)
        return batch.draws

    share = list(islice(batches(sampler.request.counts, sampler.cohort_model.n_voxels), chunk[0], None, chunk[1]))
    written = chain.from_iterable(thread_map(write, share, run.settings.nprocs))
    return sum(1 for _ in track(written, "Writing subjects", sum(len(batch.draws) for batch in share)))


def publish(run: Run, approved: Approved, dataset: Derivatives, written: list[int]) -> str:
    """Complete the dataset and move it into place. Returns the summary for the terminal."""
    settings, cohort_model, counts = run.settings, approved.cohort_model, dataset.sampler.request.counts
    description = dataset.description(approved.brief.description)
    dataset.write_tables()
    dataset.write_truth()
    drawn = (cohort_model, counts, settings.seed, notes_on(dataset.sampler, settings.from_model is not None))
    run_info = RunInfo(
        description["Name"], dataset.kind, dataset.grid, *drawn, approved.evaluation, approved.report_maps
    )
    write_documents(dataset.root, run_info)
    (dataset.root / "code").mkdir()
    write_json(dataset.root / "code/settings.json", settings.shareable() | dataset.settings())
    with saving_model(settings, approved):
        staging.publish(settings.output_dir, dataset.root.name, description, settings.overwrite)
    lines = [
        f"Wrote {sum(written)} synthetic subjects: " + ", ".join(f"{name} {count}" for name, count in counts.items()),
        f"Model {cohort_model.config.model}, L = {cohort_model.n_components}, seed {settings.seed}",
        run_info.was_evaluated and str(approved.evaluation),
        f"Output: {settings.output_dir}",
        approved.report_maps and f"Report: {settings.output_dir / 'docs/report.html'}",
        settings.save_model and f"Saved model: {settings.save_model}",
    ]
    return "\n".join(line for line in lines if line)
