"""Slices in world coordinates, so that they look the same however the voxels are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.numerics.geometry import Geometry

X, Y, Z = range(3)
# For a cut across each axis: the axes that run rightwards and upwards, and what lies at its left and right.
_PLANES = {X: (Y, Z, "PA"), Y: (X, Z, "LR"), Z: (X, Y, "LR")}
MOST_PIXELS = 160
MARGIN = 0.04
LEAST_SPAN_MM = 30


class Cut(NamedTuple):
    """`columns` is (height, width): the column of the cohort's matrix at each pixel, or -1."""

    label: str
    sides: str
    columns: Array


@dataclass(frozen=True, eq=False)
class Strip:
    """Cuts of one height, side by side."""

    cuts: Sequence[Cut]

    def pixels(self, values: Array) -> Array:
        """The picture of a (voxels,) map, with NaN outside the mask."""
        columns = np.hstack([cut.columns for cut in self.cuts])
        return np.where(columns < 0, np.nan, values[columns])


class Slicer:
    """Cuts with square pixels and the subject's left on the left, placed where the (voxels,) `interest` is."""

    def __init__(self, grid: Grid, geometry: Geometry, interest: Array) -> None:
        self._columns = geometry.volume(np.arange(1, len(interest) + 1, dtype=np.int32)).T - 1
        self._to_voxels = np.linalg.inv(grid.affine)[:3]
        positions = grid.affine[:3, :3] @ np.array(np.nonzero(geometry.mask)[::-1]) + grid.affine[:3, 3:]
        self._first, self._spans = positions.min(1), np.ptp(positions, axis=1)
        self._steps = np.abs(grid.affine[:3, :3]).max(1)
        self._pixel = max(grid.voxel_sizes.min(), self._spans.max() / MOST_PIXELS)
        layers = np.rint((positions - self._first[:, None]) / self._steps[:, None]).astype(int)
        self._profiles = [np.bincount(layer, interest) for layer in layers]

    def peak(self, axis: int) -> Cut:
        """The cut through the most interest."""
        smooth = np.convolve(self._profiles[axis], [1, 2, 1])[1:-1]
        return self._cut(axis, int(smooth.argmax()))

    def axial(self, count: int) -> list[Cut]:
        """Up to `count` cuts, spread evenly over the heights that hold nearly all the interest."""
        profile = self._profiles[Z]
        low, high = np.searchsorted(profile.cumsum(), np.array([0.02, 0.98]) * profile.sum())
        span = max(high - low, LEAST_SPAN_MM / self._steps[Z], count)
        layers = (low + high) / 2 + span * ((np.arange(count) + 0.5) / count - 0.5)
        return [self._cut(Z, layer) for layer in np.unique(np.floor(layers + 0.5).clip(0, len(profile) - 1))]

    def _cut(self, axis: int, layer: int) -> Cut:
        across, up, sides = _PLANES[axis]
        position = self._first[axis] + layer * self._steps[axis]
        rightwards, upwards = self._line(across, self._spans[across]), self._line(up, self._spans[[Y, Z]].max())
        points = np.ones((len(upwards), len(rightwards), 4))
        points[..., axis], points[..., across], points[..., up] = position, rightwards, upwards[::-1, None]
        voxels = np.rint(points @ self._to_voxels.T).astype(int)
        inside = ((voxels >= 0) & (voxels < self._columns.shape)).all(-1)
        columns = np.full(inside.shape, -1)
        columns[inside] = self._columns[tuple(voxels[inside].T)]
        return Cut(f"{'xyz'[axis]} = {round(position)}", sides, columns)

    def _line(self, axis: int, span: float) -> Array:
        """Pixel centres over `span` and a margin, about the mask's middle. None falls between two voxels."""
        margin = max(MARGIN * self._spans.max(), 1.5 * self._steps.max())
        count = round((span + 2 * margin) / self._pixel)
        start = round(self._spans[axis] / self._pixel / 2) - count // 2
        return self._first[axis] + (start + np.arange(count) + 0.01) * self._pixel
