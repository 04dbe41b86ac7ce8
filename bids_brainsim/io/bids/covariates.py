"""Covariates of the real scans, and the design table of subjects to generate."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.io.bids.classes import CLASS_COLUMNS, refuse_lookalikes
from bids_brainsim.io.bids.finding import Scan
from bids_brainsim.io.bids.records import IMAGE, SESSION, SUBJECT, TIME
from bids_brainsim.io.tables.reading import blanked, column_key, read_table
from bids_brainsim.io.tables.sidecars import declarations
from bids_brainsim.models.covariates.columns import Column, CovariateTable, split_type
from bids_brainsim.models.covariates.inference import covariate_table


def covariate_keys(
    wanted: Sequence[str], columns: Mapping[str, str], class_key: str | None, source: object
) -> dict[str, str]:
    """For each covariate's key, its name as the table writes it, with any type that the user gave."""
    usable = {key: name for key, name in columns.items() if key not in (SUBJECT, SESSION, IMAGE, TIME, class_key)}
    keys = {}
    for name, declared in map(split_type, wanted):
        if (key := column_key(name)) not in usable:
            choices = listing(usable.values(), 40) or "none"
            raise UsageError(f"{name!r} cannot be a covariate. The other columns of {source} are: {choices}.")
        keys[key] = f"{usable[key]}:{declared}" if declared else usable[key]
    return keys


def covariates_of(
    scans: Sequence[Scan], keys: Mapping[str, str], source: object, tables: Sequence[Path]
) -> CovariateTable:
    """The scans' covariates, read as the sidecars of the `tables` declare them."""
    declared = declarations(tables, {scan.subject for scan in scans})
    sources = {name: declared[key] for key, name in keys.items() if key in declared}
    cells = {name: blanked([scan.cells[key] for scan in scans]) for key, name in keys.items()}
    try:
        for name, own in cells.items():
            refuse_lookalikes(sorted({cell for cell in own if cell[:1].isalpha()}), name)
        return covariate_table(
            cells, [scan.label for scan in scans], [f"sub-{scan.subject}" for scan in scans], sources
        )
    except DataError as error:
        raise DataError(f"{source}: {error}") from None


def design_cells(
    path: Path, class_column: str, classes: Sequence[str], columns: Sequence[Column]
) -> tuple[dict[str, list[str]], list[str]]:
    """A design table's text, under the model's names for its columns; and where each row is."""
    known = {column_key(name): name for name in (class_column, *(column.name for column in columns))}
    known_ids = {key: key for key in (SUBJECT, SESSION, TIME)}
    table = read_table(path, list(dict.fromkeys([*known, *CLASS_COLUMNS])))
    levels = {column_key(column.name): column.levels for column in columns}
    cells = {
        (known_ids | known).get(key, name): blanked([row.cells[key] for row in table.rows], levels.get(key, classes))
        for key, name in table.columns.items()
    }
    return cells, [str(row) for row in table.rows]
