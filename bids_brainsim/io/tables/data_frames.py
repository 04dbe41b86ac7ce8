"""Data frames and dicts of columns: to text, and back to the types that they had."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.tables.reading import blanked, clean
from bids_brainsim.models.covariates.columns import Column, CovariateTable, Source, meaning, written

_SCALARS = {"b": "bool", "i": "int", "u": "int", "f": "float"}


def text_columns(table: Any, what: str) -> tuple[dict[str, list[str]], list[str]]:
    """A data frame or a dict of columns as text, with "" for a missing value; and a name for each row."""
    columns = {str(name): np.asarray(values) for name, values in table.items()} if hasattr(table, "items") else {}
    shapes = {values.shape for values in columns.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        raise DataError(f"Give the {what} as a data frame, or as a dict of columns of one length.")
    cells = {name: [_text(value) for value in own] for name, own in columns.items()}
    return cells, [f"row {row}" for row in range(shape[0])]


def is_gap(value: object) -> bool:
    """Whether it is Python's, NumPy's or pandas' missing value."""
    return value is None or str(value) in ("nan", "<NA>", "NaT")


def _text(value: object) -> str:
    return "" if is_gap(value) else clean(str(value))


def covariate_cells(table: Any) -> tuple[dict[str, list[str]], list[str], dict[str, Source]]:
    """As `text_columns`, with every spelling of missing as "", and with each column's type."""
    cells, places = text_columns(table, "covariates")
    sources = {str(name): _source(values, hasattr(table, "columns")) for name, values in table.items()}
    return {name: blanked(own) for name, own in cells.items()}, places, sources


def _source(values: Any, in_frame: bool) -> Source:
    dtype = values.dtype if hasattr(values, "dtype") else np.asarray(values).dtype
    categories = list(getattr(dtype, "categories", ()))
    stated = categories or [value for value in values if _text(value)]
    scalar = _SCALARS.get(np.array(stated).dtype.kind, "str")
    # NumPy's text types have a width, which is no part of their meaning.
    name = "" if isinstance(dtype, np.dtype) and dtype.kind in "SU" else str(dtype)
    levels, ordered = tuple(clean(str(one)) for one in categories), bool(getattr(dtype, "ordered", False))
    return Source(levels, ("",) * len(levels), "", name, scalar, ordered, in_frame)


def real_columns(table: CovariateTable) -> dict[str, Any]:
    """The covariates of a dataset. Numbers that its sidecar declares to be levels come as a pandas categorical."""
    shown: dict[str, Any] = table.shown()
    for column in table.columns:
        if column.source.levels and any(isinstance(meaning(level), float) for level in column.levels):
            import pandas as pd

            shown[column.name] = pd.Categorical(shown[column.name], column.levels)
    return shown


def typed_columns(columns: Sequence[Column], shown: dict[str, Array]) -> Any:
    """Covariates in the types that they came in: a data frame, a dict, or None if there are none."""
    typed = {column.name: _typed(column.source, shown[column.name]) for column in columns}
    if not any(column.source.in_frame for column in columns):
        return {name: _as_array(*own) for name, own in typed.items()} or None
    import pandas as pd

    return pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, (values, dtype) in typed.items()})


def _as_array(values: list[Any], dtype: Any) -> Any:
    if dtype is None or isinstance(dtype, np.dtype):
        return np.array(values, dtype)
    import pandas as pd

    return pd.array(values, dtype)


def _typed(source: Source, shown: Array) -> tuple[list[Any], Any]:
    """The values as Python's, and their dtype, or None to have it inferred."""
    if not source.dtype:
        return shown.tolist(), None
    import pandas as pd

    values = [None if pd.isna(value) else _scalar(value, source.scalar) for value in shown.tolist()]
    if source.dtype == "category":
        categories = [_scalar(level, source.scalar) for level in source.levels]
        return values, pd.CategoricalDtype(categories, source.ordered) if categories else "category"
    dtype = pd.api.types.pandas_dtype(source.dtype)
    if source.scalar == "int" and any(isinstance(value, float) for value in values):
        # A design may give a fraction.
        return values, np.dtype(float)
    if None in values and isinstance(dtype, np.dtype) and dtype.kind in "iub":
        return values, "boolean" if dtype.kind == "b" else "Int64"
    return values, dtype


def _scalar(value: float | str, scalar: str) -> Any:
    if scalar == "bool":
        return value in ("True", 1)
    if scalar == "str":
        return written(value)
    number = meaning(value) if isinstance(value, str) else value
    return int(number) if scalar == "int" and float(number).is_integer() else number
