"""Which of a person's scans count: the earliest of each class and tracer, or one of each session and tracer."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import numpy as np

from bids_brainsim.errors import DataError
from bids_brainsim.io.bids.finding import Scan
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.records import IMAGE, SESSION, TIME
from bids_brainsim.io.bids.scans_tables import ScansTables
from bids_brainsim.io.tables import ids
from bids_brainsim.io.tables.reading import is_missing
from bids_brainsim.io.tables.visits import rows_by, session_labels, visit_ranks, years_of
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.progress import log

_DAY, _CLOCK = r"(\d{4})([-/.])(\d\d?)\2(\d\d?)", r"(\d\d?)[:.-]?(\d\d)(?:[:.-]?(\d\d))?[\d.,]* ?([ap]m)?"
_DATE = re.compile(rf"(?i){_DAY}(?!\d)(?:[T _,]+{_CLOCK})?")


def earliest(scans: list[Scan], query: Query, scans_tables: ScansTables) -> tuple[list[Scan], Counter[str]]:
    """One scan of each person, class and tracer, ordered by person; and how many later visits each tracer had."""
    kept, later = [], Counter[str]()
    for rows in rows_by((scan.subject, scan.label, scan.tracer) for scan in scans).values():
        own = [scans[row] for row in rows]
        own.sort(key=lambda scan: (ids.visit_order(scan.session), ids.natural(scan.entities.get("run")), scan.path))
        times = {scan: _times_of(scan, query, scans_tables) for scan in own} if len(own) > 1 else {}
        if all(times.values()) and len({text for stated in times.values() for text in stated}) > 1:
            own.sort(key=lambda scan: _earliest_of(times[scan], query))
        kept.append(own[0])
        later[own[0].tracer] += len({_visit(scan) for scan in own}) - 1
    if len(kept) < len(scans):
        advice = " --sessions all keeps every visit." if later.total() and not query.private else ""
        log.info("Later scans of the same person and class, left out: %d.%s", len(scans) - len(kept), advice)
    return sorted(kept, key=lambda scan: (ids.natural(scan.subject), scan.subject, scan.label)), later


def every_visit(scans: list[Scan], query: Query, scans_tables: ScansTables) -> list[Scan]:
    """The first run of each session and tracer, with its session and time, ordered by person and visit."""
    scans = sorted(scans, key=lambda scan: ids.natural(scan.entities.get("run")))
    runs = [
        [scans[row] for row in rows]
        for rows in rows_by((scan.subject, scan.tracer, _visit(scan)) for scan in scans).values()
    ]
    for first, *others in runs:
        if other := next((scan for scan in others if scan.label != first.label), None):
            raise DataError(
                f"{first.path} and {other.path} are one session of sub-{first.subject}, but of the classes "
                f"{first.label!r} and {other.label!r}. Give each its own {SESSION} in {query.labels}."
            )
    if len(runs) < len(scans):
        log.info("Later runs of the same session, left out: %d.", len(scans) - len(runs))
    scans = [first for first, *_ in runs]
    people, tracers = [scan.subject for scan in scans], [scan.tracer for scan in scans]
    dates = [_earliest_of(own, query) if (own := _times_of(scan, query, scans_tables)) else None for scan in scans]
    times = years_of(np.array(dates, "M8[s]"))
    sessions = session_labels(people, tracers, [scan.session or "" for scan in scans], times)
    ranks = visit_ranks(people, sessions, times)
    if (n_returning := int(np.unique(np.array(people)[ranks > 0]).size)) < FEWEST_PEOPLE:
        raise DataError(
            f"--sessions all needs {FEWEST_PEOPLE} people with a second visit, but {query.labels or query.bids_dir} "
            f"has {n_returning} among the chosen scans. Leave it out, or select more sessions."
        )
    if 0 < (n_undated := dates.count(None)) < len(dates):
        log.warning("Scans without %s, whose people's visits are ordered by session label: %d.", TIME, n_undated)
    order = sorted(range(len(scans)), key=lambda row: (ids.natural(people[row]), people[row], ranks[row]))
    return [replace(scans[row], visit=sessions[row], time=float(times[row])) for row in order]


def _visit(scan: Scan) -> object:
    """A table lists visits, so each of its images without a session is one. In a tree, those are runs."""
    return scan.session or (scan.path if IMAGE in scan.cells else None)


def _times_of(scan: Scan, query: Query, scans_tables: ScansTables) -> dict[str, str]:
    """Each time that is written for a scan, and where. A table of sessions wins over one of scans."""
    if not is_missing(text := scan.cells.get(TIME, "")):
        return {text: f"of sub-{scan.subject} in {query.labels or query.bids_dir}"}
    return {row.cells[TIME]: f"in {row}" for row in scans_tables.dated_rows(scan)}


def _earliest_of(times: Mapping[str, str], query: Query) -> datetime:
    return min(_moment(text, where, query) for text, where in times.items())


def _moment(text: str, where: str, query: Query) -> datetime:
    """With the year last, day and month could be either way round."""
    try:
        if found := _DATE.match(text):
            year, month, day, hour, minute, second = (int(found[group] or 0) for group in (1, 3, 4, 5, 6, 7))
            hour = hour % 12 + 12 * (found[8].casefold() == "pm") if found[8] else hour
            return datetime(year, month, day, hour, minute, second)
    except ValueError:
        pass
    cause, remedy = "the earliest scan", "choose a session with --session-label"
    if query.sessions == "all":
        cause, remedy = "the time between visits", "remove the column"
    raise DataError(f"{TIME} {where} is {text!r}, so {cause} cannot be told. Write dates as YYYY-MM-DD, or {remedy}.")
