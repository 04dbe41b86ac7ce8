"""Turning a signal into an exception, so that a run cleans up on its way out."""

import signal
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_received: list[int] = []


class Stopped(BaseException):
    """Its argument is the signal's number."""


_under_way: weakref.WeakSet[Stopped] = weakref.WeakSet()


def raise_if_stopped() -> None:
    """A signal's exception can get lost: Python drops one raised in a finalizer, and Nipype turns it into text."""
    if _received:
        raise _tracked(Stopped(_received[0]))


@contextmanager
def stoppable() -> Iterator[None]:
    """Raises `Stopped` on a signal, whatever error the signal causes on the way."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    # A signal that the caller ignores, as nohup does, stays ignored.
    numbers = [number for number in STOP_SIGNALS if in_main_thread and signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, _stop) for number in numbers}
    try:
        yield
    except Exception:
        raise_if_stopped()
        raise
    finally:
        for number, action in before.items():
            signal.signal(number, action)
        _received.clear()
        _under_way.clear()


def _stop(number: int, frame: FrameType | None) -> None:
    """A further signal is ignored while the first one's exception lives, as it would cut the cleaning short."""
    _received.append(number)
    if not _under_way:
        raise_if_stopped()


def _tracked(stop: Stopped) -> Stopped:
    _under_way.add(stop)
    return stop
