"""Rules that every real scan obeys, and so must every draw."""

from dataclasses import dataclass, replace

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import PEAK_SHARE, peak_mean

# A higher gain would push ever more values against the bounds.
MOST_GAIN = 1.4
# Enough scans to tell whether all share one peak.
N_EXAMINED = 40


@dataclass(frozen=True)
class Limits:
    """`probabilities` lie between 0 and 1. `peak` is the top-3% mean that all scans share, as after max normalization,
    or else 0. `gain` gives deviations back the variance that the bounds take.
    """

    nonnegative: bool = stored("nonnegative")
    probabilities: bool = stored("probabilities")
    peak: float = stored("peak")
    gain: float = stored("gain", default=1.0)
    # Below this share of the class mean, values that cannot be negative approach zero smoothly.
    knee: float = stored("knee", default=0.7)
    peak_share: float = stored("peak_share", default=PEAK_SHARE)

    @classmethod
    def of(cls, training: TrainingSet) -> "Limits":
        n_voxels = training.geometry.mask.size
        scans = training.scans
        some = scans.subset(np.arange(0, len(scans), -(-len(scans) // N_EXAMINED)))
        highest, peaks = np.array(list(some.map_rows(lambda scan: (scan.max(), peak_mean(scan, n_voxels))))).T
        # Probability maps reach nearly 1 in most scans, and pass it only by rounding.
        near_one = training.nonnegative and 0.9 < np.median(highest) <= 1.001
        probabilities = bool(near_one and max(scans.map_blocks(lambda block, _: block.max())) <= 1.001)
        shared = np.ptp(peaks) < 1e-4 * peaks.mean() and peaks.mean() < 0.999 * highest.max() and not probabilities
        return cls(training.nonnegative, probabilities, float(peaks.mean()) if shared else 0.0)

    def impose(self, image: Array, class_mean: Array, n_voxels: int) -> None:
        """Turn a deviation from `class_mean` into an image that obeys the rules, in place."""
        self._bound(image, class_mean)
        if self.peak:
            image *= np.float32(self.peak / peak_mean(image, n_voxels, self.peak_share))

    def keeping_variance(self, deviations: Array, class_means: Array) -> "Limits":
        """With the gain under which these trial deviations keep their size."""
        limits, wanted = self, np.square(deviations, dtype=np.float64).sum()
        for _ in range(3):
            images = deviations.copy()
            for image, class_mean in zip(images, class_means, strict=True):
                limits._bound(image, class_mean)
            kept = np.square(images - class_means, dtype=np.float64).sum()
            limits = replace(limits, gain=float(np.clip(limits.gain * np.sqrt(wanted / (kept or 1)), 1, MOST_GAIN)))
        return limits

    def _bound(self, image: Array, class_mean: Array) -> None:
        image *= np.float32(self.gain)
        image += class_mean
        if self.probabilities:
            np.clip(image, 0, 1, out=image)
        elif self.nonnegative:
            knees = class_mean * np.float32(self.knee)
            low = np.flatnonzero((image < knees) & (knees > 0))
            with np.errstate(over="ignore", under="ignore"):
                image[low] = knees[low] * np.exp(image[low] / knees[low] - 1)
