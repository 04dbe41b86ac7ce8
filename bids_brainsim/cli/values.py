"""Types of option values, and a parser that raises where argparse would exit."""

import argparse
import os
from pathlib import Path
from typing import Any, NoReturn

from bids_brainsim.errors import UsageError

MAX_DIGITS = 39  # Enough for a 128-bit seed.


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        given = Path(os.path.expanduser(text)).absolute()
        resolved = given.resolve()
    except (OSError, RuntimeError, ValueError) as error:  # A loop of links, or a current folder that is gone.
        raise argparse.ArgumentTypeError(f"{text!r} cannot be followed ({error})") from None
    # Links keep their names, but `new/../out` must not make a folder `new`.
    return resolved if ".." in given.parts and not os.path.lexists(given) else given


def natural(text: str) -> int:
    return _whole(text, 0)


def positive(text: str) -> int:
    return _whole(text, 1)


def _whole(text: str, least: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= MAX_DIGITS and int(text) >= least):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least}, of up to {MAX_DIGITS} digits")
    return int(text)


def components(text: str) -> int | str:
    return text if text in ("auto", "all") else positive(text)


def effect(name: str, map_file: str, percent: str) -> tuple[str, Path, float]:
    try:
        return name, path(map_file), float(percent)
    except (ValueError, argparse.ArgumentTypeError):
        raise UsageError(
            f"--effect takes a class, an image and a number such as -15, not {map_file} {percent}."
        ) from None


class Counts(argparse.Action):
    """One number, or CLASS=N pairs, which add up over repeats of the option."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        from bids_brainsim.io.tables.reading import clean

        pairs = [value.rpartition("=") for value in values]
        try:
            counts = {clean(name): natural(count) for name, _, count in pairs}
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        if len(counts) < len(pairs) or ("" in counts and len(pairs) > 1):
            raise argparse.ArgumentError(self, "give one number, or CLASS=N once for each class")
        earlier = getattr(namespace, self.dest)
        if earlier is not None and isinstance(earlier, dict) == ("" in counts):
            raise argparse.ArgumentError(self, "give one number or CLASS=N pairs, not both")
        if isinstance(earlier, dict):
            counts = earlier | counts
        setattr(namespace, self.dest, counts.get("", counts))
