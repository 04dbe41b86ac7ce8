"""The ICBM 152 maps that nilearn bundles, and the private model's template: those maps, or the user's own image."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, MissingInputError, UsageError
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.sources import read_map
from bids_brainsim.io.nifti.survey import geometry_of
from bids_brainsim.models.private.template import Template

Point = tuple[float, float, float]

# The striatum of the right hemisphere, as (centre, radii) ellipsoids in MNI millimetres, from front to back.
CAUDATE = ((11, 12, -5), (6, 7, 6)), ((13, 14, 5), (7, 9, 10)), ((15, 6, 15), (5, 9, 6)), ((17, -8, 22), (3, 9, 3))
PUTAMEN = ((21, 11, -4), (6, 7, 8)), ((26, 2, 2), (6, 8, 11)), ((29, -9, 2), (4.5, 9, 9))
# How far above the brain, in millimetres, the skull and the scalp end; and where images fade out.
SKULL_MM, SKIN_MM, FADE_MM = 8.0, 14.0, (16.0, 26.0)
# The scans' grid must hold this share of the brain.
LEAST_COVERED = 0.5
# A mask must leave this many voxels of the brain, or there is no image to fit.
FEWEST_VOXELS = 10
# A user's template is modelled where it has the first share of its peak, and is tissue from the second.
FAINTEST, TISSUE = 0.01, 0.3


def read_icbm(kind: str) -> tuple[Array, Array]:
    """The "gm", "wm" or "t1" map, from 0 to 1, and its affine. Importing nilearn itself would take over a second."""
    nilearn = find_spec("nilearn")
    name = f"datasets/data/mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    if nilearn is None or nilearn.origin is None or not (path := Path(nilearn.origin).parent / name).is_file():
        raise MissingInputError(f"nilearn's {name} is missing. Reinstall nilearn.")
    image: Any = nib.load(path)
    volume = np.asarray(image.dataobj, dtype=np.float32)
    return volume / volume.max(), image.affine


def ellipsoid_radius(coordinates: Any, centre: Point, radii: Point) -> Array:
    """0 at the centre of an ellipsoid or of its mirror image in the other hemisphere, and 1 on its surface."""
    x, y, z = coordinates
    offsets = zip((np.abs(x), y, z), centre, radii, strict=True)
    return np.sqrt(sum(((position - middle) / radius) ** 2 for position, middle, radius in offsets))


def region(coordinates: Any, *ellipsoids: tuple[Point, Point]) -> Array:
    """A soft-edged union of (centre, radii) ellipsoids in both hemispheres: 1 inside, 0.5 on the surface."""
    radius = np.minimum.reduce([ellipsoid_radius(coordinates, *ellipsoid) for ellipsoid in ellipsoids])
    return np.exp2(-(np.minimum(radius, 2.5) ** 4))


def read_template(source: Any, grid: Grid, mask: Array | None) -> Template:
    """The template on the scans' grid, within any flat `mask`. Without a `source`, an adult head in MNI space."""
    tissues, core, fade = _adult_head(grid) if source is None else _own_template(source, grid)
    n_neural = len(tissues) - 2 if source is None else 2
    modelled = fade > 0 if mask is None else mask & (fade > 0)
    if np.sum(core & modelled) < FEWEST_VOXELS:
        raise DataError("Hardly any of the template's brain lies in the mask and the grid. Check their space.")
    return Template(
        geometry_of(modelled, grid), np.stack(tissues)[:, modelled], n_neural, core[modelled], fade[modelled]
    )


def _own_template(source: Any, grid: Grid) -> tuple[list[Array], Array, Array]:
    """Powers of the image let its contrast be fitted."""
    values = np.maximum(read_map(source, grid), 0)
    if not values.any():
        name = source if isinstance(source, Path) else "The template"
        raise DataError(f"{name} has no positive voxel on the scans' grid ({grid}). Give one in the scans' space.")
    values = (values / np.quantile(values[values > 0], 0.99)).astype(np.float32)
    inside = (values > FAINTEST).astype(np.float32)
    return [values, values**2, np.sqrt(values), inside], values > TISSUE, inside


def _adult_head(grid: Grid) -> tuple[list[Array], Array, Array]:
    """Flat maps: the tissues, the brain's core, and the fade."""
    (grey, affine), (white, _) = map(_at_2mm, ("gm", "wm"))
    brain = ndimage.binary_fill_holes(ndimage.gaussian_filter(grey + white, 2) > 0.3)
    height = 2 * ndimage.distance_transform_edt(~brain).astype(np.float32)
    grey, white, height = (_on_grid(volume, affine, grid) for volume in (grey, white, height))
    core = grey + white > 0.5
    if np.sum(height < 1) * grid.voxel_sizes.prod() < LEAST_COVERED * 8 * brain.sum():
        raise UsageError(f"The scans' grid ({grid}) does not hold a human brain in MNI space. Pass --template.")

    def within(millimetres: float) -> Array:
        return np.clip(0.5 + (millimetres - height) / np.float32(grid.voxel_sizes.mean()), 0, 1)

    deep = np.flatnonzero(height < 1)
    voxels = np.column_stack(np.unravel_index(deep, grid.shape, order="F"))
    coordinates = nib.affines.apply_affine(grid.affine, voxels).astype(np.float32).T
    nuclei = np.zeros((3, grid.n_voxels), np.float32)
    nuclei[:, deep] = [region(coordinates, *parts) for parts in (CAUDATE, PUTAMEN[:1], PUTAMEN[1:])]
    around = [np.maximum(within(SKULL_MM) - grey - white, 0), within(SKIN_MM) - within(SKULL_MM)]
    return [grey, white, *nuclei, *around], core, np.interp(height, FADE_MM, (1, 0)).astype(np.float32)


def _at_2mm(kind: str) -> tuple[Array, Array]:
    """With room for the scalp."""
    volume, affine = read_icbm(kind)
    for axis in range(3):
        volume = ndimage.correlate1d(volume, [0.25, 0.5, 0.25], axis)[(slice(None),) * axis + (slice(None, None, 2),)]
    pad = int(FADE_MM[1])
    return np.pad(volume, pad // 2), affine @ nib.affines.from_matvec(2 * np.eye(3), [-2 * (pad // 2)] * 3)


def _on_grid(volume: Array, affine: Array, grid: Grid) -> Array:
    """Flat. Coarser voxels get about the mean of what they cover."""
    volume = ndimage.gaussian_filter(volume, max(grid.voxel_sizes.mean() / 2 - 1, 0) / 3)
    to_source = np.linalg.solve(affine, grid.affine)
    return ndimage.affine_transform(volume, to_source, output_shape=grid.shape, order=1, mode="nearest").ravel("F")
