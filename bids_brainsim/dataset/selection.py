"""From a query to a checked list of scans, reading tables, sidecars and headers but no scan's voxels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bids_brainsim.arrays import Array
from bids_brainsim.dataset import classes, filters, finding, records
from bids_brainsim.dataset.finding import Scan
from bids_brainsim.dataset.kind import Kind, kind_of
from bids_brainsim.dataset.query import Query
from bids_brainsim.dataset.sidecars import Sidecars
from bids_brainsim.errors import BrainSimError, DataError, NoMatchError, UsageError, refuse_unusable
from bids_brainsim.images import frames
from bids_brainsim.images.grid import Grid, commonest_grid
from bids_brainsim.images.reading import ImageFile, open_image
from bids_brainsim.images.sources import read_mask, reorientation
from bids_brainsim.progress import log

MAX_SCANS = 100_000


@dataclass(frozen=True, eq=False)
class Readable:
    """A scan whose header is in order: how to average its frames and turn it onto the cohort's grid."""

    scan: Scan
    file: ImageFile
    weights: tuple[float, ...]
    orientation: Array


@dataclass(frozen=True, eq=False)
class Selection:
    """`unusable` says what is wrong with each scan that is not among `readable`. The masks are flat."""

    readable: list[Readable]
    unusable: list[tuple[Scan, str]]
    grid: Grid
    kind: Kind
    reference: Array | None
    mask: Array | None


def select(query: Query, with_classes: bool = True) -> Selection:
    """Without classes, every matching scan is selected, and faults are listed, not raised."""
    finding.require_folder(query.bids_dir)
    sidecars = Sidecars(query.bids_dir)
    scans, class_column = _scans(query, sidecars, with_classes)
    if len(scans) > MAX_SCANS:
        raise DataError(f"{len(scans):,} scans match, past the limit of {MAX_SCANS:,}. Select fewer.")
    faults: dict[Scan, BrainSimError] = {}
    opened: dict[Scan, tuple[ImageFile, Mapping[str, Any]]] = {}
    for scan in scans:
        try:
            opened[scan] = open_image(scan.path), sidecars.of(scan.path)
        except BrainSimError as error:
            faults[scan] = error
    if not opened:
        refuse_unusable([str(fault) for fault in faults.values()])
    grid = commonest_grid([file.grid for file, _ in opened.values()])
    readable = []
    windows: dict[str, frames.Window] = {}
    for scan, (file, sidecar) in opened.items():
        try:
            weights, window = _frames(file, sidecar, query.frames)
            readable.append(Readable(scan, file, weights, reorientation(str(scan.path), file.grid, grid)))
            windows |= {str(scan.path): window} if window else {}
        except BrainSimError as error:
            faults[scan] = error
    # Damaged files wait, to be reported with those that only reading the voxels will find.
    if with_classes and any(type(fault) is DataError for fault in faults.values()):
        refuse_unusable([str(fault) for fault in faults.values()])
    frames.require_one_window(windows)
    if query.frames and not windows and not faults:
        raise UsageError("--frames needs scans with frame times, but none has them. Leave it out.")
    if any(file.is_analyze for file, _ in opened.values()):
        log.warning("Analyze headers do not say which side is left. They are read as SPM does; check the result.")
    return Selection(
        readable,
        [(scan, str(fault)) for scan, fault in faults.items()],
        grid,
        kind_of(list(opened), [sidecar for _, sidecar in opened.values()], query, class_column),
        read_mask(query.reference_mask, grid) if query.reference_mask else None,
        read_mask(query.mask, grid) if query.mask else None,
    )


def _scans(query: Query, sidecars: Sidecars, with_classes: bool) -> tuple[list[Scan], str]:
    """The scans, and the name of the class column."""
    root, source = query.bids_dir, query.labels or query.bids_dir
    tables = [] if source.is_dir() else records.read_tables(source)
    listed = bool(tables) and records.IMAGE in tables[0].columns
    if listed:
        wanted = {name: values for name, values in filters.filters_of(query).items() if name == "session"}
        scans = records.listed_scans(tables[0], root, query.participant_label)
        scans = [scan for scan in scans if filters.allows(wanted, scan.entities)]
        if not scans:
            raise NoMatchError(f"{source} lists no image that matches. Check its image column and --session-label.")
    else:
        if not query.skip_bids_validation:
            finding.require_dataset(root)
        scans = filters.one_kind(finding.find_images(root, query.participant_label), query, sidecars)
    if not with_classes:
        return scans, ""
    if (query.label_column or "").casefold() == "none":
        return classes.labelled(scans, None, query), classes.CLASS_COLUMNS[0]
    tables = tables or records.read_tables(source)
    columns = {key: name for table in reversed(tables) for key, name in table.columns.items()}
    column = classes.class_column(columns, query.label_column, tables[0].path if len(tables) == 1 else source)
    if not listed:
        scans = records.joined(scans, tables, [column], query.participant_label)
    return classes.labelled(scans, column, query), columns[column]


def _frames(
    file: ImageFile, sidecar: Mapping[str, Any], wanted: frames.Window | None
) -> tuple[tuple[float, ...], frames.Window | None]:
    """The weight of each frame, and the seconds averaged if they matter."""
    timed = all(isinstance(sidecar.get(key), list) for key in ("FrameTimesStart", "FrameDuration"))
    if file.n_frames == 1 and not (wanted and timed):
        return (1.0,), None
    starts, ends = frames.frame_times(str(file.path), file.n_frames, sidecar)
    return frames.frame_weights(str(file.path), starts, ends, wanted), wanted or (starts[0], ends[-1])
