"""The guard that keeps near copies of real scans out of every output."""

from dataclasses import dataclass

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.matrix import centre, squared_distances

# A near copy lies within this share of the usual distance between a real scan and its nearest other person.
NEAR = 1 / 3
SAMPLED_VOXELS = 8192


def spread_sample(n_voxels: int) -> Array:
    """A fixed random sample of voxels: enough to give distances between scans within a few percent."""
    return np.sort(np.random.default_rng(0).choice(n_voxels, min(n_voxels, SAMPLED_VOXELS), replace=False))


@dataclass(frozen=True, eq=False)
class CopyGuard:
    """Holds a sample of every real scan's voxels, so it is never saved with a model."""

    voxels: Array
    origin: Array
    real: Array
    energy: Array
    squared_radius: float

    @classmethod
    def of(cls, training: TrainingSet) -> "CopyGuard":
        voxels = spread_sample(training.scans.n_voxels)
        real = training.scans.at(voxels)
        origin = real.mean(0)
        gram = centre(real) @ real.T
        distances = squared_distances(gram)
        # Resampled training sets repeat scans under other ids.
        distances[(training.people[:, None] == training.people) | (distances < 1e-5 * distances.mean())] = np.inf
        return cls(voxels, origin, real, gram.diagonal().copy(), NEAR**2 * float(np.median(distances.min(1))))

    def too_close(self, images: Array) -> Array:
        """Which of the (draws, voxels) images are near copies."""
        sample = images[:, self.voxels] - self.origin
        # (draws, scans) squared distances, as |a|^2 + |b|^2 - 2 a.b.
        distances = np.square(sample).sum(1, keepdims=True) + self.energy - 2 * sample @ self.real.T
        return distances.min(1) < self.squared_radius
