"""Spreadsheet workbooks, as the text that their cells show."""

import io
from datetime import date
from pathlib import Path

from bids_brainsim.errors import DataError

# How .xlsx and .ods files start, and how .xls files do.
SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def sheets_of(content: bytes, path: Path) -> dict[str, list[list[str]]]:
    """The rows of each sheet that is not hidden."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in names
        }
    except CalamineError as error:
        raise DataError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV, without a password."
        ) from None
    return {name: [list(map(_text, row)) for row in rows] for name, rows in sheets.items()}


def _text(cell: object) -> str:
    """Every number is stored as a float, of which a spreadsheet shows 15 digits."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, bool):
        return str(cell).upper()
    return cell.isoformat() if isinstance(cell, date) else str(cell)
