"""Writing a simulator's subjects as a BIDS derivatives dataset, and its report."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bids_brainsim.budget import StoragePlan
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import CannotCreateError, DataError, UsageError
from bids_brainsim.evaluation.maps import report_maps_of
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.io.bids.classes import unused_class_column
from bids_brainsim.io.bids.image_type import UNKNOWN_SUFFIX, ImageType
from bids_brainsim.io.derivatives import staging
from bids_brainsim.io.derivatives.dataset import Derivatives, read_user_description, require_writable
from bids_brainsim.io.derivatives.study import StudyDerivatives
from bids_brainsim.io.files import atomic_write, nearest_existing, write_json
from bids_brainsim.io.model_file.archive import SavedModel
from bids_brainsim.io.work_folder import key_of
from bids_brainsim.numerics.batches import Batch
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import log, track
from bids_brainsim.report.documents import report_page, write_documents
from bids_brainsim.report.headcount import headcounts
from bids_brainsim.report.notes import notes_on
from bids_brainsim.report.run_info import RunInfo
from bids_brainsim.report.wording import INTERNAL_MARK, contents_of
from bids_brainsim.settings import Destination, Effect, Lesion, Order, StrPath, build, require_public
from bids_brainsim.simulator import BrainSimulator
from bids_brainsim.stopping import raise_if_stopped

# An internal report has its mark within this many bytes of its start.
_HEAD_BYTES = 256


@dataclass(frozen=True)
class SyntheticDataset:
    """A published dataset. It can stand for its folder as a path, and printing it gives a summary.

    Attributes
    ----------
    output_dir : Path
        The dataset's folder.
    counts : dict
        The number of subjects in each class. Someone with visits counts once, as for `n_subjects`.
    model : str
        The model that drew them.
    n_components : int
        Its L.
    seed : int
        The seed, given or drawn.
    evaluation : Evaluation or None
        The audit, unless the dataset has none.
    report, saved_model, internal_report : Path or None
        Where these were written.
    contents : str
        Its subjects and scans, in words.
    """

    output_dir: Path
    counts: Mapping[str, int]
    model: str
    n_components: int
    seed: int
    evaluation: Evaluation | None
    report: Path | None
    saved_model: Path | None
    internal_report: Path | None = None
    contents: str = ""

    def __fspath__(self) -> str:
        return str(self.output_dir)

    def __str__(self) -> str:
        places = {"Output": self.output_dir, "Report": self.report, "Saved model": self.saved_model}
        places["Internal report, not for sharing"] = self.internal_report
        lines = [
            f"Wrote {self.contents}",
            f"Model {self.model}, L = {self.n_components}, seed {self.seed}",
            *([str(self.evaluation)] if self.evaluation else []),
            *(f"{label}: {path}" for label, path in places.items() if path),
        ]
        return "\n".join(lines)


@fill_doc
def write_derivatives(
    simulator: BrainSimulator,
    output_dir: StrPath,
    *,
    n_subjects: int | Mapping[Any, int] | None = None,
    design: Any = None,
    null: bool = False,
    null_from: Any = None,
    effect: Iterable[Effect] | None = None,
    lesion: Lesion | Iterable[Lesion] | None = None,
    lesion_mm: tuple[float, float] | None = None,
    lesion_rate: float | None = None,
    lesion_map: Any = None,
    seed: int | None = None,
    report: bool = True,
    max_membership_auc: float | None = None,
    save_model: StrPath | None = None,
    dataset_description: StrPath | None = None,
    overwrite: bool = False,
) -> SyntheticDataset:
    """Draw subjects and write them as a BIDS derivatives dataset, which appears only once it is whole.

    Images go to disk batch by batch, so any number of them fits in memory.

    Parameters
    ----------
    seed : int, optional
        By default the simulator's ``seed_``.
    report : bool, default True
        Write docs/report.html. Call `audit` first, or it has no figures.

    Returns
    -------
    SyntheticDataset
        What was written, and where.
    """
    options = locals()
    destination = build(Destination, options)
    with claimed(destination):
        return DatasetWriter(simulator, build(Order, options), destination).publish()


@fill_doc
def write_report(simulator: BrainSimulator, path: StrPath, *, internal: bool = False) -> Path:
    """Write the report alone: one HTML page that needs nothing else. Call `audit` first, or it has no figures.

    Parameters
    ----------
    path : path
        The .html file to write or replace.
    internal : bool, default False
        Write the page for the data's owner, with real averages and regional tables. It needs `audit`, may not lie in
        a synthetic dataset, and replaces only another such page.

    Returns
    -------
    Path
        That file.
    """
    if internal:
        if not (simulator.report_maps_ and simulator.report_maps_.real):
            raise UsageError("An internal report shows the real scans. Call audit(simulator, cohort) first.")
        _require_place_for_internal(Path(path))
    return _write_page(simulator, Order(), {}, Path(path), internal)


def write_internal_report(simulator: BrainSimulator, order: Order, destination: Destination) -> None:
    """The owner's page of a job that has `claimed` its destination."""
    assert destination.internal_report is not None
    given = read_user_description(path) if (path := destination.dataset_description) else {}
    log.info("Wrote the internal report: %s", _write_page(simulator, order, given, destination.internal_report, True))


def _write_page(simulator: BrainSimulator, order: Order, given: Mapping[str, Any], path: Path, internal: bool) -> Path:
    page = report_page(_run_info(simulator, _dataset(simulator, order), given, True, internal), internal)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))
    return path


class DatasetWriter:
    """Builds a dataset in OUTPUT_DIR's hidden staging folder. A model that is refused leaves no image on disk."""

    def __init__(self, simulator: BrainSimulator, order: Order, destination: Destination) -> None:
        self.simulator, self.destination = simulator, destination
        require_public(order.maps)
        # A saved model must give these very images, and cannot draw one again.
        dataset, model = _dataset(simulator, order, redraws=not destination.save_model), simulator.cohort_model_
        _require_privacy(simulator.published_evaluation, destination.max_membership_auc)
        require_writable(dataset.kind.class_column, model.classes, model.columns)
        self._given = read_user_description(path) if (path := destination.dataset_description) else {}
        self.dataset = replace(dataset, root=staging.staging_folder(destination.output_dir, key_of(dataset.identity)))

    def begin(self) -> Path:
        """Open the staging folder, keeping the subjects that an earlier try finished."""
        output, dataset = self.destination.output_dir, self.dataset
        StoragePlan(dataset.subject_bytes).require_output_space(output, dataset.sampler.request.total)
        staging.begin(output, dataset.root.name)
        return dataset.root

    def write_subjects(self, chunk: int = 0, n_chunks: int = 1) -> list[Path]:
        """Draw one of several shares of the subjects, but for those already written. Returns the new sidecars."""
        dataset = self.dataset

        def write(batch: Batch) -> range:
            dataset.write_batch(batch)
            return batch.draws

        share = {batch: dataset.sidecars(batch) for batch in islice(dataset.batches(), chunk, None, n_chunks)}
        due = [batch for batch, sidecars in share.items() if not all(map(Path.exists, sidecars))]
        # Closing waits for the threads, so that none writes while a failed run is cleaned up.
        with closing(thread_map(write, due, self.simulator.threads)) as written:
            for _ in track(chain.from_iterable(written), "Writing subjects", sum(len(one.draws) for one in due)):
                raise_if_stopped()
        return [sidecar for batch in due for sidecar in share[batch]]

    def publish(self) -> SyntheticDataset:
        """Write whatever is missing, and move the dataset into place."""
        simulator, dataset, destination = self.simulator, self.dataset, self.destination
        with _saving(simulator, destination.save_model):
            self.begin()
            self.write_subjects()
            dataset.write_tables()
            dataset.write_truth()
            dataset.write_lesions()
            run_info = _run_info(simulator, dataset, self._given, destination.report)
            write_documents(dataset.root, run_info)
            (dataset.root / "code").mkdir()
            write_json(dataset.root / "code/settings.json", self._recorded_options() | dataset.settings())
            raise_if_stopped()
            description = dataset.description(self._given)
            staging.publish(destination.output_dir, dataset.root.name, description, destination.overwrite)
        return SyntheticDataset(
            destination.output_dir,
            dataset.sampler.request.counts,
            simulator.cohort_model_.config.model,
            simulator.n_components_,
            dataset.sampler.seed,
            run_info.evaluation if run_info.was_evaluated or run_info.evaluation.guarantee else None,
            destination.output_dir / "docs/report.html" if destination.report else None,
            destination.save_model,
            destination.internal_report,
            contents_of(run_info),
        )

    def _recorded_options(self) -> dict[str, Any]:
        """An allow-list, with no path or id."""
        level = "none" if not self.destination.report else "full" if self.simulator.evaluation_.experiments else "quick"
        gate, seed = self.destination.max_membership_auc, self.dataset.sampler.seed
        return {**self.simulator.options_, "seed": seed, "evaluate": level, "max_membership_auc": gate}


@contextmanager
def claimed(destination: Destination, resumable: bool = False) -> Iterator[None]:
    """Hold OUTPUT_DIR, once it is clear that the model and the internal report can be written too."""
    if destination.internal_report:
        _require_place_for_internal(destination.internal_report)
    if path := destination.save_model:
        _require_folder_for(path, "--save-model")
        if os.path.lexists(path):
            try:
                SavedModel.read(path)
            except ValueError:
                raise CannotCreateError(f"{path} exists, and is not a saved model. Choose another name.") from None
            if not destination.overwrite:
                raise CannotCreateError(f"{path} holds an earlier model. Pass --overwrite, or choose another name.")
    with staging.claimed(destination.output_dir, destination.overwrite, resumable):
        yield


def _require_folder_for(path: Path, option: str) -> None:
    folder = nearest_existing(path.parent)
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise CannotCreateError(f"Cannot write {path}. Give {option} a file in a writable folder.")


def _require_place_for_internal(path: Path) -> None:
    _require_folder_for(path, "--internal-report")
    if dataset := staging.enclosing_output(path):
        raise UsageError(f"The internal report shows real scans, so it may not lie in {dataset}. Put it elsewhere.")
    if os.path.lexists(path) and not _is_internal_report(path):
        raise CannotCreateError(f"{path} exists, and is not an internal report. Choose another name.")


def _is_internal_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'<meta name="generator" content="{INTERNAL_MARK}">'.encode() in file.read(_HEAD_BYTES)


@contextmanager
def _saving(simulator: BrainSimulator, path: Path | None) -> Iterator[None]:
    """Write the model now, and give it its name only if publishing succeeds."""
    if path is None:
        yield
        return
    pending = path.with_name(f".{path.name}.pending")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        simulator.save(pending)
        yield
        pending.replace(path)
    finally:
        pending.unlink(missing_ok=True)


def _require_privacy(evaluation: Evaluation, highest: float | None) -> None:
    if highest is None:
        return
    found = evaluation.membership_auc
    remedy = (
        "To share the images, fit with --epsilon in place of --max-membership-auc; it models one tracer, without "
        "visits. To use them under the source's own terms, leave --max-membership-auc out."
    )
    if found is None:
        raise DataError(
            "Nothing was published, as --max-membership-auc needs a figure that was not measured. "
            f"{evaluation.reason} {remedy}"
        )
    if found > highest and evaluation.guarantee:
        raise DataError(
            f"Nothing was published: {evaluation.guarantee} allows a membership AUC of {found:.3f}, above "
            f"--max-membership-auc {highest:g}. Lower --epsilon, or leave --max-membership-auc out."
        )
    if found > highest:
        raise DataError(
            f"Nothing was published: the membership AUC is {found:.3f}, above --max-membership-auc {highest:g}. "
            f"Any faithful average of a cohort reveals its members. {remedy}"
        )
    if evaluation.outdated:
        raise DataError(
            "Nothing was published: an earlier release audited this model, with an attack that understates its "
            f"membership AUC. Fit it again to measure that. {remedy}"
        )


def _dataset(simulator: BrainSimulator, order: Order, redraws: bool = True) -> Derivatives:
    """The dataset that an order asks for, with no folder yet."""
    datasets = []
    for number, tracer in enumerate(simulator.tracers_):
        if tracer.format.grid is None:
            raise DataError(
                "The model was fitted to an array, so it has no grid. Fit it to images, or use its `sample`."
            )
        sampler = simulator.sampler(order, number)
        # Images that did not come from `load_cohort` do not say what they are.
        class_column = unused_class_column(column.name for column in sampler.cohort_model.columns)
        kind = tracer.saved.image_type or ImageType(
            UNKNOWN_SUFFIX, "anat", {}, {}, "unknown", "arbitrary", class_column
        )
        kind = replace(kind, entities={"trc": tracer.name} | kind.entities) if tracer.name else kind
        datasets.append(
            Derivatives(Path(), kind, tracer.format.grid, sampler if redraws else replace(sampler, attempts=1))
        )
    first, *others = datasets
    if simulator.study_ is None:
        return first
    return StudyDerivatives(
        first.root, first.kind, first.grid, first.sampler, study=simulator.study_, others=tuple(others)
    )


def _run_info(
    simulator: BrainSimulator,
    dataset: Derivatives,
    description: Mapping[str, Any],
    report: bool,
    internal: bool = False,
) -> RunInfo:
    evaluation, audited = simulator.evaluation_ if internal else simulator.published_evaluation, simulator.report_maps_
    infos, counts = [], headcounts(dataset.people) if isinstance(dataset, StudyDerivatives) else [None]
    for number, own in enumerate(dataset.tracers if isinstance(dataset, StudyDerivatives) else [dataset]):
        name, sampler = simulator.tracers_[number].name, own.sampler
        maps = audited and audited.further_tracers.get(name, audited) if report else None
        if report and maps is None:
            maps = report_maps_of(simulator.sampler(Order(seed=sampler.seed), number), None, simulator.threads)
        info = RunInfo(
            dataset.description(description)["Name"],
            own.kind,
            own.grid,
            sampler.cohort_model,
            sampler.request.counts,
            sampler.seed,
            notes_on(sampler, simulator.study_, simulator.options_["from_model"]),
            evaluation.further_tracers.get(name, evaluation),
            maps,
            tuple(simulator.study_.dropped(number)) if simulator.study_ else (),
            name,
            bool(simulator.study_ and simulator.study_.follow_up),
            counts[number],
        )
        infos.append(info)
    return replace(infos[0], further=tuple(infos[1:]))
