"""The one Nipype interface: it runs a plain function on the results of earlier nodes."""

import inspect
import os
from collections.abc import Callable
from typing import Any

# Nipype otherwise contacts a server, and must be told before it is imported.
os.environ.update(NIPYPE_NO_ET="1", NO_ET="1")

from nipype import MapNode, Node, Workflow
from nipype.interfaces.base import BaseInterfaceInputSpec, DynamicTraitedSpec, SimpleInterface, TraitedSpec, traits
from nipype.interfaces.io import add_traits
from threadpoolctl import threadpool_limits

__all__ = ["FAILURE", "MapNode", "Node", "Step", "Workflow"]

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
            with threadpool_limits(run.settings.nprocs):
                self._results["result"] = run.hand_on(self.function(run, **arguments))
        except BaseException as error:
            # Nipype turns every exception into text. The original is kept for its message and exit code.
            run.failure = error
            run.results.put(FAILURE, error)
            raise
        return runtime
