"""Types of option values, and a parser that raises where argparse would exit."""

import argparse
import os
from pathlib import Path
from typing import Any, NoReturn

from bids_brainsim.errors import UsageError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.expanduser(text)).absolute()


def natural(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 40):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def components(text: str) -> int | str:
    return text if text in ("auto", "all") else positive(text)


class Counts(argparse.Action):
    """One number, or CLASS=N pairs."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        pairs = [value.rpartition("=") for value in values]
        try:
            counts = {name: natural(count) for name, _, count in pairs}
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        if len(counts) < len(pairs) or ("" in counts and len(pairs) > 1):
            raise argparse.ArgumentError(self, "give one number, or CLASS=N once for each class")
        setattr(namespace, self.dest, counts.get("", counts))
