"""Whose each scan of a cohort is, of which class and tracer, and from which visit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, listing
from bids_brainsim.io.tables import ids
from bids_brainsim.io.tables.data_frames import is_gap
from bids_brainsim.io.tables.visits import rows_by, session_labels, since_first, visit_ranks, years_of
from bids_brainsim.models.training import ONE_CLASS
from bids_brainsim.screening.verdicts import Kept


@dataclass(frozen=True, eq=False)
class Roster:
    """Text for each scan, and `times` in years. If they are `dated`, they came from dates."""

    labels: Array
    people: Array
    tracers: Array
    sessions: Array | None = None
    times: Array | None = None
    dated: bool = False

    @classmethod
    def of(cls, cohort: Any, n_scans: int) -> "Roster":
        """The checked columns of a `Cohort`."""
        labels, people = labels_and_people(cohort, n_scans)
        tracers = [""] * n_scans if cohort.tracers is None else _stated(cohort.tracers, "tracers", n_scans)
        roster = cls(np.array(labels), np.array(people), np.array(tracers))
        has_visits = cohort.sessions is not None or cohort.times is not None
        if cohort.groups is None and (has_visits or len(set(tracers)) > 1):
            raise DataError("Sessions, times and tracers need the person of each scan. Give groups too.")
        for tracer, rows in roster.by_tracer().items():
            if lacking := sorted(set(labels) - set(roster.labels[rows].tolist())):
                raise DataError(f"Class {listing(lacking)} has no {tracer} scan. Leave out the class or the tracer.")
        if not has_visits:
            return roster
        times, dated = (np.full(n_scans, np.nan), False) if cohort.times is None else _years(cohort.times, n_scans)
        given = [""] * n_scans if cohort.sessions is None else _texts(cohort.sessions, "sessions", n_scans)
        sessions = session_labels(people, tracers, [ids.bare(label, "ses") for label in given], times)
        (person, session, _), most = Counter(zip(people, sessions, tracers, strict=True)).most_common(1)[0]
        if most > 1:
            raise DataError(
                f"Person {person} has {most} scans in session {session}. Keep one, or give each its session or tracer."
            )
        return replace(roster, sessions=np.array(sessions), times=None if cohort.times is None else times, dated=dated)

    def by_tracer(self) -> dict[str, Array]:
        """Each tracer's rows, in order of first appearance."""
        return {str(tracer): np.array(rows) for tracer, rows in rows_by(self.tracers.tolist()).items()}

    def subset(self, rows: Array) -> "Roster":
        sessions, times = (None if values is None else values[rows] for values in (self.sessions, self.times))
        return Roster(self.labels[rows], self.people[rows], self.tracers[rows], sessions, times, self.dated)

    def remaining(self, kept: Sequence[Kept]) -> "Roster":
        """The scans that stay of each tracer in turn, under the ids that screening gave them."""
        rows = [own[one.rows] for own, one in zip(self.by_tracer().values(), kept, strict=True)]
        left, people = self.subset(np.concatenate(rows)), [person for one in kept for person in one.people]
        times = left.times
        if times is not None and self.dated:
            times = since_first(times, people)
        elif times is not None:
            # The numbers of an id that was merged into another have their own origin.
            times = np.where(left.people == people, times, np.nan)
        return replace(left, people=np.array(people), times=times)

    def part_fields(self) -> list[dict[str, Any]]:
        """For each tracer, what its `CohortData` says of people and visits."""
        order = None
        if self.sessions is not None:
            times = np.full(len(self.people), np.nan) if self.times is None else self.times
            order = visit_ranks(self.people.tolist(), self.sessions.tolist(), times)
        columns = {"persons": self.people, "sessions": self.sessions, "order": order, "times": self.times}
        return [
            {name: None if values is None else values[rows] for name, values in columns.items()} | {"tracer": tracer}
            for tracer, rows in self.by_tracer().items()
        ]


def labels_and_people(cohort: Any, n_scans: int) -> tuple[list[str], list[str]]:
    """Each scan's class and person, as text."""
    labels = _stated([ONE_CLASS] * n_scans if cohort.labels is None else cohort.labels, "labels", n_scans)
    return labels, _stated(range(n_scans) if cohort.groups is None else cohort.groups, "groups", n_scans)


def _per_scan(values: Any, what: str, n_scans: int) -> Array:
    array = np.asarray(values)
    if array.shape != (n_scans,):
        raise DataError(f"There are {n_scans} scans, but {what} has shape {array.shape}. Give one for each scan.")
    return array


def _texts(values: Any, what: str, n_scans: int) -> list[str]:
    return ["" if is_gap(value) else str(value) for value in _per_scan(values, what, n_scans).tolist()]


def _stated(values: Any, what: str, n_scans: int) -> list[str]:
    if "" in (texts := _texts(values, what, n_scans)):
        raise DataError(f"Some {what} are missing. Leave those scans out.")
    return texts


def _years(values: Any, n_scans: int) -> tuple[Array, bool]:
    """Times as numbers, and whether they were dates."""
    times = _per_scan(values, "times", n_scans)
    try:
        if times.dtype == object:
            stated = [None if is_gap(value) else value for value in times.tolist()]
            are_dates = any(hasattr(value, "year") or isinstance(value, np.datetime64) for value in stated)
            times = np.array(stated, "M8[s]" if are_dates else float)
        years = years_of(times) if times.dtype.kind in "Mm" else times.astype(float)
    except (TypeError, ValueError):
        raise DataError("Give times as numbers of years, or as dates of type datetime64.") from None
    if np.isinf(years).any():
        raise DataError("Some times are infinite. Give NaN for a time that is unknown.")
    return years, times.dtype.kind == "M" and not np.isnan(years).all()
