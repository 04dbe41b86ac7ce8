"""The options that decide what is fitted."""

from dataclasses import dataclass, replace
from numbers import Integral, Real

from bids_brainsim.errors import UsageError, listing
from bids_brainsim.models.registry import CLASSES, MODELS
from bids_brainsim.numerics.state import stored

DECOMPOSITIONS = ("pca", "ica")
PRIVATE, USUAL_DELTA = "private", 1e-5
# Beyond these, a guarantee says nothing.
HIGHEST_EPSILON, HIGHEST_DELTA = 1000, 1e-3


@dataclass(frozen=True)
class ModelConfig:
    """The values of --model, -L, --decomposition, --standardize, --epsilon and --delta. An epsilon sets the model."""

    model: str = stored("model", default=MODELS[0])
    n_components: int | str = stored("n_components", default="auto")
    decomposition: str = stored("decomposition", default=DECOMPOSITIONS[0])
    standardize: bool = stored("standardize", default=False)
    epsilon: float | None = stored("epsilon", default=None)
    delta: float | None = stored("delta", default=None)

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
        if self.epsilon is not None:
            self._make_private()
        elif self.model == PRIVATE or self.delta is not None:
            raise UsageError("The private model and --delta need --epsilon, such as --epsilon 3.")

    def _make_private(self) -> None:
        delta = USUAL_DELTA if self.delta is None else self.delta
        for name, value, highest in (("epsilon", self.epsilon, HIGHEST_EPSILON), ("delta", delta, HIGHEST_DELTA)):
            if not (isinstance(value, Real) and 0 < float(value) <= highest):
                raise UsageError(f"--{name} takes a number above 0 and up to {highest:g}, not {value!r}.")
            object.__setattr__(self, name, float(value))
        chosen = {
            "--model": self.model not in (MODELS[0], PRIVATE),
            "-L": self.n_components != "auto",
            "--decomposition": self.decomposition != DECOMPOSITIONS[0],
            "--standardize": self.standardize,
        }
        if idle := [option for option, given in chosen.items() if given]:
            raise UsageError(
                f"--epsilon fits the private model, which chooses its own detail. Leave out {listing(idle)}."
            )
        object.__setattr__(self, "model", PRIVATE)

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
