"""The models that users can choose. Importing this module loads none of them, so `--help` needs no NumPy."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bids_brainsim.models.interface import ImageModel

# The default comes first. Saved models and sidecars hold the ids, so an id never changes.
CLASSES = {
    "calibrated": "bids_brainsim.models.calibrated.model:CalibratedModel",
    "mvn": "bids_brainsim.models.paper.model:MultivariateNormalModel",
    "kde": "bids_brainsim.models.paper.model:KernelDensityModel",
    "gaussian": "bids_brainsim.models.paper.model:IndependentNormalModel",
    "private": "bids_brainsim.models.private.model:PrivateModel",
}
MODELS = tuple(CLASSES)


def model_class(model_id: str) -> "type[ImageModel]":
    """The class of the model with this id."""
    return resolve_name(CLASSES[model_id])
