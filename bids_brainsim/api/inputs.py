"""The one boundary where users' paths, images and arrays become a matrix."""

import os
from collections.abc import Sequence
from typing import Any

import nibabel as nib
import numpy as np

from bids_brainsim.api.form import Form
from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.nifti.grid import Grid, commonest_grid
from bids_brainsim.io.nifti.matrix import stack
from bids_brainsim.io.nifti.packed import PackedVolume, packed_in
from bids_brainsim.io.nifti.reading import finite
from bids_brainsim.io.nifti.sources import Volume, flatten, read_mask, reorientation
from bids_brainsim.io.nifti.survey import Coverage, geometry_of
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.training import ONE_CLASS, TrainingSet
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.parallel import thread_map

UNKNOWN_MM = 4.0


def as_training(
    images: Any, labels: Any, groups: Any, mask: Any, threads: int, covariates: Any = None
) -> tuple[TrainingSet, Form]:
    images = as_collection(images)
    names = _per_scan(labels, "labels", len(images)) if labels is not None else [ONE_CLASS] * len(images)
    people = _per_scan(range(len(images)) if groups is None else groups, "groups", len(images))
    table = None
    if covariates is not None:
        cells, places = text_columns(covariates, "covariates")
        if len(places) != len(images):
            raise DataError(f"There are {len(images)} scans, but {len(places)} rows of covariates. Give one for each.")
        table = CovariateTable.of(cells, names, places if groups is None else people)
    read = _from_array if isinstance(images, np.ndarray) else _from_images
    scans, geometry, nonnegative, form = read(images, names, mask, threads)
    return TrainingSet.of(scans, names, people, geometry, nonnegative, table), form


def as_rows(images: Array | list[Any], form: Form, geometry: Geometry, threads: int) -> Any:
    """Further scans, given in the same form, as (subjects, voxels) rows."""
    if form.grid is not None and isinstance(images, list):
        packed = dict(enumerate(packed_volumes(volumes_of(images), form.grid, threads)))
        return stack(packed.pop, len(images), geometry.mask.ravel(), threads)[0].matrix
    if form.grid is None and isinstance(images, np.ndarray) and images.shape[1] == len(form.columns):
        return images.compress(form.columns, axis=1)
    raise DataError("The scans must all be images on one grid, or all be arrays with the same columns.")


def text_columns(table: Any, what: str) -> tuple[dict[str, list[str]], list[str]]:
    """A data frame or a dict of columns as text, with "" for a missing value; and a name for each row."""
    columns = {str(name): np.asarray(values) for name, values in table.items()} if hasattr(table, "items") else {}
    shapes = {values.shape for values in columns.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        raise DataError(f"Give the {what} as a data frame, or as a dict of columns of one length.")
    return {name: _texts(values) for name, values in columns.items()}, [f"row {row}" for row in range(shape[0])]


def _texts(values: Array) -> list[str]:
    return ["" if value is None or str(value) in ("nan", "<NA>") else str(value) for value in values.tolist()]


def as_collection(images: Any) -> Array | list[Any]:
    """A list of paths and images, or a finite float32 (subjects, voxels) array."""
    if isinstance(images, nib.spatialimages.SpatialImage) and len(images.shape) == 4:
        return list(nib.four_to_three(images))
    single = str | os.PathLike | nib.spatialimages.SpatialImage
    if isinstance(images, single) or not hasattr(images, "__len__") or len(images) == 0:
        raise DataError("Give the scans as a list of paths or nibabel images, or as a (subjects, voxels) array.")
    if not hasattr(images, "columns") and isinstance(next(iter(images)), single):
        return list(images)
    array = np.asarray(images)
    if array.ndim != 2 or array.dtype.kind not in "fiub" or array.size == 0:
        raise DataError(f"An array of scans must hold numbers as (subjects, voxels), not {array.dtype} {array.shape}.")
    return finite(array)


def packed_volumes(volumes: Sequence[Volume], grid: Grid, threads: int) -> list[PackedVolume]:
    def read(volume: Volume) -> PackedVolume:
        packed = packed_in(volume.source)
        if packed is not None and volume.grid.key() == grid.key():
            return packed
        orientation = reorientation(volume.name, volume.grid, grid)
        return PackedVolume.of(flatten(volume.read(), orientation))

    return list(thread_map(read, volumes, threads))


def volumes_of(images: Sequence[Any]) -> list[Volume]:
    return [Volume(image, f"Image {number}") for number, image in enumerate(images)]


def _per_scan(values: Any, what: str, n_scans: int) -> list[str]:
    array = np.asarray(values)
    if array.shape != (n_scans,):
        raise DataError(f"There are {n_scans} scans, but {what} has shape {array.shape}. Give one for each scan.")
    texts = _texts(array)
    if "" in texts:
        raise DataError(f"Some {what} are missing. Leave those scans out.")
    return texts


def _from_images(images: Any, names: list[str], mask: Any, threads: int) -> tuple[ScanMatrix, Geometry, bool, Form]:
    volumes = volumes_of(images)
    grid = commonest_grid([volume.grid for volume in volumes])
    packed = dict(enumerate(packed_volumes(volumes, grid, threads)))
    if mask is None:
        coverage = Coverage()
        for row, name in enumerate(names):
            coverage.add(name, packed[row].present(grid.n_voxels))
        inside = coverage.mask()
    else:
        inside = read_mask(mask, grid)
    scans, nonnegative = stack(packed.pop, len(names), inside, threads)
    return scans, geometry_of(inside, grid), nonnegative, Form(grid, [], scans.n_voxels)


def _from_array(array: Any, names: list[str], mask: Any, threads: int) -> tuple[ScanMatrix, Geometry, bool, Form]:
    """Columns are `volume[mask]`, as nilearn's maskers give them. Without a mask they fill a cube, row by row."""
    if mask is None:
        side = int(np.ceil(array.shape[1] ** (1 / 3))) + 1
        place = Geometry((np.arange(side**3) < array.shape[1]).reshape(side, side, side), np.full(3, UNKNOWN_MM))
    else:
        grid = Volume(mask, "The mask").grid
        place = Geometry(read_mask(mask, grid).reshape(grid.shape, order="F").copy(), grid.voxel_sizes)
        if place.mask.sum() != array.shape[1]:
            raise DataError(f"The mask has {place.mask.sum()} voxels, but the array has {array.shape[1]} columns.")
    columns = array.any(0)
    if not columns.any():
        raise DataError("Every scan is blank, so there is nothing to model.")
    matrix = array if columns.all() else array.compress(columns, axis=1)
    geometry = Geometry(place.volume(columns), place.spacing)
    form = Form(None, np.flatnonzero(~columns).tolist(), matrix.shape[1])
    return ScanMatrix(matrix, threads), geometry, bool(matrix.min() >= 0), form
