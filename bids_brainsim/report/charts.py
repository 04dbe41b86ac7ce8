"""The report's line charts, which the template draws as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, log10
from typing import Any, NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.maps import ReportMaps
from bids_brainsim.models.interface import ComponentChoice
from bids_brainsim.report.run_info import cohorts_of

MOST_MARKERS = 24
LEFT, RIGHT, TOP, BOTTOM = 54, 14, 10, 40

CLASSES_PER_CHART = 4
WIDE = 530
SMALL = (265, 190)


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
        """For positive values."""
        low, high = float(values.min()), float(values.max())
        factors = (1, 2, 5) if high <= 5000 * low else (1,)
        ticks = [tick for power in range(-6, 7) for factor in factors if low <= (tick := factor * 10**power) <= high]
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


def explained_variance(report_maps: ReportMaps) -> list[Chart]:
    numbers = np.arange(len(report_maps.synthetic.explained)) + 1
    each = [Line(numbers, 100 * cohort.explained, style) for style, cohort in cohorts_of(report_maps).items()]
    cumulative = [line._replace(y=np.cumsum(line.y)) for line in each]
    return [
        Chart(title, "Eigenbrain", "% of the cohort's variance", lines, WIDE, logarithmic=False, y_includes=[0])
        for title, lines in (("Along each eigenbrain", each), ("Cumulative", cumulative))
    ]


def score_densities(report_maps: ReportMaps, classes: Sequence[str]) -> list[tuple[Sequence[str], list[Chart]]]:
    """Classes in groups small enough to tell apart, each with a chart for each eigenbrain."""

    def chart(first: int, axis: int) -> Chart:
        lines = [
            Line(report_maps.scores, density[axis], f"class{number} {style}")
            for style, cohort in cohorts_of(report_maps).items()
            for number, density in enumerate(cohort.densities[first : first + CLASSES_PER_CHART])
        ]
        return Chart(
            f"Eigenbrain {axis + 1}", "Score (SD)", "Density", lines, *SMALL, logarithmic=False, y_includes=[0]
        )

    return [
        (
            classes[first : first + CLASSES_PER_CHART],
            [chart(first, axis) for axis in range(len(report_maps.eigenbrains))],
        )
        for first in range(0, len(classes), CLASSES_PER_CHART)
    ]


def choice_of_components(choice: ComponentChoice) -> Chart | None:
    if not np.isfinite(choice.values).any():
        return None
    line = Line(choice.candidates, _without_collapse(choice), "synthetic")
    return Chart(choice.measure, "L", "", [line], WIDE, band=choice.band, chosen=choice.n_components)


def _without_collapse(choice: ComponentChoice) -> Array:
    """A likelihood plunges at the highest L. Drawn whole, that would flatten the peak that matters."""
    values = np.array(choice.values)
    gaps = np.abs(values - values[np.isfinite(values)].max())
    usual = np.median(gaps)
    plunged = (gaps > 3 * usual) & (np.array(choice.candidates) > choice.n_components)
    return np.where(plunged, np.nan, values) if usual and not choice.band else values


def accuracy_curves(
    experiments: Mapping[str, Any], table: str, key: str, pairs: Sequence[tuple[str, str]], chosen: int | None = None
) -> list[Chart]:
    """For each pair, the synthetic accuracy in `table` against `key`, over the real accuracy and its SD."""

    def chart(pair: tuple[str, str]) -> Chart:
        rows, (real,) = ([row for row in experiments[name] if pair_of(row) == pair] for name in (table, "real"))
        line = Line([row[key] for row in rows], [row["accuracy"][0] for row in rows], "synthetic")
        mean, sd = real["accuracy"]
        band = max(mean - sd, 0), min(mean + sd, 1)
        return Chart(scenario(real), key, "Accuracy", [line], band=band, chosen=chosen, y_includes=[0.5, 1])

    return [chart(pair) for pair in pairs]


def pair_of(row: Mapping[str, Any]) -> tuple[str, str]:
    return row["positive"], row["negative"]


def scenario(row: Mapping[str, Any]) -> str:
    return " vs. ".join(pair_of(row))
