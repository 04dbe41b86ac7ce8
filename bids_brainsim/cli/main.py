"""The bids-brainsim command."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from bids_brainsim.cli import values
from bids_brainsim.cli.console import run_command, set_verbosity
from bids_brainsim.cli.parser import parse
from bids_brainsim.io.bids.query import Query
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.resources import available_cpus, available_memory_mb, keep_freed_memory
from bids_brainsim.workflow.settings import Settings


def main(words: Sequence[str] | None = None) -> int:
    def command() -> None:
        options = parse(sys.argv[1:] if words is None else words)
        set_verbosity(options.verbose, options.quiet)
        settings = settings_of(options)
        from bids_brainsim.workflow.graph import execute

        keep_freed_memory()
        summary = execute(settings)
        if not options.quiet:
            print(summary)

    return run_command(command)


def settings_of(options: argparse.Namespace) -> Settings:
    from bids_brainsim.numerics.batches import new_seed

    given = {name: tuple(value) if isinstance(value, list) else value for name, value in vars(options).items()}
    given["seed"] = new_seed() if options.seed is None else options.seed
    given["effects"] = tuple(values.effect(*words) for words in options.effects or ())
    given["nprocs"] = options.nprocs or available_cpus()
    given["mem_mb"] = options.mem_mb or available_memory_mb()

    def part(kind: Any) -> Any:
        return kind(**{field.name: given[field.name] for field in fields(kind) if given.get(field.name) is not None})

    given |= {"query": part(Query), "config": part(ModelConfig)}
    return part(Settings)
