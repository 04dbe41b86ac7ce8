"""A scan's metadata: its own sidecars, and what those of the raw scan that it was made from still say of it."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from bids_brainsim.errors import DataError, listing
from bids_brainsim.io.bids import frames
from bids_brainsim.io.bids.finding import (
    EMISSION_SUFFIXES,
    EXTENSIONS,
    TRACER_SUFFIXES,
    Scan,
    entities_of,
    pairs_of,
    spelling,
    stem_of,
    subject_folders,
)
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.tracers import tracer_key
from bids_brainsim.io.files import read_json
from bids_brainsim.io.nifti.formats import split_extension
from bids_brainsim.io.tables import ids
from bids_brainsim.io.tables.reading import is_missing

# Beside a table's image column, this one may name a further JSON file for each image.
SIDECAR_COLUMN = "image_sidecar"
# Raw fields that processing leaves true. Units are not among them.
_OF_THE_TRACER = ("Modality", "TracerName", "TracerRadionuclide", "RadionuclideHalfLife", "ImageDecayCorrected")
# Those that hold while the image keeps the raw clock, and those that hold while it keeps the raw frames.
_OF_THE_CLOCK = ("InjectionStart", "ScanStart", "ImageDecayCorrectionTime")
_OF_THE_FRAMES = ("FrameTimesStart", "FrameDuration", "DecayCorrectionFactor")
# The entities that tell one person's raw scans apart.
_OF_A_RAW_SCAN = ("session", "task", "tracer", "acquisition", "reconstruction", "run")


class Sidecars:
    """Reads each folder and each file of the datasets at `roots`, and of the raw one that `query` names, once.

    pybids' metadata index is of no use here: it aborts on one byte-order mark or dangling link, even of another image.
    """

    def __init__(self, roots: Sequence[Path], query: Query) -> None:
        self._query, self._roots = query, set(roots)
        self._raw = query.labels or query.bids_dir
        if not self._raw.is_dir():
            is_in_dataset = (self._raw.parent / "dataset_description.json").exists()
            self._raw = self._raw.parent if is_in_dataset else query.bids_dir
        self._read = cache(read_json)
        self._listed = cache(_sidecars_by_suffix)
        self._raw_scans = cache(_raw_scans)

    def of(self, scan: Scan, n_frames: int) -> dict[str, Any]:
        """What applies to a scan. Its own values win over the raw ones."""
        own = self._own(scan)
        sources = {path: _still_true(raw, own, n_frames) for path, raw in self._sources(scan, own).items()}
        # The fields in which raw scans may not differ, each with what makes its spellings equal.
        deciding: dict[str, Callable[[Any], str]] = {"TracerName": tracer_key} if "tracer" not in scan.entities else {}
        if n_frames > 1:
            deciding |= {"InjectionStart": lambda value: f"{value}".removesuffix(".0"), "ImageDecayCorrected": str}
        for key in sorted(deciding.keys() - own.keys()):
            if len({deciding[key](raw[key]) for raw in sources.values() if key in raw}) > 1:
                raise DataError(
                    f"{scan.path} could come from {listing(stem_of(path.name) for path in sources)} in {self._raw}, "
                    f"which differ in {key}. Give {key} in its own sidecar, or name it as its raw scan is named."
                )
        first, *others = list(sources.values()) or [{}]
        agreed = {key: value for key, value in first.items() if all(raw.get(key) == value for raw in others)}
        if tracer := self.tracer_of(scan):
            agreed["TracerName"] = tracer
        return agreed | own

    def tracer_of(self, scan: Scan) -> str | None:
        """The `TracerName` that applies, if there is only one."""
        own = self._own(scan)
        sidecars = [own] if "TracerName" in own else self._sources(scan, own).values()
        names = [str(sidecar["TracerName"]) for sidecar in sidecars if "TracerName" in sidecar]
        return names[0] if len(set(map(tracer_key, names))) == 1 else None

    def raw_folder(self, subject: str) -> Path | None:
        """A person's folder in the raw dataset."""
        exact, loose = self._raw_folders
        return exact.get(subject) or loose.get(ids.loose(subject))

    def _own(self, scan: Scan) -> dict[str, Any]:
        listed = scan.cells.get(SIDECAR_COLUMN, "")
        given = {} if is_missing(listed) else _stated(self._read(self._query.bids_dir / listed))
        return given | self._inherited(scan.path, self._roots)

    def _inherited(self, image: Path, roots: set[Path]) -> dict[str, Any]:
        """Nearer and more specific files win."""
        stem = stem_of(image.name)
        own, suffix = pairs_of(stem).items(), stem.rpartition("_")[2]
        merged: dict[str, Any] = {}
        for folder in _lineage(image.parent, roots) or [image.parent]:
            for name, pairs in self._listed(folder).get(suffix, []):
                only_entities = len(pairs) == name.count("_")
                if stem_of(name) == stem or (only_entities and pairs.items() <= own):
                    merged |= self._read(folder / name)
        return _stated(merged)

    def _sources(self, scan: Scan, own: Mapping[str, Any]) -> dict[Path, dict[str, Any]]:
        """The sidecar of each raw scan that `scan` may have been made from."""
        is_emission = (self._query.suffix or scan.entities.get("suffix", "")).casefold() in TRACER_SUFFIXES
        folder = self.raw_folder(scan.subject) if is_emission else None
        if folder is None or scan.path.is_relative_to(folder):
            return {}
        raws = self._raw_scans(folder)
        cited = {stem_of(os.path.basename(str(name))) for key in ("Sources", "RawSources") for name in _list(own, key)}
        paths = [path for path in raws if stem_of(path.name) in cited] or likeliest_sources(scan, raws)
        sources = {}
        for path in paths:
            named = {"TracerName": raws[path]["tracer"]} if "tracer" in raws[path] else {}
            sources[path] = named | self._inherited(path, {self._raw})
        if not (tracer := scan.entities.get("tracer") or own.get("TracerName")):
            return sources
        same = {path: raw for path, raw in sources.items() if tracer_key(raw.get("TracerName")) == tracer_key(tracer)}
        return same or sources

    @cached_property
    def _raw_folders(self) -> tuple[dict[str, Path], dict[str, Path]]:
        folders = subject_folders(self._raw)
        return folders, {ids.loose(label): folder for label, folder in folders.items()}


def _stated(sidecar: Mapping[str, Any]) -> dict[str, Any]:
    """Without the fields that are null or say `n/a`."""
    return {
        key: value
        for key, value in sidecar.items()
        if value is not None and not (isinstance(value, str) and is_missing(value))
    }


def _list(sidecar: Mapping[str, Any], key: str) -> list[Any]:
    value = sidecar.get(key, [])
    return value if isinstance(value, list) else [value]


def _lineage(folder: Path, roots: set[Path]) -> list[Path]:
    """The folders from the nearest root down to `folder`; none if it is outside the datasets."""
    if folder in roots:
        return [folder]
    above = _lineage(folder.parent, roots) if folder.name else []
    return above and [*above, folder]


def _sidecars_by_suffix(folder: Path) -> dict[str, list[tuple[str, dict[str, str]]]]:
    found: dict[str, list[tuple[str, dict[str, str]]]] = {}
    for name in sorted(os.listdir(folder) if folder.is_dir() else [], key=lambda name: (name.count("_"), name)):
        if name.endswith(".json") and not name.startswith("."):
            found.setdefault(stem_of(name).rpartition("_")[2], []).append((name, pairs_of(name)))
    return found


def _raw_scans(subject: Path) -> dict[Path, dict[str, str]]:
    """A person's raw PET and SPECT scans, with their entities. Sidecars stand in for images that were not copied."""
    found = {}
    for folder in sorted(one for name in EMISSION_SUFFIXES for one in (subject / name, *subject.glob(f"ses-*/{name}"))):
        files = {path: entities_of(str(path.relative_to(subject))) for path in sorted(folder.glob("sub-*"))}
        files = {path: entities for path, entities in files.items() if entities.get("suffix") in EMISSION_SUFFIXES}
        images = [path for path in files if split_extension(path.name)[1] in EXTENSIONS]
        for path, entities in files.items():
            # A sidecar with only some of another file's entities is inherited by it, and is no scan of its own.
            is_inherited = any(entities.items() < other.items() for other in files.values())
            if path in images or (path.suffix == ".json" and not is_inherited):
                found[path.with_name(f"{stem_of(path.name)}.json")] = entities
    return found


def _telling(entities: Mapping[str, str]) -> dict[str, str]:
    return {name: spelling(name, entities[name]) for name in _OF_A_RAW_SCAN if name in entities}


def likeliest_sources(scan: Scan, raws: Mapping[Path, Mapping[str, str]]) -> list[Path]:
    """The raw scans with just the scan's entities, or else with more, or else with none that contradicts them."""
    # Those of its name, as its own may hold a tracer that only a sidecar gave it.
    wanted = _telling(entities_of(scan.path.name) | ({"session": scan.session} if scan.session else {}))
    named = {path: _telling(entities) for path, entities in raws.items()}
    return (
        [path for path, own in named.items() if own == wanted]
        or [path for path, own in named.items() if own.items() >= wanted.items()]
        or [path for path, own in named.items() if all(own.get(name, value) == value for name, value in wanted.items())]
    )


def _still_true(raw: Mapping[str, Any], own: Mapping[str, Any], n_frames: int) -> dict[str, Any]:
    """The raw fields that apply to a processed image whose own sidecar is `own`."""
    keys = list(_OF_THE_TRACER)
    raw_span, own_span = frames.stated_span(raw), frames.stated_span(own)
    # A pipeline that starts its own clock either says so, or gives times at which there was no raw frame.
    outside = raw_span and own_span and max(raw_span[0] - own_span[0], own_span[1] - raw_span[1]) > frames.SLACK_SECONDS
    if not outside and len({str(one["TimeZero"]) for one in (own, raw) if "TimeZero" in one}) < 2:
        keys += _OF_THE_CLOCK
        if len(_list(raw, "FrameDuration")) == n_frames and own_span in (None, raw_span):
            keys += _OF_THE_FRAMES
    return {key: raw[key] for key in keys if key in raw}
