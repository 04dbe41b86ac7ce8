"""The BIDS `*_scans.tsv` tables, in which most datasets say when each scan was made."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bids_brainsim.io.bids.finding import EMISSION_SUFFIXES, TRACER_SUFFIXES, Scan, entities_of, spelling, stem_of
from bids_brainsim.io.bids.records import TIME
from bids_brainsim.io.bids.sidecars import Sidecars, likeliest_sources
from bids_brainsim.io.tables.reading import Row, is_missing, read_table

FILENAME = "filename"


class ScansTables:
    """Reads each person's tables once: those of the scan's own dataset, and then those of the raw one."""

    def __init__(self, sidecars: Sidecars) -> None:
        self._sidecars, self._rows_in = sidecars, cache(_rows_in)

    def dated_rows(self, scan: Scan) -> list[Row]:
        """The scan's own row or else those of the raw scans that it may have been made from, if they give a time."""
        own_folder = next((folder for folder in scan.path.parents if folder.name == f"sub-{scan.subject}"), None)
        for folder in filter(None, (own_folder, self._sidecars.raw_folder(scan.subject))):
            rows = self._rows_in(folder)
            own = [row for path, row in rows.items() if stem_of(path.name) == stem_of(scan.path.name)]
            found = own or [rows[path] for path in likeliest_sources(scan, dict(_of_session(scan, list(rows))))]
            if dated := [row for row in found if not is_missing(row.cells[TIME])]:
                return dated
        return []


def _rows_in(subject: Path) -> dict[Path, Row]:
    """By the path within the person's folder of the file that each describes."""
    paths = sorted([*subject.glob("sub-*_scans.tsv"), *subject.glob("ses-*/sub-*_scans.tsv")])
    tables = [read_table(path, [FILENAME]) for path in paths]
    return {
        table.path.parent.relative_to(subject) / row.cells[FILENAME].replace("\\", "/"): row
        for table in tables
        if TIME in table.columns
        for row in table.rows
    }


def _of_session(scan: Scan, paths: list[Path]) -> Iterator[tuple[Path, dict[str, str]]]:
    """The files of the scan's session, with their entities. An MRI may be months from the session's PET."""
    is_emission = scan.entities.get("suffix") in TRACER_SUFFIXES or "tracer" in scan.entities
    for path in paths if scan.session else ():
        entities = entities_of(path.as_posix())
        same_session = spelling("session", entities.get("session", "")) == spelling("session", scan.session or "")
        if same_session and (entities.get("suffix") in EMISSION_SUFFIXES or not is_emission):
            yield path, entities
