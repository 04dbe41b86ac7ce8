"""Reading and normalizing the selected scans, and checking them as a cohort."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import BrainSimError, refuse_unusable
from bids_brainsim.io.bids.selection import CheckedScan, Selection
from bids_brainsim.io.nifti.intensity import normalized
from bids_brainsim.io.nifti.packed import PackedVolume
from bids_brainsim.io.nifti.sources import flatten
from bids_brainsim.io.nifti.survey import Coverage, duplicates, poorly_correlated
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import log, track
from bids_brainsim.sampling.guard import spread_sample


@dataclass(eq=False)
class Survey:
    """What reading some scans showed. Rows are positions among the selection's readable scans."""

    samples: dict[int, Array] = field(default_factory=dict)
    problems: dict[int, str] = field(default_factory=dict)
    coverage: Coverage = field(default_factory=Coverage)


def prepare(item: CheckedScan, selection: Selection) -> PackedVolume:
    values = flatten(item.file.read(item.weights), item.orientation)
    return PackedVolume.of(normalized(values, selection.kind.normalization, selection.reference, str(item.file.path)))


def survey(selection: Selection, rows: Sequence[int], volume: Callable[[int], PackedVolume], threads: int) -> Survey:
    """Look at `volume(row)` for each row. A bad scan is noted, so that all are reported together."""
    n_voxels = selection.grid.n_voxels
    sampled = spread_sample(n_voxels)

    def look(row: int) -> tuple[Array, Array] | str:
        try:
            packed = volume(row)
        except BrainSimError as error:
            return str(error)
        return packed.present(n_voxels), packed.at(sampled)

    found = Survey()
    for seen, row in zip(track(thread_map(look, rows, threads), "Reading scans", len(rows)), rows, strict=True):
        if isinstance(seen, str):
            found.problems[row] = seen
        else:
            found.coverage.add(selection.readable[row].scan.label, seen[0])
            found.samples[row] = seen[1]
    return found


def problems_in(selection: Selection, surveys: Sequence[Survey]) -> dict[int, str]:
    """What is wrong with each bad row, duplicates included. Scans that merely look odd are named in the log."""
    problems = {row: problem for part in surveys for row, problem in part.problems.items()}
    samples = {row: sample for part in surveys for row, sample in part.samples.items()}
    rows = sorted(samples)
    if len(rows) > 1:
        table = np.stack([samples[row] for row in rows])
        paths = [str(selection.readable[row].file.path) for row in rows]
        for later, earlier in duplicates(table):
            problems[rows[later]] = f"{paths[later]} is a duplicate of {paths[earlier]}. Replace it or leave it out."
        for warning in poorly_correlated(table, paths):
            log.warning("%s", warning)
    return dict(sorted(problems.items()))


def checked_mask(selection: Selection, surveys: Sequence[Survey]) -> Array:
    """The flat mask of voxels to model, if every scan is usable."""
    refuse_unusable([*(problem for _, problem in selection.unusable), *problems_in(selection, surveys).values()])
    return Coverage.merged(part.coverage for part in surveys).mask() if selection.mask is None else selection.mask
