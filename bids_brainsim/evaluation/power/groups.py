"""The two groups of a planned study, summarized from scans that pass by one at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array

# A voxel counts as constant if its SD is under this share of its mean, which is all that float32 rounding leaves.
CONSTANT = 1e-6


class Group(NamedTuple):
    """The (voxels,) mean and variance of a group's scans, and each scan's mean in the region."""

    mean: Array
    variance: Array
    regional: Array

    @classmethod
    def of(cls, scans: Iterable[Array], region: Array, factors: Array | None = None) -> tuple["Group", ...]:
        """The scans as they are and, if there are (voxels,) `factors`, also multiplied by them.

        `region` holds the positions of its voxels.
        """
        mean, squares, regional = np.zeros(()), np.zeros(()), []
        scales = [np.ones(()), factors[region]] if factors is not None else [np.ones(())]
        for count, scan in enumerate(scans, 1):
            step = scan.astype(np.float64) - mean
            mean, squares = mean + step / count, squares + step * step * (1 - 1 / count)
            regional.append([np.mean(scan[region] * scale, dtype=np.float64) for scale in scales])
        values = np.array(regional)
        variance = squares / (len(values) - 1)
        variance[variance < np.square(CONSTANT * mean)] = 0
        plain = cls(mean, variance, values[:, 0])
        return (plain,) if factors is None else (plain, cls(mean * factors, variance * factors**2, values[:, 1]))

    def standardized(self, scans: Iterable[Array], n_scans: int, voxels: Array) -> Array:
        """Further scans as (scans, voxels) z scores, in half precision to save memory."""
        mean, sd = self.mean[voxels], np.sqrt(self.variance[voxels])
        scores, most = np.empty((n_scans, len(voxels)), np.float16), np.finfo(np.float16).max
        for row, scan in zip(scores, scans, strict=True):
            row[:] = np.divide(scan[voxels] - mean, sd, out=np.zeros(len(sd)), where=sd > 0).clip(-most, most)
        return scores


@dataclass(frozen=True, eq=False)
class Comparison:
    """The `second` group against the `first`."""

    first: Group
    second: Group

    @property
    def difference(self) -> float:
        """Of the regional means."""
        return float(self.second.regional.mean() - self.first.regional.mean())

    @property
    def sd(self) -> float:
        """Of the regional means, as a t-test of two groups of one size pools it."""
        return float(np.sqrt((self.first.regional.var(ddof=1) + self.second.regional.var(ddof=1)) / 2))

    @property
    def effect_size(self) -> float:
        """Cohen's d of the regional means, without its sign."""
        return abs(self.difference) / self.sd

    def matched(self, real: "Comparison", region: Array, planted: bool) -> "Comparison":
        """This model's maps, which are less noisy than the `real` scans', brought to their level in the region.

        A `planted` effect is a share of the mean image, which the real scans give well enough.
        """
        ours, theirs = ((one.first.variance + one.second.variance)[region] for one in (self, real))
        first, second = (
            group._replace(variance=group.variance * np.mean(theirs / ours)) for group in (self.first, self.second)
        )
        if planted:
            return Comparison(first._replace(mean=real.first.mean), second._replace(mean=real.second.mean))
        return Comparison(first, second._replace(mean=second.mean + real.difference - self.difference))
