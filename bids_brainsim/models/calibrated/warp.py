"""Measuring residual misregistration: a small, smooth, random displacement of the mean image."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.geometry import Geometry

LAGS_MM = (4, 8, 12, 16, 24, 32)
LENGTHS_MM = np.array([4, 5, 6.5, 8, 10, 13, 16, 20, 26, 32])
N_PAIRS = 8000


def gradient(values: Array, box: Geometry) -> Array:
    """(3, voxels) central differences per millimetre; 0 across the mask's edge."""
    volume, inside = np.pad(box.volume(values), 1), np.pad(box.mask, 1)
    slopes = []
    for axis, spacing in enumerate(box.spacing):
        both = np.roll(inside, 1, axis) & np.roll(inside, -1, axis)
        slopes.append(((np.roll(volume, -1, axis) - np.roll(volume, 1, axis)) * both)[inside] / np.float32(2 * spacing))
    return np.stack(slopes)


class Pairs:
    """Voxel pairs at several distances. A displacement moves the two sides of a ridge oppositely; noise does not."""

    def __init__(self, box: Geometry) -> None:
        rng, index = np.random.default_rng(0), box.volume(np.arange(1, box.mask.sum() + 1)) - 1
        self.distances, sets = [], [np.zeros((2, 0), int)]
        for axis, spacing in enumerate(box.spacing):
            along = np.moveaxis(index, axis, 0)
            for step in sorted({max(round(lag / spacing), 1) for lag in LAGS_MM}):
                one, other = along[:-step], along[step:]
                usable = np.flatnonzero((one >= 0) & (other >= 0))
                if len(usable) >= 100:
                    picked = np.unravel_index(np.sort(rng.choice(usable, min(N_PAIRS, len(usable)), False)), one.shape)
                    self.distances.append(step * spacing)
                    sets.append(np.stack([one[picked], other[picked]]))
        self._voxels, self._edges = np.hstack(sets), np.cumsum([one.shape[1] for one in sets])
        self.count = self._voxels.shape[1]

    def products(self, values: Array) -> Array:
        return values.take(self._voxels[0]) * values.take(self._voxels[1])

    def displacement(self, correlations: Array, slopes: Array, level: Array) -> tuple[float, float]:
        """The SD and correlation length, in millimetres, that best explain the pairs' mean `products`.

        `slopes` and `level` are the mean image's gradient and value, in units of each voxel's SD.
        """
        aligned = np.sum([self.products(slope) for slope in slopes], axis=0, dtype=float)
        rivals = [np.ones(len(aligned)), self.products(level), self.products(np.linalg.norm(slopes, axis=0))]
        weights, covariances = [], []
        for lag in map(slice, self._edges, self._edges[1:]):
            others = np.column_stack([rival[lag] for rival in rivals])
            own = aligned[lag] - others @ np.linalg.lstsq(others, aligned[lag], rcond=None)[0]
            weights.append(own @ own)
            covariances.append(own @ correlations[lag])
        curves = np.exp(-0.5 * (np.array(self.distances) / LENGTHS_MM[:, None]) ** 2)
        fitted, size = np.maximum(curves @ covariances, 0), curves**2 @ weights + 1e-100
        best = np.argmax(fitted**2 / size)
        return float(np.sqrt(fitted[best] / size[best])), float(LENGTHS_MM[best])
