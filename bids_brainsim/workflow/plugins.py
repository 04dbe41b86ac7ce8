"""The Nipype plugin that runs the graph, as chosen by a --use-plugin file."""

from dataclasses import dataclass, field
from pathlib import Path
from shutil import which
from typing import Any

from bids_brainsim.errors import InputOutputError, UsageError, listing
from bids_brainsim.files import read_small_file

# Nipype's plugins that run each node as a job of its own, and the program that each submits with.
SUBMITTERS = {
    "SLURM": "sbatch",
    "SGE": "qsub",
    "PBS": "qsub",
    "LSF": "bsub",
    "Condor": "condor_submit",
    "OAR": "oarsub",
}
PLUGINS = ("Linear", "MultiProc", *SUBMITTERS)
USUAL_CHUNKS, MAX_CHUNKS = 8, 1000


@dataclass(frozen=True)
class Plugin:
    """Reading and writing are each split into `chunks` jobs."""

    name: str = "Linear"
    arguments: dict[str, Any] = field(default_factory=dict)
    chunks: int = 1

    def lost_job(self, error: Exception) -> InputOutputError:
        """What to say when a job ends and leaves neither a result nor an error of its own."""
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        return InputOutputError(
            f"A {self.name} job was refused, cancelled or killed ({cause}). "
            "Check its limits in --use-plugin, then run the same command again, with the same --seed, to resume."
        )


def read_plugin(path: Path) -> Plugin:
    import yaml

    try:
        given = yaml.safe_load(read_small_file(path))
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML ({' '.join(str(error).split())}). Correct it.") from None
    if (
        not isinstance(given, dict)
        or given.get("plugin") not in PLUGINS
        or set(given) - {"plugin", "plugin_args", "chunks"}
    ):
        raise UsageError(f"{path} must give `plugin` ({listing(PLUGINS)}), and may give `plugin_args` and `chunks`.")
    plugin = Plugin(given["plugin"], given.get("plugin_args") or {}, given.get("chunks", USUAL_CHUNKS))
    if (
        not isinstance(plugin.arguments, dict)
        or not isinstance(plugin.chunks, int)
        or not 0 < plugin.chunks <= MAX_CHUNKS
    ):
        raise UsageError(f"{path}: `plugin_args` must be a mapping, and `chunks` a number from 1 to {MAX_CHUNKS}.")
    if plugin.name in SUBMITTERS and not which(SUBMITTERS[plugin.name]):
        raise UsageError(
            f"The {plugin.name} plugin needs {SUBMITTERS[plugin.name]}, which is not on PATH. "
            "Run from an install on the cluster's shared file system, not from a container."
        )
    return plugin
