"""The Boutiques descriptor, made from the parser. `make descriptor` writes it to descriptor.json."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from bids_brainsim.cli.parser import Option, all_options, build_parser, natural, path, positive
from bids_brainsim.errors import BrainSimError
from bids_brainsim.settings import LEVELS
from bids_brainsim.version import __version__

Entry = dict[str, Any]

# Boutiques cannot repeat a flag, so an option that repeats is offered this many times.
REPEATS = 4
_NUMBERS: dict[object, Entry] = {
    float: {},
    int: {"integer": True},
    natural: {"integer": True, "minimum": 0},
    positive: {"integer": True, "minimum": 1},
}
# What the parser cannot tell. Paths that a run creates are text, as a File must exist.
_OVERRIDES: dict[str, Entry] = {
    "output_dir": {"type": "String"},
    "work_dir": {"type": "String"},
    "save_model": {"type": "String"},
    "internal_report": {"type": "String"},
    "analysis_level": {"value-choices": list(LEVELS)},
}
# The other parts of a repeated option are text, as a lesion's range of percentages is.
_PART_TYPES = {("effect", "MAP"): "File", ("effect", "PERCENT"): "Number"}
# The id, the input that locates it, the path below that, and the name. The participant level writes none.
_OUTPUTS = (
    ("dataset", "output_dir", "", "The synthetic BIDS derivatives dataset"),
    ("participants", "output_dir", "/participants.tsv", "The class of each synthetic subject"),
    ("report", "output_dir", "/docs/report.html", "The report"),
    ("evaluation", "output_dir", "/docs/evaluation.json", "The figures of the evaluation"),
    ("methods", "output_dir", "/docs/methods.md", "The methods text"),
    ("privacy", "output_dir", "/docs/privacy.md", "The privacy statement"),
    ("lesions", "output_dir", "/docs/truth/lesions.tsv", "The planted lesions"),
    ("saved_model", "save_model", "", "The fitted model"),
    ("owner_report", "internal_report", "", "The internal report, which shows real scans"),
)


def descriptor() -> Entry:
    parser, options = build_parser(), all_options()
    inputs = [entry for option in options for entry in _inputs(option)]
    keys = {entry["id"]: entry["value-key"] for entry in inputs}
    return {
        "name": parser.prog,
        "description": parser.description,
        "author": "The bids-brainsim developers",
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join([parser.prog, *keys.values()]),
        "container-image": {"type": "docker", "image": f"{parser.prog}:{__version__}", "entrypoint": True},
        "inputs": inputs,
        "groups": list(_groups(options)),
        "output-files": [
            {"id": output, "name": name, "path-template": keys[place] + below, "optional": True}
            for output, place, below, name in _OUTPUTS
            if place in keys
        ],
        "error-codes": [
            {"code": BrainSimError.exit_code, "description": "Out of memory, or an unexpected error."},
            *({"code": kind.exit_code, "description": kind.__doc__} for kind in BrainSimError.__subclasses__()),
        ],
        "suggested-resources": {"cpu-cores": 2, "ram": 4, "disk-space": 5, "nodes": 1, "walltime-estimate": 3600},
        "tags": {"application-type": ["bids"], "domain": ["neuroinformatics", "pet", "spect"]},
    }


def _inputs(option: Option) -> list[Entry]:
    if repeats := _repeats(option):
        return [entry for parts in repeats for entry in parts]
    entry = _entry(option.name, option) | _type(option) | _OVERRIDES.get(option.name, {})
    if option.is_list:
        entry |= {"list": True, "min-list-entries": option.count or 1}
        entry |= {"max-list-entries": option.count} if option.count else {}
    return [entry | ({"command-line-flag": option.flag} if option.flag else {})]


def _repeats(option: Option) -> list[list[Entry]]:
    """For each use of an option such as `--effect CLASS MAP PERCENT`, an input for each of its parts."""
    if not (option.count and option.accumulates):
        return []
    return [
        [
            _entry(f"{option.name}_{use}_{part.lower()}", option)
            | {"type": _PART_TYPES.get((option.name, part), "String")}
            | ({} if position else {"command-line-flag": option.flag})
            for position, part in enumerate(option.action.metavar or ())
        ]
        for use in range(1, REPEATS + 1)
    ]


def _entry(name: str, option: Option) -> Entry:
    """Defaults are only described: Boutiques would pass a `default-value` as if the user had chosen it."""
    return {
        "id": name,
        "name": _title(name),
        "description": option.help,
        "value-key": f"[{name.upper()}]",
        "optional": option.flag is not None,
    }


def _type(option: Option) -> Entry:
    action = option.action
    if option.is_switch:
        return {"type": "Flag"}
    if action.type in _NUMBERS:
        return {"type": "Number", **_NUMBERS[action.type]}
    if action.type is path:
        return {"type": "File"}
    return {"type": "String"} | ({"value-choices": list(action.choices)} if action.choices else {})


def _groups(options: list[Option]) -> Iterator[Entry]:
    for title, members in groupby((option for option in options if option.flag), lambda option: option.group):
        yield _group(f"{title} options", [entry for option in members for entry in _inputs(option)])
    for option in options:
        for use, parts in enumerate(_repeats(option), 1):
            yield _group(f"{option.name} {use}", parts) | {"all-or-none": True}


def _group(title: str, members: list[Entry]) -> Entry:
    name = "".join(letter if letter.isalnum() else "_" for letter in title)
    return {"id": name, "name": _title(title), "members": [entry["id"] for entry in members]}


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


if __name__ == "__main__":
    print(json.dumps(descriptor(), indent=2))
