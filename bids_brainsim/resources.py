"""The CPUs and memory that this job may use, which can be far less than the host has."""

import ctypes
import gc
import math
import os
import resource
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MEGABYTE = 2**20
# The interpreter and its libraries.
BASE_BYTES = 300 * MEGABYTE
CGROUP_MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

_SLURM_CPUS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")
# Those of Grid Engine, PBS Pro, Torque and LSF.
_OTHER_CPUS = ("NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC")


def available_cpus() -> int:
    """The least of the CPU affinity, the cgroup's quota and the scheduler's allocation."""
    from joblib import cpu_count

    return min([cpu_count(), *cgroup_cpu_limits(), *_variables(*_SLURM_CPUS, *_OTHER_CPUS)])


def available_memory_mb() -> int:
    """The least of the host's memory, the cgroup's limit, `ulimit -v` and the scheduler's allocation."""
    import psutil

    limits = [psutil.virtual_memory().total, *cgroup_memory_limits(), resource.getrlimit(resource.RLIMIT_AS)[0]]
    cpus = min(_variables(*_SLURM_CPUS), default=1)
    allocated = _variables("SLURM_MEM_PER_NODE") + [each * cpus for each in _variables("SLURM_MEM_PER_CPU")]
    return min([limit // MEGABYTE for limit in limits if limit > 0] + allocated)


def keep_freed_memory() -> None:
    """Ask glibc to reuse freed volumes. Otherwise it hands them back, and every next one costs page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt(trim_threshold, 64 * MEGABYTE)
        mallopt(mmap_threshold, 16 * MEGABYTE)
        mallopt(arena_max, 1)  # Threads then reuse each other's.


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Keep the garbage collector off what is made meanwhile, such as modules. Going over them takes half a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def cgroup_cpu_limits() -> Iterator[int]:
    """The CPU quotas that bind this process, rounded up."""
    for folder in _cgroups("cpu"):
        match _numbers_in(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:  # An unlimited quota is `max` or -1, which leaves only the period.
                yield math.ceil(quota / period)


def cgroup_memory_limits() -> Iterator[int]:
    """The limits in bytes that bind this process."""
    for folder in _cgroups("memory"):
        yield from _numbers_in(folder, "memory.max", "memory.high", "memory.limit_in_bytes")


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, under cgroup version 1 or 2."""
    for line in _text(CGROUP_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            # CentOS 7 lists `cpuacct,cpu`, but mounts `cpu,cpuacct`. A link named after each controller leads there.
            mounts = (controllers, ",".join(sorted(controllers.split(","))), controller) if controllers else ("",)
            # A container may see its own cgroup as the root, under whatever name it is listed.
            yield from (CGROUP_ROOT / mount / ancestor for mount in mounts for ancestor in (own, *own.parents))


def _text(file: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""


def _numbers_in(folder: Path, *names: str) -> list[int]:
    return _positive(word for name in names for word in _text(folder / name).split())


def _variables(*names: str) -> list[int]:
    return _positive(os.environ.get(name, "") for name in names)


def _positive(words: Iterable[str]) -> list[int]:
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]
