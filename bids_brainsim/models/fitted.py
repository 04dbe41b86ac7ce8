"""A fitted model of a cohort, whichever kind it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import listing
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import Column
from bids_brainsim.models.covariates.conditioning import Conditioning, condition
from bids_brainsim.models.interface import AS_REQUESTED, ComponentChoice, ImageModel
from bids_brainsim.models.private.guarantee import Guarantee
from bids_brainsim.models.registry import model_class
from bids_brainsim.models.training import Screening, TrainingSet
from bids_brainsim.models.working_grid import Enlargement, on_working_grid
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.state import digest_of, split_arrays, state_of, stored


@dataclass(frozen=True, eq=False)
class CohortModel:
    """Everything needed to draw subjects. It holds summaries of the cohort, and no row of it.

    The maps of the `model` and the `conditioning` lie on the `working` grid. That is the scans' own, unless there is an
    `enlargement` to it.
    """

    config: ModelConfig = stored("options")
    classes: tuple[str, ...] = stored("classes", "classes")
    class_sizes: tuple[int, ...] = stored("class_sizes", "classes")
    class_people: tuple[int, ...] = stored("class_people", "classes")
    working: Geometry = stored("geometry")
    nonnegative: bool = stored("nonnegative")
    lowest: float = stored("lowest")
    model: ImageModel = stored("model", cls=lambda state: model_class(state["options.model"]))
    choice: ComponentChoice = stored("choice")
    conditioning: Conditioning | None = stored("covariates")
    screening: Screening = stored("screening", default=Screening())
    enlargement: Enlargement | None = stored("enlargement", default=None)

    def dimensions(self) -> dict[str, int]:
        return {"voxels": int(self.working.mask.sum()), "components": self.n_components}

    @property
    def n_components(self) -> int:
        return self.choice.n_components

    @property
    def n_voxels(self) -> int:
        return len(self.mean)

    @property
    def geometry(self) -> Geometry:
        """That of the scans, and of every image that is drawn."""
        return self.enlargement.geometry if self.enlargement else self.working

    @property
    def mean(self) -> Array:
        return (self.enlargement or self.model).mean

    def eigenbrains(self, most: int) -> Array:
        """The leading (eigenbrains, voxels) maps."""
        maps = self.model.eigenbrains[:most]
        return np.stack(list(map(self.enlargement.resampler.enlarge, maps))) if self.enlargement else maps

    def draw(self, labels: Array, streams: Sequence[np.random.Generator], shifts: Array | None) -> Array:
        """As `ImageModel.draw`, on the scans' grid. The shifts are the conditioning's."""
        return self.enlarged(self.model.draw(labels, streams, shifts))

    def enlarged(self, images: Array) -> Array:
        """Images of the working grid, on that of the scans."""
        return self.enlargement.images(images) if self.enlargement else images

    @property
    def sizes(self) -> dict[str, int]:
        """The number of real scans, by class."""
        return dict(zip(self.classes, self.class_sizes, strict=True))

    @property
    def shares(self) -> Array:
        """Each class's share of the real scans."""
        return np.array(self.class_sizes) / sum(self.class_sizes)

    @property
    def columns(self) -> tuple[Column, ...]:
        """The covariates."""
        return self.conditioning.distribution.columns if self.conditioning else ()

    @property
    def guarantee(self) -> Guarantee | None:
        """Only the private model has one. Its class sizes are then noisy."""
        return getattr(self.model, "guarantee", None)

    @cached_property
    def digest(self) -> str:
        """Identifies the state, which is all that a draw depends on."""
        return digest_of(*split_arrays(state_of(self)))

    @property
    def rule_sentence(self) -> str:
        """How L was chosen."""
        return {AS_REQUESTED: "L was set by the user.", **self.model.rules}[self.choice.rule]

    @property
    def values_sentence(self) -> str:
        """What kind of values the scans were judged to hold."""
        if not self.nonnegative:
            return "The images were treated as signed maps, as much of them was negative."
        bound = f"below {self.lowest:g}, as in the source" if self.lowest else "negative"
        return f"The images were treated as an amount, such as uptake, and no value was drawn {bound}."

    def dropped(self) -> list[str]:
        """A sentence on each thing in the scans that the fit left out of the images."""
        names = listing(self.conditioning.without_effect if self.conditioning else [], 30)
        idle = [f"No effect beyond chance was found for {names}, so none is in the images."] if names else []
        return (
            self.screening.sentences()
            + self.model.dropped()
            + idle
            + [sentence for column in self.columns for sentence in column.gaps()]
        )

    def warnings(self) -> list[str]:
        """Every warning on the fit. They follow from the state, so a saved model has them too."""
        caution = self.model.caution.format(model=self.config.model)
        return ([caution] if caution else []) + self.dropped()


def fit_cohort_model(training: TrainingSet, config: ModelConfig) -> CohortModel:
    """Fit the covariates' effects, if any, and then the chosen model to what they leave.

    Parameters
    ----------
    training : TrainingSet
        The real scans.
    config : ModelConfig
        The model and its options.

    Returns
    -------
    CohortModel
        Nothing is logged: the caller shows its `warnings()`.
    """
    coarser = model_class(config.model).uses_working_grid
    training, enlargement = on_working_grid(training) if coarser else (training, None)
    return fit_on_working_grid(training, config, training, enlargement)


def fit_on_working_grid(
    training: TrainingSet, config: ModelConfig, observed: TrainingSet, enlargement: Enlargement | None
) -> CohortModel:
    """As `fit_cohort_model`, for scans that `on_working_grid` gave.

    `observed` are the same scans before any change between visits was taken out, which show the bounds that they obey.
    """
    conditioning, adjusted = condition(training, training.covariates) if training.covariates else (None, training)
    model, choice = model_class(config.model).fit(adjusted, config, observed)
    scans, people = tuple(training.class_sizes.tolist()), tuple(training.people_per_class.tolist())
    cohort = (training.classes, scans, people, training.geometry, *observed.value_range)
    return CohortModel(config, *cohort, model, choice, conditioning, training.screening, enlargement)
