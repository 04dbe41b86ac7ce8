"""Batches and random streams, arranged so that the k-th image of a class never depends on how many are drawn."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bids_brainsim.arrays import Array


@dataclass(frozen=True)
class Batch:
    """Consecutive draws of one class. Draws count from 1."""

    name: str
    draws: range


def batch_size(n_voxels: int) -> int:
    """As many images as fill about 16 MB."""
    return min(max(2**22 // n_voxels, 2), 32)


def batches(counts: Mapping[str, int], n_voxels: int) -> Iterator[Batch]:
    """The batches that hold `counts` subjects of each class, class after class."""
    size = batch_size(n_voxels)
    for name, count in counts.items():
        for start in range(1, count + 1, size):
            yield Batch(name, range(start, min(start + size, count + 1)))


def padded_product(weights: Array, maps: Array) -> Array:
    """`weights @ maps` for a batch. BLAS rounds differently for other shapes, so a short batch is padded."""
    padded = np.zeros((batch_size(maps.shape[1]), len(maps)), np.float32)
    padded[: len(weights)] = weights
    return (padded @ maps)[: len(weights)]


def stream(seed: int, name: str, draw: int, attempt: int = 0) -> np.random.Generator:
    """The random numbers of one synthetic subject."""
    key = hashlib.sha256(f"{seed}\n{draw}\n{attempt}\n{name}".encode()).digest()
    return np.random.Generator(np.random.SFC64(int.from_bytes(key)))


def new_seed() -> int:
    """A seed for a run that was given none."""
    return secrets.randbelow(2**31)
