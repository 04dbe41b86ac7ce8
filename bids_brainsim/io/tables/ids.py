"""Participant and session ids, however a table or a user spells them."""

import re
from collections import defaultdict
from collections.abc import Collection

from bids_brainsim.errors import DataError, listing

_FIRST_VISITS = ("sc", "screening", "bl", "base", "baseline", "pre", "test")


def bare(text: str, prefix: str) -> str:
    """`text` without its `sub-` or `ses-`."""
    return re.sub(f"(?i)^{prefix}[-_ ]", "", text)


def loose(label: str) -> str:
    """An id without its letter case, its zero padding, the sub of sub01, and the .0 that a spreadsheet may add."""
    number = re.sub(r"^(?:sub|ses)?(\d+)(?:\.0)?$", r"\1", label.casefold())
    return re.sub(r"(?<![\d.])0+(?=\d)", "", number)


def match(written: Collection[str], actual: Collection[str], source: object) -> dict[str, str]:
    """The `actual` id that each `written` one means. Those that mean none are left out."""
    actual = set(actual)
    alike = defaultdict(list)
    for label in sorted(actual):
        alike[loose(label)].append(label)
    matched = {}
    for label in sorted(set(written)):
        meant = [label] if label in actual else alike[loose(label)]
        if len(meant) > 1:
            raise DataError(f"{source}: the id {label} could mean {listing(meant)}. Write it in full.")
        if meant:
            matched[label] = meant[0]
    return matched


def natural(label: str | None) -> tuple[object, ...]:
    """A sort key under which 2 comes before 10."""
    return tuple(int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", (label or "").casefold())))


def visit_order(session: str | None) -> tuple[object, ...]:
    """A sort key for sessions, under which the usual names of a first visit come first."""
    name = (session or "").casefold()
    return _FIRST_VISITS.index(name) if name in _FIRST_VISITS else len(_FIRST_VISITS), natural(name)
