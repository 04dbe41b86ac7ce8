"""Drawing synthetic subjects from a fitted model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.numerics.batches import Batch, batches, stream
from bids_brainsim.numerics.matrix import Allocate, in_memory
from bids_brainsim.parallel import thread_each, thread_map
from bids_brainsim.sampling.guard import CopyGuard
from bids_brainsim.sampling.lesions import Lesioner, Placed
from bids_brainsim.sampling.request import Request

# A model that gives this many near copies in a row will not do better.
ATTEMPTS = 20
# The draws that are screened for near copies before a model is saved.
N_SCREENED = 64
# The stream of a subject's covariates, which stay the same however often its image is drawn.
COVARIATE_STREAM = -1


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws the subjects of a request. Each depends only on the model, the seed, its class and its number.

    Parameters
    ----------
    cohort_model : CohortModel
    seed : int
    guard : CopyGuard, optional
        With one, an image that lands close to a real scan is drawn again.
    request : Request
        The subjects to draw, and any effects to plant in them.
    attempts : int
        How often an image may be drawn before the model is refused.
    """

    cohort_model: CohortModel
    seed: int
    guard: CopyGuard | None = None
    request: Request = field(default_factory=Request)
    attempts: int = ATTEMPTS

    def draw(self, batch: Batch) -> Array:
        """The (draws, voxels) images of a batch."""
        cohort_model, (labels, values) = self.cohort_model, self.subjects(batch)
        shifts = cohort_model.conditioning.shifts(labels, values) if cohort_model.conditioning else None
        tries = np.zeros(len(labels), int)
        for _ in range(self.attempts):
            streams = [stream(self.seed, batch.name, k, tried) for k, tried in zip(batch.draws, tries, strict=True)]
            images = cohort_model.draw(labels, streams, shifts)
            if not (close := self.bounded_and_close(images)).any():
                for image, draw in zip(images, batch.draws, strict=True):
                    self.plant(image, batch.name, self.lesions(batch.name, draw))
                return images
            tries += close
        raise self.refusal(batch.name)

    def bounded_and_close(self, images: Array) -> Array:
        """Keep (draws, voxels) images within the cohort's range, in place, and say which are near copies."""
        if self.cohort_model.nonnegative:
            np.maximum(images, self.cohort_model.lowest, out=images)
        return np.zeros(len(images), bool) if self.guard is None else self.guard.too_close(images)

    def lesions(self, name: str, draw: int) -> list[Placed]:
        """Those of one subject. They have their own random stream, so the image is otherwise as without them."""
        return self.lesioner.placed(self.lesioner.draw(self.seed, name, draw, {name})) if self.lesioner else []

    def plant(self, image: Array, name: str, lesions: list[Placed]) -> None:
        """In place: its class's effects, and its own lesions. This comes last, so that neither can disguise a copy."""
        for effect in self.request.effects:
            if effect.name == name:
                image *= effect.factors
        if self.lesioner:
            self.lesioner.plant(image, lesions)

    def refusal(self, name: str) -> DataError:
        no_redraw = " A saved model cannot draw such an image again, as one that is not saved does."
        unsaved = no_redraw if self.attempts == 1 else ""
        return DataError(
            f"The model draws near copies of real scans of class {name!r}, so nothing was produced or saved."
            f"{unsaved} Use the default model, or more people or voxels, and check that no scan is far out of scale."
        )

    def subjects(self, batch: Batch) -> tuple[Array, Array]:
        """The class whose model draws each subject, and the subjects' (draws, columns) covariates."""
        cohort_model, request = self.cohort_model, self.request
        labels = np.full(len(batch.draws), cohort_model.classes.index(batch.name))
        values = np.empty((len(labels), len(cohort_model.columns)))
        for row, k in enumerate(batch.draws if request.null or cohort_model.conditioning else ()):
            rng = stream(self.seed, batch.name, k, COVARIATE_STREAM)
            if request.null_from is not None:
                labels[row] = cohort_model.classes.index(request.null_from)
            elif request.null:
                labels[row] = rng.choice(len(cohort_model.classes), p=cohort_model.shares)
            if request.design:
                values[row] = request.design.values[self.positions[batch.name][k - 1]]
            elif cohort_model.conditioning:
                values[row] = cohort_model.conditioning.distribution.draw(labels[row], rng)
        return labels, values

    def subjects_in_order(self) -> list[tuple[str, int]]:
        """The class and the draw of every requested subject."""
        placed = (
            (position, name, draw) for name, own in self.positions.items() for draw, position in enumerate(own, 1)
        )
        return [(name, draw) for _, name, draw in sorted(placed)]

    def table(self) -> tuple[Array, dict[str, Array]]:
        """The class and covariates of every requested subject, in the request's order."""
        names = np.empty(self.request.total, object)
        values = np.empty((len(names), len(self.cohort_model.columns)))
        for name, positions in self.positions.items():
            names[positions] = name
            if self.cohort_model.conditioning:
                values[positions] = self.subjects(Batch(name, range(1, len(positions) + 1)))[1]
        return names, CovariateTable(self.cohort_model.columns, values).shown()

    def matrix(self, threads: int, allocate: Allocate = in_memory) -> Any:
        """The (subjects, voxels) images of the request, in its order."""
        matrix = allocate((self.request.total, self.cohort_model.n_voxels))

        def fill(batch: Batch) -> None:
            for k, image in zip(batch.draws, self.draw(batch), strict=True):
                matrix[int(self.positions[batch.name][k - 1])] = image

        thread_each(fill, batches(self.request.counts, self.cohort_model.n_voxels), threads)
        return matrix

    def images(self, counts: Mapping[str, int], threads: int) -> Iterator[Array]:
        """The first images of each class in turn."""
        return chain.from_iterable(thread_map(self.draw, batches(counts, self.cohort_model.n_voxels), threads))

    def require_no_copies(self, threads: int) -> None:
        """A saved model draws without the guard, so it may be saved only if it shows no need of one."""
        counts = dict.fromkeys(self.cohort_model.classes, max(-(-N_SCREENED // len(self.cohort_model.classes)), 8))
        strict = replace(self, request=Request(), attempts=1)
        thread_each(strict.draw, batches(counts, self.cohort_model.n_voxels), threads)

    @cached_property
    def lesioner(self) -> Lesioner | None:
        return Lesioner(self.request.lesions, self.cohort_model) if self.request.lesions else None

    @cached_property
    def positions(self) -> dict[str, Array]:
        return self.request.positions()
