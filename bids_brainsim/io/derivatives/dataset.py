"""The names and sidecars of the synthetic dataset. Nothing is copied from the input but what `ImageType` allows."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.io.bids.image_type import ENTITIES, ImageType
from bids_brainsim.io.derivatives.lesions import MASK_ENDING, TABLE, mask_sidecar, write_lesions
from bids_brainsim.io.derivatives.space import is_skull_stripped, spatial_reference
from bids_brainsim.io.files import read_json, write_json, write_tsv
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.writing import write_volume
from bids_brainsim.models.covariates.columns import Column, meaning, written
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.numerics.batches import Batch, batches
from bids_brainsim.sampling.lesions import Placed
from bids_brainsim.sampling.sampler import Sampler
from bids_brainsim.version import __version__

APP = "bids-brainsim"
BIDS_VERSION = "1.10.0"
# Suffixes that BIDS defines for a derivative volume, and the entities that they take beside space and res.
# Any other suffix keeps all its entities, and goes in .bidsignore.
_STANDARD = {("pet", "pet"): ("task", "trc"), ("anat", "probseg"): ("label",), ("dwi", "FA"): ()}
_STANDARD |= {("anat", suffix): () for suffix in ("T1w", "T2w", "FLAIR", "PDw", "T1map", "T2map", "R1map", "Chimap")}
_OPTIONAL = "".join(f"[_{key}-{{{key}}}]" for key in ENTITIES.values())
_PATH_PATTERN = "sub-{subject}/{datatype}/sub-{subject}" + _OPTIONAL + "_desc-synthetic_{suffix}.json"
_MASK_FIELDS = ("SpatialReference", "Resolution", "Synthetic")
_USER_TEXTS = ("Name", "License", "Acknowledgements", "HowToAcknowledge", "DatasetDOI")
_USER_LISTS = ("Authors", "Funding", "EthicsApprovals", "ReferencesAndLinks", "Keywords")
# Names that start with a sign and compute nothing: signs alone (+/-), a number with any unit (-1.5 SD), or words that
# are not a cell's address (-ve, +ve control).
_SIGNED_NAME = re.compile(
    r"[-+][-+/ ]*|[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?[\w %]*|[-+] ?(?![A-Za-z]{1,3}\d+\b)[^\W\d][\w ]*"
)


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


def require_writable(class_column: str, classes: Iterable[str], columns: Sequence[Column]) -> None:
    """Refuse names that would break participants.tsv, or act in the program that opens it."""
    header = ["participant_id", class_column, *(column.name for column in columns)]
    texts = [*header, *classes, *(level for column in columns for level in column.levels)]
    if unfit := [text for text in texts if re.search(r'^"|[\t\n\r]|^$', text) or header.count(text) > 1]:
        raise DataError(f"participants.tsv cannot hold the name {unfit[0]!r}. Rename it, and fit the model again.")
    if formulas := [text for text in texts if _is_formula(text)]:
        raise DataError(
            f"A spreadsheet would run the name {formulas[0]!r} in participants.tsv as a formula. "
            "Rename that class, level or column, so that it starts with a letter or a digit."
        )


def _is_formula(text: str) -> bool:
    text = unicodedata.normalize("NFKC", text).strip()
    return text.startswith(("=", "@", "+", "-")) and not _SIGNED_NAME.fullmatch(text)


def _column_name(name: str) -> str:
    """`Description` is taken, at the top of participants.json."""
    return name.lower() if name == "Description" else name


def _described(column: Column) -> dict[str, Any]:
    """A covariate's entry in participants.json."""
    given = column.source.described
    levels = {level: given.get(meaning(level)) or f"{column.name} {level}" for level in column.levels}
    entry = {"Description": f"The synthetic subject's {column.name}", "Levels": levels, "Units": column.source.units}
    return {key: value for key, value in entry.items() if value}


def truth_path(number: int, tag: str = "") -> str:
    return f"docs/truth/effect-{number + 1}{f'_trc-{tag}' * bool(tag)}.nii.gz"


@dataclass(frozen=True, eq=False)
class Derivatives:
    """Writes the subjects that the sampler's request asks for.

    The later fields are for one tracer of a study: that study's digest, the position and session of a scan that
    exists, and the `tag` that sets a further tracer's truth maps apart.
    """

    root: Path
    kind: ImageType
    grid: Grid
    sampler: Sampler
    model_digest: str = ""
    example: tuple[int, str] = (0, "")
    tag: str = ""

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that the images and their sidecars depend on."""
        sampler, model = self.sampler, self.cohort_model
        return model.digest, model.config, self.kind, self.grid, sampler.request, sampler.seed, sampler.attempts

    @property
    def subject_bytes(self) -> int:
        return 4 * self.cohort_model.n_voxels

    @property
    def cohort_model(self) -> CohortModel:
        return self.sampler.cohort_model

    def participant(self, position: int) -> str:
        return f"sub-synth{position + 1:0{max(4, len(str(self.sampler.request.total)))}d}"

    def batches(self) -> Iterator[Batch]:
        return batches(self.sampler.request.counts, self.cohort_model.n_voxels)

    def sidecar_path(self, position: int, session: str = "") -> Path:
        """It is written after its image, so it marks a scan as complete."""
        return self.root / self._relative_sidecar(position, session)

    def sidecars(self, batch: Batch) -> list[Path]:
        return [self.sidecar_path(self.sampler.positions[batch.name][draw - 1]) for draw in batch.draws]

    def write_batch(self, batch: Batch) -> None:
        for draw, sidecar, values in zip(batch.draws, self.sidecars(batch), self.sampler.draw(batch), strict=True):
            self.write_scan(sidecar, values, batch.name, draw, self.sampler.lesions(batch.name, draw))

    def write_scan(self, sidecar: Path, values: Array, name: str, draw: int, lesions: list[Placed]) -> None:
        sidecar.parent.mkdir(parents=True, exist_ok=True)
        if lesions and (lesioner := self.sampler.lesioner):
            self._write_image(mask_sidecar(sidecar).with_suffix(".nii.gz"), lesioner.mask(lesions))
            shared = {key: value for key, value in self._common_sidecar.items() if key in _MASK_FIELDS}
            about = {"Description": "A planted lesion, before the scanner's blur", "Type": "Lesion"}
            write_json(mask_sidecar(sidecar), about | shared)
        self._write_image(sidecar.with_suffix(".nii.gz"), values)
        write_json(sidecar, {**self._common_sidecar, "Class": name, "Draw": draw})

    def write_truth(self) -> None:
        for number, effect in enumerate(self.sampler.request.effects):
            (path := self.root / truth_path(number, self.tag)).parent.mkdir(parents=True, exist_ok=True)
            self._write_image(path, effect.weights)

    def write_lesions(self) -> None:
        if self.sampler.lesioner:
            write_lesions(self.root, list(self.lesion_rows()))

    def lesion_rows(self) -> Iterator[dict[str, Any]]:
        for position, subject in enumerate(self.sampler.subjects_in_order()):
            yield from self.rows_on(self.sampler.lesions(*subject), position)

    def rows_on(
        self, lesions: list[Placed], position: int, session: str = "", tracer: str = ""
    ) -> list[dict[str, Any]]:
        """The table's rows on one scan's lesions."""
        mask = mask_sidecar(Path(self._relative_sidecar(position, session))).with_suffix(".nii.gz")
        scan = {"participant_id": self.participant(position), "session_id": session and f"ses-{session}"}
        rows = self.sampler.lesioner.rows(lesions) if self.sampler.lesioner else ()
        return [scan | row | {"tracer": tracer, "mask": str(mask)} for row in rows]

    def write_tables(self) -> None:
        names, covariates = self.sampler.table()
        self.write_participants(self.described(names), [names, *(map(written, own) for own in covariates.values())])

    def described(self, names: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The sidecar's entry on the class, of which `names` occur, and on each covariate."""
        levels = {name: f"Synthetic subjects drawn for class {name}" for name in dict.fromkeys(names)}
        entries = {self.kind.class_column: {"Description": "The class that it was drawn for", "Levels": levels}}
        entries |= {column.name: _described(column) for column in self.cohort_model.columns}
        return {_column_name(name): entry for name, entry in entries.items()}

    def write_participants(self, described: Mapping[str, Any], columns: Sequence[Iterable[str]]) -> None:
        described = {"participant_id": {"Description": "Identifier of a synthetic subject"}, **described}
        subjects = map(self.participant, range(self.sampler.request.total))
        write_tsv(self.root / "participants.tsv", list(described), zip(subjects, *columns, strict=True))
        about = "Synthetic subjects. No row stands for a real person."
        write_json(self.root / "participants.json", {"Description": about, **described})
        if patterns := self.ignored():
            (self.root / ".bidsignore").write_text("".join(f"{pattern}\n" for pattern in patterns))

    def ignored(self) -> list[str]:
        """Patterns of the names that BIDS does not define."""
        endings = [f"_{self._suffix}"] * (self._standard_entities is None)
        # BIDS has masks of anatomical images alone.
        endings += [MASK_ENDING] * bool(self.sampler.request.lesions and (endings or self.kind.datatype != "anat"))
        return [f"*{ending}.{kind}" for ending in endings for kind in ("nii.gz", "json")]

    def description(self, given: Mapping[str, Any]) -> dict[str, Any]:
        how = f"Model {self.cohort_model.config.model}, L = {self.cohort_model.n_components}, seed {self.sampler.seed}"
        how += ", fitted to phantoms" if self.kind.phantoms else ""
        return {
            "Name": "Synthetic brain images" + (" from phantoms" if self.kind.phantoms else ""),
            **given,
            "BIDSVersion": BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": APP, "Version": __version__, "Description": how}],
            "SourceDatasets": [{"Version": "n/a"}],
        }

    def settings(self) -> dict[str, Any]:
        """What was fitted and drawn, for settings.json."""
        config, request = self.cohort_model.config, self.sampler.request
        return {
            "model": config.model,
            "components": config.n_components,
            "decomposition": config.decomposition,
            "standardize": config.standardize,
            "epsilon": config.epsilon,
            "delta": config.delta,
            "covariates": [column.name for column in self.cohort_model.columns],
            "n_subjects": request.counts,
            "design_given": request.design is not None,
            "null": request.null,
            "null_from": request.null_from,
            "effects": self._effects,
        } | self._lesion_settings()

    def _lesion_settings(self) -> dict[str, Any]:
        plan, lesioner = self.sampler.request.lesions, self.sampler.lesioner
        if not (plan and lesioner):
            return {}
        contrasts = [{"Class": name, "Percent": [low, high]} for name, low, high in plan.contrasts]
        given = plan.weights is not None
        return {
            "lesions": contrasts,
            "lesion_mm": lesioner.diameters,
            "lesion_rate": plan.rate,
            "lesion_map_given": given,
        }

    def _relative_sidecar(self, position: int, session: str) -> str:
        parts = [self.participant(position), *([f"ses-{session}"] if session else [])]
        return self._sidecar_template.replace("sub-*", "/".join(parts), 1).replace("sub-*", "_".join(parts))

    def _write_image(self, path: Path, values: Array) -> None:
        write_volume(path, self.cohort_model.geometry.volume(values).T, self.grid)

    @property
    def _effects(self) -> list[dict[str, Any]]:
        effects = enumerate(self.sampler.request.effects)
        return [
            {"Class": one.name, "Map": truth_path(number, self.tag), "Percent": one.percent} for number, one in effects
        ]

    @property
    def _suffix(self) -> str:
        """BIDS has no SPECT. It is valid as PET with the modality NM."""
        return "pet" if self.kind.suffix == "spect" else self.kind.suffix

    @property
    def _standard_entities(self) -> tuple[str, ...] | None:
        """None for names that BIDS does not define. It has no place for a template's cohort in a subject's file."""
        return None if "cohort" in self.kind.entities else _STANDARD.get((self.kind.datatype, self._suffix))

    @cached_property
    def _entities(self) -> dict[str, str]:
        allowed = self._standard_entities
        entities = self.kind.entities.items()
        return {key: value for key, value in entities if allowed is None or key in (*allowed, "space", "res")}

    @cached_property
    def _sidecar_template(self) -> str:
        """With `sub-*` for the subject, so that pybids parses the pattern once and not for every image."""
        from bids.layout.writing import build_path

        entities = {**self._entities, "subject": "*", "datatype": self.kind.datatype, "suffix": self._suffix}
        return str(build_path(entities, _PATH_PATTERN))

    @cached_property
    def _common_sidecar(self) -> dict[str, Any]:
        sizes = " x ".join(f"{size:g}" for size in self.grid.voxel_sizes.round(3))
        config, first = self.cohort_model.config, self._relative_sidecar(*self.example)
        request, source = self.sampler.request, "phantoms" if self.kind.phantoms else "a cohort"
        return {
            "Description": f"A synthetic image, drawn from a model of {source}. It is not a scan of any person.",
            **self.kind.metadata,
            "SkullStripped": is_skull_stripped(self.kind, self.cohort_model.geometry.mask.T, self.grid),
            **({"Modality": "NM"} if self.kind.suffix == "spect" else {}),
            **({"TaskName": self._entities["task"]} if "task" in self._entities else {}),
            **({"Resolution": f"{sizes} mm"} if "res" in self._entities else {}),
            "SpatialReference": spatial_reference(self.kind, first.replace(".json", ".nii.gz")),
            "Units": self.kind.units,
            "Synthetic": True,
            "Model": config.model,
            "L": self.cohort_model.n_components,
            "Seed": self.sampler.seed,
            **(
                {"Epsilon": config.epsilon, "Delta": config.delta}
                if config.epsilon
                else {"Decomposition": config.decomposition, "Standardized": config.standardize}
            ),
            "Covariates": [column.name for column in self.cohort_model.columns],
            "Null": request.null,
            **({} if request.null_from is None else {"NullFrom": request.null_from}),
            "Effects": self._effects,
            **({"Lesions": TABLE} if request.lesions else {}),
            "IntensityNormalization": self.kind.normalization,
            "ModelDigest": self.model_digest or self.cohort_model.digest,
            "SoftwareVersion": __version__,
        }
