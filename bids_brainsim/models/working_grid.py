"""Fitting and drawing at the scans' own resolution, where their grid is finer than that."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.limits import Bounds, Scaling, softly_above
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.coarse import CoarseGrid
from bids_brainsim.numerics.geometry import Geometry, nearest_samples
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.state import stored

# What a grid loses is measured in about so many scans, and in at least so many of each class.
N_MEASURED, FEWEST_MEASURED = 12, 3
# A working grid is used only if it has at most this share of the scans' voxels, and so many points on each side.
MOST_POINTS, FEWEST_ON_A_SIDE = 0.6, 12
# Waves of 7 mm are about the finest that PET shows. The model is told if a step is too wide to hold them.
FINEST_WAVE_MM = 7.0


class Detail(NamedTuple):
    """A working grid has the first of these steps, in the millimetres of a human brain, that loses no more than this
    share of any class's variance.
    """

    steps: tuple[float, ...]
    most_lost: float


# What a model's images must keep.
FULL_DETAIL = Detail((4.0, 3.6, 3.2, 2.8, 2.4, 2.0, 1.6), 1e-3)


class Resampler:
    """Between the voxels of `geometry` and the points of a `working` one, which are about `step` millimetres apart.

    A tight mask has an edge that is sharper than any scanner. If `extended`, maps go on beyond it with their nearest
    value, and otherwise with zeros.
    """

    def __init__(self, geometry: Geometry, step: float, extended: bool) -> None:
        self._grid = CoarseGrid(geometry, step)
        # One more point all round holds what the mask's outermost voxels need.
        self.working = Geometry(
            ndimage.binary_dilation(nearest_samples(geometry.cropped.mask, self._grid.shape)), self._grid.spacing
        )
        self._box, self.step, self.extended = geometry.cropped, step, extended

    def reduce(self, row: Array) -> Array:
        return self._grid.reduce_volume(self._volume(row, self._box))[self.working.mask]

    def enlarge(self, row: Array) -> Array:
        return self._grid.enlarge(self._volume(row, self.working))

    def voxels_of_points(self) -> Array:
        """For each working point, the number of the nearest voxel."""
        return nearest_samples(self._box.nearest_columns, self._grid.shape)[self.working.mask]

    def points_of_voxels(self) -> Array:
        """For each voxel, the number of the nearest working point."""
        return nearest_samples(self.working.nearest_columns, self._box.mask.shape)[self._box.mask]

    def _volume(self, row: Array, geometry: Geometry) -> Array:
        return row.take(geometry.nearest_columns) if self.extended else geometry.volume(row)


@dataclass(frozen=True, eq=False)
class Enlargement:
    """From images on a working grid of this `step` to the scans' own `geometry`.

    Only their departure from the `origin` is interpolated. It is added to the scans' `mean`, except in the voxels that
    are listed as `constant`.
    """

    geometry: Geometry = stored("geometry")
    step: float = stored("step_mm")
    extended: bool = stored("extended")
    origin: Array = stored("origin", "voxels")
    mean: Array = stored("mean", "scan_voxels")
    constant: Array = stored("constant", "constant", dtype="i")
    lowest: float | None = stored("lowest")
    highest: float | None = stored("highest")
    scaling: Scaling = stored("scaling")
    # Ripples take values below this share of the mean only smoothly towards the lowest.
    knee: float = stored("knee", default=0.1)

    def dimensions(self) -> dict[str, int]:
        return {"scan_voxels": int(self.geometry.mask.sum()), "voxels": int(self.resampler.working.mask.sum())}

    @cached_property
    def resampler(self) -> Resampler:
        return Resampler(self.geometry, self.step, self.extended)

    def reduced(self, training: TrainingSet) -> TrainingSet:
        """Scans on this working grid."""
        return _reduced(training, self.resampler, self.lowest)

    def images(self, working: Array) -> Array:
        """(images, points) -> (images, voxels), which obey the scans' bounds and normalization."""
        images = np.empty((len(working), len(self.mean)), np.float32)
        for image, points in zip(images, working, strict=True):
            np.add(self.resampler.enlarge(points - self.origin), self.mean, out=image)
            image[self.constant] = self.mean[self.constant]
            if self.lowest is not None:
                softly_above(image, self.mean, self.lowest, self.knee)
            if self.highest is not None:
                np.minimum(image, self.highest, out=image)
            self.scaling.impose(image, self.geometry.mask.size)
        return images


def on_working_grid(training: TrainingSet, detail: Detail = FULL_DETAIL) -> tuple[TrainingSet, Enlargement | None]:
    """The scans on the coarsest grid that holds them, and the way back; or as they are, if that is their own."""
    if not (resampler := _coarsest(training, detail)):
        return training, None
    step, scans, bounds = resampler.step, training.scans, Bounds.limits_of(training)
    lowest = bounds.lowest if bounds.nonnegative else None
    working = _reduced(training, resampler, lowest)
    # The working images have made up for the reference region's error already.
    scaling = replace(Scaling.of(training, bounds), correction=None)
    maps = working.scans.mean, scans.mean, np.flatnonzero(scans.sd == 0)
    return working, Enlargement(training.geometry, step, resampler.extended, *maps, lowest, bounds.highest, scaling)


def _reduced(training: TrainingSet, resampler: Resampler, lowest: float | None) -> TrainingSet:
    least, key = -np.inf if lowest is None else lowest, (resampler.working.mask.shape, resampler.extended, lowest)
    # The fit and its audit both need them.
    if key not in (kept := training.scans.derived):
        kept[key] = training.scans.mapped(lambda scan: np.maximum(resampler.reduce(scan), least))
    reference, times_missing = (
        None if one is None else one[resampler.voxels_of_points()]
        for one in (training.reference, training.times_missing)
    )
    finer = training.geometry if 2 * resampler.step * training.scale > FINEST_WAVE_MM else None
    coarse = replace(training, scans=kept[key], geometry=resampler.working, finer=finer)
    return replace(coarse, reference=reference, times_missing=times_missing)


def _coarsest(training: TrainingSet, detail: Detail) -> Resampler | None:
    """The way to it. Each class is judged by itself, as one may come from a sharper scanner."""
    box, rng = training.geometry.cropped, np.random.default_rng(0)
    count = max(N_MEASURED // len(training.classes), FEWEST_MEASURED)
    classes = [training.scans.subset(rng.permutation(np.flatnonzero(own))[:count]) for own in training.indicators.T]
    for extended, step in product((False, True), np.divide(detail.steps, training.scale).tolist()):
        shares = box.spacing / np.maximum(box.spacing, step)
        if shares.prod() > MOST_POINTS or (box.mask.shape * shares).min() < FEWEST_ON_A_SIDE:
            continue
        resampler = Resampler(training.geometry, step, extended)
        if all(_share_lost(scans, resampler) <= detail.most_lost for scans in classes):
            return resampler
    return None


def _share_lost(scans: ScanMatrix, resampler: Resampler) -> float:
    """Of the scans' variance. That in overall level does not count, as it may dwarf all the rest."""
    unit = np.abs(scans.mean).max() + scans.sd.max() or np.float32(1)
    mean = scans.mean / unit

    def energies(scan: Array) -> Array:
        departure = scan / unit - mean
        error = resampler.enlarge(resampler.reduce(departure)) - departure
        departure -= mean * (departure @ mean / (mean @ mean or 1))
        return np.array([error @ error, departure @ departure])

    lost, total = np.sum(list(scans.map_rows(energies)), axis=0)
    return float(lost / total) if total else np.inf
