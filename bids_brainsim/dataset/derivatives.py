"""The names and sidecars of the synthetic dataset. Nothing is copied from the input but what `Kind` allows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from bids_brainsim.arrays import Array
from bids_brainsim.dataset.kind import Kind
from bids_brainsim.dataset.text import read_json, write_json, write_tsv
from bids_brainsim.errors import UsageError, listing
from bids_brainsim.images.grid import Grid
from bids_brainsim.images.writing import write_volume
from bids_brainsim.model.population import Population
from bids_brainsim.version import __version__

APP = "bids-brainsim"
BIDS_VERSION = "1.10.0"
# Suffixes that BIDS defines for a derivative volume, and the entities that they take beside space and res.
# Any other suffix keeps all its entities, and goes in .bidsignore.
_STANDARD = {("pet", "pet"): ("task", "trc"), ("anat", "probseg"): ("label",), ("dwi", "FA"): ()}
_STANDARD |= {("anat", suffix): () for suffix in ("T1w", "T2w", "FLAIR", "PDw", "T1map", "T2map", "R1map", "Chimap")}
_USER_TEXTS = ("Name", "License", "Acknowledgements", "HowToAcknowledge", "DatasetDOI")
_USER_LISTS = ("Authors", "Funding", "EthicsApprovals", "ReferencesAndLinks", "Keywords")


def read_user_description(path: Path) -> dict[str, Any]:
    """The fields of dataset_description.json that are the user's to give."""
    given = {key: value for key, value in read_json(path).items() if key in (*_USER_TEXTS, *_USER_LISTS)}
    if not given:
        raise UsageError(f"{path} has none of the fields {listing((*_USER_TEXTS, *_USER_LISTS), 10)}. Add some.")
    for key, value in given.items():
        texts = value if key in _USER_LISTS else [value]
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise UsageError(f"{path}: {key} must be {'a list of texts' if key in _USER_LISTS else 'a text'}.")
    return given


def _column_name(name: str) -> str:
    """`Description` is taken, at the top of participants.json."""
    return name.lower() if name == "Description" else name


@dataclass(frozen=True, eq=False)
class Derivatives:
    """Writes the subjects that `counts` asks for, numbered class after class."""

    root: Path
    kind: Kind
    grid: Grid
    population: Population
    counts: Mapping[str, int]
    seed: int

    def participant(self, name: str, draw: int) -> str:
        return f"sub-synth{self._before[name] + draw:0{max(4, len(str(sum(self.counts.values()))))}d}"

    def sidecar_path(self, name: str, draw: int) -> Path:
        """It is written after its image, so it marks a subject as complete."""
        subject = self.participant(name, draw)
        return self.root / subject / self.kind.datatype / f"{subject}_{self._name_after_subject}.json"

    def write_subject(self, name: str, draw: int, values: Array) -> None:
        sidecar = self.sidecar_path(name, draw)
        sidecar.parent.mkdir(parents=True, exist_ok=True)
        write_volume(sidecar.with_suffix(".nii.gz"), self.population.geometry.volume(values).T, self.grid)
        write_json(sidecar, {**self._common_sidecar, "Class": name, "Draw": draw})

    def write_tables(self) -> None:
        column = _column_name(self.kind.class_column)
        write_tsv(self.root / "participants.tsv", ["participant_id", column], self._rows())
        levels = {name: f"Synthetic subjects drawn for class {name}" for name, count in self.counts.items() if count}
        described = {
            "Description": "Synthetic subjects. No row stands for a real person.",
            "participant_id": {"Description": "Identifier of a synthetic subject"},
            column: {"Description": "The class that the subject was drawn for", "Levels": levels},
        }
        write_json(self.root / "participants.json", described)
        if self._standard_entities is None:
            (self.root / ".bidsignore").write_text(f"*_{self._suffix}.nii.gz\n*_{self._suffix}.json\n")

    def description(self, given: Mapping[str, Any]) -> dict[str, Any]:
        how = f"Model {self.population.recipe.model}, L = {self.population.n_components}, seed {self.seed}"
        return {
            "Name": "Synthetic brain images",
            **given,
            "BIDSVersion": BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": APP, "Version": __version__, "Description": how}],
            "SourceDatasets": [{"Version": "n/a"}],
        }

    def _rows(self) -> Iterator[Sequence[object]]:
        for name, count in self.counts.items():
            yield from ([self.participant(name, draw), name] for draw in range(1, count + 1))

    @cached_property
    def _before(self) -> dict[str, int]:
        return dict(zip(self.counts, accumulate(self.counts.values(), initial=0), strict=False))

    @property
    def _suffix(self) -> str:
        """BIDS has no SPECT. It is valid as PET with the modality NM."""
        return "pet" if self.kind.suffix == "spect" else self.kind.suffix

    @property
    def _standard_entities(self) -> tuple[str, ...] | None:
        return _STANDARD.get((self.kind.datatype, self._suffix))

    @cached_property
    def _entities(self) -> dict[str, str]:
        allowed = self._standard_entities
        entities = self.kind.entities.items()
        return {key: value for key, value in entities if allowed is None or key in (*allowed, "space", "res")}

    @cached_property
    def _name_after_subject(self) -> str:
        return "_".join([*(f"{key}-{value}" for key, value in self._entities.items()), "desc-synthetic", self._suffix])

    @cached_property
    def _common_sidecar(self) -> dict[str, Any]:
        sizes = " x ".join(f"{size:g}" for size in self.grid.voxel_sizes.round(3))
        return {
            "Description": "A synthetic image, drawn from a model of a cohort. It is not a scan of any person.",
            "SkullStripped": False,
            **self.kind.metadata,
            **({"Modality": "NM"} if self.kind.suffix == "spect" else {}),
            **({"TaskName": self._entities["task"]} if "task" in self._entities else {}),
            **({"Resolution": f"{sizes} mm"} if "res" in self._entities else {}),
            "SpatialReference": "orig",
            "Units": self.kind.units,
            "Synthetic": True,
            "Model": self.population.recipe.model,
            "L": self.population.n_components,
            "Seed": self.seed,
            "IntensityNormalization": self.kind.normalization,
            "ModelDigest": self.population.digest,
            "SoftwareVersion": __version__,
        }
