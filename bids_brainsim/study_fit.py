"""From a cohort with visits or several tracers to a model of people."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import nibabel as nib
import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.cohort import CohortData
from bids_brainsim.errors import DataError
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.study.model import Study, TracerScans, fit_study
from bids_brainsim.models.study.visits import Visits
from bids_brainsim.models.working_grid import on_working_grid
from bids_brainsim.scan_format import ScanFormat


def fit_people(parts: Sequence[CohortData], config: ModelConfig) -> tuple[Study, list[CohortModel]]:
    """Each part is one tracer's."""
    if unfit := [part.tracer for part in parts if not re.fullmatch("[a-zA-Z0-9+]*", part.tracer)]:
        raise DataError(f"A tracer's name goes into file names, so write {unfit[0]!r} with letters and digits only.")
    visits, years, rows = visits_of(parts)
    tracers = [
        TracerScans(part.tracer, *on_working_grid(part.training), own) for part, own in zip(parts, rows, strict=True)
    ]
    return fit_study(tracers, visits, years, partial(_sources, parts, tracers), config)


def visits_of(parts: Sequence[CohortData]) -> tuple[Visits, Array | None, list[Array]]:
    """The visits, as yet without elapsed times; their times, if given; and for each part, each scan's visit.

    Without sessions, a person counts once in each class that they have scans of.
    """
    trainings = [part.training for part in parts]
    labels = np.concatenate([training.labels for training in trainings])
    # People are numbered by first appearance, so results do not depend on how ids are spelled.
    ids = np.concatenate([part.persons for part in parts]).tolist()
    numbers = {person: number for number, person in enumerate(dict.fromkeys(ids))}
    people, followed = np.array([numbers[person] for person in ids]), parts[0].sessions is not None
    order = np.concatenate([np.asarray(part.order) for part in parts]) if followed else labels
    _, first, visit = np.unique(np.column_stack([people, order]), axis=0, return_index=True, return_inverse=True)
    values = np.vstack([one.covariates.values if one.covariates else np.empty((len(one), 0)) for one in trainings])
    sessions = np.concatenate([np.asarray(part.sessions) for part in parts])[first] if followed else [""] * len(first)
    times = None if parts[0].times is None else np.concatenate([np.asarray(part.times) for part in parts])[first]
    persons = people[first] if followed else np.arange(len(first))
    visits = Visits(persons, labels[first], np.asarray(sessions, str), np.zeros(len(first)), values[first])
    return (
        _fit_for_names(visits),
        times,
        np.split(visit.ravel(), np.cumsum([len(training) for training in trainings])[:-1]),
    )


def _fit_for_names(visits: Visits) -> Visits:
    """A label in a file's name has only letters and digits. Sessions that would then be confused are numbered."""
    labels = {session: re.sub("[^a-zA-Z0-9]", "", session) for session in visits.sessions.tolist()}
    if len({label.casefold() for label in labels.values()}) < len(labels) or any(
        one and not labels[one] for one in labels
    ):
        return visits.numbered()
    return replace(visits, sessions=np.array([labels[session] for session in visits.sessions.tolist()]))


def _sources(parts: Sequence[CohortData], tracers: Sequence[TracerScans], theirs: int, ours: int) -> Array:
    """For each point of our tracer's working grid, the nearest of theirs, or -1 where they have none."""
    sources = _nearest_voxels(parts[theirs].format, parts[ours].format)
    if enlargement := tracers[ours].enlargement:
        sources = sources[enlargement.resampler.voxels_of_points()]
    if enlargement := tracers[theirs].enlargement:
        sources = np.append(enlargement.resampler.points_of_voxels(), -1)[sources].astype(np.int32)
    return sources


def _nearest_voxels(source: ScanFormat, target: ScanFormat) -> Array:
    assert source.grid and target.grid
    voxels = np.argwhere(target.geometry.mask)[:, ::-1]
    voxels = np.rint(nib.affines.apply_affine(np.linalg.solve(source.grid.affine, target.grid.affine), voxels)).astype(
        int
    )
    inside = ((voxels >= 0) & (voxels < source.grid.shape)).all(1)
    numbers = source.geometry.volume(np.arange(1, source.geometry.mask.sum() + 1, dtype=np.int32)).T
    return np.where(inside, numbers[tuple((voxels * inside[:, None]).T)], 0) - np.int32(1)
