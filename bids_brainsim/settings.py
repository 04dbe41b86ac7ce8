"""A job's options, checked and frozen. The command line, Python and the workflow all pass through here."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from bids_brainsim.errors import UnknownLevelError, UsageError, listing
from bids_brainsim.io.bids.query import Query
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.resources import available_cpus, available_memory_mb

Part = TypeVar("Part")
StrPath = str | os.PathLike[str]
# A class, a map of where it changes, and by what percentage.
Effect = tuple[Any, Any, float]
# A class, and a percentage or a range of them.
Lesion = tuple[Any, Any]

LEVELS = ("participant", "group")
EVALUATIONS = ("none", "quick", "full")
_PATHS = (
    "bids_dir",
    "output_dir",
    "work_dir",
    "save_model",
    "from_model",
    "bids_filter_file",
    "labels",
    "mask",
    "reference_mask",
    "design",
    "dataset_description",
    "atlas",
    "internal_report",
    "template",
    "lesion_map",
)
_LISTS = ("participant_label", "session_label", "tracer_label", "classes", "covariates", "normalization")


@dataclass(frozen=True)
class Resources:
    """What a job may use."""

    nprocs: int = field(default_factory=available_cpus)
    mem_mb: int = field(default_factory=available_memory_mb)
    work_dir: Path | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(amount, Integral) and amount > 0 for amount in (self.nprocs, self.mem_mb)):
            raise UsageError(f"nprocs and mem_mb take whole numbers above 0, not {self.nprocs!r} and {self.mem_mb!r}.")


@dataclass(frozen=True)
class Order:
    """The subjects to draw."""

    n_subjects: int | Mapping[Any, int] | None = None
    design: Any = None
    null: bool = False
    effect: tuple[Effect, ...] = ()
    seed: Any = None
    null_from: Any = None
    lesion: tuple[Lesion, ...] = ()
    lesion_mm: tuple[float, float] | None = None
    lesion_rate: float | None = None
    lesion_map: Any = None

    def __post_init__(self) -> None:
        details = {"--lesion-mm": self.lesion_mm, "--lesion-rate": self.lesion_rate, "--lesion-map": self.lesion_map}
        if not self.lesion and (idle := [option for option, value in details.items() if value is not None]):
            raise UsageError(f"{listing(idle)} only describes lesions. Add --lesion CLASS PERCENT.")

    @property
    def maps(self) -> list[tuple[str, Any]]:
        """Each image that shapes the subjects, with its option."""
        return [("--lesion-map", self.lesion_map), *(("--effect", where) for _, where, _ in self.effect)]


@dataclass(frozen=True)
class Destination:
    """Where a dataset is published, and on what condition."""

    output_dir: Path
    report: bool = True
    max_membership_auc: float | None = None
    save_model: Path | None = None
    dataset_description: Path | None = None
    overwrite: bool = False
    internal_report: Path | None = None

    def __post_init__(self) -> None:
        if self.max_membership_auc is not None and not 0.5 <= self.max_membership_auc <= 1:
            raise UsageError("--max-membership-auc takes a number from 0.5, which is chance, to 1.")
        if self.save_model and (_within(self.save_model, self.output_dir) or _within(self.output_dir, self.save_model)):
            raise UsageError(f"--save-model {self.save_model} overlaps OUTPUT_DIR. Keep them apart.")
        for name, path in {"OUTPUT_DIR": self.output_dir, "--save-model": self.save_model}.items():
            if _within(self.internal_report, path) or _within(path, self.internal_report):
                raise UsageError(
                    f"--internal-report {self.internal_report} overlaps {name}. It shows real scans, so keep it apart."
                )


@dataclass(frozen=True)
class Settings:
    """Everything that a whole job was asked to do."""

    query: Query
    config: ModelConfig
    order: Order
    destination: Destination
    resources: Resources
    evaluate: str = "quick"
    from_model: Path | None = None
    atlas: Any = None
    template: Any = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """From options under the names of `synthesize`."""
        options = {**options, "n_components": options.get("components"), "report": options.get("evaluate") != "none"}
        options["private"] = options.get("epsilon") is not None and not options.get("from_model")
        parts = {"query": Query, "config": ModelConfig, "order": Order, "destination": Destination}
        built: dict[str, Any] = {name: build(kind, options) for name, kind in parts.items()}
        return build(cls, options | built | {"resources": build(Resources, options)})

    def __post_init__(self) -> None:
        if self.evaluate not in EVALUATIONS:
            raise UsageError(f"There is no evaluation {self.evaluate!r}. Use {listing(EVALUATIONS)}.")
        if (option := self.query.linking_option) and self.config.model != ModelConfig.model:
            raise UsageError(f"The {self.config.model} model cannot learn from {option}. Leave out that or --model.")
        if self.query.private:
            self._require_public_inputs()
        elif self.template is not None:
            raise UsageError("--template is for the private model. Add --epsilon, or leave it out.")
        elif self.destination.max_membership_auc is not None and self.evaluate == "none" and not self.from_model:
            raise UsageError("--max-membership-auc needs the audit. Leave out --evaluate none.")
        for name, value in {"--atlas": self.atlas, "--internal-report": self.destination.internal_report}.items():
            if value is not None and (self.from_model or self.evaluate == "none"):
                other = "--from-model" if self.from_model else "--evaluate none"
                raise UsageError(f"{name} needs the audit of the real scans, which {other} skips. Leave one out.")
        if self.from_model:
            self._require_nothing_to_fit()
        require_public(self.order.maps)
        self._require_separate_folders()

    def _require_public_inputs(self) -> None:
        if self.evaluate == "full":
            raise UsageError("--evaluate full fits again and again, which --epsilon does not cover. Leave it out.")
        masks = [("--mask", self.query.mask), *(("--reference-mask", mask) for mask in self.query.reference_mask)]
        require_public([("--template", self.template), *masks])

    def _require_nothing_to_fit(self) -> None:
        plain = vars(Query(self.query.bids_dir)) | vars(ModelConfig()) | {"save_model": None}
        given = vars(self.query) | vars(self.config) | vars(self.destination) | {"skip_bids_validation": False}
        if idle := [name.removeprefix("n_").replace("_", "-") for name in plain if given[name] != plain[name]]:
            raise UsageError(f"--from-model reads and fits nothing. Leave out {listing(f'--{name}' for name in idle)}.")

    def _require_separate_folders(self) -> None:
        source, output, work = self.query.bids_dir, self.destination.output_dir, self.resources.work_dir
        saved, internal = self.destination.save_model, self.destination.internal_report
        files = {"--labels": self.query.labels, "--mask": self.query.mask, "--design": self.order.design}
        files |= {"--atlas": self.atlas, "--template": self.template}
        inputs = [("BIDS_DIR", source), ("--work-dir", work), ("--from-model", self.from_model), *files.items()]
        for name, path in [*inputs, *self.order.maps]:
            if _within(path, output):
                raise UsageError(f"OUTPUT_DIR {output} may not be or contain {name} ({path}). Keep them apart.")
        written = {"--save-model": saved, "--internal-report": internal}
        for name, path in written.items():
            if _within(work, path):
                raise UsageError(f"{name} names a file, but --work-dir needs a folder there. Keep them apart.")
        if work and _within(output, work / "kept"):
            raise UsageError(f"OUTPUT_DIR may not lie in {work / 'kept'}, which holds real images. Choose another.")
        for name, path in {"OUTPUT_DIR": output, "--work-dir": work, **written}.items():
            inside = _within(path, source) and not self.from_model
            if path and inside and source.resolve() / "derivatives" not in path.resolve().parents:
                raise UsageError(f"{name} {path} lies in the input. Put it elsewhere, or under BIDS_DIR/derivatives.")


def require_level(analysis_level: str) -> None:
    if analysis_level not in LEVELS:
        raise UnknownLevelError(f"There is no analysis level {analysis_level!r}. Use participant or group.")


def require_public(images: Iterable[tuple[str, Any]]) -> None:
    """Refuse (option, image) pairs that are named for one person, or lie in their folder, as the output shows them."""
    for option, path in images:
        parts = [part for part in path.parts if not part.startswith("ses-")] if isinstance(path, Path) else []
        if any(part.startswith("sub-") for part in parts[-3:]):
            raise UsageError(f"{option} shows in the output, but {path} is one person's. Give a public image.")


def build(kind: type[Part], options: Mapping[str, Any]) -> Part:
    """The dataclass `kind`, from those of `options` that it has. None stands for the default."""
    given = normalized_options(options)
    return kind(**{one.name: given[one.name] for one in fields(kind) if one.name in given})  # type: ignore[arg-type]


def normalized_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without None, with tuples for lists, and with absolute paths, as Nipype changes the current folder."""
    given = {name: value for name, value in options.items() if value is not None}
    if hasattr(given.get("bids_dir"), "get_subjects"):
        given |= {"layout": given["bids_dir"], "bids_dir": given["bids_dir"].root}
    for name, value in given.items():
        if name == "reference_mask" and isinstance(value, list | tuple):
            given[name] = _absolute(value[0]) if len(value) == 1 else tuple(map(_absolute, value))
        elif name in _PATHS:
            given[name] = _absolute(value)
        elif name in _LISTS:
            given[name] = (value,) if isinstance(value, str) else tuple(map(str, value))
        elif name == "effect":
            given[name] = tuple(map(_effect, value))
        elif name == "lesion":
            given[name] = _lesions(value)
    return given


def _effect(effect: Any) -> Effect:
    if not isinstance(effect, tuple | list) or len(effect) != 3:
        raise UsageError("Give the effects as a list of (class, map, percent), even if there is only one.")
    return effect[0], _absolute(effect[1]), effect[2]


def _lesions(lesions: Any) -> tuple[Lesion, ...]:
    """From one (class, percent), or a list of them."""
    listed = [lesions] if len(lesions) and not isinstance(lesions[0], tuple | list) else lesions
    if not all(isinstance(one, tuple | list) and len(one) == 2 for one in listed):
        raise UsageError("Give a lesion as (class, percent), or several as a list of those.")
    return tuple((name, percent) for name, percent in listed)


def _absolute(value: Any) -> Any:
    """Images and tables in memory stay as they are."""
    return Path(value).absolute() if isinstance(value, str | os.PathLike) else value


def _within(path: object, folder: object) -> bool:
    return isinstance(path, Path) and isinstance(folder, Path) and path.resolve().is_relative_to(folder.resolve())
