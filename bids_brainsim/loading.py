"""From a BIDS dataset to a cohort: selecting scans, then reading, normalizing and checking them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.budget import plan_storage
from bids_brainsim.cohort import Cohort
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import listing, refuse_unusable
from bids_brainsim.io.bids.finding import Scan
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.selection import Selection, select
from bids_brainsim.io.nifti.packed import lazy_images
from bids_brainsim.io.tables.data_frames import real_columns
from bids_brainsim.io.tables.reading import column_key
from bids_brainsim.io.work_folder import FolderStore, SpoolStore, Store, key_of, work_store
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import CovariateTable, split_type
from bids_brainsim.preparing import Preparer, scan_bytes
from bids_brainsim.private_fit import SeparateScans, SeparateVolume
from bids_brainsim.progress import log
from bids_brainsim.roster import Roster
from bids_brainsim.screening.verdicts import Kept, kept_scans
from bids_brainsim.settings import Resources, StrPath, build


@fill_doc
def load_cohort(
    bids_dir: Any,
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
    private: bool = False,
    nprocs: int | None = None,
    mem_mb: int | None = None,
    work_dir: StrPath | None = None,
) -> Cohort:
    """Find, check and normalize the scans of a dataset.

    Parameters
    ----------
    mask : path or image, optional
        The voxels to model; the others are set to zero. By default those that are non-zero in half of some class.
    private : bool, default False
        Prepare each scan by itself, as ``BrainSimulator(epsilon=...)`` needs: none is left out or filled in because of
        the others. It takes `classes`, and covariates that are declared as ``"age=50:90"`` or ``"sex=F,M"``.

    Returns
    -------
    Cohort
        The scans as nibabel images that build their volume when asked, with the class and the person of each. With
        ``sessions="all"`` it also has their sessions and times, and with several tracers the tracer of each.
    """
    options = locals()
    resources = build(Resources, options)
    with work_store(resources.work_dir) as kept:
        return CohortReader(build(Query, options), resources, kept).read()


class CohortReader:
    """Making one reads tables, sidecars and headers, so that what cannot work is refused before any voxel is read.

    Prepared scans go in `kept`, if there is a work folder. Without classes, every matching scan is selected.
    After `read`, `key` identifies the cohort's content.
    """

    def __init__(
        self,
        query: Query,
        resources: Resources,
        kept: FolderStore | None,
        model: str = ModelConfig.model,
        with_classes: bool = True,
    ) -> None:
        self.query, self.selections = query, select(query, with_classes, query.layout)
        for selection in (selection for selection in self.selections if selection.readable):
            kind, tracer = selection.kind, selection.tracer
            log.info("Found %d %s scans: %s.", len(selection.readable), tracer or kind.suffix, selection.grid)
            log.info("Intensity normalization%s: %s.", tracer and f" of {tracer}", kind.normalization)
        for column in self.selection.covariates.columns if self.selection.covariates else ():
            values = (
                f"levels {listing(column.levels)}" if column.levels else f"numeric, {column.low:g} to {column.high:g}"
            )
            log.info("Covariate %s: %s.", column.name, values)
        sizes = [scan_bytes(selection) for selection in self.selections]
        self.plan = plan = plan_storage(resources, self.selections, sizes, model if with_classes else None)

        def store() -> Store | None:
            return kept or (SpoolStore(plan.spill) if plan.spill else {} if with_classes else None)

        self._tracers = [Preparer(selection, store(), resources.nprocs) for selection in self.selections]

    @property
    def selection(self) -> Selection:
        """That of the first tracer. All have the same classes, class column and covariates."""
        return self.selections[0]

    def prepare(self, chunk: int, n_chunks: int) -> list[Path]:
        """Read a share of each tracer's scans. Gives where they lie in the work folder."""
        for tracer in self._tracers:
            tracer.prepare(range(len(tracer.scans))[chunk::n_chunks])
        return [path for tracer in self._tracers for path in tracer.kept_files()]

    def check(self) -> tuple[dict[Scan, str], dict[Scan, str]]:
        """Prepare every scan. Gives what is wrong with each unusable one, and what the group level does with others."""
        problems = {scan: problem for selection in self.selections for scan, problem in selection.unusable}
        remarks: dict[Scan, str] = {}
        for tracer in self._tracers:
            for found, own in zip((problems, remarks), tracer.check(), strict=True):
                found |= {tracer.scans[row]: text for row, text in own.items()}
        return problems, remarks

    def read(self) -> Cohort:
        """The cohort, if every scan is usable."""
        problems = [problem for selection in self.selections for _, problem in selection.unusable]
        refuse_unusable(problems + [problem for tracer in self._tracers for problem in tracer.screen().values()])
        if self.query.private:
            return self._read_separately(self._tracers[0])
        slots = [[scan.visit or scan.label for scan in tracer.scans] for tracer in self._tracers]
        kept = kept_scans([tracer.verdicts for tracer in self._tracers], self.query.min_class_size, slots)
        roster, covariates = self._roster().remaining(kept), self._covariates(kept)
        images, contents = [], []
        for tracer, own, fields in zip(self._tracers, kept, roster.part_fields(), strict=True):
            selection, options = tracer.selection, _recorded(tracer.selection.query)
            data, own_images = tracer.loaded(own, self.plan, options=options, covariates=covariates, **fields)
            images += own_images
            voxels = (sorted(tracer.keys.items()), own.rows, data.format.modelled, selection.grid.key())
            contents.append((voxels, selection.covariates, selection.kind, selection.n_later, options, data.screened))
        self.key = key_of(contents, roster)
        tracers = roster.tracers if len(kept) > 1 else None
        return Cohort(images, roster.labels, roster.people, covariates, roster.sessions, roster.times, tracers)

    def _read_separately(self, tracer: Preparer) -> Cohort:
        """Screening only tells the owner what it finds."""
        selection, store, verdicts = tracer.selection, tracer.store, tracer.verdicts
        assert store is not None
        labels, people = verdicts.labels, verdicts.people
        refuse_unusable([
            f"{verdicts.names[later]} and {verdicts.names[earlier]} differ only by noise, so one person would count "
            "twice against --epsilon. Give them one id, or leave one out."
            for later, earlier in verdicts.rescans
        ])  # fmt: skip
        for sentence in verdicts.strays.values():
            log.warning("%s With --epsilon it stays in, and counts for no more than anyone else.", sentence)
        keys, kinds = [tracer.keys[row] for row in range(len(labels))], [item.kind for item in selection.readable]
        masks, table = (selection.mask, selection.reference), selection.covariates
        scans = SeparateScans(
            selection.grid, lambda row: store[keys[row]], kinds, *masks, _recorded(self.query), self.plan.spill
        )
        self.key = key_of(keys, labels, people, selection.grid.key(), table, kinds, masks, scans.options)
        shown = table.shown() if table else {}
        declared = {text: shown[name] for text in self.query.covariates if (name := text.partition("=")[0]) in shown}
        volumes = [SeparateVolume(scans, row) for row in range(len(keys))]
        return Cohort(lazy_images(volumes, selection.grid), np.array(labels), np.array(people), declared or None)

    def _roster(self) -> Roster:
        columns = [
            (one.label, one.subject, one.tracer, one.visit, one.time) for own in self._tracers for one in own.scans
        ]
        labels, people, tracers, sessions, times = map(np.array, zip(*columns, strict=True))
        if self.query.sessions == "all":
            return Roster(labels, people, tracers, sessions, times, dated=not np.isnan(times).all())
        return Roster(labels, people, tracers)

    def _covariates(self, kept: list[Kept]) -> dict[str, Array] | None:
        """What the user or a sidecar declared stays on the name or the type, so that `fit` reads a column alike."""
        pairs = zip(self.selections, kept, strict=True)
        if not (tables := [one.covariates.subset(own.rows) for one, own in pairs if one.covariates]):
            return None
        declared = {column_key(name): f":{kind}" for name, kind in map(split_type, self.query.covariates) if kind}
        shown = real_columns(CovariateTable(tables[0].columns, np.vstack([table.values for table in tables])))
        return {name + declared.get(column_key(name), ""): values for name, values in shown.items()}


def _recorded(query: Query) -> dict[str, Any]:
    """The options of one tracer that the output repeats."""
    recorded = {name: getattr(query, name) for name in ("frames", "min_class_size")}
    return {"normalization": query.normalization[0], **recorded, "mask_given": query.mask is not None}
