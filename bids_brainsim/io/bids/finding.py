"""Finding the images of a tree, and the entities in their names."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from bids_brainsim.errors import InvalidDatasetError, MissingInputError, NoMatchError, listing
from bids_brainsim.io.tables import ids
from bids_brainsim.io.text import read_json

EXTENSIONS = (".nii.gz", ".nii", ".img")
EMISSION_SUFFIXES = ("pet", "spect")
_NOT_SEARCHED = {"derivatives", "sourcedata", "figures", "code", "log", "logs"}
_PAIR = re.compile(r"(?:^|_)([a-zA-Z0-9]+)-([^_]+)")
_LOCATORS = ("session", "datatype", "suffix")


@dataclass(frozen=True, eq=False)
class Scan:
    """An image of a person. `cells` holds what the tables say of it, and `label` its class."""

    path: Path
    subject: str
    session: str | None
    entities: Mapping[str, str]
    cells: Mapping[str, str] = field(default_factory=dict)
    label: str = ""


def require_folder(root: Path) -> None:
    if not root.is_dir():
        raise MissingInputError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}. Check the path.")
    if not os.access(root, os.R_OK | os.X_OK):
        raise MissingInputError(f"{root} cannot be read. Give this user permission to read it.")


def require_dataset(root: Path) -> None:
    """The only validation: the names that many pipelines write would fail the BIDS validator."""
    description = root / "dataset_description.json"
    if os.path.lexists(description):
        try:
            read_json(description)
        except ValueError as error:
            raise InvalidDatasetError(f"{error} Or pass --skip-bids-validation.") from None
    elif not (root / "subjects").is_dir():
        raise InvalidDatasetError(
            f"{root} has no dataset_description.json. Give the dataset's top folder, pass --skip-bids-validation, "
            "or list the scans in the image column of --labels."
        )


def subject_folders(root: Path) -> dict[str, Path]:
    """By label. Clinica keeps them under `subjects`."""
    folders = sorted([*root.glob("subjects/sub-*"), *root.glob("sub-*")])
    return {folder.name.removeprefix("sub-"): folder for folder in folders if folder.is_dir()}


def chosen_subjects(wanted: Collection[str], present: Collection[str], root: Path) -> set[str]:
    labels = [ids.bare(label, "sub") for label in wanted]
    matched = ids.match(labels, present, "--participant-label")
    if unknown := [label for label in labels if label not in matched]:
        raise NoMatchError(f"{root} has no scan of participant {listing(unknown)}. Check --participant-label.")
    return set(matched.values() if wanted else present)


def find_images(root: Path, participants: Collection[str]) -> list[Scan]:
    folders = subject_folders(root)
    scans = []
    for subject in sorted(chosen_subjects(participants, folders, root)):
        for path in _walk(folders[subject]):
            entities = entities_of(path.relative_to(folders[subject].parent))
            if path.name.startswith(f"sub-{subject}_") and "suffix" in entities:
                scans.append(Scan(path, subject, entities.get("session"), entities))
    return scans


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise MissingInputError(f"{error.filename} cannot be read ({error.strerror}). Check its permissions.")

    seen = set()
    for parent, children, files in os.walk(folder, onerror=refuse, followlinks=True):
        nested_dataset = "dataset_description.json" in files and Path(parent) != folder
        if (real := os.path.realpath(parent)) in seen or nested_dataset:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if name not in _NOT_SEARCHED and not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if name.endswith(EXTENSIONS))


def entities_of(path: Path) -> dict[str, str]:
    """Entities under pybids' names. Those that it does not know, such as `pvc` and `suvr`, keep their own."""
    # Clinica tells its DARTEL groups apart by folder alone.
    entities = pairs_of("_".join(part for part in path.parts[:-1] if part.startswith("group-")))
    entities |= {entity_name(key): value for key, value in pairs_of(path.name).items()} | _parse(path, _LOCATORS)
    if entities.get("suffix", "").casefold() in EMISSION_SUFFIXES:
        entities["suffix"] = entities["suffix"].casefold()
    return entities


def stem_of(name: str) -> str:
    """An image's or a sidecar's name without its extension. Other dots stay, as in `fwhm-2.5`."""
    return re.sub(r"(?i)\.(nii|img|hdr|json)(\.gz)?$", "", name)


def pairs_of(name: str) -> dict[str, str]:
    return dict(_PAIR.findall(stem_of(name)))


@cache
def entity_name(key: str) -> str:
    """pybids' name for the key of a file name: `tracer` for `trc`."""
    named = _parse(Path(f"{key}-1_x"), [name for name, entity in _entities().items() if f"{key}-(" in entity.pattern])
    return next(iter(named), key)


def _parse(path: Path, names: Collection[str]) -> dict[str, str]:
    from bids.layout import parse_file_entities

    parsed = parse_file_entities(f"/{path}", entities=[_entities()[name] for name in names])
    return {name: str(value) for name, value in parsed.items()}


@cache
def _entities() -> dict[str, Any]:
    from bids.layout.models import Config

    return {**Config.load("bids").entities, **Config.load("derivatives").entities}
