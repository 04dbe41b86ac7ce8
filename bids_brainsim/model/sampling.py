"""Drawing synthetic subjects from a fitted population."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.model.batches import Batch, batches, stream
from bids_brainsim.model.copies import CopyGuard
from bids_brainsim.model.population import Population
from bids_brainsim.parallel import thread_map

MAX_SUBJECTS = 1_000_000
ATTEMPTS = 20

# Makes an empty float32 matrix of a given shape.
Allocate = Callable[[tuple[int, int]], Any]


def in_memory(shape: tuple[int, int]) -> Array:
    return np.empty(shape, np.float32)


def subject_counts(wanted: int | Mapping[str, int] | None, real: Mapping[str, int]) -> dict[str, int]:
    """How many to draw of each class. A class that `wanted` does not name gets as many as the real one has."""
    named = wanted if isinstance(wanted, Mapping) else {} if wanted is None else dict.fromkeys(real, wanted)
    require_classes(named, real)
    counts = {**real, **named}
    if not all(isinstance(count, Integral) and count >= 0 for count in counts.values()):
        raise UsageError(f"Numbers of subjects must be whole and not negative: {listing(named.values())}.")
    if not 0 < sum(counts.values()) <= MAX_SUBJECTS:
        raise UsageError(f"{sum(counts.values()):,} subjects were requested. Ask for 1 to {MAX_SUBJECTS:,} in all.")
    return counts


def require_classes(named: Mapping[str, object], known: Mapping[str, object]) -> None:
    if unknown := [name for name in named if name not in known]:
        raise UsageError(f"There is no class {listing(map(repr, unknown))}. Choose from {listing(map(repr, known))}.")


@dataclass(frozen=True, eq=False)
class Sampler:
    population: Population
    seed: int
    guard: CopyGuard | None = None

    def draw(self, batch: Batch) -> Array:
        """The (draws, voxels) images of a batch. One that lands close to a real scan is drawn again."""
        attempts = np.zeros(len(batch.draws), int)
        for _ in range(ATTEMPTS):
            images = self._attempt(batch, attempts)
            if self.guard is None or not (close := self.guard.too_close(images)).any():
                return images
            attempts += close
        raise DataError(
            f"The model keeps drawing near copies of real scans of class {batch.name!r}, so nothing was produced. "
            "Use more people or fewer components."
        )

    def images(self, counts: Mapping[str, int], threads: int) -> Iterator[Array]:
        """The images of every class in turn."""
        return chain.from_iterable(thread_map(self.draw, batches(counts, self.population.n_voxels), threads))

    def matrix(self, counts: Mapping[str, int], threads: int, allocate: Allocate = in_memory) -> Any:
        """The same as one (subjects, voxels) matrix."""
        matrix = allocate((sum(counts.values()), self.population.n_voxels))
        for row, image in enumerate(self.images(counts, threads)):
            matrix[row] = image
        return matrix

    def _attempt(self, batch: Batch, attempts: Array) -> Array:
        streams = [stream(self.seed, batch.name, k, attempt) for k, attempt in zip(batch.draws, attempts, strict=True)]
        labels = np.full(len(streams), self.population.classes.index(batch.name))
        images = self.population.model.draw(labels, streams)
        return np.maximum(images, 0, out=images) if self.population.nonnegative else images
