"""The bids-brainsim-demo command."""

import argparse
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from bids_brainsim.cli.main import run_command
from bids_brainsim.cli.parser import Parser, natural, path, positive
from bids_brainsim.errors import CannotCreateError
from bids_brainsim.resources import available_cpus

TRACERS = ("fdg", "dat", "amyloid")


class Several(argparse.Action):
    """One or more values, which DIR may follow: argparse alone would take it for another value."""

    def __init__(self, read: Callable[[str], object], **settings: Any) -> None:
        super().__init__(nargs="+", **settings)
        self.read = read

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        found = []
        for position, text in enumerate(values, 1):
            try:
                found.append(self.read(text))
            except ValueError as error:
                if not found or position < len(values) or namespace.trailing is not None:
                    raise argparse.ArgumentError(self, str(error)) from None
                namespace.trailing = text
        setattr(namespace, self.dest, found)


def _tracer(text: str) -> str:
    if text not in TRACERS:
        raise ValueError(f"{text!r} is not one of {', '.join(TRACERS)}")
    return text


def _parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(prog="bids-brainsim-demo", description="Write a phantom cohort as a BIDS dataset, offline.")
    add = parser.add_argument
    add("folder", metavar="DIR", help="a new or empty folder").required = False  # `Several` may find it.
    tracers = "fdg (PET), dat (SPECT) or amyloid (PET); with 'fdg amyloid', people have both (default: fdg)"
    add("--tracer", action=Several, read=_tracer, default=["fdg"], help=tracers)
    add("--visits", type=natural, default=0, metavar="N", help="yearly follow-ups after baseline, up to 8 (default: 0)")
    add("--per-class", "--per_class", type=positive, default=40, metavar="N", help="people (default: %(default)s)")
    sizes = "1 to 8; one for all tracers, or one for each (default: %(default)s)"
    add("--voxel-size", "--voxel_size", action=Several, read=float, default=3.0, metavar="MM", help=sizes)
    add("--seed", type=natural, default=0, metavar="N", help="(default: %(default)s)")
    options = parser.parse_args(words, argparse.Namespace(trailing=None))
    folders = [text for text in (options.folder, vars(options).pop("trailing")) if text is not None]
    if not folders:
        parser.error("the following arguments are required: DIR")
    if len(folders) > 1:
        parser.error(f"{folders[1]!r} is neither a tracer ({', '.join(TRACERS)}) nor a voxel size")
    try:
        options.folder = path(folders[0])
    except argparse.ArgumentTypeError as error:
        parser.error(f"argument DIR: {error}")
    return options


def main(words: Sequence[str] | None = None) -> int:
    def command() -> None:
        options = _parse(words)
        folder = options.folder
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise CannotCreateError(f"{folder} is not an empty folder. Choose another.")
        from bids_brainsim.demo.cohort import write_cohort

        write_cohort(**vars(options), threads=available_cpus())
        print(f"Wrote a phantom cohort. Next: {shlex.join(_next_command(options))}")

    return run_command(command)


def _next_command(options: argparse.Namespace) -> list[str]:
    from bids_brainsim.demo import study

    labels = [study.TRACERS[name].label for name in options.tracer]
    return ["bids-brainsim", str(options.folder), "OUTPUT_DIR", "group"] + ["--tracer-label", *labels] * bool(
        labels[1:]
    )
