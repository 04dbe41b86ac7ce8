"""Between the images or arrays that users give and get, and rows of modelled voxels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.nifti.grid import Grid, commonest_grid
from bids_brainsim.io.nifti.packed import PackedVolume, lazy_images, stack
from bids_brainsim.io.nifti.sources import (
    Volume,
    flatten,
    read_effect_map,
    read_map,
    read_mask,
    reorientation,
    require_weights,
)
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.parallel import thread_map


@dataclass(frozen=True, eq=False)
class ScanFormat:
    """How a user gave scans, and gets them back: as images on `grid`, or else as an array with `blank` columns."""

    geometry: Geometry
    grid: Grid | None
    blank: list[int] = field(default_factory=list)

    @cached_property
    def modelled(self) -> Array:
        """Which of a flat image's voxels, or of an array's columns, the model has."""
        if self.grid:
            return self.geometry.mask.ravel()
        return ~np.isin(np.arange(self.geometry.mask.sum() + len(self.blank)), self.blank)

    def rows(self, scans: Array | list[Any], threads: int) -> Any:
        """Further scans in this format, as (subjects, modelled voxels)."""
        if self.grid and isinstance(scans, list):
            return stack(_packed(_opened(scans), self.grid, threads).pop, len(scans), self.modelled, threads).matrix
        if not self.grid and isinstance(scans, np.ndarray) and scans.shape[1] == len(self.modelled):
            return scans.compress(self.modelled, axis=1)
        raise DataError("The scans must all be images on one grid, or all be arrays with the same columns.")

    def restore(self, rows: Array) -> Any:
        """(subjects, modelled voxels) rows as a list of images, or as an array."""
        if self.grid:
            bits = np.packbits(self.modelled)
            return lazy_images([PackedVolume(bits, row) for row in rows], self.grid)
        return self.dense(rows) if self.blank else rows

    def restore_mask(self, row: Array) -> Any:
        """A (modelled voxels,) mask as an image, or as a row of an array."""
        whole = self.dense(row[None])[0]
        return lazy_images([PackedVolume.of(whole.ravel("F"))], self.grid)[0] if self.grid else whole.astype(np.uint8)

    def dense(self, rows: Array) -> Array:
        """Rows as one array: (subjects, x, y, z) for images, and (subjects, columns) otherwise."""
        whole = np.zeros((len(rows), len(self.modelled)), np.float32)
        for target, row in zip(whole, rows, strict=True):
            target[self.modelled] = row
        return whole.reshape(-1, *self.geometry.mask.shape).transpose(0, 3, 2, 1) if self.grid else whole

    @property
    def affine(self) -> Array:
        """From indices of the geometry's mask to millimetres."""
        return self.grid.affine[:, [2, 1, 0, 3]] if self.grid else np.diag([*self.geometry.spacing, 1])

    def lesion_weights(self, lesion_map: Any) -> Array:
        """For the modelled voxels. A binary map stays so on another grid."""
        if not self.grid:
            return self.effect_weights(lesion_map)[self.modelled]
        is_binary = len(np.unique(Volume(lesion_map, "The lesion map").read())) <= 2
        return (read_mask if is_binary else read_map)(lesion_map, self.grid)[self.modelled].astype(np.float32)

    def effect_weights(self, effect_map: Any) -> Array:
        if self.grid:
            return read_effect_map(effect_map, self.grid)
        if np.shape(effect_map) != self.modelled.shape:
            raise DataError(f"The model was fitted to an array, so an effect map must be {len(self.modelled)} numbers.")
        return require_weights(np.asarray(effect_map, np.float32), "The effect map")


def read_images(
    images: Sequence[Any],
    threads: int,
    choose_grid: Callable[[Sequence[Grid]], Grid] = commonest_grid,
    numbers: Sequence[int] = (),
) -> tuple[Grid, dict[int, PackedVolume], list[str]]:
    """The images' grid, each one's voxels on it, and their names."""
    volumes = _opened(images, numbers)
    grid = choose_grid([volume.grid for volume in volumes])
    return grid, _packed(volumes, grid, threads), [volume.name for volume in volumes]


def _opened(images: Sequence[Any], numbers: Sequence[int] = ()) -> list[Volume]:
    return [
        Volume(image, f"Image {number}") for number, image in zip(numbers or range(len(images)), images, strict=True)
    ]


def _packed(volumes: Sequence[Volume], grid: Grid, threads: int) -> dict[int, PackedVolume]:
    def read(volume: Volume) -> PackedVolume:
        return PackedVolume.of(flatten(volume.read(), reorientation(volume.name, volume.grid, grid)))

    return dict(enumerate(thread_map(read, volumes, threads)))
