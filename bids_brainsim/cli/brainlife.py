"""The bids-brainsim-brainlife command: a group run from the current folder's config.json, and its product.json."""

import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bids_brainsim.cli.main import run, run_command
from bids_brainsim.cli.parser import Option, Parser, all_options, parse, path
from bids_brainsim.errors import UsageError, listing
from bids_brainsim.io.files import read_json, write_json
from bids_brainsim.progress import log

CONFIG, PRODUCT, OUTPUT = Path("config.json"), Path("product.json"), Path("output")
IMAGES = "images"
_HEADLINES = ("variance_ratio", "detection_auc", "membership_auc", "effect_kept")


def main(words: Sequence[str] | None = None) -> int:
    def command() -> None:
        Parser(prog="bids-brainsim-brainlife", description=f"Run the job in ./{CONFIG}.").parse_args(words)
        # The product travels with the output, so it never quotes an error, which may name a real person.
        write_json(PRODUCT, {"brainlife": [{"type": "error", "msg": "The run did not finish. See its error log."}]})
        with tempfile.TemporaryDirectory() as folder:
            summary = run(parse(command_line(read_json(CONFIG), Path(folder))))
        write_json(PRODUCT, _product(summary))

    return run_command(command)


def command_line(config: Mapping[str, Any], folder: Path) -> list[str]:
    """The arguments that `config` stands for. The table of its images goes into `folder`."""
    # Brainlife's own keys start with an underscore, and it sends a blank field as an empty value.
    given = {
        key.replace("-", "_"): value
        for key, value in config.items()
        if not key.startswith("_") and value not in (None, "", [])
    }
    if images := given.pop(IMAGES, None):
        from bids_brainsim.cli.brainlife_inputs import write_listing

        labels = _path(given["labels"]) if "labels" in given else None
        paths = [_path(image) for image in (images if isinstance(images, list) else [images])]
        given["labels"] = write_listing(folder, paths, _descriptions(config), labels)
    elif not given.keys() & {"bids_dir", "from_model"}:
        raise UsageError(f"{CONFIG} names no input. Give it {IMAGES}, bids_dir or from_model.")
    source = _path(given.pop("bids_dir", folder))
    options = {option.name: option for option in all_options() if option.flag}
    if unknown := sorted(given.keys() - options.keys()):
        log.warning("Keys of %s that are not options, ignored: %s.", CONFIG, listing(unknown))
    words = [word for key, value in given.items() if key in options for word in _words(options[key], value)]
    return [str(source), str(OUTPUT), "group", *words]


def _path(value: object) -> Path:
    if not isinstance(value, str | Path) or "\0" in str(value):
        raise UsageError(f"{CONFIG} has {value!r} where one path belongs.")
    return Path(value).absolute()


def _descriptions(config: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What Brainlife knows of each image, in their order."""
    try:
        return [dict(item.get("meta") or {}) for item in config.get("_inputs") or [] if IMAGES in item.get("keys", ())]
    except (AttributeError, TypeError, ValueError):
        raise UsageError(f"_inputs in {CONFIG} must be a list of objects, each with its keys and meta.") from None


def _words(option: Option, value: object) -> list[str]:
    flag = str(option.flag)
    if option.is_switch:
        if not isinstance(value, bool):
            raise UsageError(f"{option.name} in {CONFIG} takes true or false, not {value!r}.")
        return [flag] if value else []
    items = _items(option, value)
    if option.count and len(items) % option.count:
        parts = " ".join(option.action.metavar or ())
        raise UsageError(f"{option.name} in {CONFIG} takes {parts}, not {value!r}. See {flag} in bids-brainsim --help.")
    if option.count and option.accumulates:
        return [word for at in range(0, len(items), option.count) for word in (flag, *items[at : at + option.count])]
    if option.accumulates or (len(items) == 1 and not option.count):
        return [f"{flag}={item}" for item in items]  # In this form a value may start with a dash.
    return [flag, *items]


def _items(option: Option, value: object) -> list[str]:
    """Brainlife's forms have no lists, so a list may be text: words, with quotes around any that hold a space."""
    if option.is_list and isinstance(value, str) and not (option.action.type is path and os.path.exists(value)):
        try:
            return shlex.split(value)
        except ValueError as error:
            raise UsageError(f"{option.name} in {CONFIG} cannot be split into words ({error}).") from None
    items = value if option.is_list and isinstance(value, list) else [value]
    items = [part for item in items for part in (item if option.count and isinstance(item, list) else [item])]
    if any(isinstance(item, list | dict | bool | None) for item in items):
        raise UsageError(f"{option.name} in {CONFIG} cannot be {value!r}. See {option.flag} in bids-brainsim --help.")
    return [str(item) for item in items]


def _product(summary: str) -> dict[str, Any]:
    messages = [{"type": "success", "msg": summary.partition("\n")[0].removesuffix(":")}]
    product = {"brainlife": messages, "summary": summary.replace(f": {Path.cwd()}/", ": ")}
    if (figures := OUTPUT / "docs/evaluation.json").exists():
        evaluation = read_json(figures)
        messages += [
            message for one in (evaluation, *evaluation["further_tracers"].values()) for message in _verdicts(one)
        ]
        product |= {name: evaluation[name] for name in _HEADLINES}
    return product


def _verdicts(evaluation: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """One tracer's. A private dataset is not meant to have more than its guarantee."""
    of = f" of {evaluation['tracer']}" if evaluation["tracer"] else ""
    for topic, verdict in evaluation["verdicts"].items():
        if topic == "privacy" or not evaluation["guarantee"]:
            kind = "info" if verdict["level"] == "good" else "warning"
            yield {"type": kind, "msg": f"{topic.capitalize()}{of}: {verdict['text']}"}
