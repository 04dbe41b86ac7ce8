"""The parser's arguments as data, for platforms that build a command line from a form."""

import argparse
from dataclasses import dataclass

from bids_brainsim.cli.parser import build_parser


@dataclass(frozen=True)
class Option:
    """An argument, and the title of its group in --help."""

    action: argparse.Action
    group: str

    @property
    def flag(self) -> str | None:
        return next((text for text in self.action.option_strings if text.startswith("--")), None)

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_") if self.flag else self.action.dest

    @property
    def help(self) -> str:
        return (self.action.help or "") % vars(self.action)

    @property
    def is_switch(self) -> bool:
        return self.action.nargs == 0

    @property
    def is_list(self) -> bool:
        return self.action.nargs not in (None, 0, "?")

    @property
    def count(self) -> int | None:
        """How many values it takes at a time, if that is fixed."""
        return self.action.nargs if isinstance(self.action.nargs, int) else None

    @property
    def accumulates(self) -> bool:
        """Whether giving it again adds to its value."""
        return not isinstance(self.action, argparse._StoreAction)


def all_options() -> list[Option]:
    """All but --help and --version, in the order of --help."""
    return [
        Option(action, group.title or "")
        for group in build_parser()._action_groups
        for action in group._group_actions
        if not isinstance(action, argparse._HelpAction | argparse._VersionAction)
    ]
