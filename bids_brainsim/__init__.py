"""Synthetic brain image cohorts from registered PET, SPECT and other maps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bids_brainsim.errors import BrainSimError
from bids_brainsim.version import __version__

if TYPE_CHECKING:
    from bids_brainsim.api.augment import Augmenter, SyntheticBatches
    from bids_brainsim.api.cohort import Cohort, load_cohort
    from bids_brainsim.api.evaluate import evaluate
    from bids_brainsim.api.simulator import BrainSimulator

__all__ = [
    "Augmenter",
    "BrainSimError",
    "BrainSimulator",
    "Cohort",
    "SyntheticBatches",
    "__version__",
    "evaluate",
    "load_cohort",
]

# Imported on first use, so that the command line starts quickly.
_MODULES = {
    "Augmenter": "augment",
    "SyntheticBatches": "augment",
    "BrainSimulator": "simulator",
    "Cohort": "cohort",
    "evaluate": "evaluate",
    "load_cohort": "cohort",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api.{_MODULES[name]}"), name)
