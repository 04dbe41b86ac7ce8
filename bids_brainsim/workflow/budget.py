"""Deciding from the headers what fits in memory and on disk, so that a run that cannot finish stops at once."""

from dataclasses import dataclass
from pathlib import Path

from bids_brainsim.dataset.preparation import prepare
from bids_brainsim.dataset.selection import Selection
from bids_brainsim.errors import BrainSimError, UsageError
from bids_brainsim.files import require_free_space
from bids_brainsim.resources import MEGABYTE
from bids_brainsim.workflow.settings import Settings

# The interpreter and its libraries.
BASE_BYTES = 300 * MEGABYTE
# The share of the remaining memory that the cohort's matrix may take; the model and the audit need the rest.
COHORT_SHARE = 0.5
# The Gram matrix and its working copies, for each pair of scans.
PAIR_BYTES = 48


@dataclass(frozen=True)
class Budget:
    """`image_bytes` is about what one scan takes, packed or compressed."""

    image_bytes: int
    on_disk: bool


def plan_storage(settings: Settings, selection: Selection, scratch: Path) -> Budget:
    n_scans, image_bytes = len(selection.readable), _image_bytes(selection)
    spare = settings.mem_mb * MEGABYTE - BASE_BYTES
    if settings.analysis_level == "group" and PAIR_BYTES * n_scans**2 > max(spare, 64 * MEGABYTE):
        raise UsageError(
            f"{n_scans:,} scans need about {(BASE_BYTES + PAIR_BYTES * n_scans**2) // MEGABYTE:,} MB of memory, but "
            f"this job has {settings.mem_mb:,}. Raise --mem-mb and the job's limit, or select fewer scans."
        )
    cohort_bytes = n_scans * image_bytes
    on_disk = cohort_bytes > COHORT_SHARE * spare
    # The prepared scans, and the matrix made of them. A work folder may hold the former already.
    needed = cohort_bytes * (on_disk + (on_disk or settings.work_dir is not None))
    if settings.work_dir:
        needed -= min(cohort_bytes, sum(file.stat().st_size for file in (settings.work_dir / "kept").glob("[!.]*")))
    require_free_space(scratch.parent, needed, "the cohort", "Pass --work-dir with a folder that has the room.")
    return Budget(image_bytes, on_disk)


def require_output_space(output: Path, budget: Budget, n_subjects: int) -> None:
    small_files = 4 * 4096
    needed = n_subjects * (budget.image_bytes + small_files)
    require_free_space(output, needed, f"{n_subjects:,} subjects", "Free some space, or lower -n.")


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
