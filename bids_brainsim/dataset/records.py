"""Joining scans to the rows of the participant and session tables."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bids_brainsim.dataset import ids
from bids_brainsim.dataset.finding import Scan, chosen_subjects, entities_of, subject_folders
from bids_brainsim.dataset.tables import Row, Table, is_missing, read_table
from bids_brainsim.errors import DataError, MissingInputError, listing
from bids_brainsim.progress import log

SUBJECT, SESSION, IMAGE, TIME = "participant_id", "session_id", "image", "acq_time"


def read_tables(source: Path) -> list[Table]:
    """One table, or every participant and session table of a BIDS folder."""
    if not source.is_dir():
        return [read_table(source, [SUBJECT])]
    tops = [source / "participants.tsv", source / "sessions.tsv"]
    tables = [read_table(path, [SUBJECT]) for path in tops if os.path.lexists(path)]
    for subject, folder in subject_folders(source).items():
        if os.path.lexists(path := folder / f"sub-{subject}_sessions.tsv"):
            table = read_table(path, [SESSION])
            rows = [replace(row, cells=row.cells | {SUBJECT: subject}) for row in table.rows]
            tables.append(replace(table, rows=rows))
    if not tables:
        raise MissingInputError(
            f"{source} has no participants.tsv. Pass --labels with a table or the raw dataset, "
            "or --label-column none for one class."
        )
    return tables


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
            entities = entities_of(Path(path.name))
            session = _session(row) or entities.get("session")
            entities |= {"session": session} if session else {}
            scan = Scan(path, _subject(row), session, entities, row.cells)
            if scans.setdefault(path, scan).cells != row.cells:
                raise DataError(f"{row} lists {path} again, with other values. Keep one row for each image.")
    return list(scans.values())


def joined(scans: list[Scan], tables: list[Table], columns: Sequence[str], subjects: Sequence[str] = ()) -> list[Scan]:
    """The scans that have a row, with its cells in `columns`. A session's value wins over its person's.

    Rows without a scan are counted, unless only some `subjects` were asked for.
    """
    rows = [row for table in tables if {*columns, TIME} & set(table.columns) for row in table.rows]
    rows = [row for row in rows if not is_missing(row.cells[SUBJECT])]
    subject_of = ids.match({_subject(row) for row in rows}, {scan.subject for scan in scans}, tables[0].path)
    rows_of = defaultdict(list)
    sessions_of: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        rows_of[subject_of.get(_subject(row))].append(row)
    for scan in scans:
        sessions_of[scan.subject] |= {scan.session} if scan.session else set()
    kept, without_row, used = [], [], set()
    for scan in scans:
        personal = [row for row in rows_of[scan.subject] if _session(row) is None]
        visits = {id(row): session for row in rows_of[scan.subject] if (session := _session(row))}
        session_of = ids.match(visits.values(), sessions_of[scan.subject], tables[0].path)
        of_visit = [
            row
            for row in rows_of[scan.subject]
            if id(row) in visits and scan.session in (None, session_of.get(visits[id(row)]))
        ]
        used |= {id(row) for row in (*personal, *of_visit)}
        if personal or of_visit:
            cells = _agreed(personal, columns) | _agreed(of_visit, columns)
            time = min((row.cells.get(TIME, "") for row in of_visit), default="")
            kept.append(replace(scan, cells=dict.fromkeys(columns, "") | cells | {TIME: time}))
        else:
            without_row.append(scan.path.name)
    if not kept:
        raise DataError(
            f"No row of {tables[0].path} matches a scan. Its ids look like {listing(map(_subject, rows[:3]))}, "
            f"and the scans' like {scans[0].path.name}. Correct the ids, or pass --labels."
        )
    unused = [row for row in rows if id(row) not in used and set(columns) & set(row.cells) and not subjects]
    if without_row or unused:
        names = f" ({listing(without_row, 3)})" if without_row else ""
        log.warning("Scans with no row, left out: %d%s. Rows with no scan: %d.", len(without_row), names, len(unused))
    return kept


def _agreed(rows: list[Row], columns: Sequence[str]) -> dict[str, str]:
    first: dict[str, Row] = {}
    for row in rows:
        for column in columns:
            if column in row.cells:
                if column not in first or is_missing(first[column].cells[column]):
                    first[column] = row
                elif not is_missing(row.cells[column]) and row.cells[column] != first[column].cells[column]:
                    raise DataError(
                        f"Conflicting rows for {row.cells[SUBJECT]}: {column} is {first[column].cells[column]!r} in "
                        f"{first[column]} but {row.cells[column]!r} in {row}. Keep one, or add a session_id column."
                    )
    return {column: row.cells[column] for column, row in first.items()}


def _subject(row: Row) -> str:
    return ids.bare(row.cells[SUBJECT], "sub")


def _session(row: Row) -> str | None:
    session = row.cells.get(SESSION, "")
    return None if is_missing(session) else ids.bare(session, "ses")
