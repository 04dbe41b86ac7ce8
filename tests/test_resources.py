"""Default threads and memory follow the job's limits, not the host's."""

from types import SimpleNamespace

import pytest

from bids_brainsim import resources
from bids_brainsim.resources import MEGABYTE, available_cpus, available_memory_mb

HOST = (64, 256_000)


@pytest.fixture(autouse=True)
def large_host(monkeypatch, tmp_path):
    monkeypatch.setattr("joblib.cpu_count", lambda: HOST[0])
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=HOST[1] * MEGABYTE))
    monkeypatch.setattr("resource.getrlimit", lambda _: (-1, -1))
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    for name in (*resources._SLURM_CPUS, *resources._OTHER_CPUS, "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)


CGROUPS = {
    "none": (None, {}, HOST),
    "v2 container": ("0::/", {"cpu.max": "150000 100000", "memory.max": 2**30}, (2, 1024)),
    "v2 unlimited": ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, HOST),
    "v2 job above its step": (
        "0::/job/step",
        {"job/cpu.max": "400000 100000", "job/memory.max": 2**31, "job/step/memory.max": "max"},
        (4, 2048),
    ),
    "v2 throttled": ("0::/a:b", {"a:b/cpu.max": "1000 100000", "a:b/memory.high": 2**29}, (1, 512)),
    "v1 job": (
        "5:cpuset:/other\n4:memory:/job\n3:cpu,cpuacct:/job\n1:name=systemd:/\n0::/",
        {
            "memory/job/memory.limit_in_bytes": 2**32,
            "cpu,cpuacct/job/cpu.cfs_quota_us": 300000,
            "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
        },
        (3, 4096),
    ),
    "CentOS 7": (
        "3:cpuacct,cpu:/job",
        {"cpu,cpuacct/job/cpu.cfs_quota_us": 200000, "cpu,cpuacct/job/cpu.cfs_period_us": 100000},
        (2, HOST[1]),
    ),
    "v1 container": ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 2**30}, (64, 1024)),
    "v1 unlimited": (
        "4:memory:/\n3:cpu:/",
        {"memory/memory.limit_in_bytes": 2**63 - 4096, "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000},
        HOST,
    ),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_cgroup_limits(case, tmp_path):
    membership, files, expected = CGROUPS[case]
    for name, content in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (available_cpus(), available_memory_mb()) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_NODE": "8000"}, (4, 8000)),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_CPU": "1000"}, (4, 4000)),
        ({"SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_CPU": "1000"}, (2, 2000)),
        ({"SLURM_MEM_PER_NODE": "0", "NSLOTS": "many", "NCPUS": "²"}, HOST),
        ({"SLURM_CPUS_PER_TASK": "999"}, HOST),
        *(({name: "3"}, (3, HOST[1])) for name in ("NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC")),
    ],
)
def test_scheduler_allocations(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (available_cpus(), available_memory_mb()) == expected


def test_an_address_space_limit(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (2**31, -1))
    assert available_memory_mb() == 2048
