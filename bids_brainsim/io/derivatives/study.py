"""A synthetic dataset whose people have sessions, or a scan of each of several tracers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.io.bids.records import SESSION, TIME
from bids_brainsim.io.derivatives.dataset import Derivatives
from bids_brainsim.io.files import write_json, write_tsv
from bids_brainsim.io.tables.visits import YEAR
from bids_brainsim.models.covariates.columns import CovariateTable, written
from bids_brainsim.models.study.model import Study
from bids_brainsim.models.study.visits import DATES
from bids_brainsim.numerics.batches import Batch
from bids_brainsim.sampling.people import PeopleSampler, Person

# BIDS marks shifted dates by a year before 1925.
FIRST_VISIT = np.datetime64("1900-01-01T00:00", "m")


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyDerivatives(Derivatives):
    """The inherited fields are those of the first tracer. `others` have the same for the rest, but for the root."""

    study: Study
    others: tuple[Derivatives, ...] = ()

    @cached_property
    def people(self) -> PeopleSampler:
        return PeopleSampler(self.study, [self.sampler, *(one.sampler for one in self.others)])

    @cached_property
    def tracers(self) -> list[Derivatives]:
        """What writes each tracer's scans."""
        first = Derivatives(self.root, self.kind, self.grid, self.sampler)
        return [
            replace(
                one,
                root=self.root,
                model_digest=self.people.digest,
                example=self._example(number),
                tag=tracer.name * bool(number),
            )
            for number, (one, tracer) in enumerate(zip((first, *self.others), self.study.tracers, strict=True))
        ]

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.people.digest, super().identity, [one.identity for one in self.others]

    @property
    def subject_bytes(self) -> int:
        """Of someone who comes to every visit."""
        courses = self.study.follow_up.schedule.courses if self.study.follow_up else ()
        n_visits = max((len(course.sessions) for course in courses), default=1)
        return n_visits * (super().subject_bytes + sum(one.subject_bytes for one in self.others))

    def batches(self) -> Iterator[Batch]:
        """A person at a time."""
        counts = self.sampler.request.counts
        return (Batch(name, range(draw, draw + 1)) for name, count in counts.items() for draw in range(1, count + 1))

    def sidecars(self, batch: Batch) -> list[Path]:
        person = self.people.person(batch.name, batch.draws[0])
        scans = self.people.scanned(person)
        return [
            self.tracers[tracer].sidecar_path(person.position, person.visits.sessions[row]) for tracer, row in scans
        ]

    def write_batch(self, batch: Batch) -> None:
        person = self.people.person(batch.name, batch.draws[0])
        scans = zip(self.people.scans(person), self.sidecars(batch), self.people.lesions(person), strict=True)
        for scan, sidecar, lesions in scans:
            self.tracers[scan.tracer].write_scan(
                sidecar, scan.values, str(person.classes[scan.visit]), person.draw, lesions
            )

    def lesion_rows(self) -> Iterator[dict[str, Any]]:
        for person in self.people.people():
            for (tracer, row), lesions in zip(self.people.scanned(person), self.people.lesions(person), strict=True):
                where = person.position, str(person.visits.sessions[row]), self.study.tracers[tracer].name
                yield from self.tracers[tracer].rows_on(lesions, *where)

    def write_truth(self) -> None:
        for tracer in self.tracers:
            tracer.write_truth()

    def ignored(self) -> list[str]:
        return list(dict.fromkeys(pattern for tracer in self.tracers for pattern in tracer.ignored()))

    def write_tables(self) -> None:
        """What varies within a person goes in their sessions.tsv, and the rest in participants.tsv."""
        people, follow_up = self.people.people(), self.study.follow_up
        tables = [self._cells(person) for person in people]
        described = self.described(np.concatenate([person.classes for person in people]))
        varies = [any(len(set(table[number])) > 1 for table in tables) for number in range(len(described))]
        # Where a column goes does not depend on who happened to be drawn.
        if follow_up:
            varies[0] |= any(len(set(course.labels)) > 1 for course in follow_up.schedule.courses)
            for index in follow_up.trajectories.varying:
                varies[1 + index] = True
        names = np.array(list(described), object)
        steady, varying = np.flatnonzero(~np.array(varies)), np.flatnonzero(varies)
        self.write_participants(
            {name: described[name] for name in names[steady]}, [[table[n][0] for table in tables] for n in steady]
        )
        if not follow_up:
            return
        own = {SESSION: {"Description": "The visit"}} | {name: described[name] for name in names[varying]}
        if dated := follow_up.schedule.clock == DATES:
            own[TIME] = {"Description": "A synthetic time. Every person's first visit is at the start of 1900"}
        write_json(self.root / "sessions.json", own)
        for person, table in zip(people, tables, strict=True):
            columns = [[f"ses-{one}" for one in person.visits.sessions], *(table[number] for number in varying)]
            columns += [_dates(person.visits.elapsed)] * dated
            scanned = sorted({row for _, row in self.people.scanned(person)})
            subject = self.participant(person.position)
            rows = [[column[row] for column in columns] for row in scanned]
            write_tsv(self.root / subject / f"{subject}_sessions.tsv", list(own), rows)

    def settings(self) -> dict[str, Any]:
        names = [tracer.name for tracer in self.study.tracers if tracer.name]
        return super().settings() | {"sessions": "all" if self.study.follow_up else "first", "tracers": names}

    def _cells(self, person: Person) -> list[list[str]]:
        """The class, and then each covariate, at each of a person's visits."""
        shown = CovariateTable(self.cohort_model.columns, person.visits.values).shown()
        return [person.classes.tolist(), *(list(map(written, values)) for values in shown.values())]

    def _example(self, tracer: int) -> tuple[int, str]:
        """The position and the session of a tracer's first scan."""
        people = (self.people.person(batch.name, batch.draws[0]) for batch in self.batches())
        scans = ((person, row) for person in people for number, row in self.people.scanned(person) if number == tracer)
        return next(((person.position, str(person.visits.sessions[row])) for person, row in scans), (0, ""))


def _dates(years: Array) -> list[str]:
    minutes = np.rint(years * (YEAR / np.timedelta64(1, "m"))).astype("timedelta64[m]")
    return np.datetime_as_string(FIRST_VISIT + minutes, "s").tolist()
