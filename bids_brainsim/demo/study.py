"""A phantom study: its tracers and visits, and each participant's rows and scans."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from threadpoolctl import threadpool_limits

from bids_brainsim.arrays import Array
from bids_brainsim.demo.amyloid import Amyloid
from bids_brainsim.demo.anatomy import load_anatomy
from bids_brainsim.demo.dat import Dat
from bids_brainsim.demo.fdg import Fdg
from bids_brainsim.demo.people import Visit, draw_person, draw_visits, with_amyloid
from bids_brainsim.demo.tracer import Streams, Tracer
from bids_brainsim.errors import UsageError, listing

TRACERS: dict[str, type[Tracer]] = {"fdg": Fdg, "dat": Dat, "amyloid": Amyloid}
FINEST_VOXEL_MM = 1
COARSEST_VOXEL_MM = 8
MOST_FOLLOW_UPS = 8  # session labels then have two digits, and sort by time
LACKS_A_TRACER = 0.1

Row = dict[str, str | int | float]


class Purpose(IntEnum):
    """Each has a random stream of its own, so that adding a visit or a tracer leaves the rest as it was."""

    AMYLOID = 0
    VISITS = 1
    SCORE = 2
    TRACERS = 3
    HEAD = 4
    PATTERN = 5
    SCAN = 6


@dataclass(frozen=True, eq=False)
class Scan:
    """An image that is yet to be drawn, and what the tables say of it."""

    tracer: Tracer
    visit: Visit
    row: Row
    streams: Streams

    def volume(self) -> Array:
        return self.tracer.image(self.visit.person, deepcopy(self.streams))


@dataclass(frozen=True, eq=False)
class Participant:
    rows: list[Row]  # one for each visit, with the columns of both participants.tsv and sessions.tsv
    scans: list[Scan]


@dataclass(frozen=True, eq=False)
class Study:
    tracers: dict[str, Tracer]
    per_class: int
    follow_ups: int
    seed: int

    @property
    def first(self) -> Tracer:
        """All the tracers have its groups and its score."""
        return next(iter(self.tracers.values()))

    @property
    def size(self) -> int:
        return self.per_class * len(self.first.groups)

    @property
    def amyloid(self) -> Amyloid | None:
        return next((tracer for tracer in self.tracers.values() if isinstance(tracer, Amyloid)), None)

    def participant(self, index: int) -> Participant:
        """Classes take turns and each person has their own streams, so a larger cohort begins with the smaller one."""
        rng = self._stream(index)
        group = self.first.groups[index % len(self.first.groups)]
        person = with_amyloid(draw_person(group, rng), group, self._stream(index, Purpose.AMYLOID))
        baseline: Row = {
            "participant_id": f"sub-phantom{index + 1:03d}",
            "group": group.name,
            "age": person.age,
            "sex": person.sex,
            "site": person.site,
        }
        if self.amyloid:
            baseline["amyloid"] = "positive" if person.amyloid_positive else "negative"
        before_score = deepcopy(rng)
        baseline[self.first.score_name] = self.first.score(person, rng, rng)
        visits = draw_visits(person, group, self.follow_ups, self._stream(index, Purpose.VISITS))
        if not self.follow_ups and len(self.tracers) == 1:
            return Participant([baseline], [Scan(self.first, visits[0], baseline, Streams(rng, rng, rng))])

        rows, scans = [], []
        for visit in visits:
            row = baseline | (_session_columns(visit) if self.follow_ups else {})
            if visit.number:
                today = self._stream(index, Purpose.SCORE, visit.number)
                row[self.first.score_name] = self.first.score(visit.person, deepcopy(before_score), today)
            rows.append(row)
            scans += [self._repeated_scan(index, name, visit, row) for name in self._tracers_given(index)]
        return Participant(rows, scans)

    def _tracers_given(self, index: int) -> list[str]:
        names = sorted(self.tracers)
        rng = self._stream(index, Purpose.TRACERS)
        if len(names) > 1 and rng.random() < LACKS_A_TRACER:
            del names[rng.integers(len(names))]
        return names

    def _repeated_scan(self, index: int, name: str, visit: Visit, row: Row) -> Scan:
        tracer = list(TRACERS).index(name)
        streams = Streams(
            head=self._stream(index, Purpose.HEAD),
            pattern=self._stream(index, Purpose.PATTERN, tracer),
            scan=self._stream(index, Purpose.SCAN, tracer, visit.number),
        )
        return Scan(self.tracers[name], visit, row, streams)

    def _stream(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))


def _session_columns(visit: Visit) -> Row:
    return {
        "session_id": visit.session_id,
        "acq_time": visit.time.isoformat(),
        "months": visit.months,
        "group": visit.person.diagnosis,
    }


def plan_study(
    tracer: str | Sequence[str], per_class: int, voxel_size: float | Sequence[float], seed: int, visits: int
) -> Study:
    """Check the arguments, and lay out each tracer's anatomy on its grid."""
    names = [tracer] if isinstance(tracer, str) else list(tracer)
    sizes = [float(size) for size in np.atleast_1d(voxel_size)]
    _check_tracers(names)
    if per_class < 1:
        raise UsageError(f"A class needs at least one phantom, not {per_class}.")
    if len(sizes) not in (1, len(names)):
        raise UsageError(f"Give one voxel size, or one for each tracer ({listing(names)}), not {len(sizes)}.")
    for size in sizes:
        if not FINEST_VOXEL_MM <= size <= COARSEST_VOXEL_MM:
            raise UsageError(f"The voxel size must be {FINEST_VOXEL_MM} to {COARSEST_VOXEL_MM} mm, not {size:g}.")
    if seed < 0:
        raise UsageError(f"The seed must be 0 or more, not {seed}.")
    if not 0 <= visits <= MOST_FOLLOW_UPS:
        raise UsageError(f"The number of follow-up visits must be 0 to {MOST_FOLLOW_UPS}, not {visits}.")
    sizes *= len(names) // len(sizes)
    with threadpool_limits(1, "blas"):  # rounding must not depend on the number of cores
        anatomies = {size: load_anatomy(size) for size in set(sizes)}
        tracers = {name: TRACERS[name](anatomies[size]) for name, size in zip(names, sizes, strict=True)}
    return Study(tracers, per_class, visits, seed)


def _check_tracers(names: Sequence[str]) -> None:
    for name in names:
        if name not in TRACERS:
            raise UsageError(f"There is no phantom for the tracer {name!r}. Choose from {listing(TRACERS)}.")
    if not names or len(set(names)) < len(names):
        raise UsageError(f"Name one or more tracers, each once. Choose from {listing(TRACERS)}.")
    if len({TRACERS[name].groups for name in names}) > 1:
        raise UsageError(f"The tracers {listing(names)} show different diseases. Only fdg and amyloid go together.")
