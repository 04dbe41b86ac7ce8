"""Deciding from the headers what fits in memory and on disk, so that a run that cannot finish stops at once."""

from dataclasses import dataclass
from pathlib import Path

from bids_brainsim.errors import BrainSimError, UsageError
from bids_brainsim.io.bids.preparation import prepare
from bids_brainsim.io.bids.selection import Selection
from bids_brainsim.io.derivatives.staging import staged_bytes
from bids_brainsim.io.files import free_bytes, nearest_existing, require_free_space, size_of
from bids_brainsim.models.registry import model_class
from bids_brainsim.numerics.matrix import BLOCK_VOXELS
from bids_brainsim.resources import MEGABYTE
from bids_brainsim.workflow.run import KEPT
from bids_brainsim.workflow.settings import Settings

# The interpreter and its libraries.
BASE_BYTES = 300 * MEGABYTE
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
class Budget:
    """`image_bytes` is about what one scan takes, and `shared_bytes` what the cohort takes of the output's disk."""

    image_bytes: int
    on_disk: bool
    shared_bytes: int = 0


def plan_storage(settings: Settings, selection: Selection, scratch: Path) -> Budget:
    n_scans, n_voxels = len(selection.readable), selection.grid.n_voxels
    _require_memory(settings.mem_mb, PAIR_BYTES * n_scans**2, f"{n_scans:,} scans", "select fewer scans")
    _require_memory(settings.mem_mb, VOXEL_BYTES * n_voxels, f"Scans of {n_voxels:,} voxels", "resample them")
    image_bytes = _image_bytes(selection)
    cohort_bytes = n_scans * image_bytes
    model_bytes = model_class(settings.config.model).working_bytes(n_voxels)
    fits = cohort_bytes <= COHORT_SHARE * (settings.mem_mb * MEGABYTE - BASE_BYTES - model_bytes)
    on_disk = settings.analysis_level == "group" and not fits
    # The prepared scans, and the matrix made of them. A work folder may hold the former already.
    needed = cohort_bytes * (on_disk + (on_disk or settings.work_dir is not None))
    # Measuring it is slow on a shared file system, so the many participant jobs do so only when room is short.
    if settings.work_dir and (settings.analysis_level == "group" or needed > free_bytes(scratch)):
        needed -= min(cohort_bytes, size_of(settings.work_dir / KEPT))
    require_free_space(scratch.parent, needed, "the cohort", "Pass --work-dir with a folder that has the room.")
    same_disk = scratch.stat().st_dev == nearest_existing(settings.output_dir).stat().st_dev
    return Budget(image_bytes, on_disk, needed if same_disk else 0)


def fitting_threads(settings: Settings, n_scans: int, n_voxels: int) -> int:
    """As many threads as memory allows. Each holds parts of the Gram matrix, blocks of the cohort and a few maps."""
    each = 12 * n_scans**2 + 8 * BLOCK_VOXELS * n_scans + 64 * n_voxels
    spare = (1 - COHORT_SHARE) * (settings.mem_mb * MEGABYTE - BASE_BYTES)
    return max(min(int(spare // each), settings.nprocs), 1)


def require_output_space(output: Path, budget: Budget, n_subjects: int) -> None:
    subject_bytes = budget.image_bytes + SUBJECT_FILES * BLOCK_BYTES
    to_write = max(n_subjects - staged_bytes(output) // budget.image_bytes, 0)
    needed = to_write * subject_bytes + budget.shared_bytes
    remedy = "Free some space, or lower -n."
    require_free_space(output, needed, f"{n_subjects:,} subjects", remedy, SUBJECT_FILES * to_write)


def _require_memory(mem_mb: int, needed: int, what: str, remedy: str) -> None:
    if needed > max(mem_mb * MEGABYTE - BASE_BYTES, SLACK_BYTES):
        raise UsageError(
            f"{what} need about {(BASE_BYTES + needed) // MEGABYTE:,} MB of memory, but this job has {mem_mb:,}. "
            f"Raise --mem-mb and the job's limit, or {remedy}."
        )


def _image_bytes(selection: Selection) -> int:
    """From the first scan that can be read, as backgrounds take no room."""
    for item in selection.readable[:3]:
        try:
            packed = prepare(item, selection)
        except BrainSimError:
            continue
        masked = 0 if selection.mask is None else 4 * int(selection.mask.sum())
        return max(packed.values.nbytes, masked) + packed.bits.nbytes
    return 4 * selection.grid.n_voxels
