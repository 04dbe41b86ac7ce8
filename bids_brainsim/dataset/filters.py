"""Narrowing a tree's images to one kind, never a mixture."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bids_brainsim.dataset import ids
from bids_brainsim.dataset.finding import Scan, entity_name
from bids_brainsim.dataset.query import Query
from bids_brainsim.dataset.sidecars import Sidecars, tracer_key
from bids_brainsim.dataset.text import read_json
from bids_brainsim.errors import DataError, NoMatchError, UsageError, listing

EMISSION_SUFFIXES = ("pet", "spect")
NATIVE_SPACES = {"t1w", "t2w", "anat", "acpc", "pet", "petref", "boldref", "aslref", "asl", "func", "sbref", "dwi"}
NATIVE_SPACES |= {"fsnative", "native", "individual", "orig", "scanner", "subject", "session", "run"}
ANY = "*"
_NOT_OF_THE_KIND = ("subject", "session", "run", "datatype")
# A filter that lists several values of these pools them. They describe the scanner, not the quantity.
_POOLABLE = ("acquisition", "reconstruction")
_OPTIONS = {"suffix": "--suffix", "tracer": "--tracer-label", "space": "--space"}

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
        key = next(iter(content)) if len(content) == 1 else (suffix or "pet").casefold()
        if key not in content:
            raise UsageError(f"{path} has filters for {listing(content)}. Keep one set, or choose it with --suffix.")
        content = content[key]
    filters: Filters = {}
    for key, value in content.items():
        values = value if isinstance(value, list) else [value]
        if not values or not all(one is None or isinstance(one, str | int) for one in values):
            raise UsageError(f"{path}: {key!r} must be a text, a list of texts, or null for an absent entity.")
        name = entity_name(key) if key.isalnum() else key
        filters[name] = tuple(None if one is None else ids.bare(str(one), r"(sub|ses)") for one in values)
    filters.pop("extension", None)
    return filters


def allows(filters: Filters, entities: Mapping[str, str]) -> bool:
    return all(_allowed(name, entities.get(name), values) for name, values in filters.items())


def _allowed(name: str, value: str | None, wanted: Sequence[str | None]) -> bool:
    if value is None:
        return None in wanted
    spelling = tracer_key if name == "tracer" else ids.loose
    return ANY in wanted or spelling(value) in {spelling(one) for one in wanted if one is not None}


def one_kind(images: list[Scan], query: Query, sidecars: Sidecars) -> list[Scan]:
    """The scans of the single kind that the filters leave."""
    filters = filters_of(query)
    scans = _with_sidecar_tracers([image for image in images if _is_scan(image.entities)], sidecars, filters)
    if not scans:
        nested = [path.parent for path in sorted(query.bids_dir.glob("derivatives/*/dataset_description.json"))]
        remedy = f"Try {listing(nested)}" if nested else "List other layouts in the image column of --labels"
        raise NoMatchError(f"{query.bids_dir} has no registered scan in sub-* folders. {remedy}.")
    matching = [scan for scan in scans if allows(filters, scan.entities)]
    if not matching:
        wanted = json.dumps({name: values[0] if len(values) == 1 else values for name, values in filters.items()})
        raise NoMatchError(f"No scan in {query.bids_dir} matches {wanted}. It has:\n{_choices(scans, ())}")
    # A native-space copy has no space in its name. Only where no such scan has a template is it taken as registered.
    registered = [scan for scan in matching if "space" in scan.entities] or matching
    preferred = [scan for scan in registered if scan.entities["suffix"] in EMISSION_SUFFIXES] or registered
    pooled = tuple(name for name in _POOLABLE if len(filters.get(name, ())) > 1 or filters.get(name) == (ANY,))
    if len({_kind(scan, pooled) for scan in preferred}) > 1:
        raise UsageError(f"{query.bids_dir} has several kinds of scan. Choose one:\n{_choices(preferred, pooled)}")
    _refuse_native(preferred, images, filters)
    _refuse_twins(preferred)
    return preferred


def _is_scan(entities: Mapping[str, str]) -> bool:
    """False for masks, segmentations, references, transforms, surfaces and native-space copies."""
    suffix, space = entities["suffix"].casefold(), entities.get("space", "").casefold()
    auxiliary = suffix.endswith(("mask", "ref", "dseg", "xfm", "deformation")) or suffix in ("m0scan", "seg")
    surface = "hemi" in entities or space.startswith(("fsaverage", "fslr"))
    return not (auxiliary or surface or space in NATIVE_SPACES or entities.get("desc", "").casefold() == "ref")


def _refuse_native(scans: list[Scan], images: list[Scan], filters: Filters) -> None:
    """Scans without a space, beside a pipeline's own-space masks and references, were never registered."""
    spaceless = "space" not in filters and "space" not in scans[0].entities
    if spaceless and any(image.entities["suffix"] == "petref" for image in images):
        raise NoMatchError(
            f"{scans[0].path} and its like are in native space. Run the pipeline with a template as its output "
            "space, or pass --space none if they are registered."
        )


def _with_sidecar_tracers(scans: list[Scan], sidecars: Sidecars, filters: Filters) -> list[Scan]:
    """Where names give no tracer, but sidecars differ in it or a filter asks, take it from `TracerName`."""
    named = {
        scan: tracer_key(name)
        for scan in scans
        if "tracer" not in scan.entities
        and scan.entities["suffix"] in EMISSION_SUFFIXES
        and (name := sidecars.of(scan.path).get("TracerName", "n/a")) != "n/a"
    }
    if len(set(named.values())) < 2 and not any(filters.get("tracer", ())):
        return scans
    return [replace(s, entities={**s.entities, "tracer": named[s]}) if s in named else s for s in scans]


def _kind(scan: Scan, pooled: Sequence[str]) -> frozenset[tuple[str, str]]:
    entities = {name: value for name, value in scan.entities.items() if name not in (*_NOT_OF_THE_KIND, *pooled)}
    if "tracer" in entities:
        entities["tracer"] = tracer_key(entities["tracer"])
    return frozenset(entities.items())


def _choices(scans: list[Scan], pooled: Sequence[str]) -> str:
    """A line for each kind, with the options that pick it."""
    counts = Counter(_kind(scan, pooled) for scan in scans)
    examples = {_kind(scan, pooled): scan for scan in reversed(scans)}
    names = sorted({name for kind in counts for name, _ in kind})
    differing = [name for name in names if len({dict(kind).get(name) for kind in counts}) > 1]
    lines = []
    for kind, count in counts.most_common(20):
        values = {name: examples[kind].entities.get(name) for name in differing}
        options = [f"{_OPTIONS[name]} {values.pop(name) or 'none'}" for name in _OPTIONS if name in values]
        options += [f"--bids-filter-file holding {json.dumps(values)}"] if values else []
        lines.append(f"  {count} like {examples[kind].path.name}" + (f": {' '.join(options)}" if options else ""))
    return "\n".join(lines)


def _refuse_twins(scans: list[Scan]) -> None:
    seen: dict[object, Scan] = {}
    for scan in scans:
        twin = seen.setdefault((scan.subject, scan.session, scan.entities.get("run")), scan)
        if twin is not scan:
            raise DataError(
                f"{twin.path} and {scan.path} are the same visit. Remove one, narrow the filters, "
                "or list the scans in the image column of --labels."
            )
