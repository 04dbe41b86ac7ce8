"""Covariate columns: what each may hold, and how it is coded for regression."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, listing
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import residual, span_of

TYPES = ("numeric", "categorical")
# A contrast must keep this share of its variance once the class and the earlier covariates are known.
LEAST_OWN = 0.05
# The ridge penalty of the regression that fills gaps, in people: it steadies a small cohort, and hardly biases it.
GAP_PENALTY = 1.0
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?")


@dataclass(frozen=True)
class Source:
    """What a column's sidecar or Python type says of it, to be handed back with synthetic values.

    Parameters
    ----------
    levels, descriptions : tuple of str
        The declared levels in their order, each with its description or "".
    units : str
    dtype : str
        The name of its NumPy or pandas type, or "" for a column of a file.
    scalar : {"", "bool", "int", "float", "str"}
        The type of its values.
    ordered : bool
        Whether a pandas categorical is ordered.
    in_frame : bool
        Whether it came in a data frame.
    """

    levels: tuple[str, ...] = stored("levels", "declared", default=())
    descriptions: tuple[str, ...] = stored("descriptions", "declared", default=())
    units: str = stored("units", default="")
    dtype: str = stored("dtype", default="")
    scalar: str = stored("scalar", default="")
    ordered: bool = stored("ordered", default=False)
    in_frame: bool = stored("in_frame", default=False)

    @property
    def described(self) -> dict[float | str, str]:
        """The description of each declared level, by its `meaning`."""
        return dict(zip(map(meaning, self.levels), self.descriptions, strict=True))


@dataclass(frozen=True)
class Column:
    """A covariate. It is categorical if it has `levels`.

    Parameters
    ----------
    name : str
    levels : tuple of str
    low, high : float
        A number's range, rounded outwards.
    decimals, step, origin : int
        Numbers are `origin` plus a multiple of `step`, both in units of the last decimal.
    skipped : int
        Unless 0, no multiple of this many units is drawn.
    scale : tuple of float
        The only values of a short scale, such as 0, 0.5, 1, 2 and 3.
    absent : tuple of str
        The classes that do not have this covariate.
    n_missing : int
        How many real scans of the other classes have no usable value.
    """

    name: str = stored("name")
    levels: tuple[str, ...] = stored("levels", "named", default=())
    low: float = stored("low", default=0.0)
    high: float = stored("high", default=0.0)
    decimals: int = stored("decimals", default=0)
    step: int = stored("step", default=1)
    origin: int = stored("origin", default=0)
    skipped: int = stored("skipped", default=0)
    scale: tuple[float, ...] = stored("scale", "points", default=())
    absent: tuple[str, ...] = stored("absent", "lacking", default=())
    n_missing: int = stored("n_missing", default=0)
    source: Source = stored("source", default=Source())
    # A range is about four SDs, so a number that is coded to span this has an SD near one.
    coded_range: float = stored("coded_range", default=4)

    @property
    def n_regressors(self) -> int:
        return len(self.levels) - 1 if self.levels else 1

    @property
    def spacing(self) -> float:
        """The distance from one possible number to the next."""
        return self.step / 10**self.decimals

    def gaps(self) -> Iterator[str]:
        """Sentences on what the real cohort lacked, which name no person and no value."""
        if self.n_missing:
            yield f"{self.name} was treated as missing for {self.n_missing} of the real scans, which were kept."
        if self.absent:
            yield f"Class {listing(self.absent)} has no {self.name}, so its synthetic subjects have n/a."

    def parse(self, cells: Sequence[str], places: Sequence[str], classes: Sequence[str] = ()) -> Array:
        """A design's numbers, or the positions of its levels. `places` say where each cell is, for messages.

        A cell may be empty, which gives NaN, only where its row's class is `absent`.
        """
        excused = np.isin(classes, self.absent) if self.absent else np.zeros(len(cells), bool)
        if empty := [place for cell, place, free in zip(cells, places, excused, strict=True) if not (cell or free)]:
            raise DataError(f"{self.name} is missing for {listing(empty, 5)}. Fill it in, or leave out those rows.")
        if self.levels:
            positions = {meaning(level): position for position, level in enumerate(self.levels)}
            for cell, place in zip(cells, places, strict=True):
                if cell and meaning(cell) not in positions:
                    raise DataError(f"{place}: {self.name} has no level {cell!r}. Use {listing(self.levels, 30)}.")
            return np.array([positions.get(meaning(cell), np.nan) for cell in cells], float)
        values = numbers_in(self.name, plain_numbers(cells), places)
        for value, place in zip(values, places, strict=True):
            if value < self.low or value > self.high:
                raise DataError(
                    f"{place}: {self.name} is {written(value)}, outside the fitted range. "
                    f"Use {written(self.low)} to {written(self.high)}."
                )
        return values

    def nearest(self, value: float) -> float:
        """The closest number that the column can hold."""
        if self.scale:
            return min(self.scale, key=lambda point: abs(point - value))
        unit = 10**self.decimals
        lowest = -((self.origin - round(self.low * unit)) // self.step) + bool(self.skipped)
        highest = (round(self.high * unit) - self.origin) // self.step - bool(self.skipped)
        exact = (value * unit - self.origin) / self.step
        steps = min(max(round(exact), lowest), highest)
        if self.skipped and steps % self.skipped == 0:
            steps += 1 if (exact > steps or steps == lowest) and steps < highest else -1
        return (self.origin + steps * self.step) / unit

    def shown(self, values: Array) -> Array:
        """Numbers with NaN for a gap, or levels with None."""
        if not self.levels:
            return values
        gaps = np.isnan(values)
        levels = np.array(self.levels)[np.where(gaps, 0, values).astype(int)]
        return np.where(gaps, np.array(None), levels) if gaps.any() else levels

    def coded(self, values: Array) -> Array:
        """(rows, regressors): the number on a scale of about one, or an indicator of each level but the first."""
        if self.levels:
            return np.where(np.isnan(values)[:, None], np.nan, values[:, None] == np.arange(1, len(self.levels)))
        return ((values - (self.low + self.high) / 2) * self.coded_range / (self.high - self.low))[:, None]


@dataclass(frozen=True, eq=False)
class CovariateTable:
    """`values` is (scans, columns): numbers or the positions of levels, with NaN for a gap."""

    columns: tuple[Column, ...]
    values: Array

    def subset(self, rows: Array) -> "CovariateTable":
        return CovariateTable(self.columns, self.values[rows])

    def coded(self) -> list[Array]:
        return [column.coded(values) for column, values in zip(self.columns, self.values.T, strict=True)]

    def shown(self) -> dict[str, Array]:
        return {column.name: column.shown(values) for column, values in zip(self.columns, self.values.T, strict=True)}

    def filled(self, indicators: Array) -> list[Array]:
        """`coded`, with each gap as expected from the (scans, classes) `indicators` and the other covariates.

        A regression on expected values keeps its slopes, which one on a constant would not where covariates
        correlate. In a class that has no value at all, the regressors are 0.
        """
        means, departures = [], []
        for block in self.coded():
            having = indicators * ~np.isnan(block[:, :1])
            means.append(indicators @ (having.T @ np.nan_to_num(block) / np.maximum(having.sum(0), 1)[:, None]))
            departures.append(np.nan_to_num(block - means[-1]))
        blocks = self.coded()
        for number, gaps in enumerate(np.isnan(self.values).T):
            others = np.hstack([np.zeros((len(gaps), 1)), *departures[:number], *departures[number + 1 :]])
            seen, penalty = others[~gaps], GAP_PENALTY * np.eye(others.shape[1])
            slopes = np.linalg.solve(seen.T @ seen + penalty, seen.T @ departures[number][~gaps])
            measured = indicators @ indicators[~gaps].any(0)
            blocks[number][gaps] = (means[number] + measured[:, None] * others @ slopes)[gaps]
        return blocks


def own_contrasts(blocks: Sequence[Array], indicators: Array) -> list[Array]:
    """For each block, the (regressors, contrasts) combinations that the class and the earlier blocks do not explain.

    A level that only one class has, or a scanner that only one site has, leaves fewer contrasts than regressors.
    """
    known, contrasts = indicators, []
    for block in blocks:
        centred = block - block.mean(0)
        span = span_of(centred)
        _, kept, directions = np.linalg.svd(residual(span, span_of(known)), full_matrices=False)
        own = directions[kept**2 >= LEAST_OWN].T
        whole = own.shape[1] == block.shape[1]
        contrasts.append(np.eye(block.shape[1]) if whole else np.linalg.lstsq(centred, span @ own, rcond=None)[0])
        known = np.hstack([known, block @ contrasts[-1]])
    return contrasts


def split_type(name: str) -> tuple[str, str]:
    """`site:categorical` as its name and type; the type is "" if none is given."""
    bare, _, declared = name.rpartition(":")
    return (bare, declared) if bare and declared in TYPES else (name, "")


def written(value: float | str | None) -> str:
    """A level, a number in full with no needless zero, or n/a."""
    if isinstance(value, str):
        return value
    return "n/a" if value is None or np.isnan(value) else np.format_float_positional(value, trim="-")


def meaning(cell: str) -> float | str:
    """The code 1 is the code 1.0, whichever way a program wrote it."""
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else cell


def plain_numbers(cells: Sequence[str]) -> list[str]:
    """With a plain minus sign, and without a separator of thousands that some cell shows to be one."""
    cells = [re.sub(r"^[\u2212\u2013](?=[\d.,]+$)", "-", cell) for cell in cells]
    for separator in " '\u2019,.":
        grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}([{separator}]\d{{3}})+((?![{separator}])[.,]\d+)?")
        if any(grouped.fullmatch(cell) and not _NUMBER.fullmatch(cell) for cell in cells):
            return [cell.replace(separator, "") if grouped.fullmatch(cell) else cell for cell in cells]
    return cells


def numbers_in(name: str, cells: Sequence[str], places: Sequence[str], remedy: str = "") -> Array:
    """The cells as numbers, with NaN for an empty one."""
    for cell, place in zip(cells, places, strict=True):
        if cell and not _NUMBER.fullmatch(cell):
            raise DataError(f"{place}: {name} is {cell!r}, not a number. Write a plain number{remedy}.")
    # A decimal comma is taken as such, unless it could just as well separate thousands.
    commas = [(cell, place) for cell, place in zip(cells, places, strict=True) if "," in cell]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell, _ in commas):
        raise DataError(f"{commas[0][1]}: the comma in {name} {commas[0][0]!r} is ambiguous. Use a decimal point only.")
    # So is a point, unless the column reads like 950 and 1.200.
    points = [(cell, place) for cell, place in zip(cells, places, strict=True) if "." in cell]
    hundreds = {cell for cell in cells if re.fullmatch(r"[1-8]\d\d", cell)}
    if points and len(hundreds) > 1 and all(re.fullmatch(r"[1-9]\.\d{3}", cell) for cell, _ in points):
        raise DataError(f"{points[0][1]}: the point in {name} {points[0][0]!r} may separate thousands. Remove it.")
    return np.array([meaning(cell) if cell else np.nan for cell in cells])
