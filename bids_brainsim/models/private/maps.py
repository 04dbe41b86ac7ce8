"""Smooth maps from noisy means: what the tissues leave of the mean image, and the effects of classes and covariates."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.structure import orthonormal
from bids_brainsim.models.private.curator import Noisy
from bids_brainsim.models.private.template import Template
from bids_brainsim.numerics.dct import along_axes

# Bumps lie at a focus's spacing for a cohort of this strength. For others it goes with this power of the strength, so
# that noise grows more slowly than the detail does.
USUAL_STRENGTH, SPACING_POWER = 130, -0.3
# They lie no closer than these millimetres, beyond which finding their patterns is slow, nor than so many voxels.
CLOSEST_MM, CLOSEST_VOXELS = 12.0, 2.5
# A bump's SD as a share of the spacing, at which neighbours add up to a flat map.
WIDTH = 0.56
# A bump, or a pattern of them, is left out if it has under this share of the energy of the fullest.
FAINTEST_BUMP, FAINTEST_PATTERN = 0.01, 0.02
# Brains are nearly symmetric, so what is not is measured at this weight, and only in this share of its patterns.
ANTISYMMETRIC_WEIGHT, ANTISYMMETRIC_SHARE = 0.4, 0.3
# It also meets this much more doubt.
ANTISYMMETRIC_DOUBT = 2.0
# A row holds each tissue at this weight.
TISSUE_WEIGHT = 0.5
# Patterns are shrunk in groups, which start at these numbers.
GROUP_STARTS = (12, 30, 75, 190, 470, 1200)
# Least squares restores the size of a sharpened map, by at most this factor on its peak.
MOST_RESTORED = 2.5


class Focus(NamedTuple):
    """What a row spends its length on, which its noise is in proportion to.

    Maps are smooth factors, from bumps `spacing` millimetres apart, times the uptake plus a `background`. The overall
    level, in which people differ much, has a `level_weight`.
    """

    spacing: float
    background: float
    level_weight: float


class Denoising(NamedTuple):
    """A group of patterns counts as far as its power is beyond `doubt` SDs of what noise gives, and a level or a tissue
    from the z squared `threshold`. A `shrinkage` of 1 gives the least error, and less keeps more of a map's size.
    Disease is focal and noise is not, so `sharpening` favours a map's highest places.
    """

    doubt: float
    threshold: float
    shrinkage: float
    sharpening: float = 0


MEAN, EFFECT = Focus(spacing=14, background=1.0, level_weight=0.6), Focus(spacing=20, background=0.1, level_weight=0.4)
# The classes' difference is what a study is about. A covariate, which may have no effect at all, must show one.
LEAST_ERROR, KEEPING_SIZE, SCEPTICAL = Denoising(0.5, 4, 1), Denoising(0.5, 6, 0.15, 0.5), Denoising(3, 9, 0.4)


class SmoothMaps:
    """Measures an image on orthonormal patterns, and makes a map of the noisy mean of such measures."""

    def __init__(self, template: Template, mean: Array | None, tissues: Array, strength: float, focus: Focus) -> None:
        """`mean` is the uptake, if the images show one. A change in one of the (maps, voxels) `tissues` stays sharp."""
        self._box = template.human_geometry.cropped
        level = template.core.astype(np.float32) if mean is None else mean / template.usual(mean)
        uptake = 1 if mean is None else (level + np.float32(focus.background)) / np.float32(1 + focus.background)
        self._carrier = template.fade * uptake
        self._shapes = orthonormal(np.vstack([level, tissues]))
        wanted = focus.spacing * (strength / USUAL_STRENGTH) ** SPACING_POWER
        self._spacing = float(max(wanted, CLOSEST_MM, CLOSEST_VOXELS * self._box.spacing.max()))
        middles = self._box.spacing * self._box.mask.shape / 2
        middles[template.midline.axis] = template.midline.position
        reaches = np.maximum(middles, self._box.spacing * self._box.mask.shape - middles) // self._spacing
        lines = [middle + self._spacing * np.arange(-n, n + 1) for middle, n in zip(middles, reaches, strict=True)]
        self._bumps = self._gaussians(lines, WIDTH * self._spacing)
        self._kept, even, odd = self._patterns(lines, template.midline.axis)
        self._halves = even, odd[: round(ANTISYMMETRIC_SHARE * len(odd))]
        self._weights = np.repeat(
            [focus.level_weight, TISSUE_WEIGHT, 1, ANTISYMMETRIC_WEIGHT],
            [1, len(self._shapes) - 1, *map(len, self._halves)],
        )

    def measure(self, image: Array) -> Array:
        """The (voxels,) image's level and tissues, and then the patterns in what those leave."""
        along = self._shapes @ image
        bumps = along_axes(self._box.volume((image - along @ self._shapes) * self._carrier), self._bumps)[self._kept]
        return np.concatenate([along, *(half @ bumps for half in self._halves)]) * self._weights

    def estimate(self, noisy: Noisy, denoising: Denoising) -> Array:
        """The (voxels,) map that was measured, as far as noise does not explain it."""
        n_shapes, ends = len(self._shapes), np.cumsum([len(self._shapes), len(self._halves[0])])
        shapes, *halves = np.split(noisy.values / noisy.sd, ends)
        gains = [1 - np.square(denoising.threshold / np.maximum(shapes**2, denoising.threshold))]
        for half, doubt in zip(halves, (denoising.doubt, denoising.doubt + ANTISYMMETRIC_DOUBT), strict=True):
            groups = np.split(half, [start for start in GROUP_STARTS if 1.5 * start < len(half)])
            gains += [_gains(group, doubt, denoising.shrinkage) for group in groups]
        along, *halves = np.split((np.hstack(gains) * noisy.values / self._weights).astype(np.float32), ends)
        heights = np.zeros(self._kept.shape, np.float32)
        heights[self._kept] = sum(values @ half for values, half in zip(halves, self._halves, strict=True))
        image = along_axes(heights, [matrix.T for matrix in self._bumps])[self._box.mask] * self._carrier
        if denoising.sharpening and image.any():
            image *= (np.abs(image) / np.abs(image).max()) ** denoising.sharpening
            own = self.measure(image)[n_shapes:]
            image *= np.float32(np.clip(own @ noisy.values[n_shapes:] / (own @ own + 1e-300), 0, MOST_RESTORED))
        return image + (along - self._shapes @ image) @ self._shapes

    def _gaussians(self, lines: list[Array], sd: float) -> list[Array]:
        """For each axis, a (centres, voxels) matrix."""
        axes = zip(lines, self._box.mask.shape, self._box.spacing, strict=True)
        distances = (line[:, None] - (np.arange(length) + 0.5) * step for line, length, step in axes)
        return [np.exp(-0.5 * np.minimum((one / sd) ** 2, 60)).astype(np.float32) for one in distances]

    def _patterns(self, lines: list[Array], mirror_axis: int) -> tuple[Array, Array, Array]:
        """Which bumps of the lattice count; and (patterns, those bumps) heights, symmetric and antisymmetric.

        Times the carrier, each set of patterns is orthonormal, and the smoothest come first.
        """
        # The product of two Gaussians is a narrower one at their midpoint, times a factor that falls with distance.
        halfway = [np.linspace(line[0], line[-1], 2 * len(line) - 1) for line in lines]
        energies = along_axes(
            self._box.volume(self._carrier**2), self._gaussians(halfway, WIDTH * self._spacing / 2**0.5)
        )
        own = energies[::2, ::2, ::2]
        kept = np.maximum(own, np.flip(own, mirror_axis)) > FAINTEST_BUMP * np.quantile(own, 0.95)
        points, number = np.argwhere(kept), np.cumsum(kept).reshape(kept.shape) - 1
        gram = energies[tuple(line[:, None] + line for line in points.T)]
        gram *= np.exp(-cdist(points, points, "sqeuclidean") / (2 * WIDTH) ** 2)
        twins, halves = np.flip(number, mirror_axis)[kept], []
        for sign, side in ((1, np.arange(len(twins)) <= twins), (-1, np.arange(len(twins)) < twins)):
            # (pairs, bumps): a bump with its mirror image, at unit length. One on the midline is its own.
            identity = sparse.eye_array(len(twins), dtype=np.float32, format="csr")
            pairs = normalize(identity[side] + sign * identity[twins[side]]) if side.any() else identity[side]
            values, vectors = np.linalg.eigh(pairs @ (pairs @ gram).T)
            order = np.flatnonzero(values > FAINTEST_PATTERN * values.max(initial=0))[::-1]
            halves.append((vectors[:, order] / np.sqrt(values[order])).T @ pairs)
        return kept, halves[0], halves[1]


def _gains(z: Array, doubt: float, shrinkage: float) -> Array:
    """Wiener's, for a group of values whose noise has an SD of one."""
    signal = max(z @ z - len(z) - doubt * np.sqrt(2 * len(z)), 0) / max(len(z), 1)
    return np.full(len(z), signal / (signal + shrinkage))
