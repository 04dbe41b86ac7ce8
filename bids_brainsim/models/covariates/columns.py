"""Covariate columns: telling numbers from categories, checking cells, and coding them for regression."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import residual, span_of

TYPES = ("numeric", "categorical")
# Up to this many different numbers, each shared by several people, are codes for categories.
MOST_CODES = 4
MOST_DECIMALS = 8
# A covariate must keep this share of its variance once the class and the other covariates are known.
LEAST_OWN = 0.05
_CODED_NAMES = re.compile(r"(?i)(site|cent(er|re)|scanner|sex|gender)([ _-]?(id|code))?")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?")


@dataclass(frozen=True)
class Column:
    """Categorical if it has `levels`. Otherwise its range is rounded outwards, and real values have `decimals`."""

    name: str = stored("name")
    levels: tuple[str, ...] = stored("levels", "named", default=())
    low: float = stored("low", default=0.0)
    high: float = stored("high", default=0.0)
    decimals: int = stored("decimals", default=0)
    # A range is about four SDs, so a number that is coded to span this has an SD near one.
    coded_range: float = stored("coded_range", default=4)

    @property
    def n_regressors(self) -> int:
        return len(self.levels) - 1 if self.levels else 1

    def parse(self, cells: Sequence[str], places: Sequence[str]) -> Array:
        """Numbers, or the positions of levels. `places` say where each cell is, for messages."""
        _require_filled(self.name, cells, places)
        if self.levels:
            positions = {_meaning(level): position for position, level in enumerate(self.levels)}
            for cell, place in zip(cells, places, strict=True):
                if _meaning(cell) not in positions:
                    raise DataError(f"{place}: {self.name} has no level {cell!r}. Use {listing(self.levels, 30)}.")
            return np.array([positions[_meaning(cell)] for cell in cells], float)
        values = _numbers(self.name, cells, places)
        for value, place in zip(values, places, strict=True):
            if not self.low <= value <= self.high:
                raise DataError(
                    f"{place}: {self.name} is {written(value)}, outside the fitted range. "
                    f"Use {written(self.low)} to {written(self.high)}."
                )
        return values

    def shown(self, values: Array) -> Array:
        return np.array(self.levels)[values.astype(int)] if self.levels else values

    def coded(self, values: Array) -> Array:
        """(rows, regressors): the number on a scale of about one, or an indicator of each level but the first."""
        if self.levels:
            return np.eye(len(self.levels))[values.astype(int), 1:]
        return ((values - (self.low + self.high) / 2) * self.coded_range / (self.high - self.low))[:, None]


@dataclass(frozen=True, eq=False)
class CovariateTable:
    """`values` is (scans, columns), as `Column.parse` gives them."""

    columns: tuple[Column, ...]
    values: Array

    @classmethod
    def of(cls, cells: Mapping[str, Sequence[str]], labels: Sequence[str], people: Sequence[str]) -> "CovariateTable":
        """From text, with "" for a missing cell. A name may end in `:numeric` or `:categorical`."""
        if len({split_type(name)[0] for name in cells}) < len(cells):
            raise UsageError(f"A covariate is given twice: {listing(cells, 30)}. Give each once.")
        columns = tuple(_column(name, own, people) for name, own in cells.items())
        parsed = [column.parse(own, people) for column, own in zip(columns, cells.values(), strict=True)]
        table = cls(columns, np.column_stack(parsed))
        table._refuse_confounding(np.unique(labels, return_inverse=True)[1])
        return table

    def subset(self, rows: Array) -> "CovariateTable":
        return CovariateTable(self.columns, self.values[rows])

    def coded(self) -> list[Array]:
        return [column.coded(values) for column, values in zip(self.columns, self.values.T, strict=True)]

    def shown(self) -> dict[str, Array]:
        return {column.name: column.shown(values) for column, values in zip(self.columns, self.values.T, strict=True)}

    def _refuse_confounding(self, labels: Array) -> None:
        classes, blocks = np.eye(labels.max() + 1)[labels], self.coded()
        for number, (column, block) in enumerate(zip(self.columns, blocks, strict=True)):
            own, earlier = span_of(block - block.mean(0)), listing(one.name for one in self.columns[:number])
            for others, what in (([], "the class"), (blocks[:number], f"the class and {earlier} together")):
                if np.linalg.svd(residual(own, span_of(np.hstack([classes, *others]))))[1].min() ** 2 < LEAST_OWN:
                    raise DataError(
                        f"The covariate {column.name} is confounded with {what}: their effects cannot be told apart. "
                        "Leave it out of --covariates."
                    )


def split_type(name: str) -> tuple[str, str]:
    """`site:categorical` as its name and type; the type is "" if none is given."""
    bare, _, declared = name.rpartition(":")
    return (bare, declared) if bare and declared in TYPES else (name, "")


def written(value: float | str) -> str:
    """A level, or a number in full with no needless zero."""
    return value if isinstance(value, str) else np.format_float_positional(value, trim="-")


def _meaning(cell: str) -> float | str:
    """The code 1 is the code 1.0, whichever way a program wrote it."""
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else cell


def _column(typed_name: str, cells: Sequence[str], people: Sequence[str]) -> Column:
    name, declared = split_type(typed_name)
    _require_filled(name, cells, people)
    spelling = {_meaning(cell): cell for cell in sorted(set(cells), key=lambda cell: (-len(cell), cell))}
    people_at = Counter(level for level, _ in {(spelling[_meaning(c)], p) for c, p in zip(cells, people, strict=True)})
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    codes = len(people_at) <= 2 or (len(people_at) <= MOST_CODES and min(people_at.values()) >= FEWEST_PEOPLE)
    numeric = declared == "numeric" or not (
        declared or codes or 2 * numbers <= len(cells) or _CODED_NAMES.fullmatch(name)
    )
    if len(people_at) < 2:
        raise UsageError(f"The covariate {name} is the same for everyone. Leave it out of --covariates.")
    if numeric:
        values = _numbers(name, cells, people, f", or use {name}:categorical")
        # Round steps of a tenth of the range or more, so that the ends are not the most unusual people's own values.
        tenth = np.ptp(values) / 10
        step = next(one for one in np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(tenth)) if one >= tenth)
        low, high = (
            float(f"{edge * step:.12g}") for edge in (np.floor(values.min() / step), np.ceil(values.max() / step))
        )
        exact = (places for places in range(MOST_DECIMALS + 1) if (values.round(places) == values).all())
        decimals = next(exact, max(3 - int(np.log10(step)), 0))
        return Column(name, (), min(low, float(values.min())), max(high, float(values.max())), decimals)
    if rare := sorted(level for level, count in people_at.items() if count < FEWEST_PEOPLE):
        raise DataError(
            f"Fewer than {FEWEST_PEOPLE} people have {name} {listing(map(repr, rare))}, which would give them away. "
            "Correct the spelling, merge rare levels, write plain numbers, or leave the covariate out."
        )
    return Column(name, tuple(sorted(people_at)))


def _require_filled(name: str, cells: Sequence[str], places: Sequence[str]) -> None:
    if empty := [place for cell, place in zip(cells, places, strict=True) if not cell]:
        raise DataError(
            f"{name} is missing for {listing(empty, 5)}. Fill it in, or leave out those rows or the covariate."
        )


def _numbers(name: str, cells: Sequence[str], places: Sequence[str], remedy: str = "") -> Array:
    for cell, place in zip(cells, places, strict=True):
        if not _NUMBER.fullmatch(cell):
            raise DataError(f"{place}: {name} is {cell!r}, not a number. Write a plain number{remedy}.")
    # A decimal comma is taken as such, unless it could just as well separate thousands.
    commas = [(cell, place) for cell, place in zip(cells, places, strict=True) if "," in cell]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell, _ in commas):
        raise DataError(f"{commas[0][1]}: the comma in {name} {commas[0][0]!r} is ambiguous. Use a decimal point only.")
    return np.array([_meaning(cell) for cell in cells])
