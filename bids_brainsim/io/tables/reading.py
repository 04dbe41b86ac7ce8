"""Tables as spreadsheets, R and text editors save them. Every cell stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from bids_brainsim.errors import DataError, listing
from bids_brainsim.io.files import read_small_file
from bids_brainsim.io.tables.workbooks import SIGNATURES, sheets_of

MOST_TITLE_LINES = 50
# "None" is not among these: it is a common name for a class.
MISSING = {"", "n/a", "na", "n.a.", "n.a", "nan", "<na>", "null", "missing", ".", "?", "-", "--", "\u2013", "\u2014"}
MISSING |= {"#n/a", "#na", "#null!", "#value!", "#ref!", "#div/0!", "#name?", "#num!"}
# Other names for the id columns, the likeliest first.
_ALIASES = {
    "participant_id": ("participantid", "subject_id", "subjectid", "participant", "subject", "sub"),
    "session_id": ("sessionid", "session", "ses"),
}

# A line number, and the cells of the record that starts there.
Record = tuple[int, list[str]]


@dataclass(frozen=True, eq=False)
class Row:
    path: Path
    line: int
    cells: dict[str, str]
    sheet: str = ""

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.sheet!r}, row {self.line}" if self.sheet else f"{self.path}, line {self.line}"


@dataclass(frozen=True)
class Table:
    """`columns` maps each column's key, which is also its key in a row's cells, to its name as written."""

    path: Path
    columns: dict[str, str]
    rows: list[Row]
    sheet: str = ""


def clean(text: str) -> str:
    """Without stray spaces or invisible padding, and with one spelling for each accented letter."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\0\u200b\u200e\u200f\ufeff]", "", text)).split())


def column_key(name: str) -> str:
    return re.sub("[ .-]", "_", clean(name).casefold())


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def stated(column: Iterable[str]) -> set[str]:
    """The values of a column that are not missing. Beside "+", as in amyloid status, "-" is a value."""
    values = set(column)
    return {value for value in values if not is_missing(value) or (value == "-" and "+" in values)}


def blanked(cells: list[str], known: Iterable[str] = ()) -> list[str]:
    """With "" for every spelling of missing that is not among the `known` values."""
    values = stated(cells) | set(known)
    return [cell if cell in values else "" for cell in cells]


def read_table(path: Path, required: Collection[str]) -> Table:
    """The one table of a file. In a workbook, it is the sheet that has the most of the `required` columns."""
    tables = read_sheets(path, required)
    most = max(len(table.columns.keys() & required) for table in tables)
    best = [table for table in tables if len(table.columns.keys() & required) == most]
    if len(best) > 1:
        raise DataError(f"{path} has several sheets that fit: {listing(one.sheet for one in best)}. Keep or show one.")
    return best[0]


def read_sheets(path: Path, required: Collection[str]) -> list[Table]:
    """Every table of a text file or a workbook, from its header: the row that names one of the `required` columns."""
    content = read_small_file(path)
    if not content.startswith(SIGNATURES):
        return [_text_table(path, content, required)]
    tables = []
    for sheet, rows in sheets_of(content, path).items():
        widths = [_width(names, required) for names in rows[:MOST_TITLE_LINES]]
        if any(widths):
            # A title may hold the same words, but it names fewer columns.
            start = widths.index(max(widths))
            records = [(line, list(map(clean, cells))) for line, cells in enumerate(rows[start:], start + 1)]
            tables.append(_table(path, records, sheet=sheet))
    if not tables:
        raise _no_header(path, required)
    return tables


def _text_table(path: Path, content: bytes, required: Collection[str]) -> Table:
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    lines = list(io.StringIO(text, newline=None))
    start, delimiter = _find_header(path, lines, required)
    return _table(path, _records(path, lines, start, delimiter), delimiter)


def _table(path: Path, records: Iterable[Record], delimiter: str = "", sheet: str = "") -> Table:
    (_, names), *body = records
    keys = _keys(names)
    if repeated := [name for name, key in zip(names, keys, strict=True) if key and keys.count(key) > 1]:
        raise DataError(f"{path} has the column {repeated[0]!r} more than once. Rename or remove one.")
    body = _without_row_names([(line, cells) for line, cells in body if any(cells) and cells != names], len(keys))
    rows = [Row(path, record[0], _cells(path, record, keys, delimiter), sheet) for record in body]
    return Table(path, {key: name for key, name in zip(keys, names, strict=True) if key}, rows, sheet)


def _keys(names: list[str]) -> list[str]:
    keys = [column_key(name) for name in names]
    for key, aliases in _ALIASES.items():
        if found := [name for name in (key, *aliases) if name in keys]:
            keys = [key if name == found[0] else name for name in keys]
    return keys


def _find_header(path: Path, lines: list[str], required: Collection[str]) -> tuple[int, str]:
    """The header's line and delimiter. A title may hold the same words, so the least likely forms come last."""
    for delimiters, fewest_columns in (("\t,;", 2), ("\t,;", 1), (" ", 2)):
        for number, line in enumerate(lines[:MOST_TITLE_LINES]):
            delimiter = max(delimiters, key=lambda one: _header_width(line, one, required))
            if _header_width(line, delimiter, required) >= fewest_columns:
                return number, delimiter
    raise _no_header(path, required)


def _no_header(path: Path, required: Collection[str]) -> DataError:
    return DataError(f"{path} has no header with a {' or '.join(required)} column. Add one, or check the path.")


def _header_width(line: str, delimiter: str, required: Collection[str]) -> int:
    names = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
    return _width(names, required)


def _width(names: list[str], required: Collection[str]) -> int:
    """How many columns a row names, or 0 if none of them is required."""
    keys = [key for key in _keys(names) if key]
    return len(keys) if set(keys) & set(required) else 0


def _records(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[Record]:
    # The extra line stays a record of its own unless a quote was left open.
    reader = csv.reader([*lines[start:], "\n"], delimiter=delimiter, skipinitialspace=True)
    line, width = start + 1, 0
    try:
        for cells in reader:
            width = width or len(cells)
            end = start + reader.line_num
            # A note may run over several lines, but those do not each hold a whole row's delimiters.
            holds_rows = end > line and all(text.count(delimiter) >= width - 1 for text in lines[line - 1 : end])
            if holds_rows or (cells and end > len(lines)):
                raise csv.Error("a quotation mark is not closed")
            yield line, [clean(cell) for cell in cells]
            line = end + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: {error}. Correct that line.") from None


def _without_row_names(body: list[Record], width: int) -> list[Record]:
    """R's write.table puts a row name before every row, and nothing above it: a number, or a column's value."""
    named = all(len(cells) == width + 1 and (cells[0].isdigit() or cells[0] in cells[1:]) for _, cells in body)
    if named and any(all(cells) for _, cells in body):
        return [(line, cells[1:]) for line, cells in body]
    return body


def _cells(path: Path, record: Record, keys: list[str], delimiter: str) -> dict[str, str]:
    line, cells = record
    named, filled = [key for key in keys if key], [cell for cell in cells if cell]
    # Stray tabs shift cells. Where there is exactly one value for each column, it is clear what was meant.
    if delimiter == "\t" and len(cells) != len(keys) and len(filled) == len(named):
        return dict(zip(named, filled, strict=True))
    if any(cells[len(keys) :]):
        raise DataError(
            f"{path}, line {line} has {len(cells)} cells, but the header has {len(keys)}. "
            "Remove the extra ones, or quote text that holds the separator."
        )
    return {key: cell for key, cell in zip_longest(keys, cells, fillvalue="") if key}
