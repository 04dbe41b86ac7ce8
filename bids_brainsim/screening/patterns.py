"""Finding scans whose pattern is foreign: a failed registration, another tracer, or noise.

Disease changes a part of the brain, or multiplies it smoothly, so patterns are compared block by block and the median
block decides. A scan that fits less well than is usual is then registered to the cohort's template, to see why.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.matrix import centre
from bids_brainsim.screening.sample import BRIGHT, MOST_IN_MEDIAN, Sample

# Blocks are this many across the head, and count if they have this many sampled voxels.
BLOCKS_ACROSS, FEWEST_IN_BLOCK = 4, 12
# A scan is examined if its misfit, 1 - r, is both this many times the usual one and this much above it: over
# the whole head, or within the tissue.
MISFIT_RATIO, MISFIT_EXCESS = 2.0, np.array([0.03, 0.15])
# A class whose usual misfit is no more than this above the cohort's, as from another scanner, is its own standard.
CLASS_EXCESS = 0.15
# In units of the brain's root-mean-square radius, about 60 mm in an adult: the displacement of a failed registration,
# and the SD of the smoothing that keeps noise out of the comparison.
FARTHEST, SMOOTHING = 0.17, 0.045
# A movement explains a misfit if it leaves less than this share of it.
EXPLAINED = 0.6
# Registered and smoothed, a scan of the cohort's tracer has this share of the usual correlation within the tissue,
# where that is at least TELLING; and of that over the whole head.
IN_TISSUE, TELLING, IN_HEAD = 0.45, 0.6, 0.7
# Blur lowers the first of those and spares the outline, so a scan with both this low is also foreign.
BOTH_LOW = (0.87, 0.6)
# Another tracer may also show by this many times the usual contrast, in the usual block of tissue, with this many
# times the usual misfit. Disease gives one or the other.
MOST_CONTRAST, MOST_MISFIT, LEAST_MISFIT = 1.4, 4, 0.02
# Rotations by eighths of a turn about each axis, from which a registration may start.
_TURNS = np.vstack([eighths * np.pi / 4 * np.eye(3, 6) for eighths in (-3, -2, -1, 1, 2, 3, 4)])
UNLIKE = "does not look like the others"
_misfit_of = attrgetter("misfit")


class Template:
    """The median of some scans at the sampled voxels, without the scans that lack each."""

    def __init__(self, sample: Sample, lacking: Array, rows: Array) -> None:
        self.values = sample.median(lacking, rows)
        self.tissue = self.values >= BRIGHT
        brain = sample.positions[self.tissue] if self.tissue.any() else sample.positions
        self.centre, self.radius = brain.mean(0), float(np.sqrt(brain.var(0).sum()))
        cells = np.floor((sample.positions - brain.min(0)) / (np.ptp(brain, axis=0) + 1e-3) * BLOCKS_ACROSS).astype(int)
        self.head = ((cells >= 0) & (cells < BLOCKS_ACROSS)).all(1) & (self.values != 0)
        self.block = np.ravel_multi_index(tuple(cells.T), (BLOCKS_ACROSS,) * 3, mode="clip")

    def correlation(self, scans: Array, has: Array, within: Array) -> Array:
        """For (scans, voxels) values, each one's median correlation over the blocks, at the voxels `within`.

        Blocks count by the template's contrast in them, so flat tissue and background, where only noise varies, do not.
        """
        voxels = np.flatnonzero(within)
        voxels = voxels[np.argsort(self.block[voxels])]
        starts, known = np.unique(self.block[voxels], return_index=True)[1], has[:, voxels]
        if not len(starts):
            return np.ones(len(scans))
        own, usual = scans[:, voxels] * known, self.values[voxels] * known

        def sums(values: Array) -> Array:
            """(scans, voxels) -> (scans, blocks)."""
            return np.add.reduceat(values, starts, axis=1, dtype=np.float64)

        count, own_sum, usual_sum = sums(known), sums(own), sums(usual)
        own_energy = np.maximum(sums(own * own) - own_sum**2 / count.clip(1), 0)
        contrast = np.sqrt(np.maximum(sums(usual * usual) - usual_sum**2 / count.clip(1), 0))
        products = sums(own * usual) - own_sum * usual_sum / count.clip(1)
        correlations = (products / np.maximum(np.sqrt(own_energy) * contrast, 1e-30)).clip(-1, 1)
        total = np.take_along_axis(contrast * (count >= FEWEST_IN_BLOCK), correlations.argsort(1), 1).cumsum(1)
        median = np.sort(correlations)[np.arange(len(scans)), (total >= total[:, -1:] / 2).argmax(1)]
        return np.where(total[:, -1] > 0, median, 1)

    def contrast(self, scan: Array, has: Array) -> float:
        """The median, over blocks of tissue, of a scan's coefficient of variation over the template's."""
        blocks = (self.tissue & has & (self.block == number) for number in range(BLOCKS_ACROSS**3))
        pairs = [(scan[voxels], self.values[voxels]) for voxels in blocks if voxels.sum() >= FEWEST_IN_BLOCK]
        ratios = [own.std() * usual.mean() / max(usual.std() * own.mean(), 1e-30) for own, usual in pairs]
        return float(np.median(ratios)) if ratios else 1.0

    def fits(self, scans: Array, has: Array) -> Array:
        """(scans, 2): the correlation over the whole head, which its outline dominates, and within the tissue."""
        return np.column_stack([self.correlation(scans, has, within) for within in (self.head, self.tissue)])


def foreign_patterns(
    sample: Sample, lacking: Array, template: Template, classes: list[Array], read: Callable[[int], Array]
) -> dict[int, str]:
    """Why each such scan cannot belong. `classes` has the rows of each class that is large enough to be a standard."""
    fits = template.fits(sample.values / sample.levels[:, None], ~lacking)
    usual = np.quantile(fits, 0.75, axis=0)
    if (moved := _moved_half(sample, lacking, read)) or usual[0] < TELLING:
        return moved
    doubtful = set(np.flatnonzero(_misfit(fits, usual)).tolist())
    for rows in (rows for rows in classes if doubtful & set(rows.tolist())):
        if np.median(fits[rows, 0]) < usual[0] - CLASS_EXCESS:
            continue
        own = Template(sample, lacking, rows)
        own_fits = own.fits(sample.values[rows] / sample.levels[rows, None], ~lacking[rows])
        doubtful -= set(rows[~_misfit(own_fits, np.median(own_fits, 0))].tolist())
    reasons = {row: _reason(sample, read(row), ~lacking[row], template, usual, fits[row]) for row in doubtful}
    return {row: reason for row, reason in reasons.items() if reason}


def _moved_half(sample: Sample, lacking: Array, read: Callable[[int], Array]) -> dict[int, str]:
    """Where half the scans are misregistered alike, the median fits both halves. One half then judges the other.

    Only a movement counts here, as half a cohort may well have another pattern, such as amyloid's.
    """
    rows = np.random.default_rng(0).permutation(len(lacking))[:MOST_IN_MEDIAN]
    scans = sample.values[rows] / sample.levels[rows, None]
    centred = centre(scans.copy())
    score = np.linalg.eigh(centred @ centred.T)[1][:, -1]
    side = (score > 0) == ((score > 0).mean() >= 0.5)
    if (~side).mean() < 1 / 3:
        return {}
    template = Template(sample, lacking, rows[side])
    fits = template.fits(scans, ~lacking[rows])
    usual = np.median(fits[side], 0)
    if usual[0] < TELLING or np.median(fits[~side, 0]) > usual[0] - CLASS_EXCESS:
        return {}
    fits = template.fits(sample.values / sample.levels[:, None], ~lacking)
    doubtful = np.flatnonzero(_misfit(fits, usual)).tolist()
    reasons = {row: _reason(sample, read(row), ~lacking[row], template, usual, fits[row]) for row in doubtful}
    moved = {row: reason for row, reason in reasons.items() if reason and not reason.startswith(UNLIKE)}
    return moved if len(moved) > len(fits) / 4 else {}


def _misfit(fits: Array, usual: Array) -> Array:
    return (1 - fits > np.maximum(MISFIT_RATIO * (1 - usual), 1 - usual + MISFIT_EXCESS)).any(1)


def _reason(sample: Sample, scan: Array, has: Array, template: Template, usual: Array, fit: Array) -> str | None:
    if sample.located:
        moving = _Moving(sample, scan, has, template)
        still = moving.at(np.zeros(6), np.ones(3))
        moved = moving.registered(np.ones(3), np.zeros(6))
        flipped = moved
        if _misfit(moved.fit[None], usual)[0]:
            turned = min((moving.at(turn, np.ones(3)) for turn in _TURNS), key=_misfit_of)
            moved = moved if moved.misfit < turned.misfit else moving.registered(np.ones(3), turned.movement)
            flipped = min((moving.registered(signs, np.zeros(6)) for signs in 1 - 2 * np.eye(3)), key=_misfit_of)
        good = 1 - IN_HEAD * usual[0]
        if flipped.misfit < min(EXPLAINED * min(moved.misfit, still.misfit), good) and flipped.fit[1] > moved.fit[1]:
            return "is flipped. Check its orientation and registration"
        if moved.misfit < min(EXPLAINED * still.misfit, good) and moved.distance > FARTHEST * template.radius:
            rounded = float(f"{moved.distance:.2g}")
            return f"is shifted, rotated or flipped, by about {rounded:g} mm. Check its registration"
        contrast = template.contrast(moving.values(moved.movement), has)
        if contrast > MOST_CONTRAST and 1 - moved.fit[1] > MOST_MISFIT * max(1 - usual[1], LEAST_MISFIT):
            return f"{UNLIKE} (it has {contrast:.1f} times their contrast). Check its tracer"
        fit = np.maximum(fit, moved.fit if moved.distance <= FARTHEST * template.radius else still.fit)
    other_tracer = fit[1] < IN_TISSUE * usual[1] or (fit < np.multiply(BOTH_LOW, usual)).all()
    if fit[0] < IN_HEAD * usual[0] or (other_tracer and sample.located and usual[1] >= TELLING):
        return (
            f"{UNLIKE} (local correlation {fit.min():.2f}, usually {usual[fit.argmin()]:.2f}). "
            "Check its tracer and registration"
        )
    return None


@dataclass(frozen=True, eq=False)
class _Placement:
    """How well a moved scan fits, and the root-mean-square distance by which its tissue was moved."""

    movement: Array
    fit: Array
    distance: float

    @property
    def misfit(self) -> float:
        return float(1 - self.fit[0])


class _Moving:
    """A smoothed scan, to be read at the sampled voxels after a rigid movement about the brain's centre."""

    def __init__(self, sample: Sample, scan: Array, has: Array, template: Template) -> None:
        self.spacing, self.template, self.has = sample.place.spacing, template, has
        self.volume = ndimage.gaussian_filter(sample.place.volume(scan), SMOOTHING * template.radius / self.spacing)
        self.positions = sample.positions - template.centre

    def registered(self, signs: Array, start: Array) -> _Placement:
        """The best placement after each axis is multiplied by its sign."""
        from scipy.optimize import least_squares

        voxels = np.flatnonzero(self.template.head & self.has)[::2]
        usual = self.template.values[voxels]

        def residuals(movement: Array) -> Array:
            values = self._read(self._moved(movement, signs, self.positions[voxels]))
            return values * (usual.sum() / (np.abs(values).sum() or 1)) - usual

        # Starting from 1 gives the optimizer's relative steps a size.
        found = least_squares(
            lambda x: residuals(x - 1), start + 1, diff_step=0.01, loss="soft_l1", f_scale=0.2, max_nfev=12, xtol=1e-3
        )
        return self.at(found.x - 1, signs)

    def at(self, movement: Array, signs: Array) -> _Placement:
        moved = self._moved(movement, signs, self.positions)
        distance = np.sqrt(np.square(moved - self.positions)[self.template.tissue].sum(1).mean())
        return _Placement(movement, self.template.fits(self._read(moved)[None], self.has[None])[0], float(distance))

    def values(self, movement: Array) -> Array:
        return self._read(self._moved(movement, np.ones(3), self.positions))

    def _moved(self, movement: Array, signs: Array, positions: Array) -> Array:
        """`movement` is a rotation vector, then a shift in radii."""
        from scipy.spatial.transform import Rotation

        return positions * signs @ Rotation.from_rotvec(movement[:3]).as_matrix() + movement[3:] * self.template.radius

    def _read(self, positions: Array) -> Array:
        indices = ((positions + self.template.centre) / self.spacing).T
        return ndimage.map_coordinates(self.volume, indices, float, order=1, mode="nearest")
