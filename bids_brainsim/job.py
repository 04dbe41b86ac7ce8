"""The whole job, as a sequence of the public steps, and the participant level."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from numbers import Integral
from typing import Any

from threadpoolctl import threadpool_limits

from bids_brainsim.auditing import audit
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import DataError, UsageError
from bids_brainsim.evaluation.regional.regions import Atlas
from bids_brainsim.io.atlas import read_atlas
from bids_brainsim.io.bids.finding import Scan, require_folder
from bids_brainsim.io.derivatives.dataset import read_user_description, require_writable
from bids_brainsim.io.nifti.sources import read_effect_map, read_map
from bids_brainsim.io.nifti.survey import whole_grid
from bids_brainsim.io.work_folder import FolderStore, key_of, work_store
from bids_brainsim.loading import CohortReader
from bids_brainsim.models.private.curator import opendp
from bids_brainsim.ordering import lesions_for, request_for
from bids_brainsim.progress import log
from bids_brainsim.publishing import DatasetWriter, SyntheticDataset, claimed, write_internal_report
from bids_brainsim.resources import available_cpus
from bids_brainsim.scan_format import ScanFormat
from bids_brainsim.settings import Effect, Lesion, Order, Settings, StrPath
from bids_brainsim.simulator import BrainSimulator, seed_from


@fill_doc
def synthesize(
    bids_dir: Any,
    output_dir: StrPath,
    *,
    participant_label: str | Sequence[str] | None = None,
    session_label: str | Sequence[str] | None = None,
    sessions: str = "first",
    tracer_label: str | Sequence[str] | None = None,
    space: str | None = None,
    suffix: str | None = None,
    bids_filter_file: StrPath | None = None,
    skip_bids_validation: bool = False,
    labels: StrPath | None = None,
    label_column: str | None = None,
    classes: str | Sequence[Any] | None = None,
    min_class_size: int = 5,
    covariates: str | Sequence[str] | None = None,
    normalization: str | Sequence[str] = "auto",
    reference_mask: Any = None,
    mask: Any = None,
    frames: tuple[float, float] | None = None,
    model: str = "calibrated",
    components: int | str = "auto",
    decomposition: str = "pca",
    standardize: bool = False,
    epsilon: float | None = None,
    delta: float | None = None,
    template: Any = None,
    save_model: StrPath | None = None,
    from_model: StrPath | None = None,
    n_subjects: int | Mapping[Any, int] | None = None,
    design: Any = None,
    null: bool = False,
    null_from: Any = None,
    effect: Iterable[Effect] | None = None,
    lesion: Lesion | Iterable[Lesion] | None = None,
    lesion_mm: tuple[float, float] | None = None,
    lesion_rate: float | None = None,
    lesion_map: Any = None,
    evaluate: str = "quick",
    atlas: Any = None,
    internal_report: StrPath | None = None,
    max_membership_auc: float | None = None,
    seed: int | None = None,
    dataset_description: StrPath | None = None,
    overwrite: bool = False,
    nprocs: int | None = None,
    mem_mb: int | None = None,
    work_dir: StrPath | None = None,
) -> SyntheticDataset:
    """Do the whole job of the command line: read, fit, audit, and write the dataset with its report.

    Parameters
    ----------
    bids_dir : path or bids.BIDSLayout
        The dataset of registered images. With `from_model`, any word will do.

    Returns
    -------
    SyntheticDataset
        What was written, and where.
    """
    settings = Settings.of(locals())
    with running(settings):
        return DatasetWriter(audited_simulator(settings), settings.order, settings.destination).publish()


@contextmanager
def running(settings: Settings) -> Iterator[None]:
    """Hold OUTPUT_DIR, and keep the linear algebra to the job's threads."""
    source, resources = settings.query.bids_dir, settings.resources
    if settings.destination.output_dir.is_relative_to(source) and not settings.from_model:
        require_folder(source)  # Making OUTPUT_DIR would make a missing input.
    with (
        claimed(settings.destination, resumable=resources.work_dir is not None),
        threadpool_limits(min(resources.nprocs, available_cpus())),
    ):
        yield


def audited_simulator(settings: Settings) -> BrainSimulator:
    """Read, fit and audit, reusing what the work folder holds; or else open the saved model.

    Any internal report is written here, so that the owner has it even if the model may not be published.
    """
    if settings.from_model:
        return _loaded_simulator(settings)
    running_options: dict[str, Any] = {
        "random_state": seed_from(settings.order.seed),
        "n_jobs": settings.resources.nprocs,
    }
    with work_store(settings.resources.work_dir) as kept:
        reader = checked_reader(settings, kept)
        atlases = checked_atlases(settings, reader)
        atlas = atlases[0] if atlases and not settings.query.linking_option else settings.atlas
        template = None if settings.template is None else read_map(settings.template, reader.selection.grid)
        cohort = reader.read()
        key = key_of("fit", reader.key, settings.config, template)
        if kept and (simulator := kept.get(key)):
            log.info("Reusing the fitted model from the work folder.")
            simulator.set_params(**running_options).seed_ = running_options["random_state"]
            simulator.warn()
        else:
            simulator = BrainSimulator(**asdict(settings.config), template=settings.template, **running_options)
            simulator.fit(cohort)
            if kept:
                kept[key] = simulator
        if settings.destination.save_model:
            simulator.require_savable()
        key = key_of(
            "evaluation", key, settings.evaluate, simulator.seed_, [(one.labels, one.names) for one in atlases]
        )
        if kept and (evidence := kept.get(key)):
            log.info("Reusing the evaluation from the work folder.")
            simulator.evaluation_, simulator.report_maps_ = evidence
        elif settings.evaluate != "none":
            audit(simulator, cohort, atlas=atlas, experiments=settings.evaluate == "full")
            if kept:
                kept[key] = simulator.evaluation_, simulator.report_maps_
    if simulator.cohort_model_.guarantee and settings.evaluate != "none":
        log.info("Against the real scans, for their owner only:\n%s", simulator.evaluation_.lines("realism", "use"))
    if settings.destination.internal_report:
        write_internal_report(simulator, settings.order, settings.destination)
    return simulator


def checked_reader(settings: Settings, kept: FolderStore | None) -> CohortReader:
    """A reader of the cohort, once the order is known to suit it and to fit on the disk."""
    if settings.query.private:
        opendp()
    reader = CohortReader(settings.query, settings.resources, kept, settings.config.model)
    selection, destination = reader.selection, settings.destination
    scans = [scan for one in reader.selections for scan in one.scans]
    settings.config.most_components(min(len(one.scans) for one in reader.selections))
    sizes = dict(sorted(Counter(scan.label for scan in scans).items()))
    columns, class_column = selection.covariates.columns if selection.covariates else (), selection.kind.class_column
    require_writable(class_column, sizes, columns)
    if destination.dataset_description:
        read_user_description(destination.dataset_description)
    for one in reader.selections:
        lesions_for(settings.order, sizes, ScanFormat(whole_grid(one.grid), one.grid))
    if settings.query.linking_option:
        # Only the fitted model can tell what else the order may ask for.
        n_people = _people_ordered(settings.order, scans)
        scans_each = len(scans) / len({scan.subject for scan in scans})
        reader.plan.require_output_space(destination.output_dir, n_people, scans_each)
        return reader
    request = request_for(settings.order, sizes, columns, class_column, partial(read_effect_map, grid=selection.grid))
    reader.plan.require_output_space(destination.output_dir, request.total)
    return reader


def _people_ordered(order: Order, scans: Sequence[Scan]) -> int:
    """The fewest people that an order may stand for, where each has several scans."""
    n_people, wanted = len({scan.subject for scan in scans}), order.n_subjects
    if wanted is None:
        return n_people if order.design is None else 1
    counts = wanted.values() if isinstance(wanted, Mapping) else [wanted] * len({scan.label for scan in scans})
    numbers = [int(count) for count in counts if isinstance(count, Integral)]
    classes_are_apart = len({(scan.subject, scan.label) for scan in scans}) == n_people
    return sum(numbers) if classes_are_apart else max(numbers, default=0)


def checked_atlases(settings: Settings, reader: CohortReader) -> list[Atlas]:
    """The atlas, if any, on each tracer's grid. It is read before the scans are."""
    atlases = []
    for selection in reader.selections if settings.atlas is not None else ():
        atlases.append(read_atlas(settings.atlas, selection.grid))
        if selection.mask is not None:
            atlases[-1].within(selection.mask)
    return atlases


def check_scans(settings: Settings) -> str:
    """The participant level: print a verdict on each scan, and return a summary."""
    if settings.from_model:
        raise UsageError("--from-model has no participants to check. Use the group level.")
    work = settings.resources.work_dir
    with work_store(work) as kept:
        reader = CohortReader(settings.query, settings.resources, kept, with_classes=False)
        problems, remarks = reader.check()
    scans = sorted((scan for one in reader.selections for scan in one.scans), key=lambda scan: scan.path)
    for scan in scans:
        entities = {"sub": scan.subject, "ses": scan.session, "trc": scan.tracer}
        visit = " ".join(f"{key}-{label}" for key, label in entities.items() if label)
        print(f"{visit}: unusable. {problems[scan]}" if scan in problems else f"{visit}: {remarks.get(scan, 'ok')}")
    if problems:
        raise DataError(f"{len(problems)} of {len(scans)} scans are unusable. Mend or leave out those named above.")
    kept_in = f" They are kept in {work} for the group level." if work else ""
    return f"Checked and normalized {len(scans)} scans.{kept_in}"


def _loaded_simulator(settings: Settings) -> BrainSimulator:
    assert settings.from_model is not None
    simulator = BrainSimulator.load(settings.from_model, settings.order.seed)
    if settings.evaluate == "full" and not simulator.evaluation_.experiments:
        raise UsageError(
            f"--evaluate full needs the real scans, and {settings.from_model} was saved without it. Leave it out."
        )
    log.info("Loaded a %s model.", simulator.model)
    return simulator.set_params(n_jobs=settings.resources.nprocs)
