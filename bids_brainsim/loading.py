"""From a BIDS dataset to a cohort: selecting scans, then reading, normalizing and checking them."""

import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.budget import plan_storage
from bids_brainsim.cohort import Cohort, CohortData, LoadedVolume
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import BrainSimError, listing, refuse_unusable
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.selection import select
from bids_brainsim.io.nifti.intensity import normalized
from bids_brainsim.io.nifti.packed import PackedVolume, lazy_images
from bids_brainsim.io.nifti.sources import flatten
from bids_brainsim.io.nifti.survey import Coverage, duplicates, poorly_correlated
from bids_brainsim.io.tables.data_frames import real_columns
from bids_brainsim.io.tables.reading import column_key
from bids_brainsim.io.work_folder import FolderStore, SpoolStore, Store, content_digest, key_of, work_store
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import split_type
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import log, track
from bids_brainsim.sampling.guard import spread_sample
from bids_brainsim.settings import Resources, StrPath, build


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
    nprocs: int | None = None,
    mem_mb: int | None = None,
    work_dir: StrPath | None = None,
) -> Cohort:
    """Find, check and normalize the scans of a dataset.

    Parameters
    ----------
    mask : path or image, optional
        The voxels to model; the others are set to zero. By default those that are non-zero in half of some class.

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
        self.plan = plan_storage(resources, selection, self._scan_bytes(), model if with_classes else None)
        self._spill = (resources.work_dir or Path(tempfile.gettempdir())) if self.plan.on_disk else None
        self._store: Store | None = kept or (SpoolStore(self._spill) if self._spill else {} if with_classes else None)
        self._keys: dict[int, str] = {}
        self._coverage = Coverage()

    def prepare(self, rows: Sequence[int]) -> dict[int, Array | str]:
        """Read and store some scans. Each gives a sample of its voxels, or else what is wrong with it."""
        selection, reused = self.selection, []
        n_voxels, method = selection.grid.n_voxels, key_of(selection.kind.normalization, selection.reference)
        sampled = spread_sample(n_voxels)

        def look(row: int) -> tuple[Array, Array] | str:
            item, file = selection.readable[row], selection.readable[row].file
            layout = (item.weights, item.orientation.tolist())
            content = [content_digest(part) for part in file.files.values()] if self._kept else row
            self._keys[row] = key = key_of(method, selection.grid.shape, content, layout)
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

    def check(self) -> dict[int, str]:
        """Prepare every scan, and say what is wrong with each bad one. Those that merely look odd are logged."""
        found = self.prepare(range(len(self.selection.readable)))
        problems = {row: seen for row, seen in found.items() if isinstance(seen, str)}
        rows = [row for row in found if row not in problems]
        if len(rows) > 1:
            samples = np.stack([found[row] for row in rows])
            paths = [str(self.selection.readable[row].file.path) for row in rows]
            for later, earlier in duplicates(samples):
                problems[rows[later]] = (
                    f"{paths[later]} is a duplicate of {paths[earlier]}. Replace it or leave it out."
                )
            for warning in poorly_correlated(samples, paths):
                log.warning("%s", warning)
        return dict(sorted(problems.items()))

    def read(self) -> Cohort:
        """The cohort, if every scan is usable."""
        selection, query, store, keys = self.selection, self.query, self._store, self._keys
        assert store is not None
        refuse_unusable([*(problem for _, problem in selection.unusable), *self.check().values()])
        mask = self._coverage.mask() if selection.mask is None else selection.mask
        blank = PackedVolume.of(np.zeros(len(mask), np.float32))

        def volume(row: int) -> PackedVolume:
            """In memory, a scan keeps only what the matrix will not hold."""
            inside, outside = store[keys[row]].split(mask, blank)
            if isinstance(store, dict):
                store[keys[row]] = outside
            return inside

        labels, people = zip(*((item.scan.label, item.scan.subject) for item in selection.readable), strict=True)
        data = CohortData.from_volumes(volume, labels, people, selection.grid, mask, self.plan.threads, self._spill)
        recorded = {name: getattr(query, name) for name in ("normalization", "frames", "min_class_size")}
        region = selection.reference if selection.kind.normalization == "reference" else None
        reference = None if region is None else region[mask]
        data = replace(
            data,
            training=replace(data.training, covariates=selection.covariates, reference=reference),
            image_type=selection.kind,
            options=recorded | {"mask_given": query.mask is not None},
            covariates=self._covariates(),
        )
        described = (selection.grid.key(), selection.covariates, selection.kind, data.options)
        self.key = key_of(sorted(keys.items()), labels, people, mask, described)
        rest = (lambda row: store[keys[row]]) if selection.mask is None else (lambda _: blank)
        images = lazy_images([LoadedVolume(data, row, rest) for row in range(len(labels))], selection.grid)
        return Cohort(images, np.array(labels), np.array(people), data.covariates)

    def _covariates(self) -> dict[str, Array] | None:
        """What the user or a sidecar declared stays on the name or the type, so that `fit` reads a column alike."""
        declared = {column_key(name): f":{kind}" for name, kind in map(split_type, self.query.covariates) if kind}
        shown = real_columns(self.selection.covariates) if self.selection.covariates else {}
        return {name + declared.get(column_key(name), ""): values for name, values in shown.items()} or None

    def _normalized(self, row: int) -> PackedVolume:
        selection, item = self.selection, self.selection.readable[row]
        values = flatten(item.file.read(item.weights), item.orientation)
        return PackedVolume.of(
            normalized(values, selection.kind.normalization, selection.reference, str(item.file.path))
        )

    def _scan_bytes(self) -> int:
        """From the first scan that can be read, as backgrounds take no room."""
        masked = 0 if self.selection.mask is None else 4 * int(self.selection.mask.sum())
        for row in range(min(len(self.selection.readable), 3)):
            with suppress(BrainSimError):
                packed = self._normalized(row)
                return max(packed.values.nbytes, masked) + packed.bits.nbytes
        return 4 * self.selection.grid.n_voxels
