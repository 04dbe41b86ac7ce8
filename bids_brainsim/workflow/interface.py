"""The one Nipype interface: it runs a plain function on the results of earlier nodes."""

import inspect
import logging
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from bids_brainsim.io.files import working_in
from bids_brainsim.workflow.stopping import raise_if_stopped

# As it is imported, Nipype decides whether to contact a server, and reads any nipype.cfg in its configuration folder
# and in the current one. Such a file was meant for another pipeline.
_NO_CONFIGURATION = Path(os.devnull).parent
os.environ.update(NIPYPE_NO_ET="1", NO_ET="1", NIPYPE_CONFIG_DIR=str(_NO_CONFIGURATION))
with working_in(_NO_CONFIGURATION):
    from nipype import MapNode, Node, Workflow, config
    from nipype.interfaces.base import BaseInterfaceInputSpec, DynamicTraitedSpec, SimpleInterface, TraitedSpec, traits
    from nipype.interfaces.io import add_traits
    from nipype.pipeline import plugins as nipype_plugins

# Its tidying takes the folder's path for a pattern, and deletes its own files if that holds a bracket.
config.set("execution", "remove_unnecessary_outputs", "false")
# Here, so that it is as quiet in a job as in the submitting process.
for _name in ("nipype", "nipype.workflow", "nipype.interface", "nipype.utils", "nipype.filemanip"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)

__all__ = ["FAILURE", "MapNode", "Node", "Step", "Workflow", "nipype_plugins"]

FAILURE = "failure"


class _Inputs(DynamicTraitedSpec, BaseInterfaceInputSpec):
    run = traits.Any(mandatory=True, desc="the Run")


class _Outputs(TraitedSpec):
    result = traits.Str(desc="the name of the function's result in the run's store")


class Step(SimpleInterface):
    """Has an input for each of the function's parameters. All but `run` and `chunk` name earlier results."""

    input_spec = _Inputs
    output_spec = _Outputs

    def __init__(self, function: Callable[..., object], **inputs: Any) -> None:
        super().__init__(**inputs)
        self.function = function
        self.parameters = [name for name in inspect.signature(function).parameters if name != "run"]
        add_traits(self.inputs, self.parameters)

    def _run_interface(self, runtime: Any) -> Any:
        run = self.inputs.run

        def fetch(names: str | list[str]) -> object:
            return run.results.get(names) if isinstance(names, str) else [fetch(name) for name in names]

        try:
            given = {name: getattr(self.inputs, name) for name in self.parameters}
            arguments = {name: value if name == "chunk" else fetch(value) for name, value in given.items()}
            raise_if_stopped()
            with threadpool_limits(min(run.settings.nprocs, os.cpu_count() or 1)):
                self._results["result"] = run.hand_on(self.function(run, **arguments))
        except BaseException as error:
            # Nipype turns every exception into text. The original is kept for its message and exit code.
            run.failure = error
            # This closes the step's generators, which wait for their threads: none may write during the cleaning.
            traceback.clear_frames(error.__traceback__)
            with suppress(Exception):
                run.results.put(FAILURE, error)
            raise
        return runtime
