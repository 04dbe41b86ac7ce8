"""Finding the images of a tree with pybids, and the entities in their names."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from bids_brainsim.errors import InvalidDatasetError, MissingInputError, NoMatchError, listing
from bids_brainsim.io.bids.tracers import tracer_key
from bids_brainsim.io.files import read_json
from bids_brainsim.io.nifti.formats import FOREIGN, READABLE, split_extension
from bids_brainsim.io.tables import ids

if TYPE_CHECKING:
    from bids import BIDSLayout

# Formats that cannot be read are found too, so that such a scan is named and not passed over.
EXTENSIONS = (*READABLE, *FOREIGN)
EMISSION_SUFFIXES = ("pet", "spect")
# Images of a tracer: those, and the parameter maps that are made from them.
TRACER_SUFFIXES = (*EMISSION_SUFFIXES, "mimap")
_NOT_SEARCHED = {"derivatives", "sourcedata", "figures", "code", "log", "logs"}
_PAIR = re.compile(r"(?:^|_)([a-zA-Z0-9]+)-([^_]+)")
_IN_SUBJECT = re.compile(r"(?P<folder>(/subjects)?/sub-(?P<subject>[^/]*))(?P<below>/.*)?")
_LOCATORS = ("session", "datatype", "suffix")
# No entity is indexed. A layout drops those that its configuration lacks, and any of them may tell two scans apart.
_CONFIG = [{"name": "images", "entities": []}]


@dataclass(frozen=True, eq=False)
class Scan:
    """An image of a person. `cells` holds what the tables say of it, and `label` its class.

    Among several tracers, `tracer` is the one that it was chosen for. Where every session is kept, `visit` is the
    label of its own, and `time` its date in years.
    """

    path: Path
    subject: str
    session: str | None
    entities: Mapping[str, str]
    cells: Mapping[str, str] = field(default_factory=dict)
    label: str = ""
    tracer: str = ""
    visit: str = ""
    time: float = float("nan")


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


def generated_by(root: Path) -> str:
    """The pipeline that a dataset's description names first, in lower case, or nothing."""
    try:
        return str(read_json(root / "dataset_description.json")["GeneratedBy"][0]["Name"]).casefold()
    except (ValueError, LookupError, TypeError):
        return ""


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


def find_images(root: Path, participants: Collection[str], layout: "BIDSLayout | None" = None) -> list[Scan]:
    """The chosen people's images: those that a user's `layout` and its derivatives index, or else all in `root`."""
    folders = {one: subject_folders(one) for one in dataset_roots(root, layout)}
    subjects = chosen_subjects(participants, {label for own in folders.values() for label in own}, root)
    patterns = [_Ignored(one, own, subjects) for one, own in folders.items()]
    if layout is None:
        return _scans(root, _index(patterns[0]))
    scans = []
    for ignored, dataset in zip(patterns, (layout, *layout.derivatives.values()), strict=True):
        scans += _scans(ignored.root, [name for name in _file_names(dataset, dataset.root) if not ignored.covers(name)])
    if subjects and not scans:
        raise NoMatchError(
            f"The layout of {root} indexes no image. By default, pybids drops every name that raw BIDS does not "
            "allow, as most pipelines' are. Build it with BIDSLayout(root, validate=False), or give the folder."
        )
    return scans


def dataset_roots(root: Path, layout: "BIDSLayout | None") -> list[Path]:
    """`root`, and the roots of the derivatives that were added to its layout."""
    return [root, *(Path(one.root) for one in ([] if layout is None else layout.derivatives.values()))]


class _Ignored:
    """A pybids ignore pattern for all but the images of `subjects`. It takes names such as /sub-01/pet."""

    def __init__(self, root: Path, folders: Mapping[str, Path], subjects: Collection[str]) -> None:
        self.root = root
        self.searched = {f"/{folder.relative_to(root)}" for label, folder in folders.items() if label in subjects}

    def search(self, name: str) -> bool:
        found = _IN_SUBJECT.fullmatch(name)
        if not found or found["folder"] not in self.searched:
            return name != "/subjects"
        path, last = f"{self.root}{name}", os.path.basename(name)
        if not os.path.isdir(path):
            is_image = split_extension(last)[1] in EXTENSIONS
            return not (found["below"] and last.startswith(f"sub-{found['subject']}_") and is_image)
        # pybids would enter nested datasets, follow a loop of links, and pass over an unreadable folder in silence.
        nested = found["below"] and os.path.lexists(f"{path}/dataset_description.json")
        if nested or last in _NOT_SEARCHED or last.startswith("."):
            return True
        require_folder(Path(path))
        return os.path.islink(path) and any(map(Path(path).samefile, Path(path).parents))

    def covers(self, name: str) -> bool:
        """Whether the file, or a folder above it, is ignored."""
        return name != "/" and (self.search(name) or self.covers(os.path.dirname(name)))


def _index(ignored: _Ignored) -> list[str]:
    """The names that pybids finds. Metadata is not indexed: one broken sidecar would abort the whole index."""
    from bids.layout import BIDSLayout, BIDSLayoutIndexer

    # pybids crashes on many a hand-written dataset_description.json at its root, so it is shown the dataset by a link.
    with TemporaryDirectory() as folder:
        (link := Path(folder, "bids")).symlink_to(ignored.root.absolute())
        pattern = SimpleNamespace(search=lambda name: name != "/bids" and ignored.search(name.removeprefix("/bids")))
        indexer = BIDSLayoutIndexer(validate=False, ignore=[pattern], index_metadata=False, config_filename=".none")
        return _file_names(BIDSLayout(folder, validate=False, config=_CONFIG, indexer=indexer), str(link))


def _file_names(layout: "BIDSLayout", root: str) -> list[str]:
    """Read as one column, since `layout.get` builds an object for each file."""
    from bids.layout.models import BIDSFile

    return [path.removeprefix(root) for (path,) in layout.session.query(BIDSFile.path)]


def _scans(root: Path, names: list[str]) -> list[Scan]:
    """In order of their paths. A folder that links give several names counts once, as does a converted scan."""
    formats = defaultdict(list)
    for name in names:
        formats[stem_of(name)].append(split_extension(name)[1])
    names = [name for name in names if split_extension(name)[1] == min(formats[stem_of(name)], key=EXTENSIONS.index)]
    scans: dict[tuple[int, int, str], Scan] = {}
    for name in sorted(names, key=lambda name: name.split("/")):
        path, entities = root / name[1:], entities_of(name)
        subject, folder = name.removeprefix("/subjects").split("/")[1].removeprefix("sub-"), path.parent.stat()
        if "suffix" in entities:
            scan = Scan(path, subject, entities.get("session"), entities)
            scans.setdefault((folder.st_dev, folder.st_ino, path.name), scan)
    return list(scans.values())


def entities_of(path: str) -> dict[str, str]:
    """Entities under pybids' names. Those that it does not know, such as `pvc` and `suvr`, keep their own."""
    # Clinica tells its DARTEL groups apart by folder alone.
    *folders, name = path.split("/")
    entities = pairs_of("_".join(folder for folder in folders if folder.startswith("group-")))
    entities |= {entity_name(key): value for key, value in pairs_of(name).items()} | _parse(
        f"{stem_of(path)}.nii", _LOCATORS
    )
    if entities.get("suffix", "").casefold() in EMISSION_SUFFIXES:
        entities["suffix"] = entities["suffix"].casefold()
    return entities


def stem_of(name: str) -> str:
    """An image's or a sidecar's name without its extension or AFNI's view. Other dots stay, as in `fwhm-2.5`."""
    return re.sub(r"\+(orig|acpc|tlrc)$", "", split_extension(name)[0])


def pairs_of(name: str) -> dict[str, str]:
    return dict(_PAIR.findall(stem_of(name)))


@cache
def entity_name(key: str) -> str:
    """pybids' name for the key of a file name: `tracer` for `trc`."""
    named = _parse(f"{key}-1_x", [name for name, entity in _entities().items() if f"{key}-(" in entity.pattern])
    return next(iter(named), key)


def _parse(path: str, names: Collection[str]) -> dict[str, str]:
    return {name: found[1] for name in names if (found := _entities()[name].regex.search(f"/{path}"))}


@cache
def _entities() -> dict[str, Any]:
    from bids.layout.models import Config

    return {**Config.load("bids").entities, **Config.load("derivatives").entities}


def spelling(name: str, value: str) -> str:
    """Equal for values of the entity `name` that mean the same."""
    return tracer_key(value) if name == "tracer" else ids.loose(value)
