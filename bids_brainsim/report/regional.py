"""The internal report's regional plots and tables, real against synthetic."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.regional.findings import Finding, RegionalFindings
from bids_brainsim.evaluation.regional.statistics import Estimates
from bids_brainsim.report.charts import Axis
from bids_brainsim.report.panels import MOST_PAIRS

# Regions in a forest plot. Its table has all.
N_PLOTTED = 12
# In pixels: where a forest plot's axis runs, and the two axes of a scatter plot.
FOREST, ACROSS, UPWARDS = (24, 396), (58, 245), (197, 10)

Interval = tuple[float, float, float]


class Entry(NamedTuple):
    """A region's values, each with its 95% interval."""

    name: str
    real: Interval
    synthetic: Interval
    clearest: bool


class Scatter(NamedTuple):
    """Synthetic against real values, on two axes of one range."""

    title: str
    x: Axis
    y: Axis
    points: list[tuple[float, float]]


class Listing(NamedTuple):
    """One class, pair of classes or covariate. A forest plot shows `plotted` on `axis`."""

    title: str
    entries: list[Entry]
    plotted: list[Entry]
    axis: Axis
    scatter: Scatter


class Part(NamedTuple):
    """`null` is the value of no effect, if the part has forest plots."""

    title: str
    caption: str
    null: float | None
    listings: list[Listing]
    n_omitted: int


_PARTS = {
    "differences": ("Class differences", "One class's mean less the other's.", 0),
    "means": ("Means", "Each point is a region. On the line, synthetic equals real.", None),
    "log_sds": ("Standard deviations", "Points below the line have lost variation between people.", None),
    "spread_differences": (
        "Differences in spread",
        "One class's SD over the other's, of each region and of left less right. Pooling the classes gives 1.",
        1,
    ),
    "asymmetries": ("Asymmetry", "Left less right, in regions that are each other's mirror image.", 0),
    "covariates": ("Covariate effects", "The slope, given the class and the other covariates.", 0),
}
_LOGARITHMIC = ("log_sds", "spread_differences")
_BY_PAIR = ("differences", "spread_differences")


def parts_of(regional: RegionalFindings) -> Iterator[Part]:
    for name, (title, caption, null) in _PARTS.items():
        if finding := regional.findings.get(name):
            rows = np.arange(len(finding.rows))
            if name in _BY_PAIR:
                rows = np.sort(finding.real.p.min(1).argsort()[:MOST_PAIRS])
            listings = list(_listings(finding, rows, name in _LOGARITHMIC, null))
            yield Part(title, caption, null, listings, len(finding.rows) - len(rows))


def correlations_of(regional: RegionalFindings) -> Scatter | None:
    upper = np.triu_indices(len(regional.correlations[0]), 1)
    real, synthetic = (matrix[upper] for matrix in regional.correlations)
    return _scatter("Within classes", real, synthetic) if len(real) else None


def _listings(
    finding: Finding, rows: Sequence[int] | Array, logarithmic: bool, null: float | None
) -> Iterator[Listing]:
    real, synthetic = (_intervals(one, logarithmic) for one in (finding.real, finding.synthetic))
    clearest, p = finding.clearest & (null is not None), finding.real.p
    for row in rows:
        columns = zip(finding.columns, map(tuple, real[row]), map(tuple, synthetic[row]), clearest[row], strict=True)
        entries, leading = [Entry(*column) for column in columns], p[row].argsort(kind="stable")[:N_PLOTTED]
        shown = np.append([real[row, leading], synthetic[row, leading]], [] if null is None else null)
        axis = (Axis.log if logarithmic else Axis.linear)(shown, *FOREST)
        scatter = _scatter(finding.rows[row], real[row, :, 0], synthetic[row, :, 0])
        yield Listing(finding.rows[row], entries, [entries[column] for column in leading], axis, scatter)


def _intervals(estimates: Estimates, logarithmic: bool) -> Array:
    """(rows, columns, 3): the value, and the low and high ends."""
    ends = estimates.value[..., None] + estimates.margin[..., None] * [0, -1, 1]
    return np.exp(ends) if logarithmic else ends


def _scatter(title: str, real: Array, synthetic: Array) -> Scatter:
    x, y = (Axis.linear(np.append(real, synthetic), *pixels) for pixels in (ACROSS, UPWARDS))
    return Scatter(title, x, y, [(x.at(one), y.at(other)) for one, other in zip(real, synthetic, strict=True)])
