"""What all the scans have in common: the only metadata about them that the output repeats."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bids_brainsim.errors import DataError
from bids_brainsim.io.bids.finding import EMISSION_SUFFIXES, Scan, entities_of, generated_by
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.units import ARBITRARY, SUVR, UNSTATED, units_key, units_of
from bids_brainsim.io.nifti.intensity import UNITS

# pybids' names and file-name keys of the entities that the output keeps, in the schema's order.
ENTITIES = {"task": "task", "tracer": "trc", "space": "space", "cohort": "cohort", "res": "res", "label": "label"}
ENTITIES |= {"stat": "stat", "meas": "meas", "param": "param"}
METADATA = ("Modality", "TracerName", "TracerRadionuclide", "SkullStripped", "SpatialReference")
# Any other reference may be a real person's image, or a place on the user's own machines.
_PUBLIC_TEMPLATE = re.compile(
    r"https?://(templateflow\.s3\.amazonaws\.com|github\.com/templateflow|(www\.)?(templateflow\.org|bic\.mni\.mcgill\.ca))"
    r"/[\w./+-]*"
)
_BRAIN_MASK = re.compile(r"(?i)(?<![a-z])(?<!non.)(?<!not.)brain[_-]?mask|(?<![a-z])mask[_-]?brain(?![a-z])")
UNKNOWN_SUFFIX = "map"
# What writes phantoms, and how the description in each one's sidecar ends.
DEMO_APP, PHANTOM_MARK = "bids-brainsim-demo", "no person was scanned."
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
    phantoms: bool = False


def image_type_of(
    scans: Sequence[Scan], sidecars: Sequence[Mapping[str, Any]], query: Query, class_column: str
) -> ImageType:
    entities = {key: _shared_entity(scans, name) for name, key in ENTITIES.items()}
    for key, option in (("trc", query.tracer), ("space", query.space)):
        if option and _is_label(option) and option.casefold() != "none":
            entities[key] = entities[key] or option
    if not entities["space"]:
        entities["cohort"] = None  # It is not a template's.
    metadata = {key: _shared(sidecar.get(key) for sidecar in sidecars) for key in METADATA}
    if not _PUBLIC_TEMPLATE.fullmatch(str(metadata["SpatialReference"])):
        metadata["SpatialReference"] = None
    if _is_brain_masked(scans, query):
        metadata["SkullStripped"] = True
    elif query.mask is not None and not metadata["SkullStripped"]:
        metadata["SkullStripped"] = None  # The mask may have done what the source did not.
    suffix = _suffix(_shared_entity(scans, "suffix"), query.suffix, metadata["Modality"])
    normalization, units = _intensities(scans, sidecars, suffix, query.normalization[0])
    return ImageType(
        suffix,
        _DATATYPES.get(suffix) or _shared_entity(scans, "datatype") or "anat",
        {key: value for key, value in entities.items() if value},
        {key: value for key, value in metadata.items() if isinstance(value, bool if key == "SkullStripped" else str)},
        normalization,
        units,
        class_column,
        _are_phantoms(scans, sidecars, query),
    )


def own_image_type(scan: Scan, sidecar: Mapping[str, Any], query: Query, class_column: str) -> ImageType:
    """What one scan is, whatever the others are. It keeps to what a cohort's scans usually agree on."""
    typed = {"tracer": query.tracer, "space": query.space}
    entities = {name: value for name, value in scan.entities.items() if not typed.get(name)}
    if "tracer" not in entities_of(scan.path.name):
        entities.pop("tracer", None)  # A sidecar's tracer is there only if someone's differs.
    kind = image_type_of([replace(scan, entities=entities)], [sidecar], query, class_column)
    return replace(kind, metadata={"Modality": "NM"} if kind.metadata.get("Modality") == "NM" else {})


def _are_phantoms(scans: Sequence[Scan], sidecars: Sequence[Mapping[str, Any]], query: Query) -> bool:
    """Every scan must say so too: people copy a demo's description for their own data, or add scans to a demo."""
    return (
        all(scan.path.name.startswith("sub-phantom") for scan in scans)
        and all(str(sidecar.get("Description")).endswith(PHANTOM_MARK) for sidecar in sidecars)
        and generated_by(query.bids_dir) == DEMO_APP
    )


def _suffix(named: str | None, option: str | None, modality: object) -> str:
    """Listed images may have any names. Then --suffix, or else their sidecars' modality, says what they are."""
    if option and option.casefold() != (named or "").casefold():
        return option.casefold() if option.casefold() in EMISSION_SUFFIXES else option
    return named if named and named[0].isalpha() else _MODALITIES.get(str(modality), UNKNOWN_SUFFIX)


def _is_label(text: str) -> bool:
    return bool(re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9+]*", text))


def _shared_entity(scans: Sequence[Scan], name: str) -> str | None:
    value = _shared(scan.entities.get(name) for scan in scans)
    return value if value and _is_label(value) else None


def _shared(values: Iterable[Any]) -> Any:
    first, *rest = values
    return first if all(value == first for value in rest) else None


def _is_brain_masked(scans: Sequence[Scan], query: Query) -> bool:
    """Whether a name says so: that of --mask, or Clinica's `mask-brain`."""
    mask = os.path.basename(query.mask) if isinstance(query.mask, str | os.PathLike) else ""
    return _shared_entity(scans, "mask") == "brain" or bool(_BRAIN_MASK.search(mask))


def _intensities(
    scans: Sequence[Scan], sidecars: Sequence[Mapping[str, Any]], suffix: str, normalization: str
) -> tuple[str, str]:
    """The normalization that `auto` stands for, and the units that result."""
    examples: dict[str, tuple[str, Scan]] = {}
    for scan, sidecar in zip(scans, sidecars, strict=True):
        units = units_of(scan, sidecar)
        examples.setdefault(units_key(units), (units, scan))
    has_suvr = units_key(SUVR) in examples
    if normalization == "auto":
        normalization = "max" if suffix in EMISSION_SUFFIXES and not has_suvr else "none"
    if normalization != "none":
        return normalization, UNITS[normalization]
    # Beside SUVR, a scan that states no units may well be in becquerels.
    stated = [example for example in examples.values() if example[0] != UNSTATED or has_suvr]
    if len(stated) > 1:
        (units, scan), (other_units, other) = stated[:2]
        raise DataError(
            f"Units are mixed: {scan.path} is in {units}, but {other.path} in {other_units}. "
            "Convert them, or pass --normalization max, mean or reference."
        )
    return normalization, stated[0][0] if stated else ARBITRARY
