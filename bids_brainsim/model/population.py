"""A fitted model of a cohort, whichever kind it is."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.model.calibrated.model import fit_calibrated
from bids_brainsim.model.paper import fit_paper_model
from bids_brainsim.model.recipe import Recipe
from bids_brainsim.model.selection import Choice
from bids_brainsim.model.training import Geometry, Training


class ImageModel(Protocol):
    @property
    def mean(self) -> Array:
        """(voxels,)."""

    @property
    def eigenbrains(self) -> Array:
        """(L, voxels)."""

    def draw(self, labels: Array, streams: Sequence[np.random.Generator]) -> Array:
        """One batch, (draws, voxels). Each image depends on its own class and stream alone."""


@dataclass(frozen=True, eq=False)
class Population:
    """Everything needed to draw subjects. It holds summaries of the cohort, and no row of it."""

    recipe: Recipe
    classes: tuple[str, ...]
    class_sizes: tuple[int, ...]
    geometry: Geometry
    nonnegative: bool
    model: ImageModel
    choice: Choice

    @property
    def n_components(self) -> int:
        return len(self.model.eigenbrains)

    @property
    def n_voxels(self) -> int:
        return self.model.eigenbrains.shape[1]

    @cached_property
    def digest(self) -> str:
        """Identifies the fitted values."""
        digest = hashlib.sha256()
        for leaf in _leaves((self.classes, self.geometry, self.nonnegative, self.model)):
            digest.update(np.ascontiguousarray(leaf).data if isinstance(leaf, np.ndarray) else repr(leaf).encode())
        return digest.hexdigest()


def fit_population(training: Training, recipe: Recipe) -> Population:
    if recipe.is_paper_model:
        fit: Callable[[Training, Recipe], tuple[ImageModel, Choice]] = fit_paper_model
    else:
        fit = fit_calibrated
    model, choice = fit(training, recipe)
    sizes = tuple(training.class_sizes.tolist())
    return Population(recipe, training.classes, sizes, training.geometry, training.nonnegative, model, choice)


def _leaves(value: object) -> Iterator[object]:
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
