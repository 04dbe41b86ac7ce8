"""The CPUs and memory that this job may use, which can be far less than the host has."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path

MEGABYTE = 2**20


def available_cpus() -> int:
    """The least of the CPU affinity, the cgroup's quota and the scheduler's allocation."""
    from joblib import cpu_count

    return min([cpu_count(), *_positive_variables("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "LSB_DJOB_NUMPROC")])


def available_memory_mb() -> int:
    """The least of the host's memory, the cgroup's limit, `ulimit -v` and the scheduler's allocation."""
    import psutil

    limits = [psutil.virtual_memory().total, *cgroup_memory_limits(), resource.getrlimit(resource.RLIMIT_AS)[0]]
    allocated = _positive_variables("SLURM_MEM_PER_NODE")
    allocated += [each * available_cpus() for each in _positive_variables("SLURM_MEM_PER_CPU")]
    return min([limit // MEGABYTE for limit in limits if limit > 0] + allocated)


def cgroup_memory_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """The limits in bytes on this process's cgroup and on those above it, under cgroup version 1 or 2."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            for ancestor in (Path(group), *Path(group).parents):
                folder = root / controllers / ancestor.relative_to("/")
                file = folder / ("memory.limit_in_bytes" if controllers else "memory.max")
                if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                    yield int(limit)


def _positive_variables(*names: str) -> list[int]:
    values = (os.environ.get(name, "") for name in names)
    return [int(value) for value in values if value.isdigit() and int(value) > 0]
