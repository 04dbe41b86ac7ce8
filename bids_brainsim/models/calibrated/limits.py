"""Rules that every real scan obeys, and so must every draw: its bounds, and its intensity normalization."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.models.effects import BACKGROUND
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.models.value_range import examined
from bids_brainsim.numerics.coarse import CoarseGrid
from bids_brainsim.numerics.dct import Blur
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import GLOBAL_CUTOFF, PEAK_SHARE, global_mean, peak_mean

# A higher gain would push ever more values against the bounds.
MOST_GAIN = 1.4
# Probability maps reach nearly 1 in most scans, and pass it only by interpolation.
PROBABILITY_MAXIMA = (0.9, 1.05)
# Scans share a level if their levels differ by no more than this share of it, as after rounding to integers.
SHARED = 1e-3
# A grey opening by a cube of this size, at this many points a side, removes hot structures from the mean image.
OPENING_MM, OPENING_POINTS = 35.0, 7
# A voxel goes from background to hot over this range of ratios to that opening.
HOT = (1.15, 1.5)
# A scan's lowest uptake in hot structures is this quantile of them, which noise hardly moves.
LOW_SHARE = 0.05
# Texture around the reference region makes up for that region's chance deviation, over this distance.
REFERENCE_BLUR_MM = 8.0


@dataclass(frozen=True, eq=False)
class Floor:
    """The uptake that is left in a hot structure, such as the striatum, once all its specific binding is lost.

    It is the `heights` times the subject's own level of nonspecific uptake, which is the image's product with `gauge`.
    """

    heights: Array = stored("heights", "voxels")
    gauge: Array = stored("gauge", "voxels")
    # It stays under this share of the class's mean, which may itself be that low.
    most: float = stored("most", default=0.9)

    @classmethod
    def of(cls, training: TrainingSet) -> "Floor | None":
        mean, grid = training.scans.mean, CoarseGrid(training.human_geometry, OPENING_MM / OPENING_POINTS)
        opened = ndimage.grey_opening(grid.reduce(mean), OPENING_POINTS)
        around = np.maximum(grid.enlarge(grid.blur(opened, OPENING_MM / OPENING_POINTS)), 0)
        excess = np.clip((mean / np.maximum(around, np.float32(1e-3) * mean.max()) - HOT[0]) / (HOT[1] - HOT[0]), 0, 1)
        # Beside the head, what the opening leaves is air and no background.
        tissue = around > 0.5 * np.quantile(around, 0.95)
        hot, gauge = np.flatnonzero(tissue & (excess == 1)), around * (tissue & (excess == 0))
        if not (len(hot) and gauge @ mean > 0):
            return None
        gauge /= gauge @ mean

        def lowest(scan: Array) -> float:
            return float(np.quantile(scan[hot] / around[hot], LOW_SHARE) / (scan @ gauge or np.inf))

        # Where real people go under the background, so does the floor.
        share = np.clip(np.sort(list(examined(training.scans).map_rows(lowest)))[1].round(1), 0, 1)
        return cls(around * excess**2 * (3 - 2 * excess) * np.float32(share), gauge)

    def under(self, image: Array, class_mean: Array) -> Array:
        return np.minimum(self.heights * (image @ self.gauge), np.maximum(class_mean, 0) * np.float32(self.most))


@dataclass(frozen=True, eq=False)
class Bounds:
    """The values that an image may take.

    Images that are `nonnegative` lie between `lowest` and `highest`, and `probabilities` often reach both. Where
    variation is `proportional`, it grows with the subject's own uptake, plus the `background`. `gain` gives
    deviations back the variance that the bounds take.
    """

    nonnegative: bool = stored("nonnegative")
    probabilities: bool = stored("probabilities")
    proportional: bool = stored("proportional")
    lowest: float = stored("lowest")
    highest: float | None = stored("highest")
    background: float = stored("background")
    floor: Floor | None = stored("floor")
    gain: float = stored("gain", default=1.0)
    # Below this share of what is expected of them, values approach the lowest smoothly.
    knee: float = stored("knee", default=0.7)
    # A subject's expected uptake does the same below this share of the class's height above the floor.
    uptake_knee: float = stored("uptake_knee", default=0.5)

    @classmethod
    def of(cls, training: TrainingSet) -> "Bounds":
        bounds = cls.limits_of(training)
        return replace(bounds, floor=Floor.of(training)) if bounds.proportional else bounds

    @classmethod
    def limits_of(cls, training: TrainingSet) -> "Bounds":
        """Without a floor."""
        if not training.nonnegative:
            return cls(False, False, False, 0.0, None, 0.0, None)
        maxima = np.max(list(training.scans.map_blocks(lambda block, _: block.max(1))), axis=0)
        usual, second = float(np.median(maxima)), float(np.sort(maxima)[-2])
        probabilities = PROBABILITY_MAXIMA[0] < usual and second < PROBABILITY_MAXIMA[1]
        # As far again beyond the second highest scan as that is beyond the usual one, which no one person decides.
        highest = max(round(usual, 2), 1) if probabilities else float(f"{2.01 * second - usual:.3g}")
        background = BACKGROUND * float(np.quantile(training.scans.mean, 0.95) or training.scans.mean.max())
        return cls(True, probabilities, not probabilities, training.value_range.lowest, highest, background, None)

    def expected(self, class_mean: Array, departure: Array) -> Array:
        """A subject's uptake before texture. It changes by factors where a sum would come near the floor."""
        image = class_mean + departure
        lowest = self.lowest + self.floor.under(image, class_mean) if self.floor else self.lowest
        return softly_above(image, class_mean, lowest, self.uptake_knee)

    def spread(self, expected: Array, mean: Array) -> Array:
        """How many times the cohort's texture a subject has, at each voxel."""
        background = np.float32(self.background)
        return (np.maximum(expected, 0) + background) / (np.maximum(mean, 0) + background)

    def bounded(self, expected: Array, deviation: Array) -> Array:
        image = deviation * np.float32(self.gain)
        image += expected
        if self.probabilities:
            return np.clip(image, self.lowest, self.highest, out=image)
        return softly_above(image, expected, self.lowest, self.knee) if self.nonnegative else image

    def keeping_variance(self, trials: list[tuple[Array, Array]]) -> "Bounds":
        """With the gain under which trial deviations from their expected images keep their size."""
        bounds, wanted = self, sum(np.square(deviation, dtype=np.float64).sum() for _, deviation in trials)
        for _ in range(3):
            kept = sum(np.square(bounds.bounded(*trial) - trial[0], dtype=np.float64).sum() for trial in trials)
            bounds = replace(bounds, gain=float(np.clip(bounds.gain * np.sqrt(wanted / (kept or 1)), 1, MOST_GAIN)))
        return bounds


def softly_above(image: Array, usual: Array, lowest: Array | float, knee: float) -> Array:
    """In place: from `knee` of the way between `lowest` and `usual`, values approach `lowest` exponentially."""
    heights, above = (usual - lowest) * np.float32(knee), image - lowest
    low = np.flatnonzero((above < heights) & (heights > 0))
    with np.errstate(over="ignore", under="ignore"):
        image[low] = np.broadcast_to(lowest, image.shape)[low] + heights[low] * np.exp(above[low] / heights[low] - 1)
    return image


@dataclass(frozen=True, eq=False)
class Scaling:
    """The `level` that all scans share, by the `method` that normalized them: max, mean, reference or none.

    `reference` lists the voxels of the reference region, and `correction` is a smooth map whose mean there is 1.
    """

    method: str = stored("method")
    level: float = stored("level")
    reference: Array | None = stored("reference", "region", None, "i")
    correction: Array | None = stored("correction", "voxels", None)
    peak_share: float = stored("peak_share", default=PEAK_SHARE)
    global_cutoff: float = stored("global_cutoff", default=GLOBAL_CUTOFF)

    @classmethod
    def of(cls, training: TrainingSet, bounds: Bounds) -> "Scaling":
        """Only a reference region has to be named. The other two show in the scans, whoever normalized them."""
        if training.reference is not None and training.reference.any():
            region = training.reference
            around = Blur(training.human_geometry, REFERENCE_BLUR_MM).of_row(region.astype(np.float32))
            around *= training.scans.mean
            return cls("reference", 1.0, np.flatnonzero(region), around / around[region].mean())
        some, n_voxels = examined(training.scans), training.geometry.mask.size
        for method in ("max", "mean") if bounds.proportional else ():
            levels = np.array(list(some.map_rows(partial(cls(method, 1.0).level_of, n_voxels=n_voxels))))
            usual = float(np.median(levels))
            # A saturated map has one peak too, and is not rescaled.
            if np.quantile(np.abs(levels - usual), 0.9) < SHARED * usual and usual < 0.98 * (bounds.highest or np.inf):
                return cls(method, float(f"{usual:.6g}"))
        return cls("none", 1.0)

    def level_of(self, image: Array, n_voxels: int) -> float:
        """For an image that is part of a grid of `n_voxels`."""
        if self.method == "reference":
            return float(image[self.reference].mean(dtype=np.float64))
        return (
            peak_mean(image, n_voxels, self.peak_share)
            if self.method == "max"
            else global_mean(image, n_voxels, self.global_cutoff)
        )

    def balance(self, deviation: Array, expected: Array) -> None:
        """In place: take out the reference region's error where it lies. Dividing would spread it over the brain."""
        if self.correction is not None:
            deviation -= self.correction * np.float32(self.level_of(deviation + expected, 0) - self.level)

    def impose(self, image: Array, n_voxels: int) -> None:
        if self.method != "none" and (level := self.level_of(image, n_voxels)) > 0:
            image *= np.float32(self.level / level)
