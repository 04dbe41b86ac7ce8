"""The invented people behind the phantoms."""

from dataclasses import dataclass

import numpy as np

MEAN_AGE = 70
AGE_SD = 7
SITES = ("A", "B", "C")


@dataclass(frozen=True)
class Group:
    """A diagnosis. Severity is 0 in health and about 1 in established disease."""

    name: str
    description: str
    mean_severity: float
    severity_sd: float


@dataclass(frozen=True)
class Person:
    age: int
    sex: str
    site: str
    severity: float
    asymmetry: float  # positive where the right hemisphere is worse

    @property
    def ageing(self) -> float:
        """Age in standard deviations above the mean."""
        return (self.age - MEAN_AGE) / AGE_SD


def draw_person(group: Group, rng: np.random.Generator) -> Person:
    """Age, sex and site do not depend on the group, so they confound nothing."""
    return Person(
        age=round(np.clip(rng.normal(MEAN_AGE, AGE_SD), 50, 89)),
        sex=str(rng.choice(["F", "M"])),
        site=str(rng.choice(SITES)),
        severity=max(0.0, rng.normal(group.mean_severity, group.severity_sd)),
        asymmetry=float(rng.choice([-1, 1]) * rng.uniform(0.1, 0.45)),
    )
