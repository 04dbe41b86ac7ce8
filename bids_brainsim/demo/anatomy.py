"""The template head on the phantoms' grid, and how one person's head departs from it. Lengths are in millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.templates import CAUDATE, PUTAMEN, SKIN_MM, SKULL_MM, Point, ellipsoid_radius, read_icbm, region
from bids_brainsim.numerics.geometry import FWHM_PER_SD

# The usual MNI bounding box.
CENTRE = (0.0, -18.0, 18.0)
HALF_WIDTHS = (90.0, 108.0, 90.0)
MNI_CODE = 4

# Skull and scalp are laid out at one voxel size, so that they have the same shape at every other.
OUTLINE_VOXEL_MM = 3.0
FACE = (0, 28, -52), (60, 54, 52)
NECK = (0, -32, -75), (62, 68, 70)
FACE_AND_NECK_DENSITY = 0.5  # the rest is air and bone

LATERAL_VENTRICLES = (0, -8, 16), (34, 46, 20)

WARP_MM = 1.1
WARP_SPACING_MM = 22.0
# Each of a person's scans is registered anew, which adds a smaller and smoother error.
RESCAN_WARP_MM = 0.35
RESCAN_WARP_SPACING_MM = 45.0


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

    def region(self, *ellipsoids: tuple[Point, Point]) -> Array:
        """A soft-edged union of (centre, radii) ellipsoids in both hemispheres."""
        return region(self.coordinates, *ellipsoids)

    def lateralization(self, asymmetry: float) -> Array:
        """1 + asymmetry in the right hemisphere and 1 - asymmetry in the left."""
        return 1 + asymmetry * np.tanh(self.coordinates[0] / 6)

    def blur(self, volume: Array, fwhm: float) -> Array:
        return ndimage.gaussian_filter(volume, fwhm / FWHM_PER_SD / self.voxel_size, mode="nearest", truncate=3)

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


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The share of each voxel that each tissue fills, and the maps that deform them."""

    space: Space
    grey: Array
    white: Array
    scalp: Array
    caudate: Array
    putamen: Array
    near_fluid: Array
    towards_ventricles: Array  # (3, x, y, z); the longest vector has length 1
    within_reach: Array  # the voxels that a deformed head can occupy

    def thinned_grey(self, atrophy: float) -> Array:
        """Grey matter after the sulci have widened. `atrophy` is in standard deviations of healthy ageing."""
        return self.grey * np.exp(-0.2 * atrophy * self.near_fluid)

    def deform(
        self, activity: Array, atrophy: float, rng: np.random.Generator, rescan: np.random.Generator | None
    ) -> Array:
        """Enlarge the ventricles, and add the misalignment that registration to a template leaves behind.

        `rng` gives the person's own shape, and `rescan` the error of this one among several scans.
        """
        enlargement_mm = float(np.clip(1.5 + 0.8 * atrophy + rng.normal(0, 0.7), -0.5, 5))
        positions = np.array(np.nonzero(self.within_reach), dtype=np.float32)
        for position, inwards in zip(positions, self.towards_ventricles, strict=True):
            shift = WARP_MM * self.space.random_field(WARP_SPACING_MM, rng) + enlargement_mm * inwards
            if rescan is not None:
                shift += RESCAN_WARP_MM * self.space.random_field(RESCAN_WARP_SPACING_MM, rescan)
            position += shift[self.within_reach] / self.space.voxel_size
        deformed = np.zeros_like(activity)
        deformed[self.within_reach] = ndimage.map_coordinates(activity, positions, order=1, mode="nearest")
        return deformed


def load_anatomy(voxel_size: float) -> Anatomy:
    space = Space.covering_head(voxel_size)
    grey, white = (space.resample(*_read_template(tissue)) for tissue in ("gm", "wm"))
    # The template calls much of the putamen white matter, as it is pale on T1 images.
    putamen = space.region(*PUTAMEN)
    grey, white = grey + putamen * white, white - putamen * white
    height = _height_above_brain(space)
    below = [
        _step((1 - ellipsoid_radius(space.coordinates, centre, radii)) * min(radii), space)
        for centre, radii in (FACE, NECK)
    ]
    soft_tissue = np.maximum(_step(SKIN_MM - height, space), FACE_AND_NECK_DENSITY * np.maximum(*below))
    fluid = np.clip(_step(SKULL_MM / 2 - height, space) - grey - white, 0, 1)
    ventricles = space.blur(fluid * space.region(LATERAL_VENTRICLES), 16)
    slope = np.array(np.gradient(ventricles))
    return Anatomy(
        space=space,
        grey=grey,
        white=white,
        scalp=soft_tissue * _step(height - SKULL_MM, space),
        caudate=space.region(*CAUDATE),
        putamen=putamen,
        near_fluid=space.blur(fluid, 8),
        towards_ventricles=slope / np.linalg.norm(slope, axis=0).max(),
        within_reach=space.blur(soft_tissue, 6) > 0.02,
    )


def _read_template(kind: str) -> tuple[Array, Space]:
    volume, affine = read_icbm(kind)
    voxel_size = float(affine[0, 0])
    axes = (start + voxel_size * np.arange(n) for start, n in zip(affine[:3, 3], volume.shape, strict=True))
    return volume, Space(tuple(axes), voxel_size)


def _height_above_brain(space: Space) -> Array:
    """Millimetres from the surface of the brain, negative inside it."""
    outline = Space.covering_head(OUTLINE_VOXEL_MM)
    stripped_t1, source = _read_template("t1")
    brain = ndimage.binary_fill_holes(outline.blur(outline.resample(stripped_t1 > 0, source), 10) > 0.5)
    voxels = ndimage.distance_transform_edt(~brain) - ndimage.distance_transform_edt(brain)
    height = OUTLINE_VOXEL_MM * (voxels - np.sign(voxels) / 2)
    return space.blur(space.resample(height, outline), 5)


def _step(depth: Array, space: Space) -> Array:
    """The share of a voxel that is inside a surface, when its centre is `depth` inside."""
    return np.clip(0.5 + depth / space.voxel_size, 0, 1)
