"""The entities that the options and a filter file ask for."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bids_brainsim.errors import UsageError, listing
from bids_brainsim.io.bids.finding import entity_name
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.sidecars import tracer_key
from bids_brainsim.io.tables import ids
from bids_brainsim.io.text import read_json

ANY = "*"
# The BIDS schema's names for entities that pybids leaves short.
_SHORT_NAMES = {"description": "desc", "resolution": "res"}

# For each entity, the values allowed. None stands for its absence.
Filters = dict[str, tuple[str | None, ...]]


def filters_of(query: Query) -> Filters:
    filters = _read_filter_file(query.bids_filter_file, query.suffix) if query.bids_filter_file else {}
    if query.session_label:
        filters["session"] = tuple(ids.bare(label, "ses") for label in query.session_label)
    for name, prefix, value in (("tracer", "trc", query.tracer_label), ("space", "space", query.space)):
        if value is not None:
            filters[name] = (None if value.casefold() == "none" else ids.bare(value, prefix),)
    if query.suffix:
        filters["suffix"] = (query.suffix,)
    return filters


def _read_filter_file(path: Path, suffix: str | None) -> Filters:
    content = read_json(path)
    # PETPrep and fMRIPrep nest one set of filters under each kind of image.
    if content and all(isinstance(value, dict) for value in content.values()):
        content = {key.casefold(): value for key, value in content.items()}
        key = next(iter(content)) if len(content) == 1 else (suffix or "pet").casefold()
        if key not in content:
            raise UsageError(f"{path} has filters for {listing(content)}. Keep one set, or choose it with --suffix.")
        content = content[key]
    filters: Filters = {}
    for key, value in content.items():
        values = value if isinstance(value, list) else [value]
        if not values or not all(one is None or type(one) in (str, int, float) for one in values):
            raise UsageError(f"{path}: {key!r} must be a text, a list of texts, or null for an absent entity.")
        name = _SHORT_NAMES.get(key) or (entity_name(key) if key.isalnum() else key)
        filters[name] = tuple(None if one is None else ids.bare(str(one), r"(sub|ses)") for one in values)
    filters.pop("extension", None)
    return filters


def allows(filters: Filters, entities: Mapping[str, str]) -> bool:
    return all(_allowed(name, entities.get(name), values) for name, values in filters.items())


def _allowed(name: str, value: str | None, wanted: Sequence[str | None]) -> bool:
    if value is None:
        return None in wanted
    return ANY in wanted or spelling(name, value) in {spelling(name, one) for one in wanted if one is not None}


def spelling(name: str, value: str) -> str:
    """Equal for values of the entity `name` that mean the same."""
    return tracer_key(value) if name == "tracer" else ids.loose(value)
