"""The geometry of line charts, which the template draws as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array

MOST_MARKERS = 24
LEFT, RIGHT, TOP, BOTTOM = 54, 14, 10, 40


class Line(NamedTuple):
    """`style` holds CSS classes."""

    x: Sequence[float] | Array
    y: Sequence[float] | Array
    style: str


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    ticks: Sequence[float]
    logarithmic: bool = False

    @classmethod
    def linear(cls, values: Array, start: float, end: float, least_step: float = 0) -> "Axis":
        low, high = float(values.min()), float(values.max())
        if low == high:
            low, high = low - max(least_step, 0.1), high + max(least_step, 0.1)
        rough = max((high - low) / 5, least_step)
        step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** floor(log10(rough))) >= rough)
        ticks = [n * step for n in range(floor(low / step + 1e-9), ceil(high / step - 1e-9) + 1)]
        return cls(ticks[0], ticks[-1], start, end, ticks)

    @classmethod
    def log(cls, values: Array, start: float, end: float) -> "Axis":
        """For values of 1 and more."""
        low, high = float(values.min()), float(values.max())
        ticks = [tick for power in range(7) for factor in (1, 2, 5) if low <= (tick := factor * 10**power) <= high]
        return cls(low / 1.15, high * 1.15, start, end, ticks, logarithmic=True)

    def at(self, value: float) -> float:
        low, high, value = (log10(one) if self.logarithmic else one for one in (self.low, self.high, value))
        return round(float(self.start + (value - low) / (high - low) * (self.end - self.start)), 1)


@dataclass(frozen=True)
class Chart:
    """`band` is a range of y to shade, and `chosen` an x to mark. The y axis also takes in `y_includes`.

    The x axis has whole ticks. If `logarithmic`, it is so wherever it spans more than tenfold.
    """

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    width: int = 350
    height: int = 220
    logarithmic: bool = True
    band: Sequence[float] = ()
    chosen: float | None = None
    y_includes: Sequence[float] = ()

    @cached_property
    def x(self) -> Axis:
        values = np.concatenate([line.x for line in self.lines] + [[] if self.chosen is None else [self.chosen]])
        if self.logarithmic and values.max() > 10 * values.min():
            return Axis.log(values, LEFT, self.width - RIGHT)
        return Axis.linear(values, LEFT, self.width - RIGHT, least_step=1)

    @cached_property
    def y(self) -> Axis:
        values = np.concatenate([*(line.y for line in self.lines), self.band, self.y_includes])
        return Axis.linear(values[np.isfinite(values)], self.height - BOTTOM, TOP)

    def points(self, line: Line) -> list[tuple[float, float]]:
        return [(self.x.at(x), self.y.at(y)) for x, y in zip(line.x, line.y, strict=True) if np.isfinite(y)]

    def markers(self, line: Line) -> list[tuple[float, float]]:
        return self.points(line) if len(line.x) <= MOST_MARKERS else []
