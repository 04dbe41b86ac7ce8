"""What is known of the scans before any is seen: where the head lies, and the tissues that an image is made of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.effects import STEP_MM
from bids_brainsim.models.training import scale_to_human
from bids_brainsim.numerics.coarse import CoarseGrid, Midline
from bids_brainsim.numerics.geometry import Geometry

USUAL_QUANTILE = 0.85


@dataclass(frozen=True, eq=False)
class Template:
    """Public maps, each (voxels,) on `geometry`.

    `tissues` is (maps, voxels), before any blur; disease may act on the first `n_neural` as wholes.
    `core` marks where every scan that covers the place has a value, and
    `fade` falls from 1 to 0 towards the edge of the mask.
    """

    geometry: Geometry
    tissues: Array
    n_neural: int
    core: Array
    fade: Array

    @cached_property
    def scale(self) -> float:
        """How many times larger a human brain is than this one."""
        return scale_to_human(self.geometry, self.core.astype(np.float32))

    @cached_property
    def human_geometry(self) -> Geometry:
        return self.geometry.scaled(self.scale)

    @cached_property
    def midline(self) -> Midline:
        return Midline(CoarseGrid(self.human_geometry, STEP_MM), self.core.astype(np.float32))

    def usual(self, image: Array) -> np.float32:
        """The uptake of an image's ordinary tissue, which neither white matter nor a small hot structure sets."""
        return np.float32(np.quantile(image[self.core], USUAL_QUANTILE) or 1)

    def departure(self, scan: Array, expected: Array) -> Array:
        """A faded scan less what is expected of it; nothing where it lacks a part of the brain."""
        return np.where(self.core & (scan == 0), np.float32(0), scan * self.fade - expected)
