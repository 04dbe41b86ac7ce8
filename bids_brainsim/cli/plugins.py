"""The --use-plugin file, which chooses the Nipype plugin that runs the graph."""

import re
import subprocess
from dataclasses import dataclass, field, fields
from pathlib import Path
from shutil import which
from typing import Any, NamedTuple

from bids_brainsim.errors import InputOutputError, UsageError, listing
from bids_brainsim.io.files import read_small_file


class Commands(NamedTuple):
    submit: str
    cancel: str


# Nipype's plugins that run each node as a job of its own.
SCHEDULERS = {
    "SLURM": Commands("sbatch", "scancel"),
    "SGE": Commands("qsub", "qdel"),
    "PBS": Commands("qsub", "qdel"),
    "LSF": Commands("bsub", "bkill"),
    "Condor": Commands("condor_qsub", "condor_rm"),
    "OAR": Commands("oarsub", "oardel"),
}
PLUGINS = ("Linear", "MultiProc", *SCHEDULERS)
USUAL_CHUNKS = 8
_RANGES = {"chunks": (1, 1000), "threads": (1, 1000), "job_finished_timeout": (1, 3600)}
# With no room for a job, Nipype would wait for ever.
_ARGUMENT_RANGES = {"n_procs": (1, 1000), "max_jobs": (1, 100_000), "memory_gb": (0.25, 100_000)}


@dataclass(frozen=True)
class Plugin:
    """Reading and writing are each split into `chunks` jobs of `threads` threads. Fields are the file's keys."""

    plugin: str = "Linear"
    plugin_args: dict[str, Any] = field(default_factory=dict)
    chunks: int | None = None
    threads: int = 1
    # NFS can hide a finished job's result for a minute.
    job_finished_timeout: int = 65

    @property
    def poll_seconds(self) -> float:
        """Each poll asks a scheduler about every job."""
        return 2 if self.plugin in SCHEDULERS else 0.2


def read_plugin(path: Path, work_dir: Path | None) -> Plugin:
    if work_dir is None:
        raise UsageError("--use-plugin needs a --work-dir that every job can reach. Give one.")
    plugin = _read(path)
    if plugin.plugin in SCHEDULERS:
        # Nipype puts the path unquoted into shell commands and Python scripts.
        if not re.fullmatch(r"[\w@+=:,./-]+", str(work_dir)):
            raise UsageError(
                f"The {plugin.plugin} plugin cannot use the work folder {work_dir}. "
                "Choose a path without spaces, quotes or other shell characters."
            )
        if not which(submit := SCHEDULERS[plugin.plugin].submit):
            raise UsageError(
                f"The {plugin.plugin} plugin needs {submit}, which is not on PATH. "
                "Run from an install on the cluster's shared file system, not from a container."
            )
    if plugin.plugin == "SLURM":
        # A requeued job would leave its first try's unfinished files in the output.
        own = [
            f"--cpus-per-task={plugin.threads} --no-requeue",
            *plugin.plugin_args.get("sbatch_args", "").splitlines(),
        ]
        plugin.plugin_args["sbatch_args"] = " ".join(own)
        # Nipype would drop what sbatch says. Like Nipype, this passes the user's arguments through a shell.
        trial = f"sbatch --test-only {plugin.plugin_args['sbatch_args']}"
        script = plugin.plugin_args.get("template", "#!/bin/bash")
        answer = subprocess.run(trial, shell=True, input=script, capture_output=True, text=True, check=False)
        if answer.returncode:
            raise InputOutputError(f"SLURM refused a job ({' '.join(answer.stderr.split())}). Correct {path}.")
    return plugin


def _read(path: Path) -> Plugin:
    import yaml

    try:
        given = yaml.safe_load(read_small_file(path))
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML ({' '.join(str(error).split())}). Correct it.") from None
    keys = [key.name for key in fields(Plugin)]
    if not isinstance(given, dict) or given.get("plugin") not in PLUGINS or set(given) - set(keys):
        raise UsageError(f"{path} must give `plugin` ({listing(PLUGINS)}), and may give {listing(keys[1:])}.")
    _require_ranges(path, given, _RANGES)
    arguments = _checked_arguments(path, given.get("plugin_args") or {})
    return Plugin(**{"chunks": USUAL_CHUNKS, **given, "plugin_args": arguments})


def _checked_arguments(path: Path, arguments: Any) -> dict[str, Any]:
    if not isinstance(arguments, dict):
        raise UsageError(f"{path}: `plugin_args` must be a mapping of names to values.")
    _require_ranges(path, arguments, _ARGUMENT_RANGES)
    for name, value in arguments.items():
        if str(name).endswith(("_args", "template")) and not isinstance(value, str):
            raise UsageError(f"{path}: `{name}` must be text, not {value!r}.")
    template = arguments.get("template", "#")
    if template.startswith("#") or "\n" in template:
        return arguments
    # Nipype would look in the scratch folder, and take a name that it does not find for the script itself.
    return arguments | {"template": read_small_file(path.parent / template).decode(errors="replace")}


def _require_ranges(path: Path, given: dict[str, Any], ranges: dict[str, Any]) -> None:
    for name, (low, high) in ranges.items():
        value = given.get(name, low)
        if type(value) not in (int, type(low)) or not low <= value <= high:
            kind = "whole number" if isinstance(low, int) else "number"
            raise UsageError(f"{path}: `{name}` must be a {kind} from {low} to {high:,}, not {value!r}.")
