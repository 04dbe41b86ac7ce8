"""Drawing synthetic people, who have several visits or several tracers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, cast

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.study.model import Study
from bids_brainsim.models.study.person import PersonDrawer
from bids_brainsim.models.study.visits import Visits
from bids_brainsim.numerics.batches import stream
from bids_brainsim.numerics.state import digest_of, split_arrays, state_of
from bids_brainsim.parallel import thread_map
from bids_brainsim.sampling.lesions import Placed
from bids_brainsim.sampling.sampler import COVARIATE_STREAM, Sampler


class Person(NamedTuple):
    """The `draw`-th person counted under class `name`, and their `position` among all.

    `visits` are those that the model draws. `classes` are what the tables say of each, which differs only under `null`.
    """

    name: str
    draw: int
    position: int
    visits: Visits
    classes: Array


class Scan(NamedTuple):
    """The positions of its tracer and of its visit, and its (voxels,) values."""

    tracer: int
    visit: int
    values: Array


@dataclass(frozen=True, eq=False)
class PeopleSampler:
    """Draws the people of a request. Each depends only on the models, the seed, their class and their number.

    Parameters
    ----------
    study : Study
    samplers : sequence of Sampler
        One for each tracer, all with the same seed and counts. Each has that tracer's model, guard and effects.
    """

    study: Study
    samplers: Sequence[Sampler]

    @cached_property
    def digest(self) -> str:
        """Identifies all that a draw depends on."""
        values, arrays = split_arrays(state_of(self.study))
        return digest_of(values | {"": [one.cohort_model.digest for one in self.samplers]}, arrays)

    def people(self) -> list[Person]:
        """All that were requested, in the request's order."""
        counts = self.samplers[0].request.counts
        people = [self.person(name, draw) for name, count in counts.items() for draw in range(1, count + 1)]
        return sorted(people, key=lambda person: person.position)

    def person(self, name: str, draw: int) -> Person:
        sampler, follow_up = self.samplers[0], self.study.follow_up
        model, request = sampler.cohort_model, sampler.request
        position, rng = int(sampler.positions[name][draw - 1]), stream(sampler.seed, name, draw, COVARIATE_STREAM)
        arm = named = model.classes.index(name)
        conditions = bool(follow_up and follow_up.coding.conditions)
        base = None if request.null_from is None else model.classes.index(request.null_from)
        if base is not None and not conditions:
            arm = base
        elif request.null and not conditions:
            arm = rng.choice(len(model.classes), p=np.divide(self.study.sizes, sum(self.study.sizes)))
        if request.design and request.design.visits:
            listed = request.design.visits[position]
            visits = replace(listed, labels=np.full(len(listed), arm)) if request.null and not conditions else listed
        else:
            listed = visits = self._visits(arm, request.design.values[position] if request.design else None, rng)
            if request.null and not conditions:
                listed = replace(visits, labels=np.full(len(visits), named))
        if request.null and conditions:
            visits = replace(
                visits, labels=rng.permutation(visits.labels) if base is None else np.full(len(visits), base)
            )
        return Person(name, draw, position, visits, np.array(model.classes)[listed.labels])

    def scanned(self, person: Person) -> list[tuple[int, int]]:
        """The tracer and the visit of each of the person's scans."""
        pairs = []
        for number, tracer in enumerate(self.study.tracers):
            visits = [row for row, session in enumerate(person.visits.sessions) if session not in tracer.skipped]
            pairs += [(number, row) for row in (visits if tracer.repeats else visits[:1])]
        return pairs or [(0, 0)]

    def scans(self, person: Person) -> list[Scan]:
        """If any of them is a near copy of a real scan, the whole person is drawn again."""
        first, pairs = self.samplers[0], self.scanned(person)
        rows = [[row for tracer, row in pairs if tracer == number] for number in range(len(self.samplers))]
        for attempt in range(first.attempts):
            drawn = self._drawer.draw(person.visits, rows, stream(first.seed, person.name, person.draw, attempt))
            images = [sampler.cohort_model.enlarged(own) for sampler, own in zip(self.samplers, drawn, strict=True)]
            if not any(
                sampler.bounded_and_close(own).any() for sampler, own in zip(self.samplers, images, strict=True)
            ):
                scans = [Scan(*pair, image) for pair, image in zip(pairs, chain(*images), strict=True)]
                for scan, lesions in zip(scans, self.lesions(person), strict=True):
                    self.samplers[scan.tracer].plant(scan.values, person.classes[scan.visit], lesions)
                return scans
        raise first.refusal(person.name)

    def lesions(self, person: Person) -> list[list[Placed]]:
        """For each of the person's scans. A lesion stays from the first visit in its class on; a condition's goes."""
        first, classes, follow_up = self.samplers[0], person.classes.tolist(), self.study.follow_up
        own = first.lesioner.draw(first.seed, person.name, person.draw, set(classes)) if first.lesioner else []
        placed = [sampler.lesioner.placed(own) if sampler.lesioner else [] for sampler in self.samplers]
        passing = follow_up and follow_up.coding.conditions
        return [
            [one for one in placed[tracer] if one.lesion.name in classes[row if passing else 0 : row + 1]]
            for tracer, row in self.scanned(person)
        ]

    def with_scans(self, threads: int) -> Iterator[tuple[Person, list[Scan]]]:
        return thread_map(lambda person: (person, self.scans(person)), self.people(), threads)

    def _visits(self, arm: int, first: Array | None, rng: np.random.Generator) -> Visits:
        """`first` are the covariates at the first visit, if a design gives them."""
        model, follow_up = self.samplers[0].cohort_model, self.study.follow_up
        single = Visits(np.zeros(1, int), np.array([arm]), np.array([""]), np.zeros(1), np.empty((1, 0)))
        visits = follow_up.schedule.draw(arm, rng) if follow_up else single
        if not model.conditioning:
            return visits
        given = first is not None
        first = model.conditioning.distribution.draw(visits.labels[0], rng) if first is None else first
        if not follow_up:
            return replace(visits, values=first[None])
        return follow_up.trajectories.draw(visits, first, given, model.columns, follow_up.coding, rng)

    @cached_property
    def _drawer(self) -> PersonDrawer:
        models = [sampler.cohort_model for sampler in self.samplers]
        return PersonDrawer(
            self.study, [cast("CalibratedModel", one.model) for one in models], [one.conditioning for one in models]
        )
