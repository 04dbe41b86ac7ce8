"""Cohorts in Python, and the one place where paths, images and arrays become the matrix that models are fitted to."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.nifti.grid import Grid, commonest_grid
from bids_brainsim.io.nifti.packed import PackedVolume, lazy_images, stack, volume_behind
from bids_brainsim.io.nifti.reading import finite, split_frames
from bids_brainsim.io.nifti.sources import Volume, flatten, read_effect_map, read_mask, reorientation, require_weights
from bids_brainsim.io.nifti.survey import Coverage, whole_grid
from bids_brainsim.io.tables.data_frames import covariate_cells
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.covariates.inference import covariate_table
from bids_brainsim.models.training import FEWEST_PEOPLE, ONE_CLASS, TrainingSet
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.statistics import count_people
from bids_brainsim.parallel import thread_map
from bids_brainsim.sampling.guard import spread_sample
from bids_brainsim.screening.sample import Sample
from bids_brainsim.screening.verdicts import Verdicts
from bids_brainsim.tidying import Intensities, Repair, Tidier, refuse_labels

# The voxel size assumed for an array that comes without a mask: about that of a PET scan's resolution.
UNKNOWN_MM = 4.0


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Scans with their classes: real ones from `load_cohort`, or synthetic ones from `BrainSimulator.sample`.

    Parameters
    ----------
    images : list of images or paths, or array of shape (subjects, voxels)
        The scans.
    labels : array of shape (subjects,)
        The class of each scan.
    groups : array of shape (subjects,), optional
        The person of each real scan.
    covariates : data frame or dict of arrays, optional
        A column of values for each covariate.
    """

    images: Any
    labels: Array
    groups: Array | None = None
    covariates: Any = None

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        names, counts = np.unique(self.labels, return_counts=True)
        return f"Cohort({dict(zip(names.tolist(), counts.tolist(), strict=True))})"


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

    def dense(self, rows: Array) -> Array:
        """Rows as one array: (subjects, x, y, z) for images, and (subjects, columns) otherwise."""
        whole = np.zeros((len(rows), len(self.modelled)), np.float32)
        for target, row in zip(whole, rows, strict=True):
            target[self.modelled] = row
        return whole.reshape(-1, *self.geometry.mask.shape).transpose(0, 3, 2, 1) if self.grid else whole

    def effect_weights(self, effect_map: Any) -> Array:
        if self.grid:
            return read_effect_map(effect_map, self.grid)
        if np.shape(effect_map) != self.modelled.shape:
            raise DataError(f"The model was fitted to an array, so an effect map must be {len(self.modelled)} numbers.")
        return require_weights(np.asarray(effect_map, np.float32), "The effect map")


@dataclass(frozen=True, eq=False)
class CohortData:
    """A cohort as models see it. `rows` are those of the given scans that stayed; later fields are from `load_cohort`.

    `options` are the reading options that the output records, and `covariates` the columns that the user was handed.
    `spill` is the folder for matrices that memory cannot hold. `screened` names the scans that were left out, merged
    or filled, so it is for the data's owner alone.
    """

    training: TrainingSet
    format: ScanFormat
    rows: Array
    image_type: ImageType | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    covariates: Any = None
    spill: Path | None = None
    intensities: Intensities = field(default_factory=Intensities)
    screened: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class LoadedVolume:
    """A scan from `load_cohort`: a row of its matrix, laid over what `rest(row)` holds beyond the mask.

    It shows what was measured, and nothing that its `repair` filled in.
    """

    data: CohortData
    row: int
    rest: Callable[[int], PackedVolume]
    repair: Repair | None = None

    def unpack(self, n_voxels: int) -> Array:
        flat, row = self.rest(self.row).unpack(n_voxels), self.data.training.scans.take([self.row])[0]
        if self.repair:
            flat /= np.float32(self.repair.factor)
            self.repair.undo_filling(row)
        flat[self.data.format.modelled] = row
        return flat

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled image carries its own voxels, not the whole cohort's."""
        packed = PackedVolume.of(self.unpack(len(self.data.format.modelled)))
        return PackedVolume, (packed.bits, packed.values)


def cohort_data(cohort: Cohort, mask: Any, threads: int, warn: bool = True) -> CohortData:
    """The matrix of any cohort. That of `load_cohort` is not built again."""
    scans = as_collection(cohort.images)
    labels, people = labels_and_people(cohort, len(scans))
    if isinstance(scans, np.ndarray):
        data = _from_array(scans, labels, people, mask, threads, warn)
    else:
        data = _from_images(scans, labels, people, mask, threads, warn)
    table = None
    if cohort.covariates is not None and cohort.covariates is data.covariates:
        table = data.training.covariates
    elif cohort.covariates is not None:
        cells, places, sources = covariate_cells(cohort.covariates)
        if len(places) != len(scans):
            raise DataError(f"There are {len(scans)} scans, but {len(places)} rows of covariates. Give one for each.")
        table = covariate_table(cells, labels, places if cohort.groups is None else people, sources)
    return replace(data, training=with_covariates(data.training, table, data.rows))


def labels_and_people(cohort: Cohort, n_scans: int) -> tuple[list[str], list[str]]:
    """Each scan's class and person, as text."""
    labels = _per_scan([ONE_CLASS] * n_scans if cohort.labels is None else cohort.labels, "labels", n_scans)
    return labels, _per_scan(range(n_scans) if cohort.groups is None else cohort.groups, "groups", n_scans)


def with_covariates(training: TrainingSet, table: CovariateTable | None, rows: Array) -> TrainingSet:
    """With the table's `rows`. Screening may have left a level with too few people."""
    if table and (training.screening.strays or training.screening.merged):
        table = table.subset(rows)
        for column, values in zip(table.columns, table.values.T, strict=True):
            for number, level in enumerate(column.levels):
                if count_people(training.people[values == number]) < FEWEST_PEOPLE:
                    raise DataError(
                        f"Of the people who remain, fewer than {FEWEST_PEOPLE} have {column.name} {level!r}, which "
                        "would give them away. Mend the scans named above, or leave the covariate out."
                    )
    return replace(training, covariates=table)


def as_collection(scans: Any, fewest: int = 2) -> Array | list[Any]:
    """A list of paths and images, or a finite float32 (subjects, voxels) array."""
    if isinstance(scans, nib.spatialimages.SpatialImage) and len(scans.shape) == 4:
        return split_frames(scans)
    single = str | os.PathLike | nib.spatialimages.SpatialImage
    if isinstance(scans, single) or not (hasattr(scans, "__len__") or hasattr(scans, "__array__")):
        raise DataError("Give the scans as a list of paths or nibabel images, or as a (subjects, voxels) array.")
    is_list = isinstance(scans, Iterable) and len(getattr(scans, "shape", ())) < 2
    if is_list and isinstance(next(iter(scans), None), single):
        return list(scans)
    from sklearn.utils import check_array

    try:
        return finite(check_array(scans, ensure_all_finite=False, ensure_min_samples=fewest, input_name="the scans"))
    except ValueError as error:
        raise DataError(f"An array of scans must hold numbers as (subjects, voxels). {error}") from None


def _texts(values: Array) -> list[str]:
    return ["" if value is None or str(value) in ("nan", "<NA>") else str(value) for value in values.tolist()]


def _per_scan(values: Any, what: str, n_scans: int) -> list[str]:
    array = np.asarray(values)
    if array.shape != (n_scans,):
        raise DataError(f"There are {n_scans} scans, but {what} has shape {array.shape}. Give one for each scan.")
    texts = _texts(array)
    if "" in texts:
        raise DataError(f"Some {what} are missing. Leave those scans out.")
    return texts


def _from_images(
    images: list[Any], labels: list[str], people: list[str], mask: Any, threads: int, warn: bool
) -> CohortData:
    behind = [volume_behind(image) for image in images]
    source = behind[0].data if isinstance(behind[0], LoadedVolume) else None
    rows = [volume.row for volume in behind if isinstance(volume, LoadedVolume) and volume.data is source]
    if source and mask is None and rows == list(range(len(images))):
        loaded = source.training
        if np.array_equal(np.array(loaded.classes)[loaded.labels], labels):
            regrouped = TrainingSet.of(loaded.scans, labels, people, loaded.geometry)
            return replace(source, training=replace(loaded, people=regrouped.people), rows=np.array(rows))
    source = source if len(rows) == len(images) else None
    grid, packed, names = read_images(images, threads)
    scans = _Scans(lambda row: packed[row].unpack(grid.n_voxels), names, labels, people, whole_grid(grid))
    tidier = scans.screened(threads, warn, checked=source is not None)
    inside, kept = tidier.mask(None if mask is None else read_mask(mask, grid)), tidier.kept.rows.tolist()
    blank, intensities = (
        PackedVolume.of(np.zeros(grid.n_voxels, np.float32)),
        source.intensities if source else Intensities(),
    )

    def take(row: int, voxels: Array) -> PackedVolume:
        within, packed[kept[row]] = packed[kept[row]].split(voxels, blank)
        return within

    training = tidier.training(take, inside, intensities)
    return CohortData(
        training,
        ScanFormat(training.geometry, grid),
        tidier.kept.rows,
        source.image_type if source else None,
        screened=tidier.notes,
    )


@dataclass(frozen=True, eq=False)
class _Scans:
    """Scans in memory. `read(row)` gives the columns of `place`, whose layout is made up unless `located`."""

    read: Callable[[int], Array]
    names: list[str]
    labels: list[str]
    people: list[str]
    place: Geometry
    located: bool = True

    def screened(self, threads: int, warn: bool, checked: bool = False) -> Tidier:
        """Scans that were `checked` are known not to be label images."""
        voxels, coverage = spread_sample(int(self.place.mask.sum())), Coverage()
        values = np.empty((len(self.names), len(voxels)), np.float32)
        for row, (name, label) in enumerate(zip(self.names, self.labels, strict=True)):
            scan = self.read(row)
            values[row] = scan[voxels]
            coverage.add(label, present := scan != 0)
            if not checked:
                refuse_labels(scan, scan[present], self.place if self.located else None, name)
        sample = Sample(values, voxels, self.place, self.located)
        verdicts = Verdicts.of(sample, self.read, self.names, self.labels)
        kept = verdicts.kept(self.people, FEWEST_PEOPLE, once=False)
        return Tidier(sample, self.read, verdicts, kept, coverage, threads, warn)


def read_images(
    images: Sequence[Any], threads: int, choose_grid: Callable[[Sequence[Grid]], Grid] = commonest_grid
) -> tuple[Grid, dict[int, PackedVolume], list[str]]:
    """The images' grid, each one's voxels on it, and their names."""
    volumes = _opened(images)
    grid = choose_grid([volume.grid for volume in volumes])
    return grid, _packed(volumes, grid, threads), [volume.name for volume in volumes]


def _opened(images: Sequence[Any]) -> list[Volume]:
    return [Volume(image, f"Image {number}") for number, image in enumerate(images)]


def _packed(volumes: Sequence[Volume], grid: Grid, threads: int) -> dict[int, PackedVolume]:
    def read(volume: Volume) -> PackedVolume:
        return PackedVolume.of(flatten(volume.read(), reorientation(volume.name, volume.grid, grid)))

    return dict(enumerate(thread_map(read, volumes, threads)))


def _from_array(array: Array, labels: list[str], people: list[str], mask: Any, threads: int, warn: bool) -> CohortData:
    """Columns are `volume[mask]`, as nilearn's maskers give them. Without a mask they fill a cube, row by row."""
    if mask is None:
        side = int(np.ceil(array.shape[1] ** (1 / 3))) + 1
        place = Geometry((np.arange(side**3) < array.shape[1]).reshape(side, side, side), np.full(3, UNKNOWN_MM))
    else:
        grid = Volume(mask, "The mask").grid
        place = Geometry(read_mask(mask, grid).reshape(grid.shape, order="F").copy(), grid.voxel_sizes)
        if place.mask.sum() != array.shape[1]:
            raise DataError(f"The mask has {place.mask.sum()} voxels, but the array has {array.shape[1]} columns.")
    if not array.any():
        raise DataError("Every scan is blank, so there is nothing to model.")
    names = [f"Row {row}" for row in range(len(array))]
    tidier = _Scans(array.__getitem__, names, labels, people, place, mask is not None).screened(threads, warn)
    columns, kept = tidier.mask(tidier.coverage.total() > 0), tidier.kept
    if tidier.is_whole and columns.all() and len(kept.rows) == len(array):
        # The user's own array serves, as nothing is written to it.
        whole = TrainingSet.of(ScanMatrix(array, threads), labels, kept.people, place)
        training = tidier.described(whole, columns)
    else:
        bits = np.packbits(columns)
        training = tidier.training(lambda row, _: PackedVolume(bits, tidier.read(row)[columns]), columns, Intensities())
    scan_format = ScanFormat(training.geometry, None, np.flatnonzero(~columns).tolist())
    return CohortData(training, scan_format, kept.rows, screened=tidier.notes)
