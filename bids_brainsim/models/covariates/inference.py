"""From cells of text to covariates: their types, gaps, steps and ranges."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress, islice
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.models.covariates import screening
from bids_brainsim.models.covariates.columns import (
    Column,
    CovariateTable,
    Source,
    meaning,
    numbers_in,
    own_contrasts,
    plain_numbers,
    split_type,
)
from bids_brainsim.models.covariates.top_coding import top_coded
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.progress import log

# Up to this many different numbers, each shared by several people, are codes for categories.
MOST_CODES = 4
# Rare levels become gaps, unless they hold more than this share of the values.
MOST_RARE = 0.25
_CODED_NAMES = re.compile(r"(?i)(site|cent(er|re)|scanner|sex|gender)([ _-]?(id|code))?")
_UNKNOWN = re.compile(
    r"(?i)(unk(nown)?|missing|n/?[adk]|refused|declined|don.?t know|"
    r"not (known|done|available|applicable|assessed|collected|recorded|reported))( ?(/|or|,|\().*| data| value)?"
)
# 89+, >1700 or <8: a value at the limit of what is recorded.
_CENSORED = re.compile(r"(?:[<>]=?|[≤≥]) ?([\d.,]+)|([\d.,]+) ?\+")


def covariate_table(
    cells: Mapping[str, Sequence[str]],
    labels: Sequence[str],
    people: Sequence[str],
    sources: Mapping[str, Source] | None = None,
) -> CovariateTable:
    """Read the covariates of real scans. Whatever is treated as missing is logged, with its person.

    Parameters
    ----------
    cells : dict of lists of str
        Each column's text, with "" for a gap. A name may end in `:numeric` or `:categorical`.
    labels, people : list of str
        The class and the person of each scan.
    sources : dict, optional
        What is declared of each column, under the same names.
    """
    if len({split_type(name)[0] for name in cells}) < len(cells):
        raise UsageError(f"A covariate is given twice: {listing(cells, 30)}. Give each once.")
    read = [
        _ColumnReader(name, own, labels, people, (sources or {}).get(name, Source())).read()
        for name, own in cells.items()
    ]
    table = CovariateTable(tuple(column for column, _ in read), np.column_stack([values for _, values in read]))
    _refuse_confounding(table, np.array(labels)[:, None] == np.unique(labels))
    return table


def require_learnable(table: CovariateTable, labels: Sequence[Any], people: Sequence[Any], tracer: str = "") -> None:
    """Check some rows of a table: those of one tracer, or those that screening left."""
    for column, values in zip(table.columns, table.values.T, strict=True):
        for number, level in enumerate(column.levels):
            if len(set(compress(people, values == number))) < FEWEST_PEOPLE:
                who, remedy = (
                    (f"with {tracer}", "Merge levels") if tracer else ("who remain", "Mend the scans named above")
                )
                raise DataError(
                    f"Of the people {who}, fewer than {FEWEST_PEOPLE} have {column.name} {level!r}, which would give "
                    f"them away. {remedy}, or leave the covariate out."
                )
    if tracer:
        _refuse_confounding(table, np.array(labels)[:, None] == np.unique(labels), f" in the {tracer} scans")


def _refuse_confounding(table: CovariateTable, classes: Array, where: str = "") -> None:
    """Categories may be nested, as scanners are in sites: the earlier column then carries their effect."""
    blocks = table.filled(indicators := classes.astype(float))
    for number, (column, own) in enumerate(zip(table.columns, own_contrasts(blocks, indicators), strict=True)):
        by_class = not own_contrasts([blocks[number]], indicators)[0].size
        if by_class or not (own.size or column.levels):
            earlier = listing(one.name for one in table.columns[:number])
            what = "the class" if by_class else f"the class and {earlier} together"
            raise DataError(
                f"The covariate {column.name} is confounded with {what}{where}: their effects cannot be told apart. "
                "Leave it out of --covariates."
            )


class _ColumnReader:
    """Empties the cells of one column that hold no usable value, and describes the rest."""

    def __init__(
        self, typed_name: str, cells: Sequence[str], labels: Sequence[str], people: Sequence[str], source: Source
    ) -> None:
        self.name, self.declared = split_type(typed_name)
        self.cells, self.labels, self.people = (
            np.array(plain_numbers(cells), object),
            np.array(labels),
            np.array(people),
        )
        self.source, self.reasons = source, np.full(len(cells), "no value", object)

    def read(self) -> tuple[Column, Array]:
        self._drop_unknown_words()
        self._drop_codes()
        categorical = self._is_categorical()
        if categorical:
            self._drop_rare_levels()
        else:
            self._drop([bool(_UNKNOWN.fullmatch(cell)) for cell in self.cells], "unknown")
            self._uncensor()
            self._require_variety()
            self._drop(screening.extremes(self._numbers(), self.labels, self.people), "far from all others")
        absent = self._drop_thin_classes()
        if categorical:
            self._drop_rare_levels()
        self._require_variety()
        gaps = (self.cells == "") & ~np.isin(self.labels, absent)
        column, values = self._categories() if categorical else self._measurements()
        if told := [
            f"{person} ({reason})"
            for person, reason, gap in zip(self.people, self.reasons, gaps, strict=True)
            if gap or reason != "no value"
        ]:
            log.warning(
                "%s is treated as missing for %s. Their scans are kept.", self.name, listing(dict.fromkeys(told), 20)
            )
        return replace(column, absent=absent, n_missing=int(gaps.sum())), values

    def _drop(self, rows: Sequence[bool] | Array, reason: str) -> None:
        for row in np.flatnonzero(rows):
            if self.cells[row]:
                self.cells[row], self.reasons[row] = "", f"{self.cells[row]}: {reason}"

    def _people_at(self) -> Counter[float | str]:
        pairs = {(meaning(cell), person) for cell, person in zip(self.cells, self.people, strict=True) if cell}
        return Counter(value for value, _ in pairs)

    def _count(self, rows: Sequence[bool] | Array) -> int:
        return len(set(self.people[rows]))

    def _numbers(self) -> Array:
        return numbers_in(self.name, list(self.cells), list(self.people), f", or use {self.name}:categorical")

    def _drop_unknown_words(self) -> None:
        """Codes that the sidecar explains as unknown. The word itself stays a level if several people have it."""
        described, people_at = self.source.described, self._people_at()
        coded = {one for one, text in described.items() if isinstance(one, float) and _UNKNOWN.fullmatch(text)}
        words = {one for one, count in people_at.items() if count < FEWEST_PEOPLE and _UNKNOWN.fullmatch(str(one))}
        self._drop([meaning(cell) in coded | words for cell in self.cells], "unknown")

    def _drop_codes(self) -> None:
        meanings = [meaning(cell) for cell in self.cells]
        # A value that a person has at every visit counts once.
        stated = [one for one, _ in dict.fromkeys(zip(meanings, self.people, strict=True)) if one != ""]
        numbers = np.array([one for one in stated if isinstance(one, float)])
        identifiers = bool(re.match("(?i)site|cent|scanner", self.name))
        if 2 * len(numbers) < len(stated):
            # Beside words, as beside a pair of small codes.
            numbers = np.append(numbers, [0, 1])
        clear, doubtful = screening.unknown_codes(self.name, numbers, identifiers)
        # A level that a sidecar describes is meant. Those of a pandas categorical are often just its values.
        meant = {one for one, text in self.source.described.items() if text}
        self._drop([one in clear and one not in meant for one in meanings], "a code for unknown")
        if not self.declared and (rows := [one in doubtful and one not in meant for one in meanings]) and any(rows):
            who = listing(dict.fromkeys(self.people[rows]), 5)
            raise DataError(
                f"{who}: {self.name} is {self.cells[rows][0]}, which may be a value or a "
                f"code for unknown. Write n/a if it is unknown, or else use {self.name}:numeric."
            )

    def _is_categorical(self) -> bool:
        if self.declared or self.source.dtype == "category":
            return self.declared != "numeric"
        stated = [cell for cell in self.cells if cell and not _UNKNOWN.fullmatch(cell)]
        # A sidecar may list only some values of a number, such as the ends of a scale.
        levels = sum(meaning(cell) in self.source.described for cell in stated)
        numbers = sum(isinstance(meaning(cell), float) or bool(_CENSORED.fullmatch(cell)) for cell in stated)
        sizes = self._people_at().values()
        codes = len(sizes) <= 2 or (len(sizes) <= MOST_CODES and min(sizes) >= FEWEST_PEOPLE)
        named = bool(_CODED_NAMES.fullmatch(self.name))
        return codes or named or levels >= (1 - MOST_RARE) * len(stated) or 2 * numbers <= len(stated)

    def _uncensor(self) -> None:
        limits = {row: found for row, cell in enumerate(self.cells) if (found := _CENSORED.fullmatch(cell))}
        for row, found in limits.items():
            self.cells[row] = found[1] or found[2]
        if limits:
            texts = sorted({found[0] for found in limits.values()})
            log.warning("In %s, values at a limit are read as that limit: %s.", self.name, listing(texts))

    def _drop_rare_levels(self) -> None:
        people_at = self._people_at()
        rare = [one for one, count in people_at.items() if count < FEWEST_PEOPLE]
        rows = [meaning(cell) in rare for cell in self.cells]
        if rare and (len(people_at) - len(rare) < 2 or self._count(rows) > MOST_RARE * self._count(self.cells != "")):
            names = listing(map(repr, sorted(set(self.cells[rows]))))
            raise DataError(
                f"Fewer than {FEWEST_PEOPLE} people have {self.name} {names}, which would give them away. "
                "Correct the spelling, merge rare levels, write plain numbers, or leave the covariate out."
            )
        self._drop(rows, f"a level of under {FEWEST_PEOPLE} people")

    def _drop_thin_classes(self) -> tuple[str, ...]:
        """A class in which hardly anyone has a value does not have the covariate."""
        having = Counter(label for label, _ in set(compress(zip(self.labels, self.people, strict=True), self.cells)))
        sizes = Counter(label for label, _ in set(zip(self.labels, self.people, strict=True)))
        absent = tuple(sorted(str(one) for one, size in sizes.items() if having[one] < min(FEWEST_PEOPLE, size)))
        self._drop(np.isin(self.labels, absent), f"under {FEWEST_PEOPLE} people of the class have a value")
        return absent

    def _require_variety(self) -> None:
        if len(people_at := self._people_at()) < 2:
            fault = "is the same for everyone" if people_at else "has too few values"
            raise UsageError(f"The covariate {self.name} {fault}. Leave it out of --covariates.")

    def _categories(self) -> tuple[Column, Array]:
        spelling = {meaning(cell): cell for cell in sorted(set(self.cells) - {""}, key=lambda one: (-len(one), one))}
        levels = tuple(sorted(spelling.values()))
        positions = {meaning(level): position for position, level in enumerate(levels)}
        # A level that was dropped is not named again, since it may be one person's.
        dropped = {meaning(reason.rpartition(": ")[0]) for reason in self.reasons} - positions.keys()
        kept = [meaning(level) not in dropped for level in self.source.levels]
        names, descriptions = (tuple(compress(one, kept)) for one in (self.source.levels, self.source.descriptions))
        column = Column(self.name, levels, source=replace(self.source, levels=names, descriptions=descriptions))
        return column, np.array([positions.get(meaning(cell), np.nan) for cell in self.cells], float)

    def _measurements(self) -> tuple[Column, Array]:
        """The column is described as models will see it, without the numbers that would give someone away."""
        values, people_at = self._numbers(), self._people_at()
        points = np.unique(values[~np.isnan(values)])
        counts = np.array([people_at[point] for point in points])
        # A short scale keeps its common points, and ends where enough people lie at a point or beyond it.
        lowest = (point for point in points if self._count(values <= point) >= FEWEST_PEOPLE)
        highest = (point for point in points[::-1] if self._count(values >= point) >= FEWEST_PEOPLE)
        shared = np.unique([*points[counts >= FEWEST_PEOPLE], *islice(lowest, 1), *islice(highest, 1)]).tolist()
        decimals, step, _ = screening.steps_of(points)
        is_scale = 2 <= len(shared) <= len(points) <= screening.MOST_POINTS and (
            counts.min() >= FEWEST_PEOPLE
            or (
                np.abs(points).max() <= screening.HIGHEST_POINT
                and np.ptp(points) * 10**decimals <= screening.HIGHEST_POINT * step
                and (counts == 1).sum() <= MOST_RARE * people_at.total()
            )
        )
        coded = np.array(shared) if is_scale else top_coded(values, self.labels, self.people)
        points = np.unique(coded[~np.isnan(coded)])
        decimals, step, origin = screening.steps_of(points)
        low, high = _rounded_range(points, 0 if is_scale else 2 * step / 10**decimals)
        scale = tuple(shared) if is_scale else ()
        source = replace(self.source, levels=(), descriptions=())
        return Column(self.name, (), low, high, decimals, step, origin, scale=scale, source=source), values


def _rounded_range(points: Array, finest: float) -> tuple[float, float]:
    """Round steps of a tenth of the range or more, so that the ends are not the most unusual people's own values."""
    least = max(np.ptp(points) / 10, finest)
    step = next(one for one in np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(least)) if one >= least)
    low, high = (float(f"{edge * step:.12g}") for edge in (np.floor(points[0] / step), np.ceil(points[-1] / step)))
    return min(low, float(points[0])), max(high, float(points[-1]))
