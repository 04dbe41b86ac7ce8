"""Deciding from the headers what fits in memory and on disk, so that a run that cannot finish stops at once."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul
from pathlib import Path

from bids_brainsim.errors import UsageError
from bids_brainsim.io.bids.selection import Selection
from bids_brainsim.io.derivatives.staging import staged_bytes
from bids_brainsim.io.files import free_bytes, nearest_existing, require_free_space, size_of
from bids_brainsim.io.work_folder import KEPT
from bids_brainsim.models.registry import model_class
from bids_brainsim.numerics.matrix import BLOCK_VOXELS
from bids_brainsim.resources import BASE_BYTES, MEGABYTE
from bids_brainsim.settings import Resources

# The share of the remaining memory that the cohort's matrix may take; the model and the audit need the rest.
COHORT_SHARE = 0.5
# The Gram matrix and its working copies, for each pair of scans.
PAIR_BYTES = 48
# One scan and its working copies, for each voxel of the grid.
VOXEL_BYTES = 16
# Needs this small are never refused: BASE_BYTES is not that exact.
SLACK_BYTES = 64 * MEGABYTE
# A subject is two folders, a sidecar and an image, each of at least a block.
SUBJECT_FILES, BLOCK_BYTES = 4, 4096


@dataclass(frozen=True)
class StoragePlan:
    """One scan takes about `scan_bytes`, and the cohort `disk_bytes` in `folder`. `threads` fit in memory."""

    scan_bytes: int
    on_disk: bool = False
    threads: int = 1
    disk_bytes: int = 0
    folder: Path = Path("/")

    @property
    def spill(self) -> Path | None:
        """The folder for what memory cannot hold."""
        return self.folder if self.on_disk else None

    def require_output_space(self, output: Path, n_subjects: int, scans_each: float = 1) -> None:
        to_write = max(round(n_subjects * scans_each) - staged_bytes(output) // self.scan_bytes, 0)
        same_disk = self.folder.stat().st_dev == nearest_existing(output).stat().st_dev
        needed = to_write * (self.scan_bytes + SUBJECT_FILES * BLOCK_BYTES) + same_disk * self.disk_bytes
        remedy = "Free some space, or lower -n."
        require_free_space(output, needed, f"{n_subjects:,} subjects", remedy, SUBJECT_FILES * to_write)


def plan_storage(
    resources: Resources, selections: Sequence[Selection], scan_bytes: Sequence[int], model: str | None
) -> StoragePlan:
    """`scan_bytes` has the size of a scan of each tracer. `model` is the one to be fitted; None if none is."""
    sizes, work = [len(selection.readable) for selection in selections], resources.work_dir
    # Tracers are fitted in turn, but all their matrices are held.
    n_scans, n_voxels = max(sizes), max(selection.grid.n_voxels for selection in selections)
    _require_memory(resources.mem_mb, PAIR_BYTES * n_scans**2, f"{n_scans:,} scans", "select fewer scans")
    _require_memory(resources.mem_mb, VOXEL_BYTES * n_voxels, f"Scans of {n_voxels:,} voxels", "resample them")
    free, cohort_bytes = resources.mem_mb * MEGABYTE - BASE_BYTES, sum(map(mul, sizes, scan_bytes))
    on_disk = model is not None and cohort_bytes > COHORT_SHARE * (free - model_class(model).working_bytes(n_voxels))
    # The prepared scans, and the matrix made of them. A work folder may hold the former already.
    needed, folder = cohort_bytes * (on_disk + (on_disk or work is not None)), work or Path(tempfile.gettempdir())
    # Measuring it is slow on a shared file system, so the many participant jobs do so only when room is short.
    if work and (model or needed > free_bytes(work)):
        needed -= min(cohort_bytes, size_of(work / KEPT))
    require_free_space(folder, needed, "the cohort", "Pass --work-dir with a folder that has the room.")
    # Each thread of the fit holds parts of the Gram matrix, blocks of the cohort and a few maps.
    thread_bytes = 12 * n_scans**2 + 8 * BLOCK_VOXELS * n_scans + 64 * n_voxels
    threads = max(min(int((1 - COHORT_SHARE) * free // thread_bytes), resources.nprocs), 1)
    return StoragePlan(cohort_bytes // max(sum(sizes), 1) or scan_bytes[0], on_disk, threads, needed, folder)


def _require_memory(mem_mb: int, needed: int, what: str, remedy: str) -> None:
    if needed > max(mem_mb * MEGABYTE - BASE_BYTES, SLACK_BYTES):
        raise UsageError(
            f"{what} need about {(BASE_BYTES + needed) // MEGABYTE:,} MB of memory, but this job has {mem_mb:,}. "
            f"Raise --mem-mb and the job's limit, or {remedy}."
        )
