"""From a query to a checked list of scans, reading tables, sidecars and headers but no scan's voxels."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import BrainSimError, DataError, NoMatchError, UsageError, listing, refuse_unusable
from bids_brainsim.io.bids import choosing, classes, finding, frames, records, sessions
from bids_brainsim.io.bids.covariates import covariate_keys, covariates_of
from bids_brainsim.io.bids.decay import Decay
from bids_brainsim.io.bids.finding import Scan
from bids_brainsim.io.bids.image_type import ImageType, image_type_of, own_image_type
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.scans_tables import ScansTables
from bids_brainsim.io.bids.sidecars import Sidecars
from bids_brainsim.io.bids.tracers import binds_amyloid_or_tau
from bids_brainsim.io.nifti.grid import Grid, commonest_grid, public_grid
from bids_brainsim.io.nifti.reading import ImageFile, open_image
from bids_brainsim.io.nifti.sources import read_mask, reorientation
from bids_brainsim.io.tables import ids
from bids_brainsim.io.tables.reading import Table, column_key
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.covariates.inference import require_learnable
from bids_brainsim.models.private.declarations import declared_column, declared_table
from bids_brainsim.progress import log

if TYPE_CHECKING:
    from bids import BIDSLayout

MAX_SCANS = 100_000
# Stands in where no header can be read, so that each scan still gets its verdict.
_NO_GRID = Grid((1, 1, 1), np.eye(4))


@dataclass(frozen=True, eq=False)
class CheckedScan:
    """A scan whose header is in order: how to weigh its frames, decay included, and turn it onto the cohort's grid.

    Its `kind` is the cohort's, unless the query is private.
    """

    scan: Scan
    file: ImageFile
    weights: tuple[float, ...]
    orientation: Array
    kind: ImageType


@dataclass(frozen=True, eq=False)
class Selection:
    """One tracer's scans. `unusable` says what is wrong with each that is not among `readable`. The masks are flat.

    `tracer` is "" unless there are several, `query` is the tracer's own, and `n_later` visits were left out.
    """

    readable: list[CheckedScan]
    unusable: list[tuple[Scan, str]]
    grid: Grid
    kind: ImageType
    query: Query
    reference: Array | None = None
    mask: Array | None = None
    is_timed: bool = False
    covariates: CovariateTable | None = None
    tracer: str = ""
    n_later: int = 0

    @property
    def name(self) -> str:
        return f"{self.tracer} scans".lstrip()

    @property
    def scans(self) -> list[Scan]:
        return [*(item.scan for item in self.readable), *(scan for scan, _ in self.unusable)]


def select(query: Query, with_classes: bool = True, layout: "BIDSLayout | None" = None) -> list[Selection]:
    """A selection for each tracer. Without classes, every matching scan is selected, and faults are listed, not raised.

    A user's `layout`, whose root is `query.bids_dir`, limits the scans to those that it indexes.
    """
    finding.require_folder(query.bids_dir)
    sidecars = Sidecars(finding.dataset_roots(query.bids_dir, layout), query)
    source, queries = query.labels or query.bids_dir, query.by_tracer()
    tables = [] if source.is_dir() else records.read_tables(source)
    scans = _found(query, sidecars, tables, with_classes, layout)
    class_column, covariates, later = "", None, Counter[str]()
    if with_classes:
        scans, class_column, covariates, later = _classified(scans, query, tables, sidecars)
    if len(scans) > MAX_SCANS:
        raise DataError(f"{len(scans):,} scans match, past the limit of {MAX_SCANS:,}. Select fewer.")
    selections = []
    for tracer, own_query in queries.items():
        if rows := [row for row, scan in enumerate(scans) if scan.tracer == tracer]:
            own, table = [scans[row] for row in rows], covariates and covariates.subset(np.array(rows))
            if table and tracer:
                require_learnable(table, [scan.label for scan in own], [scan.subject for scan in own], tracer)
            selection = _checked(own, own_query, sidecars, class_column, with_classes)
            selections.append(replace(selection, covariates=table, tracer=tracer, n_later=later[tracer]))
    if query.frames and not any(selection.is_timed for selection in selections):
        raise UsageError("--frames needs scans with frame times, but none has them. Leave it out.")
    return selections


def _checked(scans: list[Scan], query: Query, sidecars: Sidecars, class_column: str, with_classes: bool) -> Selection:
    """One tracer's headers and sidecars."""
    faults: dict[Scan, BrainSimError] = {}
    opened: dict[Scan, tuple[ImageFile, Mapping[str, Any]]] = {}
    for scan in scans:
        try:
            file = open_image(scan.path)
            opened[scan] = file, sidecars.of(scan, file.n_frames)
        except BrainSimError as error:
            faults[scan] = error
    if not opened and not with_classes:
        unusable = [(scan, str(fault)) for scan, fault in faults.items()]
        kind = image_type_of(scans, [{}] * len(scans), query, "")
        return Selection([], unusable, _NO_GRID, kind, query, is_timed=True)
    if not opened:
        refuse_unusable([str(fault) for fault in faults.values()])
    grid = (public_grid if query.private else commonest_grid)([file.grid for file, _ in opened.values()])
    kind = image_type_of(list(opened), [sidecar for _, sidecar in opened.values()], query, class_column)
    readable, misfits, is_timed = _fitted(opened, grid, kind, query)
    faults |= misfits
    # Damaged files wait, to be reported with those that only reading the voxels will find.
    if with_classes and any(type(fault) is DataError for fault in faults.values()):
        refuse_unusable([str(fault) for fault in faults.values()])
    if any(file.is_analyze for file, _ in opened.values()):
        log.warning("Analyze headers do not say which side is left. They are read as SPM does; check the result.")
    if (query.normalization[0], kind.normalization) == ("auto", "max"):
        names = [scan.entities.get("tracer") or sidecar.get("TracerName") for scan, (_, sidecar) in opened.items()]
        _warn_of_max([query.tracer, *names])
    return Selection(
        readable,
        [(scan, str(fault)) for scan, fault in faults.items()],
        grid,
        kind,
        query,
        read_mask(query.reference_mask[0], grid) if query.reference_mask else None,
        read_mask(query.mask, grid) if query.mask else None,
        is_timed,
    )


def _found(
    query: Query, sidecars: Sidecars, tables: list[Table], with_classes: bool, layout: "BIDSLayout | None"
) -> list[Scan]:
    """The scans of each tracer's kind."""
    root, queries = query.bids_dir, query.by_tracer()
    choose = choosing.one_listed_kind if _lists_images(tables) else choosing.one_kind
    if _lists_images(tables):
        images = records.listed_scans(tables[0], root, query.participant_label)
        if query.linking_option:
            records.refuse_doubtful_ids(images, tables[0].path)
        images = choosing.with_listed_tracers(images, query, sidecars) if len(queries) > 1 else images
    else:
        if not query.skip_bids_validation:
            finding.require_dataset(root)
        images = finding.find_images(root, query.participant_label, layout)
    scans, unmatched = [], []
    for tracer, own in queries.items():
        try:
            scans += [replace(scan, tracer=tracer) for scan in choose(images, own, sidecars)]
        except NoMatchError as error:
            unmatched.append(error)
    # The few people whose scans are being checked may well lack a tracer.
    if unmatched and (with_classes or not query.participant_label or not scans):
        raise unmatched[0]
    _warn_of_absent(query.participant_label, {scan.subject for scan in scans}, "sub", "--participant-label")
    _warn_of_absent(query.session_label, {scan.session or "" for scan in scans}, "ses", "--session-label")
    return scans


def _lists_images(tables: list[Table]) -> bool:
    return bool(tables) and records.IMAGE in tables[0].columns


def _classified(
    scans: list[Scan], query: Query, tables: list[Table], sidecars: Sidecars
) -> tuple[list[Scan], str, CovariateTable | None, Counter[str]]:
    """The scans that count, the name of the class column, the covariates, and each tracer's later visits."""
    source, listed = query.labels or query.bids_dir, _lists_images(tables)
    one_class = (query.label_column or "").casefold() == "none"
    if one_class and not query.covariates:
        scans = records.dated(scans, source) if query.sessions == "all" and not listed else scans
        scans, later = _counted(scans, None, query, sidecars)
        return scans, classes.CLASS_COLUMNS[0], None, later
    tables = tables or records.read_tables(source)
    where = tables[0].path if len(tables) == 1 else source
    columns = {key: name for table in reversed(tables) for key, name in table.columns.items()}
    column = None if one_class else classes.class_column(columns, query.label_column, where)
    names = [declared_column(text).name for text in query.covariates] if query.private else query.covariates
    keys = covariate_keys(names, columns, column, where)
    if not listed:
        scans = records.joined(scans, tables, [*filter(None, [column]), *keys], query.participant_label)
    name = columns[column] if column else classes.unused_class_column(keys)
    if column and query.private:
        # One person's own table of sessions may not spell it for everyone.
        shared = (table.columns.get(column) for table in tables if not table.path.name.startswith("sub-"))
        name = next(filter(None, shared), query.label_column or column)
    scans, later = _counted(scans, column, query, sidecars)
    covariates = None
    if keys and query.private:
        declared = {column_key(name): text for name, text in zip(names, query.covariates, strict=True)}
        covariates = declared_table({declared[key]: [scan.cells[key] for scan in scans] for key in keys}, True)
    elif keys:
        covariates = covariates_of(scans, keys, source, [table.path for table in tables])
    return scans, name, covariates, later


def _counted(
    scans: list[Scan], column: str | None, query: Query, sidecars: Sidecars
) -> tuple[list[Scan], Counter[str]]:
    scans, later = classes.labelled(scans, column, query), Counter[str]()
    if query.sessions == "all":
        scans = sessions.every_visit(scans, query, ScansTables(sidecars))
    else:
        scans, later = sessions.earliest(scans, query, ScansTables(sidecars))
    classes.require_sizes(scans, query.by_tracer(), query.min_class_size)
    return scans, later


def _warn_of_max(tracers: Sequence[object]) -> None:
    """No normalization suits these tracers but a reference region, which only the user can give."""
    if tracer := next(filter(binds_amyloid_or_tau, tracers), None):
        log.warning(
            "The %s scans are not marked as SUVR, so each is divided by its brightest voxels. With an amyloid or tau "
            "tracer, that scales positive scans down. Pass --normalization reference with a --reference-mask of the "
            "cerebellum, or --normalization none if they are SUVR already.",
            tracer,
        )


def _warn_of_absent(wanted: Sequence[str], present: set[str], prefix: str, option: str) -> None:
    found = {ids.loose(label) for label in present}
    if absent := [label for label in wanted if label != "*" and ids.loose(ids.bare(label, prefix)) not in found]:
        log.warning("No scan of the chosen kind matches %s %s.", option, listing(absent))


def _fitted(
    opened: Mapping[Scan, tuple[ImageFile, Mapping[str, Any]]],
    grid: Grid,
    kind: ImageType,
    query: Query,
) -> tuple[list[CheckedScan], dict[Scan, BrainSimError], bool]:
    """The scans that fit the cohort's grid and frame times, what is wrong with the others, and if any may be timed."""
    readable, wanted = [], query.frames
    windows: dict[str, frames.Window] = {}
    misfits: dict[Scan, BrainSimError] = {}
    decay, corrected = Decay({scan: sidecar for scan, (_, sidecar) in opened.items()}, kind), []
    for scan, (file, sidecar) in opened.items():
        name = str(scan.path)
        if query.private:
            kind = own_image_type(scan, sidecar, query, kind.class_column)
            decay = Decay({scan: sidecar}, kind)
        try:
            weights, window = frames.averaging(name, file.n_frames, sidecar, wanted)
            if (factors := decay.factors(scan, file.n_frames)) is not None:
                weights = tuple((factors * weights).tolist())
                corrected.append(scan.path.name)
            readable.append(CheckedScan(scan, file, weights, reorientation(name, file.grid, grid), kind))
            windows |= {name: window} if window else {}
        except BrainSimError as error:
            misfits[scan] = error
    is_timed = bool(windows or misfits)
    if corrected:
        log.info("Scans corrected for decay to the injection: %d (%s).", len(corrected), listing(corrected, 3))
    clocked = {str(scan.path) for scan, (_, sidecar) in opened.items() if frames.injection_start(sidecar) is not None}
    if wanted or any(item.file.n_frames > 1 for item in readable):
        if untimed := [item.scan.path.name for item in readable if str(item.scan.path) not in windows]:
            log.warning("3D scans without frame times, used as they are: %d (%s).", len(untimed), listing(untimed, 3))
        if unclocked := [os.path.basename(name) for name in windows if name not in clocked]:
            log.warning(
                "Scans without InjectionStart, whose frame times are taken to count from the injection: %d (%s).",
                len(unclocked),
                listing(unclocked, 3),
            )
        odd = frames.odd_windows(windows)
    else:
        # A static scan's clock often starts at the scan, so its time says nothing without that of the injection.
        odd = frames.odd_static_windows({name: window for name, window in windows.items() if name in clocked})
    misfits |= {scan: DataError(odd[str(scan.path)]) for scan in opened if str(scan.path) in odd}
    return [item for item in readable if item.scan not in misfits], misfits, is_timed
