"""A test's power against group size, and the size that it needs."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import UsageError

FEWEST, MOST = 3, 100_000


@dataclass(frozen=True, eq=False)
class Power:
    """The power of one test.

    Attributes
    ----------
    effect_size : float
        Cohen's d, without its sign: of the region's mean, or at the best voxel.
    effect_interval : (float, float) or None
        Its confidence limits. A private model alone gives none.
    target : float
        The power that `size` reaches.
    """

    effect_size: float
    effect_interval: tuple[float, float] | None
    target: float
    _power: Callable[[float, int], float] = field(repr=False)

    @property
    def size(self) -> float:
        """The fewest people a group, from 3, who give the target power; infinity if 100,000 would not."""
        return self._size_for(self.effect_size)

    @property
    def size_interval(self) -> tuple[float, float] | None:
        """The confidence limits of `size`."""
        if self.effect_interval is None:
            return None
        return self._size_for(self.effect_interval[1]), self._size_for(self.effect_interval[0])

    def power(self, sizes: int | Array | list[int]) -> Array:
        """The power with so many people a group."""
        return self._curve(self.effect_size, sizes)

    def power_interval(self, sizes: int | Array | list[int]) -> tuple[Array, Array] | None:
        """The confidence limits of `power`."""
        if self.effect_interval is None:
            return None
        return self._curve(self.effect_interval[0], sizes), self._curve(self.effect_interval[1], sizes)

    def _curve(self, effect_size: float, sizes: int | Array | list[int]) -> Array:
        return np.vectorize(self._power, [float])(effect_size, checked_sizes(sizes))[()]

    def _size_for(self, effect_size: float) -> float:
        sizes = range(FEWEST, MOST + 1)
        position = bisect_left(sizes, self.target, key=lambda size: self._power(effect_size, size))
        return sizes[position] if position < len(sizes) else inf


def checked_sizes(sizes: int | Array | list[int]) -> Array:
    given = np.asarray(sizes)
    if given.dtype.kind not in "iuf" or not np.all(np.isfinite(given) & (given >= FEWEST)):
        raise UsageError(f"A group has {FEWEST} people or more, not {sizes!r}.")
    return given
