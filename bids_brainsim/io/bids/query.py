"""The options that say which scans to read, and how."""

from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any

from bids_brainsim.errors import UsageError, listing
from bids_brainsim.io.bids.tracers import tracer_key
from bids_brainsim.io.tables import ids

SESSIONS = ("first", "all")
NORMALIZATIONS = ("auto", "max", "mean", "reference", "none")


@dataclass(frozen=True)
class Query:
    """Masks are paths or images, and `layout` is the user's own BIDSLayout of `bids_dir`.

    A `private` query prepares each scan by itself, and takes from the data nothing that the user can declare.
    `tracer_label`, `normalization` and `reference_mask` may be given as one value. `by_tracer` shares them out.
    """

    bids_dir: Path
    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    sessions: str = SESSIONS[0]
    tracer_label: tuple[str, ...] = ()
    space: str | None = None
    suffix: str | None = None
    bids_filter_file: Path | None = None
    labels: Path | None = None
    label_column: str | None = None
    classes: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    min_class_size: int = 5
    normalization: tuple[str, ...] = NORMALIZATIONS[:1]
    reference_mask: tuple[Any, ...] = ()
    mask: Any = None
    frames: tuple[float, float] | None = None
    skip_bids_validation: bool = False
    layout: Any = None
    private: bool = False

    def __post_init__(self) -> None:
        for name in ("tracer_label", "normalization", "reference_mask"):
            value = getattr(self, name)
            object.__setattr__(self, name, tuple(value) if isinstance(value, list | tuple) else (value,))
        if self.sessions not in SESSIONS:
            raise UsageError(f"--sessions takes first or all, not {self.sessions!r}. --session-label picks sessions.")
        if self.private and self.linking_option:
            raise UsageError(f"The private model cannot learn from {self.linking_option}. Leave out that or --epsilon.")
        self._check_tracers()
        self._check_normalizations()
        if self.min_class_size < 3:
            raise UsageError("--min-class-size cannot be under 3: a smaller class would give its people away.")
        if self.frames and not (isfinite(self.frames[1] - self.frames[0]) and self.frames[0] < self.frames[1]):
            raise UsageError("--frames takes a start and a later end, in seconds.")
        if self.private and not self.classes and (self.label_column or "").casefold() != "none":
            raise UsageError(
                "--epsilon publishes the classes' names, so give them: --classes A B, or --label-column none."
            )
        if self.suffix is not None and not (self.suffix.isascii() and self.suffix.isalnum()):
            raise UsageError(f"--suffix takes letters and digits, such as pet, not {self.suffix!r}.")

    @property
    def linking_option(self) -> str | None:
        """What asks for synthetic people with several scans, if anything does."""
        return "--sessions all" if self.sessions == "all" else "several tracers" if self.tracer_label[1:] else None

    @property
    def tracer(self) -> str | None:
        """Of a query for one tracer."""
        return self.tracer_label[0] if self.tracer_label else None

    def by_tracer(self) -> dict[str, "Query"]:
        """A query for each tracer, under its label; or this one under "", unless there are several."""
        if len(self.tracer_label) < 2:
            return {"": self}
        methods, masks = self._methods, self.reference_mask
        users = [number for number, method in enumerate(methods) if method == "reference"]
        masks = masks * len(users) if len(masks) == 1 else masks
        mask_of = dict(zip(users if len(masks) == len(users) else range(len(masks)), masks, strict=True))
        return {
            ids.bare(label, "trc"): replace(
                self,
                tracer_label=(label,),
                normalization=(methods[number],),
                reference_mask=(mask_of[number],) if number in users else (),
            )
            for number, label in enumerate(self.tracer_label)
        }

    @property
    def _methods(self) -> tuple[str, ...]:
        return (
            self.normalization * (len(self.tracer_label) or 1) if len(self.normalization) == 1 else self.normalization
        )

    def _check_tracers(self) -> None:
        if len(labels := [ids.bare(str(label), "trc") for label in self.tracer_label]) < 2:
            return
        for label in labels:
            if not (label.isascii() and label.replace("+", "").isalnum()) or label.casefold() == "none":
                raise UsageError(f"Several tracers need a name each, in letters and digits such as FDG, not {label!r}.")
        if len(set(map(tracer_key, labels))) < len(labels):
            raise UsageError(f"--tracer-label names one tracer twice: {listing(labels)}. Give each once.")

    def _check_normalizations(self) -> None:
        if unknown := [method for method in self.normalization if method not in NORMALIZATIONS]:
            raise UsageError(f"There is no normalization {unknown[0]!r}. Use {listing(NORMALIZATIONS)}.")
        n_tracers, n_users, n_masks = (
            len(self.tracer_label) or 1,
            self._methods.count("reference"),
            len(self.reference_mask),
        )
        if len(self._methods) != n_tracers:
            raise UsageError("--normalization takes one value, or one for each tracer of --tracer-label, in its order.")
        if bool(n_users) != bool(n_masks):
            raise UsageError("--normalization reference and --reference-mask FILE go together. Give both or neither.")
        if n_masks not in (1, n_users, n_tracers):
            raise UsageError("--reference-mask takes one file, or one for each tracer that is normalized by reference.")
