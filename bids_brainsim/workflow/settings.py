"""Everything that a run was asked to do, validated and frozen."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from bids_brainsim.errors import UnknownLevelError, UsageError, listing
from bids_brainsim.io.bids.query import Query
from bids_brainsim.models.config import ModelConfig

LEVELS = ("participant", "group")


@dataclass(frozen=True)
class Settings:
    """Paths are absolute, as Nipype changes the current folder."""

    query: Query
    config: ModelConfig
    output_dir: Path
    analysis_level: str
    seed: int
    nprocs: int
    mem_mb: int
    n_subjects: int | Mapping[str, int] | None = None
    design: Path | None = None
    null: bool = False
    effects: tuple[tuple[str, Path, float], ...] = ()
    save_model: Path | None = None
    from_model: Path | None = None
    use_plugin: Path | None = None
    evaluate: str = "quick"
    max_membership_auc: float | None = None
    dataset_description: Path | None = None
    work_dir: Path | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.analysis_level not in LEVELS:
            raise UnknownLevelError(f"There is no analysis level {self.analysis_level!r}. Use participant or group.")
        if self.max_membership_auc is not None and not 0.5 <= self.max_membership_auc <= 1:
            raise UsageError("--max-membership-auc takes a number from 0.5, which is chance, to 1.")
        if self.max_membership_auc is not None and self.evaluate == "none" and not self.from_model:
            raise UsageError("--max-membership-auc needs the audit. Leave out --evaluate none.")
        if self.use_plugin and not self.work_dir:
            raise UsageError("--use-plugin needs a --work-dir that every job can reach. Give one.")
        if self.from_model:
            self._require_nothing_to_fit()
        self._require_separate_folders()

    def _require_nothing_to_fit(self) -> None:
        plain = asdict(Query(self.query.bids_dir)) | asdict(ModelConfig()) | {"save_model": None}
        given = (
            asdict(self.query) | asdict(self.config) | {"save_model": self.save_model, "skip_bids_validation": False}
        )
        if idle := [name.removeprefix("n_").replace("_", "-") for name in plain if given[name] != plain[name]]:
            raise UsageError(f"--from-model reads and fits nothing. Leave out {listing(f'--{name}' for name in idle)}.")
        if self.analysis_level != "group":
            raise UsageError("--from-model has no participants to check. Use the group level.")

    def _require_separate_folders(self) -> None:
        output, source = self.output_dir.resolve(), self.query.bids_dir.resolve()
        files = {"--labels": self.query.labels, "--mask": self.query.mask, "--design": self.design}
        files |= {"--save-model": self.save_model, "--from-model": self.from_model}
        inputs = [("BIDS_DIR", source), ("--work-dir", self.work_dir), *files.items()]
        for name, path in [*inputs, *(("--effect", path) for _, path, _ in self.effects)]:
            if path and path.resolve().is_relative_to(output):
                raise UsageError(f"OUTPUT_DIR {output} may not be or contain {name} ({path}). Keep them apart.")
        for name, folder in {"OUTPUT_DIR": output, "--work-dir": self.work_dir}.items():
            if folder and self.save_model and folder.resolve().is_relative_to(self.save_model.resolve()):
                raise UsageError(f"--save-model names a file, but {name} needs a folder there. Keep them apart.")
        for name, path in {"OUTPUT_DIR": output, "--work-dir": self.work_dir, "--save-model": self.save_model}.items():
            inside = path and path.resolve().is_relative_to(source) and not self.from_model
            if path and inside and source / "derivatives" not in path.resolve().parents:
                raise UsageError(f"{name} {path} lies in the input. Put it elsewhere, or under BIDS_DIR/derivatives.")

    def shareable(self) -> dict[str, object]:
        """The settings that go into the output: an allow-list, with no path or id."""
        general: dict[str, object] = {
            "from_model": self.from_model is not None,
            "seed": self.seed,
            "evaluate": self.evaluate,
            "max_membership_auc": self.max_membership_auc,
        }
        reading = {
            "normalization": self.query.normalization,
            "frames": self.query.frames,
            "min_class_size": self.query.min_class_size,
            "mask_given": self.query.mask is not None,
        }
        return general if self.from_model else general | reading
