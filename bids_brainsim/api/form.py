"""The form in which a user gave images, which is the form in which they get them back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.packed import PackedVolume
from bids_brainsim.io.nifti.sources import read_effect_map, require_weights
from bids_brainsim.numerics.geometry import Geometry


@dataclass(frozen=True, eq=False)
class Form:
    """Images on `grid`; or, without one, an array with `n_modelled` columns beside the `blank` ones."""

    grid: Grid | None
    blank: list[int]
    n_modelled: int

    @cached_property
    def columns(self) -> Array:
        columns = np.ones(self.n_modelled + len(self.blank), bool)
        columns[self.blank] = False
        return columns

    def modelled(self, geometry: Geometry) -> Array:
        """Which of a flat image's voxels, or of an array's columns, the model has."""
        return geometry.mask.ravel() if self.grid else self.columns

    def restore(self, rows: Array, geometry: Geometry) -> Any:
        """(subjects, voxels) rows as a list of images, or as an array."""
        if self.grid:
            bits = np.packbits(geometry.mask)
            return [PackedVolume(bits, row).image(self.grid) for row in rows]
        return self.dense(rows, geometry) if self.blank else rows

    def dense(self, rows: Array, geometry: Geometry) -> Array:
        """Rows as one array: (subjects, x, y, z) for images, and (subjects, columns) otherwise."""
        modelled = self.modelled(geometry)
        whole = np.zeros((len(rows), len(modelled)), np.float32)
        for target, row in zip(whole, rows, strict=True):
            target[modelled] = row
        return whole.reshape(-1, *geometry.mask.shape).transpose(0, 3, 2, 1) if self.grid else whole

    def weights_of(self, effect_map: Any) -> Array:
        if self.grid:
            return read_effect_map(effect_map, self.grid)
        if np.shape(effect_map) != self.columns.shape:
            raise DataError(f"The model was fitted to an array, so an effect map must be {len(self.columns)} numbers.")
        return require_weights(np.asarray(effect_map, np.float32), "The effect map")
