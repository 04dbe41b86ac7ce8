"""The private model. It is drawn from as the calibrated one is, and everything in it comes from a curator's answers."""

from dataclasses import dataclass
from typing import ClassVar, NoReturn

from bids_brainsim.errors import UsageError
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.interface import Reference
from bids_brainsim.models.private.guarantee import Guarantee
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.state import stored

BY_CONSTRUCTION = "fixed patterns"
ZERO_CONCENTRATED = Reference(
    "Bun and Steinke",
    2016,
    "Concentrated differential privacy: simplifications, extensions, and lower bounds",
    "Theory of Cryptography Conference",
    "https://arxiv.org/abs/1605.02065",
)
OPENDP = Reference(
    "Gaboardi et al.",
    2020,
    "A programming framework for OpenDP",
    "OpenDP white paper",
    "https://opendp.org",
)


@dataclass(frozen=True, eq=False)
class PrivateModel(CalibratedModel):
    """`fitting.fit_private_model` makes it."""

    guarantee: Guarantee = stored("guarantee")

    methods = (
        "The mean image was a public template, whose uptake, blur and position were fitted, times a smooth correction. "
        "That correction, the class differences, the variances and the texture's spectrum came from sums of clipped "
        "per-person statistics with Gaussian noise, and the clipping radii from the exponential mechanism. OpenDP "
        f"({OPENDP.citation}) drew the noise and composed the mechanisms under zero-concentrated differential privacy "
        f"({ZERO_CONCENTRATED.citation})."
    )
    references = (OPENDP, ZERO_CONCENTRATED)
    rules: ClassVar = {
        BY_CONSTRUCTION: "The eigenbrains were fixed patterns, made of the private mean and class differences."
    }

    @classmethod
    def fit(cls, training: TrainingSet, config: ModelConfig, observed: TrainingSet) -> NoReturn:
        raise UsageError("The private model is fitted once, through its curator: each further fit would spend epsilon.")

    def dropped(self) -> list[str]:
        return []

    def shrunk(self) -> list[str]:
        return [
            "Privacy noise hides fine detail, subgroups, weak differences and most differences in spread, and may add "
            "smooth differences of its own. The anatomy is that of a public template."
        ]
