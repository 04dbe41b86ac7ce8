"""Everything that a run was asked to do, validated and frozen."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bids_brainsim.dataset.query import Query
from bids_brainsim.errors import UnknownLevelError, UsageError
from bids_brainsim.model.recipe import Recipe

LEVELS = ("participant", "group")


@dataclass(frozen=True)
class Settings:
    """Paths are absolute, as Nipype changes the current folder."""

    query: Query
    recipe: Recipe
    output_dir: Path
    analysis_level: str
    seed: int
    nprocs: int
    mem_mb: int
    n_subjects: int | Mapping[str, int] | None = None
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
        if self.max_membership_auc is not None and self.evaluate == "none":
            raise UsageError("--max-membership-auc needs the audit. Leave out --evaluate none.")
        self._require_separate_folders()

    def _require_separate_folders(self) -> None:
        output, source = self.output_dir.resolve(), self.query.bids_dir.resolve()
        others = {"BIDS_DIR": source, "--work-dir": self.work_dir, "--labels": self.query.labels}
        for name, path in others.items():
            if path and path.resolve().is_relative_to(output):
                raise UsageError(f"OUTPUT_DIR {output} may not be or contain {name} ({path}). Keep them apart.")
        for name, path in {"OUTPUT_DIR": output, "--work-dir": self.work_dir}.items():
            inside = path and path.resolve().is_relative_to(source)
            if path and inside and source / "derivatives" not in path.resolve().parents:
                raise UsageError(f"{name} {path} lies in the input. Put it elsewhere, or under BIDS_DIR/derivatives.")

    def shareable(self) -> dict[str, object]:
        """The settings that go into the output: an allow-list, with no path or id."""
        return {
            "model": self.recipe.model,
            "components": self.recipe.n_components,
            "seed": self.seed,
            "evaluate": self.evaluate,
            "max_membership_auc": self.max_membership_auc,
            "normalization": self.query.normalization,
            "frames": self.query.frames,
            "min_class_size": self.query.min_class_size,
            "mask_given": self.query.mask is not None,
        }
