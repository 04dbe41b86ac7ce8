"""Whole phantom cohorts, in memory or as a BIDS dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.demo.amyloid import Amyloid
from bids_brainsim.demo.dataset import describe_dataset, write_participant
from bids_brainsim.demo.study import Row, Scan, plan_study
from bids_brainsim.demo.tracer import Tracer
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import track


@dataclass(frozen=True, eq=False)
class PhantomCohort:
    """The scans of one tracer, by person and then by visit."""

    volumes: Array  # (scans, x, y, z), float32, in Bq/mL; or for amyloid, SUVR
    labels: Array  # the diagnosis at each scan
    affine: Array
    table: list[Row]  # for each scan, its row of participants.tsv and of sessions.tsv
    reference_mask: Array | None = None  # the cerebellum, for amyloid


@overload
def draw_cohort(tracer: str, per_class: int, voxel_size: float, seed: int, *, visits: int = 0) -> PhantomCohort: ...


@overload
def draw_cohort(
    tracer: list[str] | tuple[str, ...],
    per_class: int,
    voxel_size: float | Sequence[float],
    seed: int,
    *,
    visits: int = 0,
) -> dict[str, PhantomCohort]: ...


def draw_cohort(
    tracer: str | Sequence[str], per_class: int, voxel_size: float | Sequence[float], seed: int, *, visits: int = 0
) -> PhantomCohort | dict[str, PhantomCohort]:
    """The phantoms that `write_cohort` writes for the same arguments. A list of tracers gives a cohort for each."""
    study = plan_study(tracer, per_class, voxel_size, seed, visits)
    scans = [scan for index in range(study.size) for scan in study.participant(index).scans]
    cohorts = {
        name: _draw_scans(model, [scan for scan in scans if scan.tracer is model])
        for name, model in study.tracers.items()
    }
    return cohorts[tracer] if isinstance(tracer, str) else cohorts


def write_cohort(
    folder: Path,
    tracer: str | Sequence[str] = "fdg",
    per_class: int = 40,
    voxel_size: float | Sequence[float] = 3.0,
    seed: int = 0,
    threads: int = 1,
    *,
    visits: int = 0,
) -> None:
    """Write a BIDS derivative dataset, one image at a time.

    Parameters
    ----------
    folder
        Where to write.
    tracer
        "fdg", "dat" or "amyloid"; or ["fdg", "amyloid"] for people who have both scans.
    per_class
        People in each class at baseline.
    voxel_size
        In millimetres: one for all tracers, or one for each.
    seed
        Decides who the people are, and all noise.
    threads
        The bytes do not depend on it.
    visits
        Yearly follow-ups after the baseline. With 0, the dataset has no sessions.
    """
    study = plan_study(tracer, per_class, voxel_size, seed, visits)
    rows = thread_map(
        lambda index: write_participant(folder, study, study.participant(index)), range(study.size), threads
    )
    describe_dataset(folder, study, list(track(rows, "Writing phantoms", study.size)))


def _draw_scans(tracer: Tracer, scans: Sequence[Scan]) -> PhantomCohort:
    grid = tracer.anatomy.space.grid
    volumes = np.empty((len(scans), *grid.shape), dtype=np.float32)
    for index, volume in enumerate(thread_map(Scan.volume, scans, 1)):
        volumes[index] = volume
    table = [dict(scan.row) for scan in scans]
    reference_mask = tracer.cerebellum if isinstance(tracer, Amyloid) else None
    return PhantomCohort(volumes, np.array([row["group"] for row in table]), grid.affine, table, reference_mask)
