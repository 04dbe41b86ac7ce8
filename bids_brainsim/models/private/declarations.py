"""The private model's covariates, whose ranges and levels the user declares, so that none is read off the data."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np

from bids_brainsim.errors import DataError, UsageError
from bids_brainsim.models.covariates.columns import Column, CovariateTable, meaning
from bids_brainsim.progress import log

_RANGE = re.compile(r"([-+]?\d{1,12}(?:\.\d{1,9})?):([-+]?\d{1,12}(?:\.\d{1,9})?)")
# A range gets more decimals than were typed if it would have fewer values than this.
FEWEST_VALUES = 10
# Each regressor takes its own part of the budget, so more would get nothing but noise.
MOST_REGRESSORS = 8


def declared_column(text: str) -> Column:
    """From `age=50:90` or `sex=F,M`."""
    name, _, values = text.partition("=")
    levels = tuple(level.strip() for level in values.split(","))
    if (ends := _RANGE.fullmatch(values)) and (width := float(ends[2]) - float(ends[1])) > 0:
        typed = max(-int(Decimal(end).as_tuple().exponent) for end in ends.groups())
        decimals = max(typed, int(np.ceil(np.log10(FEWEST_VALUES / width) - 1e-9)))
        return Column(name, low=float(ends[1]), high=float(ends[2]), decimals=decimals)
    if not all(levels) or not 1 < len(set(map(meaning, levels))) == len(levels):
        raise UsageError(
            f"With --epsilon, declare each covariate's range or levels, as in age=50:90 or sex=F,M, not {text!r}. "
            "They are published, so take them from the study's protocol and not from its data."
        )
    return Column(name, levels)


def declared_table(cells: Mapping[str, Sequence[str]], warn: bool) -> CovariateTable:
    """`cells` are by declaration. Each is read by itself, and one that its declaration does not cover is missing."""
    columns = list(map(declared_column, cells))
    if (n_regressors := sum(column.n_regressors for column in columns)) > MOST_REGRESSORS:
        raise UsageError(
            f"--epsilon covers {MOST_REGRESSORS} numbers and further levels in all, not {n_regressors}. Use fewer."
        )
    values = np.array([[_value(one, cell) for cell in own] for one, own in zip(columns, cells.values(), strict=True)]).T
    for column, n_missing in zip(columns, np.isnan(values).sum(0), strict=True):
        if n_missing == len(values):
            raise DataError(f"No scan has a value of {column.name} among those declared. Correct --covariates.")
        if n_missing and warn:
            log.warning("Scans whose %s is missing or not as declared, which are kept: %d.", column.name, n_missing)
    return CovariateTable(tuple(columns), values)


def _value(column: Column, cell: str) -> float:
    value, positions = meaning(cell), {meaning(level): number for number, level in enumerate(column.levels)}
    if column.levels:
        return positions.get(value, np.nan)
    return value if isinstance(value, float) and column.low <= value <= column.high else np.nan
