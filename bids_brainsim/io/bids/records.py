"""Joining scans to the rows of the participant and session tables."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from bids_brainsim.errors import DataError, MissingInputError, listing
from bids_brainsim.io.bids.finding import Scan, chosen_subjects, entities_of, subject_folders
from bids_brainsim.io.tables import ids
from bids_brainsim.io.tables.reading import Row, Table, is_missing, read_sheets, read_table, stated
from bids_brainsim.progress import log

SUBJECT, SESSION, IMAGE, TIME = "participant_id", "session_id", "image", "acq_time"


def read_tables(source: Path) -> list[Table]:
    """The tables of a file, or every participant and session table of a BIDS folder."""
    if not source.is_dir():
        sheets = read_sheets(source, [SUBJECT])
        # A table that lists images is not joined to any other.
        listed = len(sheets) > 1 and any(IMAGE in sheet.columns for sheet in sheets)
        return [read_table(source, [SUBJECT, IMAGE])] if listed else sheets
    if not (tables := _tables_in(source)):
        raise MissingInputError(
            f"{source} has no participants.tsv. Pass --labels with a table or the raw dataset, "
            "or --label-column none for one class."
        )
    return tables


def _tables_in(source: Path) -> list[Table]:
    folders = subject_folders(source)
    tables = [read_table(path, [SUBJECT])] if os.path.lexists(path := source / "participants.tsv") else []
    if os.path.lexists(path := source / "sessions.tsv"):
        table = read_table(path, [SUBJECT, SESSION])
        tables.append(table if SUBJECT in table.columns else _about(table, folders))
    for subject, folder in folders.items():
        if os.path.lexists(path := folder / f"sub-{subject}_sessions.tsv"):
            tables.append(_about(read_table(path, [SESSION]), [subject]))
    return tables


def _about(table: Table, subjects: Collection[str]) -> Table:
    """A table of sessions, with its rows given to each of `subjects`."""
    rows = [replace(row, cells=row.cells | {SUBJECT: f"sub-{subject}"}) for subject in subjects for row in table.rows]
    return replace(table, rows=rows)


def listed_scans(table: Table, root: Path, participants: Sequence[str]) -> list[Scan]:
    """The scans that a table's image column lists."""
    rows = [row for row in table.rows if not is_missing(row.cells[IMAGE])]
    if len(rows) < len(table.rows):
        log.warning("Rows with no scan: %d.", len(table.rows) - len(rows))
    if nameless := [row for row in rows if is_missing(row.cells[SUBJECT])]:
        raise DataError(f"{nameless[0]} has an image but no participant_id. Fill it in.")
    subjects = chosen_subjects(participants, {_subject(row) for row in rows}, root)
    scans: dict[Path, Scan] = {}
    for row in rows:
        if _subject(row) in subjects:
            path = root / row.cells[IMAGE].replace("\\", "/")
            entities = entities_of(path.name)
            session = _session(row) or entities.get("session")
            entities |= {"session": session} if session else {}
            scan = Scan(path, _subject(row), session, entities, row.cells)
            if scans.setdefault(path, scan).cells != row.cells:
                raise DataError(f"{row} lists {path} again, with other values. Keep one row for each image.")
    return list(scans.values())


def refuse_doubtful_ids(scans: list[Scan], source: Path) -> None:
    """Where a person's rows are to be linked, `1` and `01` may be one person or two."""
    seen: dict[str, str] = {}
    for scan in scans:
        if (other := seen.setdefault(ids.loose(scan.subject), scan.subject)) != scan.subject:
            raise DataError(
                f"{source} has both the ids {other} and {scan.subject}. Spell them alike, or clearly apart."
            )


def joined(scans: list[Scan], tables: list[Table], columns: Sequence[str], subjects: Sequence[str] = ()) -> list[Scan]:
    """The scans that have a row, with its cells in `columns`. A session's value wins over its person's.

    Rows without a scan are counted, unless only some `subjects` were asked for.
    """
    source = tables[0].path
    rows = [row for table in tables if {*columns, TIME} & set(table.columns) for row in table.rows]
    rows = [row for row in rows if not is_missing(row.cells[SUBJECT])]
    rows_of = _rows_by_scan(scans, rows, source)
    if not any(rows_of.values()):
        found = f"Its ids look like {listing(map(_visit, rows[:3]))}" if rows else "It has no ids"
        raise DataError(
            f"No row of {source} matches a scan. {found}, and the scans are named like {scans[0].path.name}. "
            "Correct the ids, or pass --labels."
        )
    without_row = [scan.path.name for scan in scans if not rows_of[scan]]
    used = {row for own in rows_of.values() for row in own}
    unused = [row for row in rows if row not in used and set(columns) & set(row.cells) and not subjects]
    if without_row or unused:
        names = f" ({listing(without_row, 3)})" if without_row else ""
        log.warning("Scans with no row, left out: %d%s. Rows with no scan: %d.", len(without_row), names, len(unused))
    return [replace(scan, cells=_cells(scan, rows_of[scan], columns)) for scan in scans if rows_of[scan]]


def dated(scans: list[Scan], source: Path) -> list[Scan]:
    """Every scan, with any time that the tables of `source` give it. There need be no table."""
    tables = _tables_in(source) if source.is_dir() else read_tables(source)
    rows = [
        row for table in tables if TIME in table.columns for row in table.rows if not is_missing(row.cells[SUBJECT])
    ]
    return [replace(scan, cells=_cells(scan, own, ())) for scan, own in _rows_by_scan(scans, rows, source).items()]


def _rows_by_scan(scans: list[Scan], rows: list[Row], source: Path) -> dict[Scan, list[Row]]:
    """For each scan, the rows about its person and those about its session."""
    subject_of = ids.match({_subject(row) for row in rows}, {scan.subject for scan in scans}, source)
    rows_of = defaultdict(list)
    sessions_of: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        rows_of[subject_of.get(_subject(row))].append(row)
    for scan in scans:
        sessions_of[scan.subject] += [scan.session] if scan.session else []

    def about(scan: Scan) -> list[Row]:
        own = rows_of[scan.subject]
        session_of = ids.match([_session(row) for row in own], sessions_of[scan.subject], source)
        return [row for row in own if not _session(row) or scan.session in (None, session_of.get(_session(row)))]

    return {scan: about(scan) for scan in scans}


def _cells(scan: Scan, rows: list[Row], columns: Sequence[str]) -> dict[str, str]:
    """What the rows about one scan say. A person's date is not that of each of their sessions."""
    times = stated(row.cells.get(TIME, "") for row in rows if _session(row) or not scan.session)
    cells = {TIME: min(times, key=ids.natural, default="")}
    for column in columns:
        having = [row for row in rows if column in row.cells]
        cells[column] = _agreed([row for row in having if _session(row)] or having, column)
    return cells


def _agreed(rows: list[Row], column: str) -> str:
    """The one value that the rows state, or else their spelling of missing."""
    row_of = {row.cells[column]: row for row in rows}
    values = sorted(stated(row_of))
    if len(values) > 1:
        one, other = values[:2]
        raise DataError(
            f"Conflicting rows for sub-{_subject(rows[0])}: {column} is {one!r} in {row_of[one]} but {other!r} in "
            f"{row_of[other]}. Keep one, or give each row and each scan its session."
        )
    return next(iter(values or row_of), "")


def _visit(row: Row) -> str:
    return f"{row.cells[SUBJECT]} {row.cells.get(SESSION, '')}".strip()


def _subject(row: Row) -> str:
    return ids.bare(row.cells[SUBJECT], "sub")


def _session(row: Row) -> str:
    session = row.cells.get(SESSION, "")
    return "" if is_missing(session) else ids.bare(session, "ses")
