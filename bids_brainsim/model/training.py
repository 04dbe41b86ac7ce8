"""What a model is fitted to: scans, with the class and person of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, listing
from bids_brainsim.model.scans import Scans
from bids_brainsim.model.statistics import count_people

if TYPE_CHECKING:
    from bids_brainsim.model.covariates.columns import CovariateTable

FEWEST_PEOPLE = 3
ONE_CLASS = "all"


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where a matrix's columns lie: they are `volume[mask]`, with `spacing` millimetres along each axis."""

    mask: Array
    spacing: Array

    def volume(self, row: Array) -> Array:
        volume = np.zeros(self.mask.shape, row.dtype)
        volume[self.mask] = row
        return volume

    @cached_property
    def cropped(self) -> "Geometry":
        """The same columns, in the smallest box that holds them."""
        occupied = (np.flatnonzero(self.mask.any(others)) for others in ((1, 2), (0, 2), (0, 1)))
        return Geometry(self.mask[tuple(slice(line[0], line[-1] + 1) for line in occupied)].copy(), self.spacing)


@dataclass(frozen=True, eq=False)
class Training:
    """`labels` index `classes`, and scans of one person share a number in `people`."""

    scans: Scans
    classes: tuple[str, ...]
    labels: Array
    people: Array
    geometry: Geometry
    nonnegative: bool
    covariates: "CovariateTable | None" = None

    @classmethod
    def of(
        cls,
        scans: Scans,
        labels: Sequence[str],
        people: Sequence[str],
        geometry: Geometry,
        nonnegative: bool,
        covariates: "CovariateTable | None" = None,
    ) -> "Training":
        classes, codes = np.unique(labels, return_inverse=True)
        # People are numbered by first appearance, so results do not depend on how ids are spelled.
        numbers = {person: number for number, person in enumerate(dict.fromkeys(people))}
        people_numbers = np.array([numbers[person] for person in people])
        training = cls(scans, tuple(classes.tolist()), codes, people_numbers, geometry, nonnegative, covariates)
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

    def subset(self, rows: Array) -> "Training":
        scans, covariates = self.scans.subset(rows), self.covariates and self.covariates.subset(rows)
        return replace(self, scans=scans, labels=self.labels[rows], people=self.people[rows], covariates=covariates)


def deal(labels: Array, people: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """A fold number for each scan. A person's scans share a fold, and every class is spread evenly."""
    _, person = np.unique(people, return_inverse=True)
    belongs = np.zeros((labels.max() + 1, person.max() + 1), bool)
    belongs[labels, person] = True
    order = np.lexsort([rng.permutation(belongs.shape[1]), *belongs])
    return (np.argsort(order) % n_folds)[person]


def folds(labels: Array, people: Array, n_folds: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """The training and test rows of each fold, by person."""
    fold = deal(labels, people, n_folds, rng)
    for number in np.unique(fold):
        yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)


def at_most(labels: Array, people: Array, n_scans: int, rng: np.random.Generator) -> Array:
    """The rows of about `n_scans` scans or fewer, by person. Small classes are thinned last."""
    per_class = np.bincount(labels)
    if len(labels) <= n_scans:
        return np.arange(len(labels))
    cap = max(size for size in range(per_class.max() + 1) if np.minimum(per_class, size).sum() <= n_scans)
    order = np.argsort(rng.permutation(people.max() + 1)[people], kind="stable")
    kept = [order[labels[order] == label][: max(cap, 10)] for label in range(len(per_class))]
    return np.sort(np.concatenate(kept))
