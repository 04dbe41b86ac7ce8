"""Which visits people have, and when. Only what a few people share is kept."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.stats import median_abs_deviation

from bids_brainsim.errors import DataError
from bids_brainsim.models.study.visits import Visits
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.state import stored

# A gap is drawn within this many SDs of its usual logarithm.
FARTHEST_Z = 2.5
# A design may span this many times the longest course that can be drawn.
BEYOND = 1.25
# The sessions of a person's visits, and their classes.
Pattern = tuple[tuple[str, ...], tuple[int, ...]]


@dataclass(frozen=True)
class Course:
    """A pattern of visits, and the `weight` that it has among those of its `arm`.

    Each gap from one visit to the next is log-normal. With `shuffled`, the classes come in any order.
    """

    arm: int = stored("arm")
    weight: float = stored("weight")
    sessions: tuple[str, ...] = stored("sessions", "visits")
    labels: tuple[int, ...] = stored("labels", "visits")
    shuffled: bool = stored("shuffled")
    gaps: tuple[float, ...] = stored("gaps", "steps")
    log_sds: tuple[float, ...] = stored("log_sds", "steps")


@dataclass(frozen=True, eq=False)
class Schedule:
    """`clock` is as `with_time` gives it. People are counted under their first class, unless classes are `conditions`.

    `renamed` says that sessions are numbered in order, as too few people shared their own labels.
    """

    courses: tuple[Course, ...] = stored("courses", "courses")
    clock: int = stored("clock")
    conditions: bool = stored("conditions")
    renamed: bool = stored("renamed")
    farthest_z: float = stored("farthest_z", default=FARTHEST_Z)

    @property
    def sessions(self) -> list[str]:
        return list(dict.fromkeys(session for course in self.courses for session in course.sessions))

    @property
    def longest(self) -> float:
        """The most time that a design may let pass, so that no trend is carried far past what was seen."""
        spans = (np.dot(one.gaps, np.exp(self.farthest_z * np.array(one.log_sds))) for one in self.courses)
        return BEYOND * float(max(spans))

    def usual_time(self, session: str) -> float | None:
        """Since the first visit, in the commonest course that has the session."""
        having = [course for course in self.courses if session in course.sessions]
        course = max(having, key=lambda course: (len(course.sessions), course.weight), default=None)
        return float(sum(course.gaps[: course.sessions.index(session)])) if course else None

    def draw(self, arm: int, rng: np.random.Generator) -> Visits:
        """One person's visits, as yet without covariates."""
        own = [course for course in self.courses if course.arm == arm]
        weights = np.array([course.weight for course in own])
        course = own[rng.choice(len(own), p=weights / weights.sum())]
        z = rng.standard_normal(len(course.gaps)).clip(-self.farthest_z, self.farthest_z)
        elapsed = np.r_[0, np.cumsum(course.gaps * np.exp(z * course.log_sds))]
        labels = rng.permutation(course.labels) if course.shuffled else np.array(course.labels)
        return Visits(
            np.zeros(len(labels), int), labels, np.array(course.sessions), elapsed, np.empty((len(labels), 0))
        )


def fit_schedule(visits: Visits, clock: int, arms_by_class: tuple[int, ...]) -> tuple[Schedule, Visits]:
    """Also the visits, under the labels that the schedule uses."""
    renamed = _shared_share(visits) < 0.5
    visits = visits.numbered() if renamed else visits
    conditions, patterns = visits.are_conditions, _patterns(visits)
    arms = [arms_by_class[labels[0]] for _, labels in patterns]
    shown = _shown(patterns)
    courses = []
    for arm in sorted(set(arms)):
        own = [pattern for pattern, their_arm in zip(shown, arms, strict=True) if their_arm == arm]
        for ((sessions, labels), shuffled), weight in _weights(own, shown, arm).items():
            courses.append(Course(arm, weight, sessions, labels, shuffled, *_gaps(visits, sessions)))
    if all(len(course.sessions) == 1 for course in courses):
        raise DataError(
            f"No pattern of repeated visits is shared by {FEWEST_PEOPLE} people, so each would give someone away. "
            "Keep the usual visits with --session-label, or leave out --sessions all."
        )
    return Schedule(tuple(courses), clock, conditions, renamed), visits


def _patterns(visits: Visits) -> list[Pattern]:
    return [
        (tuple(visits.sessions[rows].tolist()), tuple(visits.labels[rows].tolist())) for rows in visits.rows_by_person
    ]


def _shared_share(visits: Visits) -> float:
    """The share of people with several visits whose series of labels a few people have."""
    counts = Counter(sessions for sessions, _ in _patterns(visits) if len(sessions) > 1)
    return sum(count for count in counts.values() if count >= FEWEST_PEOPLE) / max(counts.total(), 1)


def _shown(patterns: list[Pattern]) -> list[tuple[Pattern, bool] | None]:
    """Each person's pattern as it may be shown, with whether its classes are shuffled; None if it is too rare."""
    series, exact = Counter(sessions for sessions, _ in patterns), Counter(patterns)
    unordered = Counter((sessions, tuple(sorted(labels))) for sessions, labels in patterns)

    def show(sessions: tuple[str, ...], labels: tuple[int, ...]) -> tuple[Pattern, bool] | None:
        if exact[sessions, labels] >= FEWEST_PEOPLE or (len(set(labels)) == 1 and series[sessions] >= FEWEST_PEOPLE):
            return (sessions, labels), False
        if len(set(labels)) == len(labels) and unordered[sessions, tuple(sorted(labels))] >= FEWEST_PEOPLE:
            return (sessions, tuple(sorted(labels))), True
        return None

    return [show(*pattern) for pattern in patterns]


def _weights(
    own: list[tuple[Pattern, bool] | None], everyone: list[tuple[Pattern, bool] | None], arm: int
) -> dict[tuple[Pattern, bool], float]:
    """An arm's patterns. Those of its people whom too few others match are spread as the whole cohort's are."""
    weights = {shown: float(count) for shown, count in Counter(own).items() if shown and count >= FEWEST_PEOPLE}
    unchanging = Counter(shown[0][0] for shown in everyone if shown and len(set(shown[0][1])) == 1)
    usual = {
        ((sessions, (arm,) * len(sessions)), False): float(count)
        for sessions, count in unchanging.items()
        if count >= FEWEST_PEOPLE
    }
    if not (weights or usual):
        first = Counter(shown[0][0][0] for shown in everyone if shown).most_common(1)
        usual = {(((first[0][0] if first else "1",), (arm,)), False): 1.0}
    n_left = len(own) - sum(weights.values())
    for shown, count in usual.items() if n_left else ():
        weights[shown] = weights.get(shown, 0) + n_left * count / sum(usual.values())
    return weights


def _gaps(visits: Visits, sessions: tuple[str, ...]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The usual gaps, and the SDs of their logarithms, from everyone who has the two visits in a row."""
    later, gaps, sds = visits.later, [], []
    for before, after in pairwise(sessions):
        rows = later[(visits.sessions[later - 1] == before) & (visits.sessions[later] == after)]
        logs = np.log(visits.elapsed[rows] - visits.elapsed[rows - 1])
        # Rounded, so that a median is no one's own gap.
        gaps.append(float(f"{np.exp(np.median(logs)):.2g}"))
        sds.append(round(float(max(median_abs_deviation(logs, scale="normal"), logs.std() / 2)), 2))
    return tuple(gaps), tuple(sds)
