"""From a BIDS dataset to a cohort: selecting scans, then reading, normalizing and checking them."""

import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.budget import plan_storage
from bids_brainsim.cohort import Cohort, CohortData, LoadedVolume, ScanFormat, with_covariates
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import BrainSimError, listing, refuse_unusable
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.selection import select
from bids_brainsim.io.nifti.intensity import normalized
from bids_brainsim.io.nifti.packed import PackedVolume, lazy_images
from bids_brainsim.io.nifti.sources import flatten
from bids_brainsim.io.nifti.survey import Coverage, whole_grid
from bids_brainsim.io.tables.data_frames import real_columns
from bids_brainsim.io.tables.reading import column_key
from bids_brainsim.io.work_folder import FolderStore, SpoolStore, Store, content_digest, key_of, work_store
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import CovariateTable, split_type
from bids_brainsim.parallel import thread_map
from bids_brainsim.private_fit import SeparateScans, SeparateVolume
from bids_brainsim.progress import log, track
from bids_brainsim.sampling.guard import spread_sample
from bids_brainsim.screening.sample import Sample
from bids_brainsim.screening.verdicts import Verdicts
from bids_brainsim.settings import Resources, StrPath, build
from bids_brainsim.tidying import Intensities, Tidier, refuse_labels


@fill_doc
def load_cohort(
    bids_dir: Any,
    *,
    participant_label: str | Sequence[str] | None = None,
    session_label: str | Sequence[str] | None = None,
    tracer_label: str | None = None,
    space: str | None = None,
    suffix: str | None = None,
    bids_filter_file: StrPath | None = None,
    skip_bids_validation: bool = False,
    labels: StrPath | None = None,
    label_column: str | None = None,
    classes: str | Sequence[Any] | None = None,
    min_class_size: int = 5,
    covariates: str | Sequence[str] | None = None,
    normalization: str = "auto",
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
        The scans as nibabel images that build their volume when asked, with the class and the person of each.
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
        self.query, self.resources, self._kept = query, resources, kept
        self.selection = selection = select(query, with_classes, query.layout)
        if selection.readable:
            log.info("Found %d %s scans: %s.", len(selection.readable), selection.kind.suffix, selection.grid)
            log.info("Intensity normalization: %s.", selection.kind.normalization)
        for column in selection.covariates.columns if selection.covariates else ():
            values = (
                f"levels {listing(column.levels)}" if column.levels else f"numeric, {column.low:g} to {column.high:g}"
            )
            log.info("Covariate %s: %s.", column.name, values)
        self._place = whole_grid(selection.grid)
        self.plan = plan_storage(resources, selection, self._scan_bytes(), model if with_classes else None)
        self._spill = (resources.work_dir or Path(tempfile.gettempdir())) if self.plan.on_disk else None
        self._store: Store | None = kept or (SpoolStore(self._spill) if self._spill else {} if with_classes else None)
        self._keys: dict[int, str] = {}
        self._coverage = Coverage()

    def prepare(self, rows: Sequence[int]) -> dict[int, Array | str]:
        """Read and store some scans. Each gives a sample of its voxels, or else what is wrong with it."""
        selection, reused = self.selection, []
        n_voxels, reference = selection.grid.n_voxels, key_of(selection.reference)
        sampled = spread_sample(n_voxels)

        def look(row: int) -> tuple[Array, Array] | str:
            item, file = selection.readable[row], selection.readable[row].file
            layout = (item.weights, item.orientation.tolist())
            content = [content_digest(part) for part in file.files.values()] if self._kept else row
            self._keys[row] = key = key_of(item.kind.normalization, reference, selection.grid.shape, content, layout)
            try:
                if self._kept and (packed := self._kept.get(key)):
                    reused.append(row)
                else:
                    packed = self._normalized(row)
                    if self._store is not None:
                        self._store[key] = packed
            except BrainSimError as error:
                return str(error)
            return packed.present(n_voxels), packed.at(sampled)

        found: dict[int, Array | str] = {}
        with closing(thread_map(look, rows, self.resources.nprocs)) as looks:
            for seen, row in zip(track(looks, "Reading scans", len(rows)), rows, strict=True):
                found[row] = seen if isinstance(seen, str) else seen[1]
                if not isinstance(seen, str):
                    self._coverage.add(selection.readable[row].scan.label, seen[0])
        if reused:
            log.info("Reusing %d prepared scans from the work folder.", len(reused))
        return found

    def kept_files(self) -> list[Path]:
        """Where the prepared scans lie in the work folder."""
        return [path for key in self._keys.values() if self._kept and (path := self._kept.folder / key).exists()]

    def check(self) -> tuple[dict[int, str], dict[int, str]]:
        """Prepare every scan. Gives what is wrong with each unusable one, and what the group level does with others."""
        problems, rows, screened = self._screened()
        if screened is None:
            return problems, {}
        verdicts, people = screened[1], [self.selection.readable[row].scan.subject for row in rows]
        remarks = {
            rows[one]: f"the same person as sub-{people[other]}."
            for pair in verdicts.rescans
            for one, other in (pair, pair[::-1])
            if people[one] != people[other]
        }
        strays = {rows[row]: sentence for row, sentence in verdicts.strays.items()}
        if verdicts.many_strays:
            return strays | problems, remarks
        return problems, remarks | {row: f"left out. {sentence}" for row, sentence in strays.items()}

    def read(self) -> Cohort:
        """The cohort, if every scan is usable."""
        if self.query.private:
            return self._read_separately()
        selection, store, tidier = self.selection, self._store, self._tidier()
        assert store is not None
        kept, mask = tidier.kept, tidier.mask(selection.mask)
        keys, blank = [self._keys[row] for row in kept.rows.tolist()], PackedVolume.of(np.zeros(len(mask), np.float32))

        def take(row: int, voxels: Array) -> PackedVolume:
            """In memory, a scan keeps only what the matrix will not hold."""
            inside, outside = store[keys[row]].split(voxels, blank)
            if isinstance(store, dict):
                store[keys[row]] = outside
            return inside

        method = selection.kind.normalization
        intensities = Intensities(method, selection.reference if method == "reference" else None)
        training = with_covariates(
            tidier.training(take, mask, intensities, self._spill), selection.covariates, kept.rows
        )
        data = CohortData(
            training,
            ScanFormat(training.geometry, selection.grid),
            kept.rows,
            selection.kind,
            self._recorded(),
            self._covariates(training.covariates),
            self._spill,
            intensities,
            tidier.notes,
        )
        described = (selection.grid.key(), selection.covariates, selection.kind, data.options, data.screened)
        self.key = key_of(sorted(self._keys.items()), kept.rows, kept.labels, kept.people, mask, described)
        rest = (lambda row: store[keys[row]]) if selection.mask is None else (lambda _: blank)
        volumes = [LoadedVolume(data, row, rest, tidier.repairs.get(row)) for row in range(len(keys))]
        return Cohort(
            lazy_images(volumes, selection.grid), np.array(kept.labels), np.array(kept.people), data.covariates
        )

    def _read_separately(self) -> Cohort:
        """Screening only tells the owner what it finds."""
        selection, store, verdicts = self.selection, self._store, self._usable()[1]
        assert store is not None
        labels, people = zip(*((item.scan.label, item.scan.subject) for item in selection.readable), strict=True)
        refuse_unusable([
            f"{verdicts.names[later]} and {verdicts.names[earlier]} differ only by noise, so one person would count "
            "twice against --epsilon. Give them one id, or leave one out."
            for later, earlier in verdicts.rescans
            if people[later] != people[earlier]
        ])  # fmt: skip
        for sentence in verdicts.strays.values():
            log.warning("%s With --epsilon it stays in, and counts for no more than anyone else.", sentence)
        keys, kinds = [self._keys[row] for row in range(len(labels))], [item.kind for item in selection.readable]
        masks, table = (selection.mask, selection.reference), selection.covariates
        scans = SeparateScans(
            selection.grid, lambda row: store[keys[row]], kinds, *masks, self._recorded(), self._spill
        )
        self.key = key_of(keys, labels, people, selection.grid.key(), table, kinds, masks, scans.options)
        shown = table.shown() if table else {}
        declared = {text: shown[name] for text in self.query.covariates if (name := text.partition("=")[0]) in shown}
        volumes = [SeparateVolume(scans, row) for row in range(len(keys))]
        return Cohort(lazy_images(volumes, selection.grid), np.array(labels), np.array(people), declared or None)

    def _recorded(self) -> dict[str, Any]:
        """The options that the output repeats."""
        recorded = {name: getattr(self.query, name) for name in ("normalization", "frames", "min_class_size")}
        return recorded | {"mask_given": self.query.mask is not None}

    def _usable(self) -> tuple[Sample, Verdicts]:
        problems, _, screened = self._screened()
        refuse_unusable([*(problem for _, problem in self.selection.unusable), *problems.values()])
        assert screened is not None
        return screened

    def _tidier(self) -> Tidier:
        sample, verdicts = self._usable()
        people = [item.scan.subject for item in self.selection.readable]
        kept = verdicts.kept(people, self.query.min_class_size, once=True)
        return Tidier(sample, self._whole, verdicts, kept, self._coverage, self.plan.threads)

    def _screened(self) -> tuple[dict[int, str], list[int], tuple[Sample, Verdicts] | None]:
        """What is wrong with each unusable scan; and the rows that could be read, with their sample and verdicts."""
        found, readable = self.prepare(range(len(self.selection.readable))), self.selection.readable
        problems = {row: seen for row, seen in found.items() if isinstance(seen, str)}
        if not (rows := [row for row in found if row not in problems]):
            return problems, rows, None
        voxels = spread_sample(self.selection.grid.n_voxels)
        sample = Sample(np.stack([found.pop(row) for row in rows]), voxels, self._place)
        paths, labels = [str(readable[row].file.path) for row in rows], [readable[row].scan.label for row in rows]
        verdicts = Verdicts.of(sample, lambda row: self._whole(rows[row]), paths, labels)
        for later, earlier in verdicts.copies:
            problems[rows[later]] = f"{paths[later]} is a duplicate of {paths[earlier]}. Replace it or leave it out."
        return dict(sorted(problems.items())), rows, (sample, verdicts)

    def _whole(self, row: int) -> Array:
        packed = self._normalized(row) if self._store is None else self._store[self._keys[row]]
        return packed.unpack(self.selection.grid.n_voxels)

    def _covariates(self, table: CovariateTable | None) -> dict[str, Array] | None:
        """What the user or a sidecar declared stays on the name or the type, so that `fit` reads a column alike."""
        declared = {column_key(name): f":{kind}" for name, kind in map(split_type, self.query.covariates) if kind}
        shown = real_columns(table) if table else {}
        return {name + declared.get(column_key(name), ""): values for name, values in shown.items()} or None

    def _normalized(self, row: int) -> PackedVolume:
        selection, item = self.selection, self.selection.readable[row]
        values = flatten(item.file.read(item.weights), item.orientation)
        values = normalized(values, item.kind.normalization, selection.reference, str(item.file.path))
        packed = PackedVolume.of(values)
        # A sharp probability map is much like a resampled mask.
        place = None if selection.kind.suffix == "probseg" else self._place
        refuse_labels(values, packed.values, place, str(item.file.path))
        return packed

    def _scan_bytes(self) -> int:
        """From the first scan that can be read, as backgrounds take no room."""
        masked = 0 if self.selection.mask is None else 4 * int(self.selection.mask.sum())
        for row in range(min(len(self.selection.readable), 3)):
            with suppress(BrainSimError):
                packed = self._normalized(row)
                return max(packed.values.nbytes, masked) + packed.bits.nbytes
        return 4 * self.selection.grid.n_voxels
