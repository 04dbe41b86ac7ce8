"""Finding what a scan did not measure, and telling it from true zeros.

In a positive image, a hole is blank where other scans surely have signal, and either lies beyond a plane, as a field
of view cuts it, or is exactly zero with sharp edges in a cohort that has no zeros there by nature. In a signed map
that was not thresholded, zero is no value at all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.parallel import thread_map
from bids_brainsim.screening.sample import BRIGHT, DIM, Sample, Usual, positions_of

# Shares of the usual value. Up to BLANK a voxel may be missing, and above PRESENT it was measured. Part of a cut is
# under EMPTY, which even an infarct is not.
EMPTY, BLANK, PRESENT = 0.03, 0.1, 0.3
# The least share of the sure voxels that a cut removes. Heads of different sizes differ by less.
SMALLEST_CUT = 0.001
# Smaller cuts than CLEAR_CUT may be the blanks that sharp or noisy maps have at their edge. A cut must be NATURAL times
# as large as all of those in a scan.
CLEAR_CUT, NATURAL = 0.015, 1.5
# Apart from its cuts, a scan has this share of the sure voxels. Sparse maps do not.
SOLID = 0.85
# Nearly every scan has this share of the cohort's voxels, unless the maps are sparse.
SHARED_CORE = 0.15
# A box has six sides, and registration may bend one into several planes.
MOST_CUTS = 8
# How far a hole may reach past its plane, and a ramp past its hole, as shares of the head's width.
MARGIN, WIDEST_RAMP = 0.06, 0.12
# A ramp has ended where the signal is within this share of that further in.
LEVEL = 0.97
# A smaller patch of zeros in a signed map is rounding.
SMALLEST_PATCH = 8
# These bound the time: the scans that show what is usual, and the voxels to which planes are fitted.
MOST_EXAMPLES, MOST_POINTS = 32, 30_000


@dataclass(frozen=True, eq=False)
class Cut:
    """The half of space where `position @ normal > offset`."""

    normal: Array
    offset: float


def suspected(sample: Sample) -> Array:
    """(scans, sampled voxels): roughly what each scan lacks, with the ramps beside it."""
    lacking = np.zeros(sample.values.shape, bool)
    if not sample.is_ample:
        return lacking
    if sample.signed:
        return (sample.values == 0) & sample.support if _zero_is_missing(sample) else lacking
    sure = sample.usual.sure
    if not sure.any() or not _has_core(sample, sure):
        return lacking
    positions, usual, dense = sample.positions[sure], sample.usual.mean[sure], _is_dense(sample)
    fewest = max(round(_natural_cut(sample) * len(usual)), 2)
    for row in range(len(lacking)):
        ratio = sample.scaled(row)[sure] / usual
        if dense and _has_cliffs(ratio[usual >= BRIGHT]):
            lacking[row] = (sample.values[row] == 0) & sample.support
        for cut in _cuts(ratio, positions, fewest) if sample.located else ():
            lacking[row] |= sample.positions @ cut.normal > cut.offset - MARGIN * np.ptp(positions, axis=0).max()
    return lacking


def find_holes(
    sample: Sample, lacking: Array, read: Callable[[int], Array], support: Array, threads: int
) -> dict[int, Array]:
    """The packed bits of each scan's holes, for those that have any. Only scans that are `lacking` are searched.

    `read(row)` gives all the columns of `sample.place`, and `support` marks those at which enough scans have a value.
    """
    suspects = np.flatnonzero(lacking.any(1)).tolist()
    if not suspects:
        return {}
    if sample.signed:
        suspects = list(range(len(lacking)))
    finder = None if sample.signed else _Finder(sample, lacking, read)

    def search(row: int) -> Array | None:
        hole = support & (finder.hole(read(row) / sample.levels[row]) if finder else _patches(sample, read(row) == 0))
        return np.packbits(hole) if hole.any() else None

    found = zip(suspects, thread_map(search, suspects, threads), strict=True)
    return {row: bits for row, bits in found if bits is not None}


def has_rare_places(sample: Sample, support: Array) -> bool:
    """Whether some scans reach a part of the brain beyond `support`, the voxels at which enough people have a value."""
    usual = support[sample.voxels]
    rare = np.abs(sample.values[:, ~usual]) >= BRIGHT * sample.levels[:, None]
    return sample.is_ample and bool(rare.any(0).sum() >= 3 * SMALLEST_CUT * usual.sum())


class _Finder:
    """Holes in positive images, by comparison with the most complete scans."""

    def __init__(self, sample: Sample, lacking: Array, read: Callable[[int], Array]) -> None:
        self.place, self.located, self.dense = sample.place, sample.located, _is_dense(sample)
        rows = _examples(lacking[:, sample.usual.sure])
        self.usual = Usual.of(lambda: (read(row) / sample.levels[row] for row in rows))
        sure = np.flatnonzero(self.usual.sure)
        self.points = np.random.default_rng(0).permutation(sure)[:MOST_POINTS]
        self.fewest = max(round(max(SMALLEST_CUT, _natural_cut(sample)) * len(self.points)), 3)
        self.voxels = np.flatnonzero(self.usual.mean > 0)
        self.positions, self.point_positions = (positions_of(self.place, some) for some in (self.voxels, self.points))
        self.width = float(np.ptp(self.point_positions, axis=0).max()) if len(sure) else 0.0
        # Fainter zeros may be clipped noise. They belong to a hole only beyond a cut.
        self.never_zero = self.usual.mean >= DIM / 2
        for row in rows[:FEWEST_PEOPLE]:
            self.never_zero &= read(row) != 0
        self.never_zero |= self.usual.sure

    def hole(self, scan: Array) -> Array:
        usual, hole = self.usual, np.zeros(len(scan), bool)
        ratio = scan / np.where(usual.mean > 0, usual.mean, np.float32(np.inf))
        if self.dense and _has_cliffs(ratio[usual.mean >= BRIGHT]):
            hole = (scan == 0) & self.never_zero
        if not self.located:
            return hole
        for cut in _cuts(ratio[self.points], self.point_positions, self.fewest):
            beyond = self.voxels[self.positions @ cut.normal > cut.offset - MARGIN * self.width]
            hole[beyond[np.abs(ratio[beyond]) <= BLANK]] = True
        return self._with_ramp(hole, ratio) if hole.any() else hole

    def _with_ramp(self, hole: Array, ratio: Array) -> Array:
        """Each part of the hole grows a layer at a time, for as long as the signal is still rising."""
        place, spacing = self.place, self.place.spacing.min()
        ratios, bright = place.volume(ratio), place.volume(self.usual.mean >= BRIGHT)
        grown = place.volume(hole)
        parts, _ = ndimage.label(grown)
        sure_voxels = np.bincount(parts[place.volume(self.usual.sure)])
        n_layers = int(np.ceil(WIDEST_RAMP * self.width / spacing)) + 1
        for number, box in enumerate(ndimage.find_objects(parts)[: len(sure_voxels) - 1], 1):
            if sure_voxels[number] < SMALLEST_CUT / 2 * sure_voxels.sum():
                continue
            box = tuple(slice(max(side.start - n_layers, 0), side.stop + n_layers) for side in box)
            layer = np.rint(ndimage.distance_transform_edt(parts[box] != number, place.spacing / spacing))
            measured = bright[box] & (parts[box] == 0)
            depth, values = layer[measured], ratios[box][measured]
            shells = [values[depth == step] for step in range(1, n_layers + 1)]
            signal = [np.median(shell) if len(shell) else 0 for shell in shells]
            ended = (step for step in range(n_layers) if signal[step] >= LEVEL * max(*signal[step : step + 3], PRESENT))
            grown[box] |= layer <= next(ended, 0)
        return grown[place.mask]


def _natural_cut(sample: Sample) -> float:
    """The largest share of the sure voxels that a plane might cut off a whole scan."""
    sure, shares = sample.usual.sure, []
    positions = sample.positions[sure]
    for row in range(min(len(sample.values), MOST_EXAMPLES)):
        ratio = sample.scaled(row)[sure] / sample.usual.mean[sure]
        blank = ratio <= BLANK
        for cut in _cuts(ratio, positions, int(CLEAR_CUT * len(ratio)) + 1):
            blank &= positions @ cut.normal <= cut.offset - MARGIN * np.ptp(positions, axis=0).max()
        shares.append(blank.mean())
    return NATURAL * float(np.quantile(shares, 0.4))


def _examples(lacking: Array) -> list[int]:
    """The whole scans; and of the others, the most complete that have a place which too few do. Ramps would mislead."""
    amounts, rows = lacking.sum(1), list[int]()
    for row in np.argsort(amounts, kind="stable").tolist():
        scarce = (~lacking[rows]).sum(0) < FEWEST_PEOPLE
        if (len(rows) < MOST_EXAMPLES and not amounts[row]) or (scarce & ~lacking[row]).any():
            rows.append(row)
    return rows


def _cuts(ratio: Array, positions: Array, fewest: int) -> list[Cut]:
    """The planes beyond which a scan has nothing, where at least `fewest` of these voxels should have signal."""
    blank = np.abs(ratio) <= BLANK
    if blank.sum() < fewest or not (ratio > PRESENT).any():
        return []
    present, holes, depths = positions[ratio > PRESENT], positions[blank], np.abs(ratio[blank])

    def reach(normals: Array) -> Array:
        """How far the measured voxels go in each direction."""
        return np.concatenate([(some @ present.T).max(1) for some in np.array_split(normals, 8)])

    def best(normals: Array, offsets: Array) -> Cut:
        # Half a micrometre keeps rounding from splitting a slice.
        beyond = normals @ holes[:: len(holes) // 2000 + 1].T > offsets[:, None] + 5e-4
        return Cut(normals[chosen := beyond.sum(1).argmax()], float(offsets[chosen]) + 5e-4)

    cuts: list[Cut] = []
    offsets, n_cut = reach(_directions()), 0
    while len(cuts) < MOST_CUTS and len(holes) >= fewest:
        near = best(_directions(), offsets).normal + np.vstack([np.zeros(3, np.float32), 0.08 * _directions()[::8]])
        near /= np.linalg.norm(near, axis=1, keepdims=True)
        cut = best(near, reach(near))
        beyond = holes @ cut.normal > cut.offset
        if beyond.sum() < fewest or np.quantile(depths[beyond], 0.1) > EMPTY:
            break
        cuts.append(cut)
        holes, depths, n_cut = holes[~beyond], depths[~beyond], n_cut + beyond.sum()
    return cuts if len(holes) <= (1 - SOLID) * (len(ratio) - n_cut) else []


@cache
def _directions(count: int = 300) -> Array:
    """The six along the axes, then a spiral that covers the sphere evenly."""
    height, angle = np.linspace(-1, 1, count + 2)[1:-1], np.arange(count) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - height**2)
    spiral = np.column_stack([height, radius * np.cos(angle), radius * np.sin(angle)])
    return np.vstack([np.eye(3), -np.eye(3), spiral]).astype(np.float32)


def _has_cliffs(ratio: Array) -> bool:
    """Zeros far outnumber low values. A map that falls to zero by nature passes through those."""
    return bool((ratio == 0).sum() > 2 * (1 + ((ratio != 0) & (ratio <= BLANK)).sum()))


def _is_dense(sample: Sample) -> bool:
    """Several scans have no zero at any sure voxel, and none has true zeros in its tissue."""
    whole = (sample.values[:, sample.usual.sure] != 0).all(1)
    return bool(whole.sum() >= max(FEWEST_PEOPLE, len(whole) / 10))


def _has_core(sample: Sample, voxels: Array) -> bool:
    shared = np.count_nonzero(sample.values, axis=0)[voxels] >= 0.9 * len(sample.values)
    return bool(shared.mean() >= SHARED_CORE)


def _zero_is_missing(sample: Sample) -> bool:
    """Thresholding leaves a gap around zero, and coarse rounding makes zero one value among few."""
    sizes = [np.abs(scan[scan != 0]) for scan in sample.values[:MOST_EXAMPLES] if scan.any()]
    smallest = np.median([size.min() / np.median(size) for size in sizes])
    return bool(smallest < 0.05) and _has_core(sample, sample.support)


def _patches(sample: Sample, zero: Array) -> Array:
    if not sample.located:
        return zero
    parts, _ = ndimage.label(sample.place.volume(zero) | ~sample.place.mask, np.ones((3, 3, 3)))
    return zero & (np.bincount(parts.ravel()) >= SMALLEST_PATCH)[parts[sample.place.mask]]
