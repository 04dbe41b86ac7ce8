"""Running a command for a person or a pipeline: logging, signals, and one message and exit code for any failure."""

import errno
import logging
import signal
import sys
from collections.abc import Callable
from types import FrameType

from bids_brainsim.errors import BrainSimError, CannotCreateError, InputOutputError
from bids_brainsim.progress import log

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    """Raised by a signal, so that the run cleans up on its way out. Its argument is the signal's number."""


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        elapsed = f"[{record.relativeCreated / 1000:6.1f} s] " if log.isEnabledFor(logging.DEBUG) else ""
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return elapsed + level + super().format(record)


def set_verbosity(verbose: int, quiet: bool) -> None:
    log.setLevel(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO)


def run_command(command: Callable[[], None]) -> int:
    """The exit code of `command`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # nibabel logs each fault in a header before raising it.
    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A signal that the caller ignores, as nohup does, stays ignored.
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    for number in (number for number, action in before.items() if action != signal.SIG_IGN):
        signal.signal(number, _stop)
    try:
        command()
    except Stopped as stop:
        log.error("Stopped by %s.", signal.Signals(stop.args[0]).name)
        return int(128 + stop.args[0])
    except Exception as error:
        explained = _explained(error)
        log.error("%s", explained)
        log.debug("Raised at:", exc_info=None if isinstance(error, BrainSimError) else error)
        return explained.exit_code
    finally:
        log.removeHandler(handler)
        for number, action in before.items():
            signal.signal(number, action)
    return 0


def _stop(number: int, frame: FrameType | None) -> None:
    for other in STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    raise Stopped(number)


def _explained(error: Exception) -> BrainSimError:
    if isinstance(error, BrainSimError):
        return error
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return BrainSimError("Out of memory. Pass --mem-mb with what this job really has, or a lower --nprocs.")
    if isinstance(error, OSError):
        cause = f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "")
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return InputOutputError(f"{cause}. Make room for OUTPUT_DIR and the work folder, then run again.")
        if error.errno in (errno.EACCES, errno.EROFS):
            return CannotCreateError(f"{cause}. Check the permissions, or choose another folder.")
        return InputOutputError(f"{cause}. Check the disk and the path, then run again.")
    return BrainSimError(f"Unexpected {type(error).__name__}: {error}. Please report it, with the output of -v.")
