"""What each kind of phantom defines, and the steps that they share."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.demo.anatomy import Anatomy
from bids_brainsim.demo.people import Group, Person
from bids_brainsim.demo.scanner import Scanner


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
