"""The phantoms' field of view, and shapes, fields and filters on it. Every length is in millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.io.nifti.grid import Grid

Point = tuple[float, float, float]

# The usual MNI bounding box.
CENTRE = (0.0, -18.0, 18.0)
HALF_WIDTHS = (90.0, 108.0, 90.0)
MNI_CODE = 4
FWHM_PER_SIGMA = 2.3548


@dataclass(frozen=True, eq=False)
class Space:
    """Cubic voxels whose centres lie at `axes`: left to right, back to front, bottom to top."""

    axes: tuple[Array, ...]
    voxel_size: float

    @classmethod
    def covering_head(cls, voxel_size: float) -> "Space":
        reaches = [round(half_width / voxel_size) for half_width in HALF_WIDTHS]
        axes = (centre + voxel_size * np.arange(-n, n + 1) for centre, n in zip(CENTRE, reaches, strict=True))
        return cls(tuple(axes), voxel_size)

    @property
    def grid(self) -> Grid:
        affine = np.diag([self.voxel_size] * 3 + [1.0])
        affine[:3, 3] = [axis[0] for axis in self.axes]
        return Grid(tuple(len(axis) for axis in self.axes), affine, MNI_CODE)

    @property
    def coordinates(self) -> tuple[Array, ...]:
        """x, y and z, shaped to broadcast against a volume."""
        return np.ix_(*(axis.astype(np.float32) for axis in self.axes))

    def ellipsoid_radius(self, centre: Point, radii: Point) -> Array:
        """0 at the centre of an ellipsoid or of its mirror image in the other hemisphere, and 1 on its surface."""
        x, y, z = self.coordinates
        offsets = zip((np.abs(x), y, z), centre, radii, strict=True)
        return np.sqrt(sum(((position - middle) / radius) ** 2 for position, middle, radius in offsets))

    def region(self, *ellipsoids: tuple[Point, Point]) -> Array:
        """A soft-edged union of (centre, radii) ellipsoids in both hemispheres: 1 inside, 0.5 on the surface."""
        radius = np.minimum.reduce([self.ellipsoid_radius(*ellipsoid) for ellipsoid in ellipsoids])
        return np.exp2(-(np.minimum(radius, 2.5) ** 4))

    def lateralization(self, asymmetry: float) -> Array:
        """1 + asymmetry in the right hemisphere and 1 - asymmetry in the left."""
        return 1 + asymmetry * np.tanh(self.coordinates[0] / 6)

    def blur(self, volume: Array, fwhm: float) -> Array:
        return ndimage.gaussian_filter(volume, fwhm / FWHM_PER_SIGMA / self.voxel_size, mode="nearest", truncate=3)

    def random_field(self, spacing: float, rng: np.random.Generator) -> Array:
        """Smooth noise of unit variance. Its knots lie `spacing` apart, so a draw is the same at any voxel size."""
        weights = []
        for axis, centre, half_width in zip(self.axes, CENTRE, HALF_WIDTHS, strict=True):
            reach = int(half_width / spacing) + 2
            knots = centre + spacing * np.arange(-reach, reach + 1)
            bumps = np.exp(-(np.minimum(np.abs(axis[:, None] - knots) / spacing, 4) ** 2))
            weights.append(bumps / np.linalg.norm(bumps, axis=1, keepdims=True))
        return _mix_along_axes(rng.standard_normal([matrix.shape[1] for matrix in weights]), weights)

    def resample(self, volume: Array, source: "Space") -> Array:
        """The mean of `volume` over each voxel, which keeps thin structures' activity at coarse voxel sizes."""
        widths = self.voxel_size, source.voxel_size
        overlaps = [
            np.clip(sum(widths) / 2 - np.abs(ours[:, None] - theirs), 0, min(widths))
            for ours, theirs in zip(self.axes, source.axes, strict=True)
        ]
        return _mix_along_axes(volume, [overlap / overlap.sum(axis=1, keepdims=True) for overlap in overlaps])


def _mix_along_axes(volume: Array, weights: Sequence[Array]) -> Array:
    """Apply one (new length, old length) matrix along each axis."""
    volume = volume.astype(np.float32)
    for matrix in weights:
        volume = np.tensordot(volume, matrix.astype(np.float32), axes=(0, 1))
    return volume
