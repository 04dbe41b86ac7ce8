"""What joins the models of single scans into a model of people."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import UsageError, listing
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.covariates.distribution import CovariateDistribution
from bids_brainsim.models.fitted import CohortModel, fit_on_working_grid
from bids_brainsim.models.registry import MODELS
from bids_brainsim.models.study.changes import Changes, Coding, fit_changes
from bids_brainsim.models.study.coupling import FEWEST_FREE, Coupling, Paired
from bids_brainsim.models.study.repeats import Repeats
from bids_brainsim.models.study.schedule import Schedule, fit_schedule
from bids_brainsim.models.study.trajectories import Trajectories
from bids_brainsim.models.study.visits import Visits, with_time
from bids_brainsim.models.training import FEWEST_PEOPLE, TrainingSet
from bids_brainsim.models.working_grid import Enlargement
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import count_people

# A person's scores are picked from so many candidates, where they must suit those of another tracer.
N_CANDIDATES = 512
# A change is clear from this z score. It is the best of each class's and each session's, so chance reaches high.
CLEAR_Z = 2.5


class TracerScans(NamedTuple):
    """A tracer's real scans on its working grid, the way back from that, and the visit of each scan."""

    name: str
    training: TrainingSet
    enlargement: Enlargement | None
    rows: Array


@dataclass(frozen=True, eq=False)
class Tracer:
    """Visits in one of its `skipped` sessions have no scan of it. Without `repeats`, a person has at most one.

    `n_people` real people had it.
    """

    name: str = stored("name")
    n_people: int = stored("n_people")
    skipped: tuple[str, ...] = stored("skipped", "skipped")
    repeats: Repeats | None = stored("repeats")
    coupling: Coupling | None = stored("coupling")


@dataclass(frozen=True, eq=False)
class FollowUp:
    """What only a study with visits has."""

    schedule: Schedule = stored("schedule")
    coding: Coding = stored("coding")
    trajectories: Trajectories = stored("trajectories")


@dataclass(frozen=True, eq=False)
class Study:
    """Each of the `tracers` has a `CohortModel` beside it. `sizes` are the real people counted under each class."""

    sizes: tuple[int, ...] = stored("sizes", "classes")
    tracers: tuple[Tracer, ...] = stored("tracers", "tracers")
    follow_up: FollowUp | None = stored("follow_up")
    n_candidates: int = stored("n_candidates", default=N_CANDIDATES)

    def dropped(self, number: int) -> Iterator[str]:
        """A sentence on each thing in the real visits that a tracer's synthetic scans lack."""
        tracer, follow_up = self.tracers[number], self.follow_up
        if follow_up and follow_up.schedule.renamed and not number:
            yield "Too few people had the same series of session labels, so sessions are numbered in order."
        scans = f"scans of {tracer.name}" if tracer.name else "scans"
        if follow_up and not tracer.repeats:
            yield f"Too few people had repeated {scans}, so no synthetic person has."
        elif follow_up and tracer.repeats and not (follow_up.coding.conditions or len(tracer.repeats.changes.maps)):
            yield f"On average, the real {scans} do not change beyond chance between visits, so the synthetic do not."
        elif tracer.repeats and len(tracer.repeats.changes.maps) and tracer.repeats.changes.evidence < CLEAR_Z:
            yield (
                f"On average, the real {scans} do not clearly change between visits. The synthetic ones keep the "
                "change that there is, which may be chance."
            )
        if number and not (tracer.coupling and (tracer.coupling.correlations.size or tracer.coupling.local.any())):
            earlier = listing(one.name for one in self.tracers[:number])
            yield f"Within a class, no link beyond chance was found between the {scans} and those of {earlier}."


def require_people_model(config: ModelConfig) -> None:
    if config.model != MODELS[0]:
        raise UsageError(
            f"The {config.model} model draws single scans. Visits and several tracers need the default one."
        )


def fit_study(
    tracers: list[TracerScans],
    visits: Visits,
    years: Array | None,
    sources: Callable[[int, int], Array],
    config: ModelConfig,
) -> tuple[Study, list[CohortModel]]:
    """`years` are the visits' dates, if known. `sources(a, b)` gives each point of tracer b its counterpart in a."""
    first, follow_up = tracers[0].training, None
    if len(visits.later):
        follow_up, visits = _follow_up(visits, years, first)
        # A person's first covariates set their level. What later values do is learned within people, as a change.
        at_first = first.covariates and CovariateTable(first.covariates.columns, visits.values[visits.first])
        tracers = [
            one._replace(training=replace(one.training, covariates=at_first and at_first.subset(one.rows)))
            for one in tracers
        ]

    changes: list[Changes | None] = [None] * len(tracers)
    steady = [one.training for one in tracers]
    for number, one in enumerate(tracers):
        if follow_up and _has_repeats(one, visits, follow_up.coding):
            changes[number], steady[number] = fit_changes(one.training, visits, one.rows, follow_up.coding)
    pairs = _pairs(steady, [visits.people[one.rows] for one in tracers])
    for number, (earlier, sides) in pairs.items():
        for index, own, other in zip((earlier, number), sides, sides[::-1], strict=True):
            steady[index] = steady[index].with_patterns(own.patterns(other))
    fitted = [
        _from_first_visits(fit_on_working_grid(training, config, one.training, one.enlargement), visits)
        for training, one in zip(steady, tracers, strict=True)
    ]

    models, parts = [cast("CalibratedModel", one.model) for one in fitted], []
    for number, (one, change) in enumerate(zip(tracers, changes, strict=True)):
        repeats = coupling = None
        if follow_up and change:
            repeats = Repeats.fit(models[number], change, one.training, visits, one.rows, follow_up.coding)
            fitted[number] = _acting_within(fitted[number], change, visits, follow_up)
        if number in pairs:
            earlier, sides = pairs[number]
            coupling = Coupling.fit(earlier, [models[earlier], models[number]], sides, sources(earlier, number))
        parts.append(Tracer(one.name, one.training.n_people, _skipped(one, visits, follow_up), repeats, coupling))
    arms = (follow_up.coding.arms(visits) if follow_up else visits.labels)[np.unique(visits.first)]
    return Study(tuple(np.bincount(arms, minlength=len(first.classes)).tolist()), tuple(parts), follow_up), fitted


def _follow_up(visits: Visits, years: Array | None, training: TrainingSet) -> tuple[FollowUp, Visits]:
    """Also the visits, with their elapsed times and under the schedule's labels."""
    visits, clock = with_time(visits, training.covariates, years)
    arms_by_class = visits.arms_by_class(len(training.classes))
    schedule, visits = fit_schedule(visits, clock, arms_by_class)
    coding = Coding.of(arms_by_class, schedule.sessions, schedule.conditions)
    columns = training.covariates.columns if training.covariates else ()
    trajectories = Trajectories.fit(visits, columns, coding, clock)
    varying = tuple(index for index in trajectories.varying if index != clock)
    return FollowUp(
        schedule, replace(coding, varying=varying, columns=tuple(columns[i] for i in varying)), trajectories
    ), visits


def _from_first_visits(model: CohortModel, visits: Visits) -> CohortModel:
    """With the covariates' distribution of people, however often each came."""
    if not model.conditioning:
        return model
    rows = np.unique(visits.first)
    table = CovariateTable(model.columns, visits.values[rows])
    distribution = CovariateDistribution.fit(table, model.classes, visits.labels[rows], visits.people[rows])
    return replace(model, conditioning=replace(model.conditioning, distribution=distribution))


def _acting_within(model: CohortModel, changes: Changes, visits: Visits, follow_up: FollowUp) -> CohortModel:
    """With the names of the covariates that a person's images change with."""
    if not model.conditioning:
        return model
    coding, clock = follow_up.coding, follow_up.schedule.clock
    time, _, _, *moved = (block.any() for block in coding.by_block(changes.loadings, visits))
    acting = [index for index, acts in zip((clock, *coding.varying), (time, *moved), strict=True) if acts]
    names = tuple(model.columns[index].name for index in acting if index >= 0)
    return replace(model, conditioning=replace(model.conditioning, within_people=names))


def _has_repeats(tracer: TracerScans, visits: Visits, coding: Coding) -> bool:
    """Whether a few people have a second scan, and their changes say more than the classes' courses take."""
    counts = np.bincount(visits.people[tracer.rows])
    n_terms = sum(np.linalg.matrix_rank(step) for step in coding.steps(visits, tracer.rows)[:1])
    return bool((counts > 1).sum() >= FEWEST_PEOPLE and np.maximum(counts - 1, 0).sum() > n_terms + 1)


def _pairs(trainings: list[TrainingSet], people: list[Array]) -> dict[int, tuple[int, list[Paired]]]:
    """For each later tracer, the earlier one that the most of its people have too, if enough do."""
    pairs = {}
    for number in range(1, len(trainings)):
        earlier = int(np.argmax([len(np.intersect1d(own, people[number])) for own in people[:number]]))
        sides = Paired.both([trainings[earlier], trainings[number]], [people[earlier], people[number]])
        if sides[0].n_free >= FEWEST_FREE:
            pairs[number] = earlier, sides
    return pairs


def _skipped(tracer: TracerScans, visits: Visits, follow_up: FollowUp | None) -> tuple[str, ...]:
    """The sessions at which under half of the people who have this tracer, and who came, were scanned with it."""
    has_it = np.isin(visits.people, visits.people[tracer.rows])
    sessions = follow_up.schedule.sessions if follow_up else []
    shares = [
        np.sum(visits.sessions[tracer.rows] == one)
        / max(count_people(visits.people[has_it & (visits.sessions == one)]), 1)
        for one in sessions
    ]
    return tuple(one for one, share in zip(sessions, shares, strict=True) if share < max(shares) / 2)
