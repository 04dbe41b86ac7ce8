"""Cohorts in Python, and the one place where paths, images and arrays become the matrix that models are fitted to."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import nibabel as nib
import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.nifti.packed import PackedVolume, volume_behind
from bids_brainsim.io.nifti.reading import finite, split_frames
from bids_brainsim.io.nifti.sources import (
    Volume,
    read_mask,
)
from bids_brainsim.io.nifti.survey import Coverage, whole_grid
from bids_brainsim.io.tables.data_frames import covariate_cells
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.covariates.inference import covariate_table, require_learnable
from bids_brainsim.models.training import FEWEST_PEOPLE, TrainingSet
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.roster import Roster, labels_and_people
from bids_brainsim.sampling.guard import spread_sample
from bids_brainsim.scan_format import ScanFormat, read_images
from bids_brainsim.screening.sample import Sample
from bids_brainsim.screening.verdicts import Verdicts, kept_scans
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
    sessions : array of shape (subjects,), optional
        The session of each scan, without ``ses-``. A scan without one gets a number by its order.
    times : array of shape (subjects,), optional
        When each scan was made: years from any origin that is the same within a person, or datetime64. NaN if unknown.
    tracers : array of shape (subjects,), optional
        The tracer of each scan. Each tracer's images may be on a grid of their own.
    masks : list of images, or array, optional
        From `sample` with lesions: for each scan, 1 in its lesions and 0 elsewhere.
    lesions : dict of arrays, optional
        From `sample` with lesions: the columns of docs/truth/lesions.tsv, with each lesion's ``scan`` by position.
    """

    images: Any
    labels: Array
    groups: Array | None = None
    covariates: Any = None
    sessions: Array | None = None
    times: Array | None = None
    tracers: Array | None = None
    masks: Any = None
    lesions: Any = None

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        names, counts = np.unique(self.labels, return_counts=True)
        return f"Cohort({dict(zip(names.tolist(), counts.tolist(), strict=True))})"


@dataclass(frozen=True, eq=False)
class CohortData:
    """One tracer's scans as models see them. `rows` are those of the cohort's scans that stayed.

    For each of those, `persons` has its id after merging, which all tracers share; `order` the rank of its visit among
    its person's, over all tracers; and `times` its years. `tracer` is "" if the cohort names none.
    The fields from `image_type` to `intensities` are from `load_cohort`.

    `options` are the reading options that the output records, and `covariates` the columns that the user was handed.
    `screened` names the scans that were left out, merged or filled, so it is for the data's owner alone.
    """

    training: TrainingSet
    format: ScanFormat
    rows: Array
    image_type: ImageType | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    covariates: Any = None
    intensities: Intensities = field(default_factory=Intensities)
    screened: Sequence[str] = ()
    tracer: str = ""
    persons: Array = field(default_factory=lambda: np.array([], str))
    sessions: Array | None = None
    order: Array | None = None
    times: Array | None = None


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
    """The matrix of a cohort of one tracer."""
    if cohort.tracers is not None and len(set(map(str, cohort.tracers))) > 1:
        raise DataError("This takes the scans of one tracer, but the cohort has several. Give it one at a time.")
    return cohort_parts(cohort, mask, threads, warn)[0]


def cohort_parts(cohort: Cohort, mask: Any, threads: int, warn: bool = True) -> list[CohortData]:
    """The matrix of each tracer, in order of first appearance. Those of `load_cohort` are not built again."""
    scans = as_collection(cohort.images)
    roster = Roster.of(cohort, len(scans))
    tracers = list(roster.by_tracer().values())
    if isinstance(scans, np.ndarray) and len(tracers) > 1:
        raise DataError("An array holds one tracer. Give the scans of several as a list of images.")
    volumes = [None] * len(scans) if isinstance(scans, np.ndarray) else [volume_behind(image) for image in scans]
    parts = [part for rows in tracers if mask is None and (part := _as_loaded(volumes, roster, rows))]
    if len(parts) < len(tracers):
        parts, roster = _screened(scans, roster, mask, threads, warn)
    parts = [replace(part, **fields) for part, fields in zip(parts, roster.part_fields(), strict=True)]
    if cohort.covariates is not None and all(cohort.covariates is part.covariates for part in parts):
        return parts
    table = _covariate_table(cohort, len(scans))
    return [replace(part, training=with_covariates(part.training, table, part.rows, part.tracer)) for part in parts]


def _covariate_table(cohort: Cohort, n_scans: int) -> CovariateTable | None:
    if cohort.covariates is None:
        return None
    cells, places, sources = covariate_cells(cohort.covariates)
    if len(places) != n_scans:
        raise DataError(f"There are {n_scans} scans, but {len(places)} rows of covariates. Give one for each.")
    labels, people = labels_and_people(cohort, n_scans)
    return covariate_table(cells, labels, places if cohort.groups is None else people, sources)


def with_covariates(training: TrainingSet, table: CovariateTable | None, rows: Array, tracer: str) -> TrainingSet:
    """With the table's `rows`, among which a level may have too few people."""
    if table and (len(rows) < len(table.values) or training.screening.merged):
        table = table.subset(rows)
        require_learnable(table, training.labels.tolist(), training.people.tolist(), tracer)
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


def _source_of(volumes: list[Any]) -> CohortData | None:
    """The matrix from `load_cohort` that all these volumes are rows of, if any."""
    shared = all(isinstance(volume, LoadedVolume) and volume.data is volumes[0].data for volume in volumes)
    return volumes[0].data if shared else None


def _as_loaded(volumes: list[Any], roster: Roster, rows: Array) -> CohortData | None:
    """The matrix that `load_cohort` built, if these `rows` are still its scans, in its order and classes."""
    own, labels = [volumes[row] for row in rows], roster.labels[rows].tolist()
    if (source := _source_of(own)) is None or [volume.row for volume in own] != list(range(len(own))):
        return None
    loaded = source.training
    if not np.array_equal(np.array(loaded.classes)[loaded.labels], labels):
        return None
    regrouped = TrainingSet.of(loaded.scans, labels, roster.people[rows].tolist(), loaded.geometry)
    return replace(source, training=replace(loaded, people=regrouped.people), rows=rows)


def _screened(
    scans: Array | list[Any], roster: Roster, mask: Any, threads: int, warn: bool
) -> tuple[list[CohortData], Roster]:
    """Each tracer's matrix, and the roster of the scans that stayed."""
    tracers = list(roster.by_tracer().values())
    if isinstance(scans, np.ndarray):
        given = [_from_array(scans, mask, threads)]
    else:
        given = [_from_images([scans[row] for row in rows], rows, mask, threads) for rows in tracers]
    rosters = [roster.subset(rows) for rows in tracers]
    samples, verdicts, coverages = zip(*map(_Scans.surveyed, given, rosters), strict=True)
    kept = kept_scans(
        verdicts, FEWEST_PEOPLE, [None if own.sessions is None else own.sessions.tolist() for own in rosters]
    )
    parts = []
    for number, (own, rows) in enumerate(zip(given, tracers, strict=True)):
        tidier = Tidier(samples[number], own.read, verdicts[number], kept[number], coverages[number], threads, warn)
        parts.append(CohortData(*own.build(tidier), rows[tidier.kept.rows], own.image_type, screened=tidier.notes))
    return parts, roster.remaining(kept)


@dataclass(frozen=True, eq=False)
class _Scans:
    """Scans in memory. `read(row)` gives the columns of `place`, whose layout is made up unless `located`.

    `build` makes the matrix of those that stay. Only scans that `load_cohort` has checked have an `image_type`.
    """

    read: Callable[[int], Array]
    build: Callable[[Tidier], tuple[TrainingSet, ScanFormat]]
    names: list[str]
    place: Geometry
    located: bool = True
    image_type: ImageType | None = None

    def surveyed(self, roster: Roster) -> tuple[Sample, Verdicts, Coverage]:
        voxels, coverage, labels = spread_sample(int(self.place.mask.sum())), Coverage(), roster.labels.tolist()
        values = np.empty((len(self.names), len(voxels)), np.float32)
        for row, (name, label) in enumerate(zip(self.names, labels, strict=True)):
            scan = self.read(row)
            values[row] = scan[voxels]
            coverage.add(label, present := scan != 0)
            if not self.image_type:
                refuse_labels(scan, scan[present], self.place if self.located else None, name)
        sample = Sample(values, voxels, self.place, self.located)
        sessions = None if roster.sessions is None else roster.sessions.tolist()
        return sample, Verdicts.of(sample, self.read, self.names, labels, roster.people.tolist(), sessions), coverage


def _from_images(images: list[Any], numbers: Array, mask: Any, threads: int) -> _Scans:
    source = _source_of([volume_behind(image) for image in images])
    grid, packed, names = read_images(images, threads, numbers=numbers.tolist())

    def build(tidier: Tidier) -> tuple[TrainingSet, ScanFormat]:
        inside, kept = tidier.mask(None if mask is None else read_mask(mask, grid)), tidier.kept.rows.tolist()
        blank = PackedVolume.of(np.zeros(grid.n_voxels, np.float32))

        def take(row: int, voxels: Array) -> PackedVolume:
            within, packed[kept[row]] = packed[kept[row]].split(voxels, blank)
            return within

        training = tidier.training(take, inside, source.intensities if source else Intensities())
        return training, ScanFormat(training.geometry, grid)

    kind = source.image_type if source else None
    return _Scans(lambda row: packed[row].unpack(grid.n_voxels), build, names, whole_grid(grid), image_type=kind)


def _from_array(array: Array, mask: Any, threads: int) -> _Scans:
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

    def build(tidier: Tidier) -> tuple[TrainingSet, ScanFormat]:
        columns, kept = tidier.mask(tidier.coverage.total() > 0), tidier.kept
        if tidier.is_whole and columns.all() and len(kept.rows) == len(array):
            # The user's own array serves, as nothing is written to it.
            whole = TrainingSet.of(ScanMatrix(array, threads), kept.labels, kept.people, place)
            training = tidier.described(whole, columns)
        else:
            bits = np.packbits(columns)
            training = tidier.training(
                lambda row, _: PackedVolume(bits, tidier.read(row)[columns]), columns, Intensities()
            )
        return training, ScanFormat(training.geometry, None, np.flatnonzero(~columns).tolist())

    return _Scans(array.__getitem__, build, names, place, mask is not None)
