"""What all the scans have in common: the only facts about them that the output repeats."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bids_brainsim.dataset.filters import EMISSION_SUFFIXES
from bids_brainsim.dataset.finding import Scan
from bids_brainsim.dataset.query import Query
from bids_brainsim.errors import DataError
from bids_brainsim.images.intensity import UNITS

# pybids' names and file-name keys of the entities that the output keeps, in the schema's order.
ENTITIES = {"task": "task", "tracer": "trc", "space": "space", "res": "res", "label": "label", "stat": "stat"}
ENTITIES |= {"meas": "meas"}
METADATA = ("Modality", "TracerName", "TracerRadionuclide", "SkullStripped")
UNKNOWN_SUFFIX = "map"
_DATATYPES = {"pet": "pet", "spect": "pet", "mimap": "pet", "cbf": "perf", "statmap": "func", "FA": "dwi"}


@dataclass(frozen=True)
class Kind:
    suffix: str
    datatype: str
    entities: dict[str, str]
    metadata: dict[str, Any]
    normalization: str
    units: str
    class_column: str


def kind_of(scans: Sequence[Scan], sidecars: Sequence[Mapping[str, Any]], query: Query, class_column: str) -> Kind:
    def shared_entity(name: str) -> str | None:
        value = _shared(scan.entities.get(name) for scan in scans)
        return value if value and value.isascii() and value.isalnum() else None

    named = shared_entity("suffix")
    suffix = named if named and named[0].isalpha() else UNKNOWN_SUFFIX
    if query.suffix and query.suffix.casefold() != suffix.casefold():
        suffix = query.suffix
    suffix = suffix.casefold() if suffix.casefold() in EMISSION_SUFFIXES else suffix
    entities = {key: value for name, key in ENTITIES.items() if (value := shared_entity(name))}
    if query.space and re.fullmatch("[a-zA-Z0-9]+", query.space) and query.space.casefold() != "none":
        entities.setdefault("space", query.space)
    metadata = {key: _shared(sidecar.get(key) for sidecar in sidecars) for key in METADATA}
    normalization, units = _intensities(scans, sidecars, suffix, query.normalization)
    return Kind(
        suffix,
        _DATATYPES.get(suffix) or shared_entity("datatype") or "anat",
        {key: entities[key] for key in ENTITIES.values() if key in entities},
        {key: value for key, value in metadata.items() if isinstance(value, bool if key == "SkullStripped" else str)},
        normalization,
        units,
        class_column,
    )


def _shared(values: Iterable[Any]) -> Any:
    first, *rest = values
    return first if all(value == first for value in rest) else None


def _intensities(
    scans: Sequence[Scan], sidecars: Sequence[Mapping[str, Any]], suffix: str, normalization: str
) -> tuple[str, str]:
    """The normalization that `auto` stands for, and the units that result."""
    examples: dict[str, tuple[str, Scan]] = {}
    for scan, sidecar in zip(scans, sidecars, strict=True):
        units = str(sidecar.get("Units") or "n/a")
        if "suvr" in scan.entities or "suvr" in units.casefold():
            units = "SUVR"
        examples.setdefault(units.casefold().replace(" ", "").replace("/cc", "/ml"), (units, scan))
    if normalization == "auto":
        normalization = "max" if suffix in EMISSION_SUFFIXES and "suvr" not in examples else "none"
    if normalization != "none":
        return normalization, UNITS[normalization]
    # Beside SUVR, a scan that states no units may well be in becquerels.
    stated = [example for key, example in examples.items() if key != "n/a" or "suvr" in examples]
    if len(stated) > 1:
        (units, scan), (other_units, other) = stated[:2]
        raise DataError(
            f"Units are mixed: {scan.path} is in {units}, but {other.path} in {other_units}. "
            "Convert them, or pass --normalization max, mean or reference."
        )
    return normalization, stated[0][0] if stated else "arbitrary"
