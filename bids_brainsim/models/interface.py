"""What a model must provide. To add one, subclass `ImageModel` in a folder of its own and list it in registry.py."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.state import stored

AS_REQUESTED = "as requested"


class Reference(NamedTuple):
    """A work that a methods text cites."""

    authors: str
    year: int
    title: str
    venue: str
    link: str

    @property
    def citation(self) -> str:
        return f"{self.authors}, {self.year}"

    @property
    def entry(self) -> str:
        return f"{self.authors} ({self.year}). {self.title}. {self.venue}."


@dataclass(frozen=True, eq=False)
class ComponentChoice:
    """The L chosen, by what rule, and the rule's `measure` at each candidate, with the `band` it had to fall in."""

    n_components: int = stored("n_components")
    rule: str = stored("rule", default=AS_REQUESTED)
    measure: str = stored("measure", default="")
    candidates: tuple[int, ...] = stored("candidates", "tried", default=())
    values: tuple[float, ...] = stored("values", "tried", default=())
    band: tuple[float, ...] = stored("band", "ends", default=())


class ImageModel(ABC):
    """The distribution of each class's images. A subclass is a frozen dataclass of `numerics.state.stored` fields.

    Their shapes may name the sizes `classes`, `voxels` and `components`.

    Attributes
    ----------
    mean : ndarray of shape (voxels,)
        The cohort's mean image.
    methods : str
        The sentences that describe the model in a methods text.
    references : tuple of Reference
        The works that those sentences cite.
    rules : mapping of str to str
        For each `ComponentChoice.rule` by which the model may choose L, a sentence that explains it.
    caution : str
        What anyone who fits the model must be warned of, if anything. `{model}` stands for its id.
    audit_holds_components : bool
        Whether the audit refits at the published L, instead of choosing L again.
    uses_working_grid : bool
        Whether it is fitted, and draws, on a coarser grid than the scans' where that holds them.
    most_components : int or None
        The highest L that the paper's experiments try. With None, they try every L that the cohort allows.
    """

    mean: Array

    methods: ClassVar[str]
    references: ClassVar[tuple[Reference, ...]] = ()
    rules: ClassVar[Mapping[str, str]] = {}
    caution: ClassVar[str] = ""
    audit_holds_components: ClassVar[bool] = False
    uses_working_grid: ClassVar[bool] = False
    most_components: ClassVar[int | None] = None

    @classmethod
    @abstractmethod
    def fit(cls, training: TrainingSet, config: ModelConfig, observed: TrainingSet) -> tuple[Self, ComponentChoice]:
        """Fit the model, without logging.

        Parameters
        ----------
        training : TrainingSet
            The scans, with the covariates' effects taken out.
        config : ModelConfig
            The user's options.
        observed : TrainingSet
            The same scans as they were read, which show the bounds that images obey.

        Returns
        -------
        model : ImageModel
        choice : ComponentChoice
        """

    @abstractmethod
    def draw(self, labels: Array, streams: Sequence[np.random.Generator], shifts: Array | None) -> Array:
        """Draw one batch. An image must depend only on its own label, stream and shift.

        Parameters
        ----------
        labels : ndarray of shape (draws,)
            The position of each image's class.
        streams : sequence of numpy.random.Generator
            Each image's random numbers.
        shifts : ndarray of shape (draws, voxels), or None
            What the covariates add to each image.

        Returns
        -------
        ndarray of shape (draws, voxels), float32
        """

    @property
    @abstractmethod
    def eigenbrains(self) -> Array:
        """The (L, voxels) maps that the report shows."""

    def dropped(self) -> list[str]:
        """A sentence on each thing in the scans that the fit left out of the images."""
        return []

    def shrunk(self) -> list[str]:
        """A sentence on each thing that the fit reduced as a matter of course, which calls for no warning."""
        return []

    @classmethod
    def working_bytes(cls, n_grid_voxels: int) -> int:
        """The memory that fitting takes on a grid of this size, beside the scans and their Gram matrix."""
        return 0

    @classmethod
    def draw_weights(
        cls, training: TrainingSet, config: ModelConfig, labels: Array, rng: np.random.Generator
    ) -> Array | None:
        """Fit and draw from the Gram matrix alone, where the images are weighted sums of the scans.

        Returns
        -------
        ndarray of shape (draws, scans), or None
            Each image's weights. With None, the evaluation fits and draws voxels.
        """
        return None
