"""Giving each scan its class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.io.bids.finding import Scan
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.records import IMAGE, SUBJECT
from bids_brainsim.io.tables.reading import clean, column_key, stated
from bids_brainsim.models.training import FEWEST_PEOPLE, ONE_CLASS
from bids_brainsim.progress import log
from bids_brainsim.screening.verdicts import small_classes

CLASS_COLUMNS = ("group", "diagnosis", "dx", "condition", "class", "label")
MAX_CLASSES = 200


def class_column(columns: Mapping[str, str], wanted: str | None, source: object) -> str:
    """The key of the class column."""
    usable = {key: name for key, name in columns.items() if key not in (SUBJECT, IMAGE)}
    found = [key for key in ([column_key(wanted)] if wanted else CLASS_COLUMNS) if key in usable]
    if len(found) == 1:
        return found[0]
    cause = (
        f"no column {wanted!r}" if wanted else "several possible class columns" if found else "no usual class column"
    )
    choices = f"with one of: {listing([*usable.values(), 'none'], 40)}" if usable else "none, to model one class"
    raise UsageError(f"{source} has {cause}. Pass --label-column {choices}.")


def labelled(scans: list[Scan], column: str | None, query: Query) -> list[Scan]:
    """The scans of the chosen classes."""
    source = query.labels or query.bids_dir
    scans = [replace(scan, label=scan.cells[column] if column else ONE_CLASS) for scan in scans]
    names = sorted(stated(scan.label for scan in scans))
    known = set(names)
    if missing := Counter(scan.label or "empty" for scan in scans if scan.label not in known):
        log.warning("Scans with a missing label, left out: %d (%s).", missing.total(), listing(missing))
    if not names:
        raise DataError(f"No scan has a value for {column} in {source}. Fill it in, or pass another --label-column.")
    wanted = {clean(name) for name in query.classes} or known
    if unknown := sorted(wanted - known):
        raise UsageError(f"No scan is of class {listing(map(repr, unknown))}. --classes takes {listing(names, 40)}.")
    if quoted := sorted(name for name in wanted if name.startswith('"')):
        raise DataError(
            f"Class {quoted[0]!r} in {source} starts with a quotation mark, which BIDS cannot hold. Remove it."
        )
    looks = {_look(name) for name in wanted}
    refuse_lookalikes([name for name in names if _look(name) in looks], f"{column} in {source}")
    return [scan for scan in scans if scan.label in wanted]


def refuse_lookalikes(values: list[str], where: str) -> None:
    """Two spellings of one value are most likely a slip, and only the user can tell."""
    seen: dict[object, str] = {}
    for value in values:
        if (other := seen.setdefault(_look(value), value)) != value:
            raise DataError(f"{where} has both {other!r} and {value!r}. Spell them alike, or clearly apart.")


def _look(value: str) -> object:
    if re.fullmatch(r"-?\d+([.,]\d+)?", value):
        return float(value.replace(",", "."))
    return re.sub(r"(?<=[a-z])[ _-](?=[a-z])|\.$", "", unicodedata.normalize("NFKC", value).casefold())


def require_sizes(scans: list[Scan], tracers: Iterable[str], fewest: int) -> None:
    """Each tracer needs the `fewest` people in every class."""
    names = sorted({scan.label for scan in scans})
    if len(names) > MAX_CLASSES:
        raise DataError(f"There are {len(names)} classes, past the limit of {MAX_CLASSES}. Check --label-column.")
    for tracer in tracers:
        if small := small_classes(names, ((one.label, one.subject) for one in scans if one.tracer == tracer), fewest):
            raise DataError(
                f"Fewer than {fewest} people{tracer and f' with {tracer}'} are in class {listing(small)}. "
                f"Name the classes to keep with --classes{', or lower --min-class-size' * (fewest > FEWEST_PEOPLE)}."
            )


def unused_class_column(covariates: Iterable[str]) -> str:
    """A name for the class column where the input gave none."""
    taken = set(map(column_key, covariates))
    return next((name for name in CLASS_COLUMNS if name not in taken), "synthetic_class")
