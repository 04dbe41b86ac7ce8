"""The options that say which scans to read, and how."""

from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from bids_brainsim.errors import UsageError, listing

NORMALIZATIONS = ("auto", "max", "mean", "reference", "none")


@dataclass(frozen=True)
class Query:
    """Masks are paths or images, and `layout` is the user's own BIDSLayout of `bids_dir`.

    A `private` query prepares each scan by itself, and takes from the data nothing that the user can declare.
    """

    bids_dir: Path
    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    tracer_label: str | None = None
    space: str | None = None
    suffix: str | None = None
    bids_filter_file: Path | None = None
    labels: Path | None = None
    label_column: str | None = None
    classes: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    min_class_size: int = 5
    normalization: str = "auto"
    reference_mask: Any = None
    mask: Any = None
    frames: tuple[float, float] | None = None
    skip_bids_validation: bool = False
    layout: Any = None
    private: bool = False

    def __post_init__(self) -> None:
        if self.min_class_size < 3:
            raise UsageError("--min-class-size cannot be under 3: a smaller class would give its people away.")
        if self.normalization not in NORMALIZATIONS:
            raise UsageError(f"There is no normalization {self.normalization!r}. Use {listing(NORMALIZATIONS)}.")
        if (self.normalization == "reference") != (self.reference_mask is not None):
            raise UsageError("--normalization reference and --reference-mask FILE go together. Give both or neither.")
        if self.frames and not (isfinite(self.frames[1] - self.frames[0]) and self.frames[0] < self.frames[1]):
            raise UsageError("--frames takes a start and a later end, in seconds.")
        if self.private and not self.classes and (self.label_column or "").casefold() != "none":
            raise UsageError(
                "--epsilon publishes the classes' names, so give them: --classes A B, or --label-column none."
            )
        if self.suffix is not None and not (self.suffix.isascii() and self.suffix.isalnum()):
            raise UsageError(f"--suffix takes letters and digits, such as pet, not {self.suffix!r}.")
