"""One tracer's selected scans, on their way to a matrix: read, normalized, stored and screened."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.budget import StoragePlan
from bids_brainsim.cohort import CohortData, LoadedVolume, with_covariates
from bids_brainsim.errors import BrainSimError
from bids_brainsim.io.bids.selection import Selection
from bids_brainsim.io.nifti.intensity import normalized
from bids_brainsim.io.nifti.packed import PackedVolume, lazy_images
from bids_brainsim.io.nifti.sources import flatten
from bids_brainsim.io.nifti.survey import Coverage, whole_grid
from bids_brainsim.io.work_folder import FolderStore, Store, content_digest, key_of
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import log, track
from bids_brainsim.sampling.guard import spread_sample
from bids_brainsim.scan_format import ScanFormat
from bids_brainsim.screening.sample import Sample
from bids_brainsim.screening.verdicts import Kept, Verdicts
from bids_brainsim.tidying import Intensities, Tidier, refuse_labels


def scan_bytes(selection: Selection) -> int:
    """From the first scan that can be read, as backgrounds take no room."""
    masked = 0 if selection.mask is None else 4 * int(selection.mask.sum())
    for row in range(min(len(selection.readable), 3)):
        with suppress(BrainSimError):
            packed = _normalized(selection, row)
            return max(packed.values.nbytes, masked) + packed.bits.nbytes
    return 4 * selection.grid.n_voxels


def _normalized(selection: Selection, row: int) -> PackedVolume:
    item = selection.readable[row]
    values = flatten(item.file.read(item.weights), item.orientation)
    values = normalized(values, item.kind.normalization, selection.reference, str(item.file.path))
    packed = PackedVolume.of(values)
    # A sharp probability map is much like a resampled mask.
    place = None if selection.kind.suffix == "probseg" else whole_grid(selection.grid)
    refuse_labels(values, packed.values, place, str(item.file.path))
    return packed


class Preparer:
    """Prepared scans go in `store`, if any, under their `keys`. A work folder's are reused.

    After `screen`, `sample` and `verdicts` describe the scans that could be read, which are the `usable` rows.
    """

    sample: Sample
    verdicts: Verdicts

    def __init__(self, selection: Selection, store: Store | None, threads: int) -> None:
        self.selection, self.store, self.threads = selection, store, threads
        self.scans = [item.scan for item in selection.readable]
        self.keys: dict[int, str] = {}
        self.usable: list[int] = []
        self._kept = store if isinstance(store, FolderStore) else None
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
            self.keys[row] = key = key_of(item.kind.normalization, reference, selection.grid.shape, content, layout)
            try:
                if self._kept and (packed := self._kept.get(key)):
                    reused.append(row)
                else:
                    packed = _normalized(selection, row)
                    if self.store is not None:
                        self.store[key] = packed
            except BrainSimError as error:
                return str(error)
            return packed.present(n_voxels), packed.at(sampled)

        found: dict[int, Array | str] = {}
        with closing(thread_map(look, rows, self.threads)) as looks:
            for seen, row in zip(track(looks, f"Reading {selection.name}", len(rows)), rows, strict=True):
                found[row] = seen if isinstance(seen, str) else seen[1]
                if not isinstance(seen, str):
                    self._coverage.add(self.scans[row].label, seen[0])
        if reused:
            log.info("Reusing %d prepared scans from the work folder.", len(reused))
        return found

    def kept_files(self) -> list[Path]:
        """Where the prepared scans lie in the work folder."""
        return [path for key in self.keys.values() if self._kept and (path := self._kept.folder / key).exists()]

    def screen(self) -> dict[int, str]:
        """Prepare and compare every scan. Gives what is wrong with each unusable one."""
        found = self.prepare(range(len(self.scans)))
        problems = {row: seen for row, seen in found.items() if isinstance(seen, str)}
        self.usable = rows = [row for row in found if row not in problems]
        if not rows:
            return problems
        grid, scans = self.selection.grid, [self.scans[row] for row in rows]
        self.sample = Sample(np.stack([found.pop(row) for row in rows]), spread_sample(grid.n_voxels), whole_grid(grid))
        paths = [str(self.selection.readable[row].file.path) for row in rows]
        labels, people = [scan.label for scan in scans], [scan.subject for scan in scans]
        sessions = [scan.visit or scan.session or "" for scan in scans]
        self.verdicts = Verdicts.of(self.sample, lambda row: self._whole(rows[row]), paths, labels, people, sessions)
        for later, earlier in self.verdicts.copies:
            problems[rows[later]] = f"{paths[later]} is a duplicate of {paths[earlier]}. Replace it or leave it out."
        return dict(sorted(problems.items()))

    def check(self) -> tuple[dict[int, str], dict[int, str]]:
        """What is wrong with each unusable scan, and what the group level does with others."""
        problems, rows = self.screen(), self.usable
        if not rows:
            return problems, {}
        verdicts = self.verdicts
        remarks = {
            rows[one]: f"the same person as sub-{verdicts.people[other]}."
            for pair in verdicts.rescans
            for one, other in (pair, pair[::-1])
        }
        strays = {rows[row]: sentence for row, sentence in verdicts.strays.items()}
        if verdicts.many_strays:
            return strays | problems, remarks
        return problems, remarks | {row: f"left out. {sentence}" for row, sentence in strays.items()}

    def loaded(self, kept: Kept, plan: StoragePlan, **described: Any) -> tuple[CohortData, list[Any]]:
        """The matrix of the `kept` scans, with the further fields in `described`; and an image of each scan."""
        selection, store = self.selection, self.store
        assert store is not None
        tidier = Tidier(self.sample, self._whole, self.verdicts, kept, self._coverage, plan.threads)
        del self.sample, self.verdicts  # They would stay in memory for as long as the cohort does.
        mask = tidier.mask(selection.mask)
        keys, blank = [self.keys[row] for row in kept.rows.tolist()], PackedVolume.of(np.zeros(len(mask), np.float32))

        def take(row: int, voxels: Array) -> PackedVolume:
            """In memory, a scan keeps only what the matrix will not hold."""
            inside, outside = store[keys[row]].split(voxels, blank)
            if isinstance(store, dict):
                store[keys[row]] = outside
            return inside

        method = selection.kind.normalization
        intensities = Intensities(method, selection.reference if method == "reference" else None)
        training = tidier.training(take, mask, intensities, plan.spill)
        training = replace(training, screening=replace(training.screening, later=selection.n_later))
        data = CohortData(
            with_covariates(training, selection.covariates, kept.rows, selection.tracer),
            ScanFormat(training.geometry, selection.grid),
            kept.rows,
            selection.kind,
            intensities=intensities,
            screened=tidier.notes,
            **described,
        )
        rest = (lambda row: store[keys[row]]) if selection.mask is None else (lambda _: blank)
        volumes = [LoadedVolume(data, row, rest, tidier.repairs.get(row)) for row in range(len(keys))]
        return data, lazy_images(volumes, selection.grid)

    def _whole(self, row: int) -> Array:
        packed = _normalized(self.selection, row) if self.store is None else self.store[self.keys[row]]
        return packed.unpack(self.selection.grid.n_voxels)
