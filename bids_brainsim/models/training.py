"""What a model is fitted to: scans, with the class and person of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, listing
from bids_brainsim.models.value_range import ValueRange
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import count_people

if TYPE_CHECKING:
    from bids_brainsim.models.covariates.columns import CovariateTable

# A summary of fewer people would give each of them away to the other.
FEWEST_PEOPLE = 3
ONE_CLASS = "all"
# The radius of gyration of an FDG scan in MNI space.
HUMAN_RADIUS_MM = 62.0


def scale_to_human(geometry: Geometry, weights: Array) -> float:
    """How many times larger a human brain is than one with these (voxels,) weights."""
    return round(HUMAN_RADIUS_MM / (geometry.radius_of_gyration(weights) or HUMAN_RADIUS_MM), 6)


@dataclass(frozen=True)
class Screening:
    """How many scans could not belong, how many ids were not new people, and how many scans had holes.

    `later` counts the scans of later visits, which were not read.
    """

    strays: int = stored("strays", default=0)
    merged: int = stored("merged", default=0)
    filled: int = stored("filled", default=0)
    later: int = stored("later", default=0)

    def sentences(self) -> list[str]:
        counted = {
            "Real scans left out for another scale, registration or tracer": self.strays,
            "Real ids that repeated another's scan, and were counted as that person": self.merged,
            "Real scans that lacked a part, which was learned from the others": self.filled,
            "Real scans of later visits, which were left out and which --sessions all would keep": self.later,
        }
        return [f"{what}: {count}." for what, count in counted.items() if count]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """`labels` index `classes`, and scans of one person share a number in `people`.

    `reference` marks the modelled voxels of the reference region, if the scans were divided by its mean.
    `times_missing` says in how many scans each voxel was filled in, if any was. `patterns` are (maps, voxels) along
    which people are known to vary, which a model may take as further axes. `finer` is the scans' own geometry, if
    the one here is too coarse for their finest waves.
    """

    scans: ScanMatrix
    classes: tuple[str, ...]
    labels: Array
    people: Array
    geometry: Geometry
    covariates: "CovariateTable | None" = None
    reference: Array | None = None
    screening: Screening = Screening()
    times_missing: Array | None = None
    patterns: Array | None = None
    finer: Geometry | None = None

    @classmethod
    def of(
        cls,
        scans: ScanMatrix,
        labels: Sequence[str],
        people: Sequence[str],
        geometry: Geometry,
        covariates: "CovariateTable | None" = None,
    ) -> "TrainingSet":
        """From each scan's class and person as text. Classes that are too small are refused."""
        classes, codes = np.unique(labels, return_inverse=True)
        # People are numbered by first appearance, so results do not depend on how ids are spelled.
        numbers = {person: number for number, person in enumerate(dict.fromkeys(people))}
        people_numbers = np.array([numbers[person] for person in people])
        training = cls(scans, tuple(classes.tolist()), codes, people_numbers, geometry, covariates)
        small = classes[training.people_per_class < FEWEST_PEOPLE]
        if len(small):
            raise DataError(f"Fewer than {FEWEST_PEOPLE} people are in class {listing(small)}. Leave it out.")
        return training

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def class_sizes(self) -> Array:
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def indicators(self) -> Array:
        """(scans, classes): 1 for each scan's class."""
        return np.eye(len(self.classes))[self.labels]

    @property
    def n_people(self) -> int:
        return count_people(self.people)

    @property
    def people_per_class(self) -> Array:
        return np.array([count_people(self.people[self.labels == label]) for label in range(len(self.classes))])

    def where_measured(self, scans: ScanMatrix) -> ScanMatrix:
        """`scans`, made equal wherever a real scan was filled in; or in the half of the voxels where most were."""
        if self.times_missing is None:
            return scans
        hidden, mean = self.times_missing > np.median(self.times_missing), self.scans.mean
        return scans.adjusted(lambda block, _, voxels: np.where(hidden[voxels], mean[voxels], block))

    @cached_property
    def value_range(self) -> ValueRange:
        return ValueRange.of(self.scans)

    @property
    def nonnegative(self) -> bool:
        """Whether the scans show an amount, such as uptake, and are not signed maps."""
        return self.value_range.nonnegative

    @cached_property
    def scale(self) -> float:
        """How many times larger a human brain is than this one, by the spread of its uptake or else of its mask."""
        weights = np.maximum(self.scans.mean, 0) if self.nonnegative else np.ones(self.scans.n_voxels, np.float32)
        return scale_to_human(self.geometry, weights)

    @property
    def human_geometry(self) -> Geometry:
        """The geometry at human size, in which models state their lengths."""
        return self.geometry.scaled(self.scale)

    def with_patterns(self, patterns: Array) -> "TrainingSet":
        return replace(self, patterns=patterns if self.patterns is None else np.vstack([self.patterns, patterns]))

    def subset(self, rows: Array) -> "TrainingSet":
        scans, covariates = self.scans.subset(rows), self.covariates and self.covariates.subset(rows)
        return replace(self, scans=scans, labels=self.labels[rows], people=self.people[rows], covariates=covariates)
