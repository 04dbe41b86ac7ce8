"""What every phantom is made from: an invented person, a tracer and a scanner."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.demo.anatomy import Anatomy, Space

MEAN_AGE = 70
AGE_SD = 7
SITES = ("A", "B", "C")

# Each site's scanner blurs by its own factor, so that a cohort has a site effect.
BLUR_BY_SITE = dict(zip(SITES, (0.9, 1.0, 1.1), strict=True))
# Dose, body weight and uptake time scale a whole image by a log-normal factor.
GLOBAL_SCALE_SD = 0.25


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


@dataclass(frozen=True)
class Scanner:
    """Counts and becquerels are those of a region whose uptake is 1."""

    resolution_fwhm: float
    filter_fwhm: float
    counts_per_ml: float
    becquerels_per_ml: float

    def scan(self, uptake: Array, space: Space, site: str, rng: np.random.Generator) -> Array:
        """Blur, count and filter. The filter comes last, which gives the noise the grain of a reconstruction."""
        scale = rng.lognormal(0, GLOBAL_SCALE_SD)
        counts_per_voxel = self.counts_per_ml * space.voxel_size**3 / 1000
        expected = scale * counts_per_voxel * space.blur(uptake, self.resolution_fwhm * BLUR_BY_SITE[site])
        counts = rng.poisson(expected).astype(np.float32)
        return space.blur(counts, self.filter_fwhm * BLUR_BY_SITE[site]) * (self.becquerels_per_ml / counts_per_voxel)


class Tracer(ABC):
    """A tracer, the disease that it shows and the camera that images it."""

    title: ClassVar[str]
    label: ClassVar[str]  # the value of the `trc` entity
    metadata: ClassVar[dict[str, str]]
    groups: ClassVar[tuple[Group, ...]]
    score_name: ClassVar[str]
    score_description: ClassVar[str]
    scanner: ClassVar[Scanner]
    atrophy_per_severity: ClassVar[float]

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy = anatomy

    @abstractmethod
    def score(self, person: Person, rng: np.random.Generator) -> int:
        """A clinical score that follows severity."""

    @abstractmethod
    def uptake(self, person: Person, grey: Array, rng: np.random.Generator) -> Array:
        """Relative activity on the template's anatomy, given the person's grey matter."""

    def image(self, person: Person, rng: np.random.Generator) -> Array:
        atrophy = 0.6 * person.ageing + self.atrophy_per_severity * person.severity + rng.normal(0, 0.8)
        uptake = self.uptake(person, self.anatomy.thinned_grey(atrophy), rng)
        return self.scanner.scan(self.anatomy.deform(uptake, atrophy, rng), self.anatomy.space, person.site, rng)
