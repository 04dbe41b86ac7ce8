"""Timing whole processes."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

APP = Path(sys.executable).with_name("bids-brainsim")


@dataclass
class Timing:
    seconds: float
    gigabytes: float


def measure(command, output: Path) -> Timing:
    """Wall time and peak resident memory of a command that writes to `output`, which is then removed."""
    start = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    shutil.rmtree(output, ignore_errors=True)
    if process.returncode:
        raise SystemExit(f"Exit code {process.returncode} from {command}")
    return Timing(seconds, usage.ru_maxrss * 1024 / 1e9)


def medians(commands, output: Path, repeats: int) -> dict[str, Timing]:
    """Commands take turns, so that a change in the machine's load falls on all alike."""
    runs = [{name: measure(command, output) for name, command in commands.items()} for _ in range(repeats)]
    return {
        name: Timing(statistics.median(run[name].seconds for run in runs), max(run[name].gigabytes for run in runs))
        for name in commands
    }
