"""The bids-brainsim command, and what every command shares: logging, and one message and exit code for a failure."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import Any

from bids_brainsim.cli.parser import effect, parse
from bids_brainsim.errors import explained
from bids_brainsim.progress import log
from bids_brainsim.resources import keep_freed_memory, lasting_objects
from bids_brainsim.stopping import Stopped, stoppable


def main(words: Sequence[str] | None = None) -> int:
    return run_command(lambda: run(parse(sys.argv[1:] if words is None else words)))


def run(arguments: argparse.Namespace) -> str:
    """Do the job that the parsed arguments ask for. Its summary is returned, and printed unless they ask for quiet."""
    with lasting_objects():
        from bids_brainsim.cli.running import run_workflow
        from bids_brainsim.simulator import seed_from

    options = dict(vars(arguments))
    set_verbosity(options.pop("verbose"), options.pop("quiet"))
    options["effect"] = [effect(*words) for words in arguments.effect or ()]
    options["seed"] = seed_from(arguments.seed)
    keep_freed_memory()
    level, plugin_file = options.pop("analysis_level"), options.pop("use_plugin")
    summary = run_workflow(options, level, plugin_file)
    if not arguments.quiet:
        print(summary)
    return summary


class _Unfailing:
    """A standard stream whose loss, to a closed pipe or a full log disk, does not fail the run."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream or open(os.devnull, "w")  # noqa: SIM115
        if hasattr(self._stream, "reconfigure"):
            self._stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            # Python flushes again as it exits, and a failure there would change the exit code.
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        elapsed = f"[{record.relativeCreated / 1000:6.1f} s] " if log.isEnabledFor(logging.DEBUG) else ""
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return elapsed + level + super().format(record)


def set_verbosity(verbose: int, quiet: bool) -> None:
    log.setLevel(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO)


def run_command(command: Callable[[], object]) -> int:
    """The exit code of `command`."""
    out: Any = _Unfailing(sys.stdout)
    err: Any = _Unfailing(sys.stderr)
    handler = logging.StreamHandler(err)
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # nibabel logs each fault in a header before raising it.
    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)
    try:
        with redirect_stdout(out), redirect_stderr(err), stoppable():
            command()
    except Stopped as stop:
        log.error("Stopped by %s.", signal.Signals(stop.args[0]).name)
        return int(128 + stop.args[0])
    except Exception as error:
        cause = explained(error)
        log.error("%s", cause)
        if cause is not error:
            log.debug("Raised at:", exc_info=error)
        return cause.exit_code
    finally:
        log.removeHandler(handler)
    return 0
