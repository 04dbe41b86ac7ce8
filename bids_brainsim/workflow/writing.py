"""The steps that write the synthetic dataset: stage, synthesize and publish."""

from dataclasses import dataclass
from itertools import chain, islice

from bids_brainsim.dataset import staging
from bids_brainsim.dataset.derivatives import Derivatives
from bids_brainsim.dataset.text import write_json
from bids_brainsim.model.batches import Batch, batches
from bids_brainsim.model.sampling import Sampler
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import track
from bids_brainsim.report.documents import write_documents
from bids_brainsim.report.facts import Facts
from bids_brainsim.workflow.auditing import Evidence
from bids_brainsim.workflow.fitting import Fitted
from bids_brainsim.workflow.keys import key_of
from bids_brainsim.workflow.reading import Plan
from bids_brainsim.workflow.run import Run


@dataclass(frozen=True, eq=False)
class Order:
    """What to draw, and where it goes."""

    sampler: Sampler
    dataset: Derivatives


def stage(run: Run, plan: Plan, fitted: Fitted, evidence: Evidence) -> Order:
    """Open the staging folder. This waits for the `evidence`, so that a refused model leaves no image on disk."""
    settings, selection, population = run.settings, plan.selection, fitted.population
    key = key_of(population.digest, population.recipe, selection.kind, selection.grid.key(), plan.counts, settings.seed)
    staging.begin(settings.output_dir, key)
    folder = staging.staging_folder(settings.output_dir, key)
    dataset = Derivatives(folder, selection.kind, selection.grid, population, plan.counts, settings.seed)
    return Order(Sampler(population, settings.seed, fitted.guard), dataset)


def synthesize(run: Run, order: Order, chunk: tuple[int, int]) -> int:
    """Draw and write one of several shares of the subjects, skipping those that an earlier try finished."""
    dataset = order.dataset

    def write(batch: Batch) -> range:
        if not all(dataset.sidecar_path(batch.name, draw).exists() for draw in batch.draws):
            for draw, values in zip(batch.draws, order.sampler.draw(batch), strict=True):
                dataset.write_subject(batch.name, draw, values)
        return batch.draws

    share = list(islice(batches(dataset.counts, dataset.population.n_voxels), chunk[0], None, chunk[1]))
    written = chain.from_iterable(thread_map(write, share, run.settings.nprocs))
    return sum(1 for _ in track(written, "Writing subjects", sum(len(batch.draws) for batch in share)))


def publish(run: Run, plan: Plan, order: Order, evidence: Evidence, written: list[int]) -> str:
    """Complete the dataset and move it into place. Returns the summary for the terminal."""
    settings, dataset, evaluation = run.settings, order.dataset, evidence.evaluation
    population, description = dataset.population, dataset.description(plan.description)
    dataset.write_tables()
    about = (dataset.kind, dataset.grid, population, dataset.counts, settings.seed)
    write_documents(dataset.root, Facts(description["Name"], *about, (), evaluation, evidence.portrait))
    (dataset.root / "code").mkdir()
    write_json(dataset.root / "code/settings.json", {**settings.shareable(), "n_subjects": dataset.counts})
    staging.publish(settings.output_dir, dataset.root.name, description, settings.overwrite)
    classes = ", ".join(f"{name} {count}" for name, count in dataset.counts.items())
    lines = [
        f"Wrote {sum(written)} synthetic subjects: {classes}",
        f"Model {population.recipe.model}, L = {population.n_components}, seed {settings.seed}",
        *([str(evaluation)] if evaluation.figures or evidence.portrait else []),
        f"Output: {settings.output_dir}",
        *([f"Report: {settings.output_dir / 'docs/report.html'}"] if evidence.portrait else []),
    ]
    return "\n".join(lines)
