"""How a tracer and a scanner turn an invented person into an image."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.demo.anatomy import Anatomy, Space
from bids_brainsim.demo.people import SITES, Group, Person

# Each site's scanner blurs by its own factor, so that a cohort has a site effect.
BLUR_BY_SITE = dict(zip(SITES, (0.9, 1.0, 1.1), strict=True))
# Dose, body weight and uptake time scale a whole image by a log-normal factor.
GLOBAL_SCALE_SD = 0.25
# Where people have several scans, that spread is split between the person and the day.
PERSON_SCALE_SD = 0.2
DAY_SCALE_SD = 0.15
# Regional uptake differs from day to day, as in test-retest studies.
DAY_REGIONAL_SD = 0.012


@dataclass(frozen=True)
class Streams:
    """The random numbers of one scan. Someone who is scanned only once has one generator for all three."""

    head: np.random.Generator  # starts alike in all of a person's scans
    pattern: np.random.Generator  # starts alike in a person's scans with one tracer
    scan: np.random.Generator

    @property
    def repeated(self) -> bool:
        return self.scan is not self.head


@dataclass(frozen=True)
class Scanner:
    """Counts and becquerels are those of a region whose uptake is 1."""

    resolution_fwhm: float
    filter_fwhm: float
    counts_per_ml: float
    becquerels_per_ml: float

    def scan(self, uptake: Array, space: Space, site: str, scale: float, rng: np.random.Generator) -> Array:
        """Blur, count and filter. The filter comes last, which gives the noise the grain of a reconstruction."""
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
    units: ClassVar[str] = "Bq/mL"

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy = anatomy

    @abstractmethod
    def score(self, person: Person, own: np.random.Generator, today: np.random.Generator) -> int:
        """A clinical score that follows severity. `own` starts alike at each of the person's visits."""

    @abstractmethod
    def uptake(self, person: Person, grey: Array, rng: np.random.Generator) -> Array:
        """Relative activity on the template's anatomy, given the person's grey matter.

        What is drawn from `rng` must not depend on `person`, so that they keep their pattern from visit to visit.
        """

    def image(self, person: Person, streams: Streams) -> Array:
        space = self.anatomy.space
        atrophy = 0.6 * person.ageing + self.atrophy_per_severity * person.severity + streams.head.normal(0, 0.8)
        uptake = self.uptake(person, self.anatomy.thinned_grey(atrophy), streams.pattern)
        uptake = self.anatomy.deform(uptake, atrophy, streams.head, streams.scan if streams.repeated else None)
        if streams.repeated:
            uptake *= np.exp(DAY_REGIONAL_SD * space.random_field(25, streams.scan))
            scale = streams.head.lognormal(0, PERSON_SCALE_SD) * streams.scan.lognormal(0, DAY_SCALE_SD)
        else:
            scale = streams.scan.lognormal(0, GLOBAL_SCALE_SD)
        return self.scanner.scan(uptake, space, person.site, scale, streams.scan)
