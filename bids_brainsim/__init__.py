"""Synthetic brain image cohorts from registered PET, SPECT and other maps.

`synthesize` does the whole job. Its steps are `load_cohort`, `BrainSimulator.fit`, `audit`, `write_derivatives` and
`write_report`. `bids_brainsim.workflows.init_brainsim_wf` gives it as a Nipype workflow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bids_brainsim.errors import BrainSimError as BrainSimError
from bids_brainsim.version import __version__ as __version__

if TYPE_CHECKING:
    from bids_brainsim.auditing import audit as audit
    from bids_brainsim.auditing import evaluate as evaluate
    from bids_brainsim.augment import Augmenter as Augmenter
    from bids_brainsim.augment import SyntheticBatches as SyntheticBatches
    from bids_brainsim.cohort import Cohort as Cohort
    from bids_brainsim.job import synthesize as synthesize
    from bids_brainsim.loading import load_cohort as load_cohort
    from bids_brainsim.planning import power_curve as power_curve
    from bids_brainsim.publishing import write_derivatives as write_derivatives
    from bids_brainsim.publishing import write_report as write_report
    from bids_brainsim.report.power import PowerCurve as PowerCurve
    from bids_brainsim.simulator import BrainSimulator as BrainSimulator

# Imported on first use, so that the command line starts quickly.
_MODULES = {
    "Augmenter": "augment",
    "BrainSimulator": "simulator",
    "Cohort": "cohort",
    "PowerCurve": "report.power",
    "SyntheticBatches": "augment",
    "audit": "auditing",
    "evaluate": "auditing",
    "load_cohort": "loading",
    "power_curve": "planning",
    "synthesize": "job",
    "write_derivatives": "publishing",
    "write_report": "publishing",
}
__all__ = ["BrainSimError", "__version__", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
