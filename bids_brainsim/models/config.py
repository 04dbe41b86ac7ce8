"""The options that decide what is fitted."""

from dataclasses import dataclass, replace
from numbers import Integral

from bids_brainsim.errors import UsageError, listing
from bids_brainsim.models.registry import CLASSES, MODELS
from bids_brainsim.numerics.state import stored

DECOMPOSITIONS = ("pca", "ica")


@dataclass(frozen=True)
class ModelConfig:
    """The values of --model, -L, --decomposition and --standardize."""

    model: str = stored("model", default=MODELS[0])
    n_components: int | str = stored("n_components", default="auto")
    decomposition: str = stored("decomposition", default=DECOMPOSITIONS[0])
    standardize: bool = stored("standardize", default=False)

    def __post_init__(self) -> None:
        if self.model not in CLASSES:
            raise UsageError(f"There is no model {self.model!r}. Choose from {listing(CLASSES)}.")
        if self.decomposition not in DECOMPOSITIONS:
            raise UsageError(
                f"There is no decomposition {self.decomposition!r}. Choose from {listing(DECOMPOSITIONS)}."
            )
        counted = isinstance(self.n_components, Integral) and int(self.n_components) > 0
        if not counted and self.n_components not in ("auto", "all"):
            raise UsageError(f"L must be auto, all or a whole number above 0, not {self.n_components!r}.")

    def most_components(self, n_scans: int) -> int:
        """The highest L that these options allow on so many scans."""
        if isinstance(self.n_components, str):
            return n_scans - 1
        if self.n_components >= n_scans:
            raise UsageError(f"L is {self.n_components}, but {n_scans} scans allow at most {n_scans - 1}. Lower it.")
        return int(self.n_components)

    def within(self, n_scans: int) -> "ModelConfig":
        """These options for a part of the cohort, which may allow fewer components."""
        if isinstance(self.n_components, str):
            return self
        return replace(self, n_components=min(self.n_components, n_scans - 1))
