"""Atlases: a label image brought onto the cohort's grid, and the names in the BIDS table beside it."""

import os
import re
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.evaluation.regional.regions import Atlas
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.sources import Volume, flatten
from bids_brainsim.io.tables.reading import is_missing, read_table
from bids_brainsim.progress import log

# More than the finest parcellations in use, and fewer than the values of a scan stored as integers.
MOST_REGIONS = 2000
# Images are read in single precision, which tells whole numbers apart up to here.
HIGHEST_LABEL = 2**24
# A scale factor in the header leaves labels this close to whole numbers.
ROUNDING = 0.02


def read_atlas(source: Any, grid: Grid) -> Atlas:
    """A path or image as flat labels on `grid`, resampled by nearest neighbour if it lies on another."""
    image = Volume(source, "The atlas")
    volume = whole_labels(image.read(), image.name)
    orientation = image.grid.reorientation_to(grid)
    labels = _resampled(volume, image.grid, grid).ravel("F") if orientation is None else flatten(volume, orientation)
    n_regions, n_found = _count(volume), _count(labels)
    if not n_found:
        raise DataError(f"{image.name} labels no voxel of the scans' grid ({grid}). Give an atlas in the scans' space.")
    if 2 * n_found < n_regions:
        log.warning("Only %d of the %d regions of %s are on the scans' grid.", n_found, n_regions, image.name)
    table = _table_beside(Path(source)) if isinstance(source, str | os.PathLike) else None
    return Atlas(labels, _names(table) if table else {}, image.name)


def whole_labels(values: Array, name: str) -> Array:
    """`values` as integers, if they are labels."""
    labels = np.rint(values)
    if not np.abs(values - labels).max() <= ROUNDING:
        raise DataError(
            f"{name} has values that are not whole numbers. Give a label image, and resample it by nearest "
            "neighbour only."
        )
    if labels.min() < 0 or labels.max() > HIGHEST_LABEL:
        raise DataError(f"{name} has labels outside 0 to {HIGHEST_LABEL:,}. Number its regions from 1.")
    if (count := _count(labels)) > MOST_REGIONS:
        raise DataError(f"{name} has {count:,} labels, past the limit of {MOST_REGIONS:,}. Give a label image.")
    return labels.astype(np.int32)


def _count(labels: Array) -> int:
    return len(np.unique(labels[labels > 0]))


def _resampled(volume: Array, own: Grid, grid: Grid) -> Array:
    from nilearn.image.resampling import BoundingBoxError, resample_img

    # Without a border, nilearn would cut the outermost voxels off at their centres.
    padded = nib.Nifti1Image(np.pad(volume, 1), own.affine @ nib.affines.from_matvec(np.eye(3), [-1, -1, -1]))
    try:
        image = resample_img(padded, grid.affine, grid.shape, "nearest", force_resample=True, copy_header=True)
    except BoundingBoxError:
        return np.zeros(grid.shape, np.int32)
    return np.asarray(image.dataobj)


def _table_beside(image: Path) -> Path | None:
    """The .tsv of the same name or, as BIDS allows, the fullest one that only leaves entities out."""
    *entities, suffix = re.sub(r"\.\w+(\.gz|\.bz2)?$", "", image.name).split("_")
    tables = {path: path.stem.split("_") for path in sorted(image.parent.glob("*.tsv"))}
    fitting = [path for path, parts in tables.items() if parts[-1] == suffix and set(parts[:-1]) <= set(entities)]
    return max(fitting, key=lambda path: len(tables[path]), default=None)


def _names(path: Path) -> dict[int, str]:
    table, names = read_table(path, ("index", "name")), {}
    if not {"index", "name"} <= table.columns.keys():
        raise DataError(f"{path} must have the columns index and name, to name the atlas's regions. Add them.")
    for row in table.rows:
        index = re.fullmatch(r"([0-9]{1,10})(\.0*)?", row.cells["index"])
        if not index or int(index[1]) in names:
            raise DataError(f"{row}: the index {row.cells['index']!r} is repeated, or not a whole number. Correct it.")
        names[int(index[1])] = row.cells["name"]
    return {label: name for label, name in names.items() if not is_missing(name)}
