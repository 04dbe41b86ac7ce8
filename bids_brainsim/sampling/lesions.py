"""Lesions of each subject's own place, size, shape and contrast."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, UsageError
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.numerics.batches import stream
from bids_brainsim.numerics.geometry import FWHM_PER_SD
from bids_brainsim.sampling.tissue import Tissue

MAX_PERCENT = 10_000
MEASURES = ("percent", "diameter_mm", "volume_ml", "x", "y", "z", "blur_fwhm_mm")
# The default diameters in a human brain, in millimetres.
USUAL_MM = (12.0, 30.0)
# The first lesion's stream. Covariates have -1, and images count from 0.
FIRST_STREAM = -2
# A lesion is an ellipsoid whose axes have this log SD, with lobes: its surface moves by the second log SD, in so many
# waves of about the last figure's radians for each radius.
STRETCH, ROUGHNESS, N_WAVES, WAVE_NUMBER = 0.25, 0.25, 8, 1.6
# Where its place is narrow, it may reach this many radii from its centre.
REACH = 3.0
# The blur ends at this many SDs, and where it would change uptake by under the second share of the contrast.
BLUR_SDS, FAINTEST = 3.5, 1e-3
# A lesion is planted, masked and tabled at different times, so this many are remembered, with up to so many voxels.
MOST_KEPT, MOST_KEPT_VOXELS = 20_000, 20_000_000


class Contrast(NamedTuple):
    """Subjects of class `name` get a lesion that changes uptake by `low` to `high` percent."""

    name: str
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class LesionPlan:
    """What the user asked for, on one model's voxels.

    `affine` takes indices of the model's mask to millimetres. `weights` are the (voxels,) chances of being a lesion's
    centre, if the user gave a map; lesions then stay where they are above zero.
    """

    contrasts: tuple[Contrast, ...]
    diameters: tuple[float, float] | None
    rate: float
    affine: Array
    weights: Array | None

    def __post_init__(self) -> None:
        for _, low, high in self.contrasts:
            if not -100 <= low <= high <= MAX_PERCENT or low == high == 0:
                raise UsageError(
                    f"A lesion of {low:g} to {high:g}% is impossible. Keep from -100 to {MAX_PERCENT}, and not 0."
                )
        if self.diameters and not (0 < self.diameters[0] <= self.diameters[1] and isfinite(self.diameters[1])):
            raise UsageError("--lesion-mm takes the least and the greatest diameter, both above 0.")
        if not 0 <= self.rate <= 1:
            raise UsageError(f"--lesion-rate takes a share from 0 to 1, not {self.rate:g}.")
        if self.weights is not None and (self.weights.min() < 0 or not self.weights.any()):
            raise DataError("The lesion map must not be negative, and must mark modelled voxels. Check its space.")


class Shape(NamedTuple):
    """In millimetres. `axes` turn offsets from the `centre` into radii, on which (waves, 3) `waves` ride."""

    centre: Array
    radius: float
    axes: Array
    waves: Array
    phases: Array

    def distances(self, positions: Array) -> Array:
        """About 1 on the surface, for (points, 3) positions."""
        offsets = (positions - self.centre) @ self.axes / self.radius
        lobes = np.cos(offsets @ self.waves.T + self.phases).sum(1) * np.sqrt(2 / len(self.waves))
        return np.linalg.norm(offsets, axis=1) * np.exp(ROUGHNESS * lobes)


class Lesion(NamedTuple):
    """Of class `name`. It is where its shape's distance is within the `level`. Its random stream has the `key`."""

    key: tuple[int, str, int, int]
    name: str
    percent: float
    shape: Shape
    level: float


class Placed(NamedTuple):
    """A lesion on one model's voxels: their flat positions in the model's volume."""

    lesion: Lesion
    voxels: Array


class Lesioner:
    """Draws the lesions of a plan, and puts them in one model's images."""

    def __init__(self, plan: LesionPlan, cohort_model: CohortModel) -> None:
        self._plan, self._geometry, self._signed = plan, cohort_model.geometry, not cohort_model.nonnegative
        self.tissue = Tissue.of(cohort_model)
        weights = self.tissue.inside if plan.weights is None else plan.weights
        self._allowed, self._chances = self._geometry.volume(weights > 0), np.cumsum(weights, dtype=np.float64)
        self._voxels = np.flatnonzero(self._geometry.mask)
        self._numbers = self._geometry.volume(np.arange(1, len(weights) + 1, dtype=np.int32)) - 1
        self.voxel_volume = abs(float(np.linalg.det(plan.affine[:3, :3])))
        least, greatest = (round(mm / self.tissue.scale, 1) for mm in USUAL_MM)
        self.diameters = plan.diameters or (least, greatest)
        room = diameter_of(np.count_nonzero(weights) * self.voxel_volume)
        if self.diameters[0] > room:
            where = "brain" if plan.weights is None else "lesion map"
            raise UsageError(
                f"A lesion of {self.diameters[0]:g} mm does not fit in the {where}, which has room for {room:.3g}. "
                "Lower --lesion-mm."
            )
        self._kept: dict[tuple[int, str, int, int], Placed] = {}
        self._most_kept = min(MOST_KEPT, MOST_KEPT_VOXELS // self._n_voxels(self.diameters[1] / 2))

    def draw(self, seed: int, name: str, draw: int, classes: set[str]) -> list[Lesion]:
        """Those of the `draw`-th subject counted under `name`, who has scans in these `classes`."""
        lesions = []
        for number, contrast in enumerate(self._plan.contrasts):
            rng = stream(*(key := (seed, name, draw, FIRST_STREAM - number)))
            if contrast.name in classes and rng.random() < self._plan.rate:
                lesions.append((self._kept.get(key) or self._drawn(key, contrast, rng)).lesion)
        return lesions

    def placed(self, lesions: list[Lesion]) -> list[Placed]:
        """A lesion of another tracer is left out where this one has no tissue near it."""
        found = (self._kept.get(one.key) or self._place(one, *self._distances(one.shape)) for one in lesions)
        return [one for one in found if one.voxels.size]

    def plant(self, image: Array, lesions: list[Placed]) -> None:
        """In place. Uptake changes by the percentage; a signed map by that share of its root mean square."""
        unit = np.sqrt(np.mean(np.square(image))) if self._signed and lesions else None
        for lesion, voxels in lesions:
            numbers, blurred = self._blurred(voxels)
            image[numbers] += blurred * np.float32(lesion.percent / 100) * (image[numbers] if unit is None else unit)

    def mask(self, lesions: list[Placed]) -> Array:
        """(voxels,): the lesions before the blur."""
        row = np.zeros(len(self._voxels), np.uint8)
        for _, voxels in lesions:
            row[self._numbers.flat[voxels]] = 1
        return row

    def rows(self, lesions: list[Placed]) -> Iterator[dict[str, float]]:
        """What the table says of each, as it lies on these voxels."""
        for lesion, voxels in lesions:
            volume = len(voxels) * self.voxel_volume
            centre = self._millimetres(self._indices(voxels).mean(0)).round(2).tolist()
            size = round(diameter_of(volume), 2), float(f"{volume / 1000:.4g}")
            yield dict(zip(MEASURES, (lesion.percent, *size, *centre, self.tissue.fwhm), strict=True))

    def _drawn(self, key: tuple[int, str, int, int], contrast: Contrast, rng: np.random.Generator) -> Placed:
        """With as many voxels as its volume asks for: the nearest of those where it may lie."""
        percent, shape = round(rng.uniform(contrast.low, contrast.high), 2), self._shape(rng)
        corner, distances = self._distances(shape)
        level = np.sort(distances[np.isfinite(distances)])[: self._n_voxels(shape.radius)][-1]
        return self._place(Lesion(key, contrast.name, percent, shape, level), corner, distances)

    def _place(self, lesion: Lesion, corner: Array, distances: Array) -> Placed:
        """In one piece, and remembered."""
        indices = np.empty((0, 3), int)
        if distances.size and np.isfinite(nearest := distances.min()):
            pieces = ndimage.label(distances <= max(lesion.level, nearest), np.ones((3, 3, 3)))[0]
            indices = corner + np.argwhere(pieces == pieces.flat[distances.argmin()])
        if len(self._kept) > self._most_kept:
            self._kept.clear()
        voxels = np.asarray(np.ravel_multi_index(tuple(indices.T), self._allowed.shape), np.int32)
        return self._kept.setdefault(lesion.key, Placed(lesion, voxels))

    def _blurred(self, voxels: Array) -> tuple[Array, Array]:
        """The numbers of the modelled voxels that a lesion's blur reaches, and its height at each."""
        indices, sds = self._indices(voxels), self.tissue.fwhm / FWHM_PER_SD / self._geometry.spacing
        corner, box = _box(indices.min(0) - BLUR_SDS * sds - 1, indices.max(0) + BLUR_SDS * sds + 1)
        numbers = self._numbers[box]
        mask = np.zeros(numbers.shape, np.float32)
        mask[tuple((indices - corner).T)] = 1
        blurred = ndimage.gaussian_filter(mask, sds, mode="constant", truncate=BLUR_SDS)
        reached = (blurred > FAINTEST * blurred.max()) & (numbers >= 0)
        return numbers[reached], blurred[reached]

    def _n_voxels(self, radius: float) -> int:
        return max(round(4 / 3 * np.pi * radius**3 / self.voxel_volume), 1)

    def _indices(self, voxels: Array) -> Array:
        """(voxels, 3), from flat positions."""
        return np.column_stack(np.unravel_index(voxels, self._allowed.shape))

    def _shape(self, rng: np.random.Generator) -> Shape:
        voxel = self._voxels[np.searchsorted(self._chances, rng.random() * self._chances[-1], "right")]
        centre = self._millimetres(np.unravel_index(voxel, self._allowed.shape) + rng.uniform(-0.25, 0.25, 3))
        stretch = rng.normal(0, STRETCH, 3)
        axes = Rotation.from_quat(rng.standard_normal(4)).as_matrix() * np.exp(stretch - stretch.mean())
        waves = rng.normal(0, WAVE_NUMBER, (N_WAVES, 3))
        return Shape(centre, rng.uniform(*self.diameters) / 2, axes, waves, rng.uniform(0, 2 * np.pi, N_WAVES))

    def _distances(self, shape: Shape) -> tuple[Array, Array]:
        """The corner of a box that holds the lesion, and each voxel's distance; infinite where it may not lie."""
        spacing, centre = self._geometry.spacing, np.linalg.solve(self._plan.affine, [*shape.centre, 1])[:3]
        reach = REACH * shape.radius + spacing.max()
        corner, box = _box(centre - reach / spacing - 1, centre + reach / spacing + 1)
        allowed = self._allowed[box]
        positions = self._millimetres(corner + np.argwhere(allowed))
        near, own = np.linalg.norm(positions - shape.centre, axis=1) <= reach, np.full(len(positions), np.inf)
        own[near] = shape.distances(positions[near])
        distances = np.full(allowed.shape, np.inf)
        distances[allowed] = own
        return corner, distances

    def _millimetres(self, indices: Array) -> Array:
        return indices @ self._plan.affine[:3, :3].T + self._plan.affine[:3, 3]


def _box(low: Array, high: Array) -> tuple[Array, tuple[slice, ...]]:
    """The voxels between two fractional indices: the first one's index, and slices."""
    starts, stops = (np.maximum(ends, 0).astype(int) for ends in (low, high + 1))
    return starts, tuple(map(slice, starts, stops))


def diameter_of(volume: float) -> float:
    """Of the ball that has this volume."""
    return float(6 * volume / np.pi) ** (1 / 3)
