"""What all the scans have in common: the only metadata about them that the output repeats."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bids_brainsim.errors import DataError
from bids_brainsim.io.bids.finding import EMISSION_SUFFIXES, Scan
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.nifti.intensity import UNITS
from bids_brainsim.io.tables.reading import is_missing

# pybids' names and file-name keys of the entities that the output keeps, in the schema's order.
ENTITIES = {"task": "task", "tracer": "trc", "space": "space", "res": "res", "label": "label", "stat": "stat"}
ENTITIES |= {"meas": "meas", "param": "param"}
METADATA = ("Modality", "TracerName", "TracerRadionuclide", "SkullStripped")
UNKNOWN_SUFFIX = "map"
_MODALITIES = {"PT": "pet", "PET": "pet", "NM": "spect"}
_DATATYPES = {"pet": "pet", "spect": "pet", "mimap": "pet", "cbf": "perf", "statmap": "func", "FA": "dwi"}


@dataclass(frozen=True)
class ImageType:
    suffix: str
    datatype: str
    entities: dict[str, str]
    metadata: dict[str, Any]
    normalization: str
    units: str
    class_column: str


def image_type_of(
    scans: Sequence[Scan], sidecars: Sequence[Mapping[str, Any]], query: Query, class_column: str
) -> ImageType:
    entities = {key: _shared_entity(scans, name) for name, key in ENTITIES.items()}
    for key, option in (("trc", query.tracer_label), ("space", query.space)):
        if option and _is_label(option) and option.casefold() != "none":
            entities[key] = entities[key] or option
    metadata = {key: _shared(sidecar.get(key) for sidecar in sidecars) for key in METADATA}
    suffix = _suffix(_shared_entity(scans, "suffix"), query.suffix, metadata["Modality"])
    normalization, units = _intensities(scans, sidecars, suffix, query.normalization)
    return ImageType(
        suffix,
        _DATATYPES.get(suffix) or _shared_entity(scans, "datatype") or "anat",
        {key: value for key, value in entities.items() if value},
        {key: value for key, value in metadata.items() if isinstance(value, bool if key == "SkullStripped" else str)},
        normalization,
        units,
        class_column,
    )


def _suffix(named: str | None, option: str | None, modality: object) -> str:
    """Listed images may have any names. Then --suffix, or else their sidecars' modality, says what they are."""
    if option and option.casefold() != (named or "").casefold():
        return option.casefold() if option.casefold() in EMISSION_SUFFIXES else option
    return named if named and named[0].isalpha() else _MODALITIES.get(str(modality), UNKNOWN_SUFFIX)


def _is_label(text: str) -> bool:
    return text.isascii() and text.isalnum()


def _shared_entity(scans: Sequence[Scan], name: str) -> str | None:
    value = _shared(scan.entities.get(name) for scan in scans)
    return value if value and _is_label(value) else None


def _shared(values: Iterable[Any]) -> Any:
    first, *rest = values
    return first if all(value == first for value in rest) else None


def _units(scan: Scan, sidecar: Mapping[str, Any]) -> str:
    units = str(sidecar.get("Units") or "").strip()
    if "suvr" in scan.entities or "suvr" in units.casefold():
        return "SUVR"
    return "n/a" if is_missing(units) or units.casefold() == "unknown" else units


def _intensities(
    scans: Sequence[Scan], sidecars: Sequence[Mapping[str, Any]], suffix: str, normalization: str
) -> tuple[str, str]:
    """The normalization that `auto` stands for, and the units that result."""
    examples: dict[str, tuple[str, Scan]] = {}
    for scan, sidecar in zip(scans, sidecars, strict=True):
        units = _units(scan, sidecar)
        examples.setdefault(re.sub(r"[\s/]", "", units.casefold().replace("/cc", "/ml")), (units, scan))
    if normalization == "auto":
        normalization = "max" if suffix in EMISSION_SUFFIXES and "suvr" not in examples else "none"
    if normalization != "none":
        return normalization, UNITS[normalization]
    # Beside SUVR, a scan that states no units may well be in becquerels.
    stated = [example for example in examples.values() if example[0] != "n/a" or "suvr" in examples]
    if len(stated) > 1:
        (units, scan), (other_units, other) = stated[:2]
        raise DataError(
            f"Units are mixed: {scan.path} is in {units}, but {other.path} in {other_units}. "
            "Convert them, or pass --normalization max, mean or reference."
        )
    return normalization, stated[0][0] if stated else "arbitrary"
