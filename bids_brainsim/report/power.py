"""A study's power, in words and as a plot."""

import os
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import UsageError
from bids_brainsim.evaluation.power.curves import FEWEST, MOST, Power
from bids_brainsim.io.files import atomic_write, creating
from bids_brainsim.report.charts import Axis
from bids_brainsim.report.page import templates
from bids_brainsim.report.wording import counted

COLOURS = ("#0072b2", "#d55e00")
WIDTH, PLOT_HEIGHT, LINE_HEIGHT, LINE_CHARACTERS = 680, 280, 18, 88
LEFT, RIGHT = 58, 24
N_POINTS = 60
# The plot runs this many times past the largest size that it marks, and at least to SHORTEST_AXIS.
MARGIN, SHORTEST_AXIS = 2.5, 50
# Nobody scans more than this, so no confidence limit stretches the plot beyond it.
LONGEST_AXIS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class PowerCurve:
    """What `power_curve` found. Print it, show it in a notebook, or `save` its plot.

    Parameters
    ----------
    regional : Power
        The test of the region's mean. It has the `size` of each group that reaches the target and its `size_interval`,
        and gives `power(sizes)` and `power_interval(sizes)`.
    voxelwise : Power or None
        The same for the voxelwise test, if it was asked for.
    classes : tuple of str
        The class that the effect was planted in, or the two that were compared.
    percent : float or None
        The planted effect.
    mean : float
        The region's mean in the first group, in the scans' units.
    difference : float
        The second group's mean less the first's.
    sd : float
        The SD of the region's mean between people, pooled over the groups.
    n_voxels : int
        The size of the region.
    n_people : tuple of int, or None
        The real people of each class, on whom the intervals rest. A private model does not know them.
    from_scans : bool
        Whether the real scans gave the regional effect and the SDs.
    private : bool
        Whether the model is the private one.
    alpha : float
        The significance level.
    confidence : float
        The level of the intervals.
    threshold : callable or None
        Gives the corrected threshold of |t| for a group size.
    """

    regional: Power
    voxelwise: Power | None
    classes: tuple[str, ...]
    percent: float | None
    mean: float
    difference: float
    sd: float
    n_voxels: int
    n_people: tuple[int, ...] | None
    from_scans: bool
    private: bool
    alpha: float
    confidence: float
    threshold: Callable[[int], float] | None

    def __repr__(self) -> str:
        verdicts = [f"  {self._verdict(name, test)}" for name, test in self._tests.items()]
        wrapped = [textwrap.fill(text, 100) for text in (self._title, self._measured, " ".join(self._cautions))]
        return "\n".join([*wrapped[:2], f"For {_percent(self.regional.target)} power:", *verdicts, wrapped[2]])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plot.

        Parameters
        ----------
        path : path
            The .svg file to write or replace. Browsers and word processors open it.
        """
        path = Path(path)
        if path.suffix.lower() != ".svg":
            raise UsageError(f"The plot is an SVG drawing, so {path} must end in .svg.")
        with creating(path.parent, "Choose a folder that exists."), atomic_write(path) as file:
            file.write(self._repr_svg_().encode())

    def _repr_svg_(self) -> str:
        title, sizes = textwrap.wrap(self._title, LINE_CHARACTERS - 12), self._plotted_sizes
        top = LINE_HEIGHT * (len(title) + len(self._tests) + 2)
        x = Axis.log(sizes, LEFT, WIDTH - RIGHT)
        y = Axis(0, 100, top + PLOT_HEIGHT, top, range(0, 101, 20))

        def points(at: Array, power: Array) -> str:
            return " ".join(f"{x.at(size)},{y.at(100 * one)}" for size, one in zip(at, power, strict=True))

        def drawn(name: str, test: Power, colour: str) -> dict[str, Any]:
            ends = test.power_interval(sizes)
            return {
                "colour": colour,
                "label": self._verdict(name, test),
                "line": points(sizes, test.power(sizes)),
                "band": f"{points(sizes, ends[0])} {points(sizes[::-1], ends[1][::-1])}" if ends else "",
                "mark": x.at(test.size) if test.size <= sizes[-1] else None,
            }

        notes = textwrap.wrap(" ".join(self._cautions), LINE_CHARACTERS + 10)
        return (
            templates()
            .get_template("power.svg")
            .render(
                title=title,
                curves=[drawn(*one, colour) for one, colour in zip(self._tests.items(), COLOURS, strict=False)],
                notes=notes,
                x=x,
                y=y,
                target=100 * self.regional.target,
                line=LINE_HEIGHT,
                width=WIDTH,
                height=y.start + LINE_HEIGHT * (len(notes) + 3),
            )
        )

    @property
    def _tests(self) -> dict[str, Power]:
        tests = {
            f"Regional mean, p < {self.alpha:g}": self.regional,
            f"Voxelwise, FWE p < {self.alpha:g}": self.voxelwise,
        }
        return {name: test for name, test in tests.items() if test}

    @property
    def _plotted_sizes(self) -> Array:
        tests = self._tests.values()
        limits = [min(size, LONGEST_AXIS / MARGIN) for test in tests for size in test.size_interval or ()]
        longest = MARGIN * max([SHORTEST_AXIS / MARGIN, *limits, *(one.size for one in tests if isfinite(one.size))])
        return np.unique(np.geomspace(FEWEST, min(longest, MOST), N_POINTS).round().astype(int))

    @property
    def _names(self) -> list[str]:
        """XML cannot hold control characters."""
        return [name if name.isprintable() else repr(name) for name in self.classes]

    @property
    def _title(self) -> str:
        if self.percent is None:
            return f"Detecting the fitted difference between {self._names[0]} and {self._names[1]}"
        return f"Detecting a planted change of {self.percent:+g}% in people like {self._names[0]}"

    @property
    def _measured(self) -> str:
        # A percentage means little where the values are signed, and their mean is near 0.
        difference, sd = f"{self.difference:+.3g}", f"{self.sd:.3g}"
        if self.mean > self.sd:
            difference, sd = f"{100 * self.difference / self.mean:+.1f}%", f"{100 * self.sd / self.mean:.1f}%"
        return (
            f"The region's mean ({counted(self.n_voxels, 'voxel')}) differs by {difference}, with an SD between "
            f"people of {sd} (d = {self.regional.effect_size:.2f})."
        )

    def _verdict(self, name: str, test: Power) -> str:
        size = f"{test.size:,} people a group" if isfinite(test.size) else f"over {MOST:,} people a group"
        if not (ends := test.size_interval) or not isfinite(ends[0]):
            return f"{name}: {size}"
        upper = f"to {ends[1]:,}" if isfinite(ends[1]) else "or more, with no upper limit"
        return f"{name}: {size} ({_percent(self.confidence)} interval {ends[0]:,} {upper})"

    @property
    def _cautions(self) -> list[str]:
        if self.n_people is None:
            return [
                "There is no interval, as a private model's class sizes and SDs carry privacy noise. These sizes may "
                "be off twofold or more. The data's owner can get sound ones by passing the real cohort."
            ]
        pilot = " and ".join(f"{count:,} {name}" for count, name in zip(self.n_people, self._names, strict=True))
        doubt = "the SD" if self.percent is not None else "the difference and the SD"
        sentences = [
            f"The intervals are the doubt that a pilot of {pilot} leaves about {doubt}. "
            "More synthetic subjects would not narrow them."
        ]
        if self.percent is None and self.regional.effect_interval and not self.regional.effect_interval[0]:
            sentences.append("The classes may be alike in this region.")
        if not self.from_scans:
            sentences.append("The intervals leave out the model's own error: pass the real cohort, if you have it.")
        elif self.private:
            sentences.append("The figures come from the real scans, so the privacy guarantee does not cover them.")
        return sentences


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
