"""The report's charts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.maps import ReportMaps
from bids_brainsim.models.interface import ComponentChoice
from bids_brainsim.report.charts import Chart, Line
from bids_brainsim.report.run_info import cohorts_of

CLASSES_PER_CHART = 4
WIDE = 530
SMALL = (265, 190)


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
