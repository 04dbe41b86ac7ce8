"""Invented people: who they are, when they come to be scanned, and how their disease advances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import NormalDist

import numpy as np

MEAN_AGE = 70
AGE_SD = 7
SITES = ("A", "B", "C")

# Within a class, those who are worse decline faster and are more likely to have amyloid. These are correlations.
RATE_WITH_SEVERITY = 0.4
AMYLOID_WITH_SEVERITY = 0.6
# Amyloid load is about 0 in negative people and 1 in established disease.
NEGATIVE_LOAD_SD = 0.06
POSITIVE_LOAD_SD = 0.2
LOWEST_POSITIVE_LOAD = 0.4
LOAD_PER_YEAR = 0.04
# The diagnosis changes once severity has both passed a level and risen noticeably.
CONVERSION_SEVERITY = 0.9
CONVERSION_RISE = 0.15

STUDY_START = datetime(2015, 1, 5, 9)
RECRUITMENT_DAYS = 3 * 365
DAYS_PER_MONTH = 365.25 / 12
MONTHS_BETWEEN_VISITS = 12
LATENESS_MONTHS = (-2.0, 0.0, 4.0)  # earliest, likeliest, latest
# Chances at each follow-up.
DROPS_OUT = 0.12
MISSES_VISIT = 0.1


@dataclass(frozen=True)
class Group:
    """A diagnosis. Severity is 0 in health and about 1 in established disease."""

    name: str
    description: str
    severity: tuple[float, float]  # mean and SD
    yearly_rise: tuple[float, float]  # of severity; mean and SD
    amyloid_share: float = 0.0
    amyloid_load: float = 0.0  # the mean among positive people
    converts_to: str | None = None

    def standing(self, severity: float) -> float:
        """Severity in standard deviations above the group's mean."""
        mean, sd = self.severity
        return (severity - mean) / sd


@dataclass(frozen=True)
class Person:
    """Someone as they are on one day."""

    diagnosis: str
    age: float
    sex: str
    site: str
    severity: float
    asymmetry: float  # positive where the right hemisphere is worse
    amyloid_positive: bool = False
    amyloid_load: float = 0.0

    @property
    def ageing(self) -> float:
        """Age in standard deviations above the mean."""
        return (self.age - MEAN_AGE) / AGE_SD


@dataclass(frozen=True)
class Visit:
    number: int  # 0 at baseline
    time: datetime
    months: float  # since baseline
    person: Person

    @property
    def session_id(self) -> str:
        return f"ses-M{MONTHS_BETWEEN_VISITS * self.number:02d}"


def draw_person(group: Group, rng: np.random.Generator) -> Person:
    """Age, sex and site do not depend on the group, so they confound nothing."""
    return Person(
        diagnosis=group.name,
        age=round(np.clip(rng.normal(MEAN_AGE, AGE_SD), 50, 89)),
        sex=str(rng.choice(["F", "M"])),
        site=str(rng.choice(SITES)),
        severity=max(0.0, rng.normal(*group.severity)),
        asymmetry=float(rng.choice([-1, 1]) * rng.uniform(0.1, 0.45)),
    )


def with_amyloid(person: Person, group: Group, rng: np.random.Generator) -> Person:
    """The person with a load from one of two modes, negative and positive."""
    standing = group.standing(person.severity)
    risk, excess = (_correlated(standing, AMYLOID_WITH_SEVERITY, rng) for _ in range(2))
    if NormalDist().cdf(risk) <= 1 - group.amyloid_share:
        return replace(person, amyloid_load=NEGATIVE_LOAD_SD * excess)
    load = max(group.amyloid_load + POSITIVE_LOAD_SD * excess, LOWEST_POSITIVE_LOAD)
    return replace(person, amyloid_positive=True, amyloid_load=load)


def draw_visits(person: Person, group: Group, follow_ups: int, rng: np.random.Generator) -> Sequence[Visit]:
    """The baseline and those follow-ups that the person attends. A longer study begins with the shorter one."""
    mean_rise, rise_sd = group.yearly_rise
    rise = max(0.0, mean_rise + rise_sd * _correlated(group.standing(person.severity), RATE_WITH_SEVERITY, rng))
    accumulation = LOAD_PER_YEAR * rng.lognormal(0, 0.4) * person.amyloid_positive
    enrolled = STUDY_START + timedelta(days=int(rng.integers(RECRUITMENT_DAYS)))

    def visit(number: int, days: int) -> Visit:
        months = days / DAYS_PER_MONTH
        years = months / 12
        severity = person.severity + rise * years
        worse = severity >= max(CONVERSION_SEVERITY, person.severity + CONVERSION_RISE)
        older = replace(
            person,
            diagnosis=group.converts_to if group.converts_to and worse else group.name,
            age=person.age + years,
            severity=severity,
            amyloid_load=person.amyloid_load + accumulation * years,
        )
        time = enrolled + timedelta(days=days, minutes=int(rng.integers(7 * 60)))
        return Visit(number, time, round(months, 1), older)

    visits = [visit(0, 0)]
    for number in range(1, follow_ups + 1):
        if rng.random() < DROPS_OUT:
            break
        if rng.random() >= MISSES_VISIT:
            months = MONTHS_BETWEEN_VISITS * number + rng.triangular(*LATENESS_MONTHS)
            visits.append(visit(number, round(months * DAYS_PER_MONTH)))
    return visits


def _correlated(score: float, correlation: float, rng: np.random.Generator) -> float:
    """A standard normal value that has this correlation with a standard score."""
    return float(correlation * score + np.sqrt(1 - correlation**2) * rng.normal())
