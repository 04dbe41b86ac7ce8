"""The bids-brainsim command."""

import argparse
import sys
from collections.abc import Sequence

from bids_brainsim.cli import values
from bids_brainsim.cli.console import run_command, set_verbosity
from bids_brainsim.cli.parser import parse
from bids_brainsim.resources import keep_freed_memory


def main(words: Sequence[str] | None = None) -> int:
    return run_command(lambda: run(parse(sys.argv[1:] if words is None else words)))


def run(arguments: argparse.Namespace) -> str:
    """Do the job that the parsed arguments ask for. Its summary is returned, and printed unless they ask for quiet."""
    from bids_brainsim.cli.running import run_workflow
    from bids_brainsim.simulator import seed_from

    options = dict(vars(arguments))
    set_verbosity(options.pop("verbose"), options.pop("quiet"))
    options["effect"] = [values.effect(*words) for words in arguments.effect or ()]
    options["seed"] = seed_from(arguments.seed)
    keep_freed_memory()
    level, plugin_file = options.pop("analysis_level"), options.pop("use_plugin")
    summary = run_workflow(options, level, plugin_file)
    if not arguments.quiet:
        print(summary)
    return summary
