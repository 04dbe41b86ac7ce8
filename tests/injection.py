"""Running the command line in a forked process, with a fault planted in it."""

import contextlib
import ctypes
import errno
import itertools
import os
import pkgutil
import sys
import tempfile
import traceback

import pytest
from support import QUICK, Result

import bids_brainsim.cli.running  # noqa: F401  Imported once, for every fork.
from bids_brainsim.cli.main import main

# Places in a run, as the function that is called there and which call of it.
STAGES = {
    "select": ("bids_brainsim.io.bids.selection.commonest_grid", 1),
    "read": ("bids_brainsim.preparing.normalized", 8),
    "fit": ("bids_brainsim.simulator.fit_cohort_model", 1),
    "write": ("bids_brainsim.io.derivatives.dataset.write_json", 8),
    "publish": ("bids_brainsim.io.derivatives.staging.publish", 1),
}


class Job:
    """A process that calls each of `faults`, and then runs the command line. Death by a signal is its negative."""

    def __init__(self, *words, faults=()):
        self._streams = [tempfile.TemporaryFile("w+", encoding="utf-8") for _ in range(2)]  # noqa: SIM115
        self.pid = os.fork()
        if self.pid == 0:
            code = 99
            try:
                sys.stdout, sys.stderr = self._streams
                for fault in faults:
                    fault()
                code = main([str(word) for word in words])
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
            except BaseException:
                code = 99
                traceback.print_exc(file=self._streams[1])
                self._streams[1].flush()
            finally:
                os._exit(code)

    def result(self):
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        texts = []
        for stream in self._streams:
            with stream:
                stream.seek(0)
                texts.append(stream.read())
        assert "Traceback" not in texts[1], texts[1]
        return Result(code, *texts)


def group(source, output, *options, faults=()):
    return Job(source, output, "group", *QUICK, *options, faults=faults).result()


def at(target, call, action, when=lambda *arguments: True):
    """A fault: `action` happens just before that call of `target`, counting those whose arguments pass `when`."""

    def plant():
        owner, _, name = target.rpartition(".")
        original, calls = pkgutil.resolve_name(target), itertools.count(1)

        def replacement(*arguments, **keywords):
            if when(*arguments) and next(calls) == call:
                action()
            return original(*arguments, **keywords)

        setattr(pkgutil.resolve_name(owner), name, replacement)

    return plant


def at_rename(output, call, action):
    """`action` happens before that rename in OUTPUT_DIR. Single files are written with `os.replace` instead."""
    return at("pathlib.Path.rename", call, action, lambda source, _: source.is_relative_to(output))


def send(number):
    return lambda: os.kill(os.getpid(), number)


def fail(number=errno.ENOSPC):
    def action():
        raise OSError(number, os.strerror(number))

    return action


def obey_permissions():
    """Make file modes bind root too, by giving up this process's capabilities."""
    if os.geteuid() == 0:
        version_3 = 0x20080522
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()) == 0


needs_permissions = pytest.mark.skipif(os.geteuid() == 0 and sys.platform != "linux", reason="root may write anywhere")


@contextlib.contextmanager
def mode(path, bits):
    before = path.stat().st_mode
    path.chmod(bits)
    try:
        yield
    finally:
        path.chmod(before)


def temporary_folder(folder):
    folder.mkdir(exist_ok=True)
    return lambda: setattr(tempfile, "tempdir", str(folder))


def visible(files):
    """A snapshot without the hidden folder of unfinished work."""
    return {name: content for name, content in files.items() if not name.startswith(".bids-brainsim/")}
