"""The bids-brainsim-demo command."""

import argparse
import re
import shlex
import sys
from collections.abc import Sequence

from bids_brainsim.cli.main import run_command
from bids_brainsim.cli.parser import Parser, natural, parse_in_any_order, path, positive
from bids_brainsim.errors import CannotCreateError
from bids_brainsim.resources import available_cpus

TRACERS = ("fdg", "dat", "amyloid")


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="bids-brainsim-demo", description="Write a phantom cohort as a BIDS dataset, offline.")
    add = parser.add_argument
    add("folder", metavar="DIR", type=path, help="a new or empty folder")
    tracers = "fdg (PET), dat (SPECT) or amyloid (PET); with 'fdg amyloid', people have both (default: fdg)"
    add("--tracer", nargs="+", choices=TRACERS, default=["fdg"], metavar="TRACER", help=tracers)
    add("--visits", type=natural, default=0, metavar="N", help="yearly follow-ups after baseline, up to 8 (default: 0)")
    add("--per-class", type=positive, default=40, metavar="N", help="people (default: %(default)s)")
    sizes = "1 to 8; one for all tracers, or one for each (default: %(default)s)"
    add("--voxel-size", nargs="+", type=float, default=3.0, metavar="MM", help=sizes)
    add("--seed", type=natural, default=0, metavar="N", help="(default: %(default)s)")
    return parse_in_any_order(parser, words, 1, lambda word: word not in TRACERS and not re.fullmatch(r"[\d.]+", word))


def main(words: Sequence[str] | None = None) -> int:
    def command() -> None:
        options = _parse(sys.argv[1:] if words is None else words)
        folder = options.folder
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise CannotCreateError(f"{folder} is not an empty folder. Choose another.")
        from bids_brainsim.demo.cohort import write_cohort

        write_cohort(**vars(options), threads=available_cpus())
        print(f"Wrote a phantom cohort. Next: {shlex.join(_next_command(options))}")

    return run_command(command)


def _next_command(options: argparse.Namespace) -> list[str]:
    from bids_brainsim.demo import study

    words = ["bids-brainsim", str(options.folder), "OUTPUT_DIR", "group"]
    labels = [study.TRACERS[name].label for name in options.tracer]
    return [*words, "--tracer-label", *labels] if len(labels) > 1 else words
