"""Filtering images by their entities, down to the scans of one kind and never a mixture."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bids_brainsim.errors import BrainSimError, DataError, NoMatchError, UsageError, listing
from bids_brainsim.io.bids.finding import EMISSION_SUFFIXES, TRACER_SUFFIXES, Scan, entity_name, generated_by, spelling
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.sidecars import Sidecars
from bids_brainsim.io.bids.tracers import tracer_key
from bids_brainsim.io.files import read_json
from bids_brainsim.io.nifti.formats import READABLE, split_extension
from bids_brainsim.io.tables import ids
from bids_brainsim.io.tables.reading import is_missing
from bids_brainsim.progress import log

ANY = "*"
# The BIDS schema's names for entities that pybids leaves short.
_SHORT_NAMES = {"description": "desc", "resolution": "res"}
NATIVE_SPACES = {"t1w", "t2w", "anat", "acpc", "pet", "petref", "boldref", "aslref", "asl", "func", "sbref", "dwi"}
NATIVE_SPACES |= {"fsnative", "native", "individual", "orig", "scanner", "subject", "session", "run"}
# Pipelines whose images are native unless their names have a space.
_PREPS = {"smriprep", "fmriprep", "petprep", "aslprep", "qsiprep", "nibabies"}
MOST_CHOICES = 20
_NOT_OF_THE_KIND = {"subject", "session", "run", "datatype"}
# A filter that lists several values of these pools them. They describe the scanner, not the quantity.
_POOLABLE = {"acquisition", "reconstruction"}
# Listed images may have any names, so only these entities show that they are different quantities.
_OF_A_LISTED_KIND = {"tracer", "space", "pvc", "suvr"}
_TRACER_COLUMNS = ("tracer", "trc")
_OPTIONS = {"suffix": "--suffix", "tracer": "--tracer-label", "space": "--space"}

# For each entity, the values allowed. None stands for its absence.
Filters = dict[str, tuple[str | None, ...]]


def filters_of(query: Query) -> Filters:
    filters = _read_filter_file(query.bids_filter_file, query.suffix) if query.bids_filter_file else {}
    if query.session_label:
        filters["session"] = tuple(ids.bare(label, "ses") for label in query.session_label)
    for name, prefix, value in (("tracer", "trc", query.tracer), ("space", "space", query.space)):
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
    """`BIDSLayout.get` cannot stand in: it misses 18FFDG for FDG, unknown entities, and a table's listed images."""
    return all(_allowed(name, entities.get(name), values) for name, values in filters.items())


def _allowed(name: str, value: str | None, wanted: Sequence[str | None]) -> bool:
    if value is None:
        return None in wanted
    return ANY in wanted or spelling(name, value) in {spelling(name, one) for one in wanted if one is not None}


def one_kind(images: list[Scan], query: Query, sidecars: Sidecars) -> list[Scan]:
    """The scans of the single kind that the filters leave of a tree's images."""
    root, filters = query.bids_dir, filters_of(query)
    scans = [image for image in images if _is_scan(image.entities)]
    scans = _with_sidecar_tracers(scans, sidecars, filters, TRACER_SUFFIXES)
    if not scans:
        nested = [path.parent for path in sorted(root.glob("derivatives/*/dataset_description.json"))]
        remedy = f"Try {listing(nested)}" if nested else "List other layouts in the image column of --labels"
        raise NoMatchError(f"{root} has no registered scan in sub-* folders. {remedy}.")
    pooled = {name for name in _POOLABLE if len(filters.get(name, ())) > 1 or filters.get(name) == (ANY,)}
    telling = _entity_names(scans) - _NOT_OF_THE_KIND - pooled
    scans = _matching(scans, filters, telling, root)
    # A native-space copy has no space in its name. Only where no scan has a template is it taken as registered.
    scans = [scan for scan in scans if "space" in scan.entities] or scans
    scans = [scan for scan in scans if scan.entities["suffix"] in EMISSION_SUFFIXES] or scans
    # Nor does a kind that is wholly in a format that cannot be read compete with one that can.
    usable = {scan for kind in _kinds(scans, telling).values() if any(map(_is_readable, kind)) for scan in kind}
    scans = [scan for scan in scans if scan in usable] or scans
    _refuse_mixture(scans, telling, root)
    if "space" not in filters and "space" not in scans[0].entities:
        _refuse_native(scans[0], images, root)
        log.info("The scans' names give no space. They are taken to be registered.")
    _refuse_twins(scans)
    return scans


def one_listed_kind(scans: list[Scan], query: Query, sidecars: Sidecars) -> list[Scan]:
    """The same for a table's image column. What no name states, an option describes instead of filtering by it."""
    if not scans:
        raise NoMatchError(f"{query.labels} lists no image. Fill in its image column.")
    scans = _with_sidecar_tracers(scans, sidecars, {})
    descriptive = {"suffix"} | (set(_OPTIONS) - _entity_names(scans))
    filters = {name: values for name, values in filters_of(query).items() if name not in descriptive}
    scans = _matching(scans, filters, _OF_A_LISTED_KIND, query.labels)
    # Beside a space, a cohort is part of the template's name.
    _refuse_mixture([scan for scan in scans if {"space", "cohort"} <= scan.entities.keys()], {"cohort"}, query.labels)
    for name in sorted(_OF_A_LISTED_KIND):
        _refuse_mixture([scan for scan in scans if name in scan.entities], {name}, query.labels)
    return scans


def with_listed_tracers(scans: list[Scan], query: Query, sidecars: Sidecars) -> list[Scan]:
    """To choose several tracers among listed images, each must state its own: in a column, its name or its sidecar."""

    def with_cell(scan: Scan) -> Scan:
        cell = next((scan.cells[key] for key in _TRACER_COLUMNS if not is_missing(scan.cells.get(key, ""))), None)
        return replace(scan, entities={**scan.entities, "tracer": ids.bare(cell, "trc")}) if cell else scan

    scans = _with_sidecar_tracers(list(map(with_cell, scans)), sidecars, {"tracer": query.tracer_label})
    if unnamed := [scan.path for scan in scans if "tracer" not in scan.entities]:
        raise DataError(f"Nothing says which tracer {unnamed[0]} shows. Give it in a tracer column of {query.labels}.")
    return scans


def _entity_names(scans: list[Scan]) -> set[str]:
    return {name for scan in scans for name in scan.entities}


def _is_readable(scan: Scan) -> bool:
    return split_extension(scan.path.name)[1] in READABLE


def _is_scan(entities: Mapping[str, str]) -> bool:
    """False for masks, segmentations, references, transforms, surfaces and native-space copies."""
    suffix, space = entities["suffix"].casefold(), entities.get("space", "").casefold()
    auxiliary = suffix.endswith(("mask", "ref", "dseg", "xfm", "deformation")) or suffix in ("m0scan", "seg")
    auxiliary |= entities.get("desc", "").casefold() in ("ref", "reference", "mask", "brainmask")
    surface = "hemi" in entities or "den" in entities or space.startswith(("fsaverage", "fslr"))
    return not (auxiliary or surface or space in NATIVE_SPACES)


def _with_sidecar_tracers(
    scans: list[Scan], sidecars: Sidecars, filters: Filters, suffixes: Collection[str] = ()
) -> list[Scan]:
    """Where names give no tracer, but sidecars differ in it or a filter asks, take it from `TracerName`.

    Only scans with one of `suffixes` are looked up, if any are given.
    """
    asked = any(filters.get("tracer", ()))
    named = {}
    for scan in scans:
        if "tracer" not in scan.entities and (not suffixes or scan.entities["suffix"] in suffixes):
            try:
                name = sidecars.tracer_of(scan)
            except BrainSimError:
                if asked:
                    raise
                continue  # It is reported with the other faults, if this scan is chosen.
            if name:
                named[scan] = re.sub("[^a-zA-Z0-9]", "", name)
    # In a tree, a name with a tracer is of another kind than one without anyway.
    in_names = [scan.entities["tracer"] for scan in scans if "tracer" in scan.entities and not suffixes]
    if not asked and len(set(map(tracer_key, [*named.values(), *in_names]))) < 2:
        return scans
    return [replace(s, entities={**s.entities, "tracer": named[s]}) if s in named else s for s in scans]


def _matching(scans: list[Scan], filters: Filters, telling: Collection[str], source: object) -> list[Scan]:
    matching = [scan for scan in scans if allows(filters, {**scan.entities, "subject": scan.subject})]
    if not matching:
        wanted = json.dumps({name: values[0] if len(values) == 1 else values for name, values in filters.items()})
        raise NoMatchError(f"No scan in {source} matches {wanted}. It has:\n{_choices(_kinds(scans, telling))}")
    return matching


def _refuse_mixture(scans: list[Scan], telling: Collection[str], source: object) -> None:
    kinds = _kinds(scans, telling)
    if len(kinds) > 1:
        pooling = ""
        if len(_kinds(scans, set(telling) - _POOLABLE)) == 1:
            pooled = {name: [ANY, None] for name in sorted(_POOLABLE & _entity_names(scans))}
            pooling = f"\nOr pool them: --bids-filter-file holding {json.dumps(pooled)}"
        raise UsageError(f"{source} has several kinds of scan. Choose one:\n{_choices(kinds)}{pooling}")


def _kinds(scans: list[Scan], telling: Collection[str]) -> dict[frozenset[tuple[str, str]], list[Scan]]:
    """The scans, grouped by their values of the `telling` entities."""
    kinds = defaultdict(list)
    for scan in scans:
        kind = frozenset((name, spelling(name, value)) for name, value in scan.entities.items() if name in telling)
        kinds[kind].append(scan)
    return kinds


def _choices(kinds: Mapping[frozenset[tuple[str, str]], list[Scan]]) -> str:
    """A line for each kind, the commonest first, with the options that pick it."""
    differing = sorted({name for name, _ in frozenset.union(*kinds) - frozenset.intersection(*kinds)})
    lines = []
    for scans in sorted(kinds.values(), key=len, reverse=True)[:MOST_CHOICES]:
        values = {name: scans[0].entities.get(name) for name in differing}
        options = [f"{option} {values.pop(name) or 'none'}" for name, option in _OPTIONS.items() if name in values]
        options += [f"--bids-filter-file holding {json.dumps(values)}"] if values else []
        lines.append(f"  {len(scans)} like {scans[0].path.name}" + (f": {' '.join(options)}" if options else ""))
    if len(kinds) > MOST_CHOICES:
        lines.append(f"  and {len(kinds) - MOST_CHOICES} more kinds")
    return "\n".join(lines)


def _refuse_native(scan: Scan, images: list[Scan], root: Path) -> None:
    """A scan without a space was never registered if it comes from a pipeline that names its templates."""
    suffix = scan.entities["suffix"]
    has_references = any(image.entities["suffix"] in ("petref", "aslref", "boldref") for image in images)
    # Those of sMRIPrep lie beside the transforms to its templates, or beside their registered copies.
    has_copies = suffix not in EMISSION_SUFFIXES and any(
        image.entities["suffix"] == suffix and "space" in image.entities for image in images
    )
    if (
        has_references
        or has_copies
        or any(scan.path.parent.glob("*_from-T[12]w_to-*_xfm.*"))
        or generated_by(root) in _PREPS
    ):
        raise NoMatchError(
            f"{scan.path} and its like are in native space. Run the pipeline with a template as its output "
            "space, or pass --space none if they are registered."
        )


def _refuse_twins(scans: list[Scan]) -> None:
    seen: dict[object, Scan] = {}
    for scan in scans:
        twin = seen.setdefault((scan.subject, scan.session, scan.entities.get("run")), scan)
        if twin is not scan:
            raise DataError(
                f"{twin.path} and {scan.path} are the same visit. Remove one, narrow the filters, "
                "or list the scans in the image column of --labels."
            )
