"""Tables as spreadsheets, R and text editors save them. Every cell stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import webencodings

from bids_brainsim.errors import DataError
from bids_brainsim.files import read_small_file

DELIMITERS = "\t,; "
MOST_TITLE_LINES = 50
# "None" is not among these: it is a common name for a class.
MISSING = {"", "n/a", "na", "n.a.", "n.a", "nan", "<na>", "#n/a", "#na", "null", "missing", ".", "-", "--", "?"}
_ALIASES = {
    **dict.fromkeys(("participant", "participantid", "subject", "subject_id", "subjectid"), "participant_id"),
    **dict.fromkeys(("session", "sessionid"), "session_id"),
}


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"


@dataclass(frozen=True)
class Table:
    """`columns` maps each column's key, which is also its key in a row's cells, to its name as written."""

    path: Path
    columns: dict[str, str]
    rows: list[Row]


def clean(text: str) -> str:
    """Without stray or invisible spaces, and with one spelling for each accented letter."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", text)).split())


def column_key(name: str) -> str:
    return re.sub("[ -]", "_", clean(name).casefold())


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def read_table(path: Path, required: Collection[str]) -> Table:
    """Read from the first line that names one of the `required` columns."""
    try:
        text = webencodings.decode(read_small_file(path), "utf-8", errors="strict")[0]
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8 CSV or TSV (in Excel, 'CSV UTF-8').") from None
    lines = list(io.StringIO(text, newline=None))
    start, delimiter = _find_header(path, lines, required)
    records = _records(path, lines, start, delimiter)
    _, names = next(records)
    keys = _keys(names)
    if repeated := [name for name, key in zip(names, keys, strict=True) if key and keys.count(key) > 1]:
        raise DataError(f"{path} has the column {repeated[0]!r} more than once. Rename or remove one.")
    body = [(line, cells) for line, cells in records if any(cells) and cells != names]
    # R's write.table puts a row name before every row, and nothing above it.
    if body and all(len(cells) == len(names) + 1 and cells[0].isdigit() for _, cells in body):
        body = [(line, cells[1:]) for line, cells in body]
    rows = [_row(path, line, keys, cells) for line, cells in body]
    return Table(path, {key: name for key, name in zip(keys, names, strict=True) if key}, rows)


def _keys(names: list[str]) -> list[str]:
    keys = [column_key(name) for name in names]
    for position, key in enumerate(keys):
        if key in _ALIASES and _ALIASES[key] not in keys:
            keys[position] = _ALIASES[key]
    return keys


def _find_header(path: Path, lines: list[str], required: Collection[str]) -> tuple[int, str]:
    """The header's line and delimiter. A title may hold the same words, so spaces are the last delimiter tried."""
    for delimiters in (DELIMITERS[:-1], DELIMITERS[-1]):
        for number, line in enumerate(lines[:MOST_TITLE_LINES]):
            splits = {
                one: next(csv.reader([line[:100_000]], delimiter=one, skipinitialspace=True)) for one in delimiters
            }
            if fitting := [one for one, names in splits.items() if set(_keys(names)) & set(required)]:
                return number, max(fitting, key=lambda one: len(splits[one]))
    raise DataError(f"{path} has no header with a {' or '.join(required)} column. Add one, or check the path.")


def _records(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's line number and clean cells, without empty cells at its end."""
    # The extra line stays a record of its own unless a quote was left open.
    reader = csv.reader([*lines[start:], "\n"], delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    try:
        for record in reader:
            if any("\n" in cell and (delimiter == "\t" and "\t" in cell) for cell in record) or (
                record and start + reader.line_num > len(lines)
            ):
                raise csv.Error("a quotation mark is never closed")
            cells = [clean(cell) for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: {error}. Correct that line.") from None


def _row(path: Path, line: int, keys: list[str], cells: list[str]) -> Row:
    named, filled = [key for key in keys if key], [cell for cell in cells if cell]
    # Stray tabs shift cells. Where there is exactly one value for each column, it is clear what was meant.
    misplaced = len(cells) > len(keys) or not all(cell for key, cell in zip(keys, cells, strict=False) if key)
    if (misplaced or len(cells) < len(keys)) and len(filled) == len(named) and (keys[0] or len(cells) != len(keys)):
        return Row(path, line, dict(zip(named, filled, strict=True)))
    if len(cells) > len(keys):
        raise DataError(
            f"{path}, line {line} has {len(cells)} cells, but the header has {len(keys)}. "
            "Remove the extra ones, or quote text that holds the separator."
        )
    return Row(path, line, dict.fromkeys(named, "") | {k: cell for k, cell in zip(keys, cells, strict=False) if k})
