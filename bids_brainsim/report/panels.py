"""The report's brain pictures. Of real scans they show only averages over the cohort or a class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.maps import CohortMaps, ReportMaps
from bids_brainsim.evaluation.paper.tmaps import TMap
from bids_brainsim.evaluation.paper.vaf import pairs_of
from bids_brainsim.evaluation.regional.findings import minus
from bids_brainsim.report.pictures import Scale, Slicer, Strip, X, Y, Z, extent
from bids_brainsim.report.run_info import RunInfo, cohorts_of

MOST_PAIRS = 6


class Panel(NamedTuple):
    """A table of pictures with one `strip` and one `scale`. Each row is a label and an image for each heading."""

    strip: Strip
    scale: Scale
    headings: Sequence[str]
    rows: Sequence[tuple[str, Sequence[str]]]


class Panels:
    def __init__(self, run_info: RunInfo, report_maps: ReportMaps) -> None:
        self._maps, self._classes, self._units = report_maps, run_info.cohort_model.classes, run_info.kind.units
        self._reference = report_maps.real or report_maps.synthetic
        self._cohorts = {name.capitalize(): cohort for name, cohort in cohorts_of(report_maps).items()}
        self._signed = not run_info.cohort_model.nonnegative and _often_negative(self._reference)
        slicer = Slicer(run_info.grid, run_info.cohort_model.geometry, _interest(self._reference))
        self._whole = Strip([*slicer.axial(6), slicer.peak(Y), slicer.peak(X)])
        # Real and synthetic maps side by side have half the width each.
        self._compared = Strip([*slicer.axial(3), slicer.peak(Y)]) if report_maps.real else self._whole
        self._quarter = Strip([slicer.peak(Z), slicer.peak(Y)])

    def examples(self) -> Panel:
        rows = [(name, list(maps)) for name, maps in zip(self._classes, self._maps.examples, strict=True)]
        headings = [f"Draw {draw + 1}" for draw in range(self._maps.examples.shape[1])]
        return _panel(self._quarter, headings, rows, self._signed, self._units)

    def means(self) -> Panel:
        rows = [(name, [cohort.mean]) for name, cohort in self._cohorts.items()]
        return _panel(self._whole, (), rows, self._signed, self._units)

    def sds(self) -> Panel:
        rows = [(name, [cohort.sd]) for name, cohort in self._cohorts.items()]
        return _panel(self._whole, (), rows, False, self._units)

    def eigenbrains(self) -> Panel:
        axes = enumerate(self._maps.eigenbrains, 1)
        rows = [(f"Eigenbrain {n}", [axis / extent(self._whole.pixels(axis))]) for n, axis in axes]
        return _panel(self._whole, (), rows, True, "relative to each eigenbrain's peak")

    def differences(self) -> Panel | None:
        """Every pair of classes; or where those are too many, each class against the average class."""
        names, pairs, identity = self._classes, pairs_of(self._classes), np.eye(len(self._classes), dtype=np.float32)
        if len(pairs) <= MOST_PAIRS:
            contrasts = [(minus(names[one], names[other]), identity[one] - identity[other]) for one, other in pairs]
        else:
            contrasts = [(minus(name, "average"), row - row.mean()) for name, row in zip(names, identity, strict=True)]
        cohorts = self._cohorts.values()
        rows = [(label, [weights @ cohort.class_means for cohort in cohorts]) for label, weights in contrasts]
        return _panel(self._compared, list(self._cohorts), rows, True, self._units) if rows else None

    def t_maps(self, pairs: Sequence[tuple[str, str]]) -> Panel | None:
        def surviving(t_map: TMap) -> Array:
            return np.where(t_map.significant, t_map.t, np.nan)

        maps = self._maps.t_maps
        rows = [(minus(*pair), [surviving(t_map) for t_map in maps[pair]]) for pair in pairs if pair in maps]
        anatomy = self._reference.sd if self._signed else self._reference.mean
        backdrop = self._compared.pixels(anatomy / extent(anatomy))
        return _panel(self._compared, list(self._cohorts), rows, True, "t", backdrop) if rows else None


def _panel(
    strip: Strip,
    headings: Sequence[str],
    rows: Sequence[tuple[str, list[Array]]],
    signed: bool,
    units: str,
    backdrop: Array | None = None,
) -> Panel:
    sliced = [(label, [strip.pixels(values) for values in maps]) for label, maps in rows]
    scale = Scale.fitting((pixels for _, row in sliced for pixels in row), signed, units)
    images = [(label, [scale.image(pixels, backdrop) for pixels in row]) for label, row in sliced]
    return Panel(strip, scale, headings, images)


def _often_negative(cohort: CohortMaps) -> bool:
    """A reconstruction's faint negative background does not make a signed map."""
    below = np.maximum(cohort.sd - cohort.mean, 0)
    return bool(below.sum() > 0.05 * (np.abs(cohort.mean) + cohort.sd).sum())


def _interest(cohort: CohortMaps) -> Array:
    """Weights on the voxels of the strongest signal, and twice as much on those where the classes differ most."""

    def strongest(values: Array) -> Array:
        excess = np.clip(values.astype(np.float64) / extent(values) - 0.5, 0, 0.5) ** 2
        return excess / (excess.sum() or 1)

    return strongest(np.abs(cohort.mean)) + 2 * strongest(cohort.class_means.std(0))
