"""--use-plugin without a scheduler. on_slurm.py has the tests that need one."""

import multiprocessing
import os
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from support import COMMAND, QUICK, refusal, snapshot, synthesize

from bids_brainsim import tidying
from bids_brainsim.cli.plugins import Plugin
from bids_brainsim.cli.running import _runner
from bids_brainsim.io.derivatives import staging
from bids_brainsim.settings import Resources

MULTIPROC = "plugin: MultiProc\nchunks: 2"


@pytest.fixture
def using(tmp_path):
    def options(text, work="work", nprocs=1):
        (tmp_path / "plugin.yml").write_text(text)
        return ["--use-plugin", tmp_path / "plugin.yml", "--work-dir", tmp_path / work, "--nprocs", str(nprocs)]

    return options


def before(monkeypatch, module, name, action):
    """In the submitting process only."""
    original = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: (action(*arguments), original(*arguments))[1])


def test_multiproc_gives_the_files_of_a_plain_run_and_stacks_the_cohort_once(dataset, tmp_path, using, monkeypatch):
    options = ["--seed", "0", "-n", "40"]
    synthesize(dataset, tmp_path / "plain", "--nprocs", "1", base=options)
    stacked = []
    before(monkeypatch, tidying, "stack", lambda *_: stacked.append(True))
    result = synthesize(dataset, tmp_path / "pooled", *using(MULTIPROC), base=options)
    assert snapshot(tmp_path / "pooled") == snapshot(tmp_path / "plain")
    assert stacked == [True]
    assert "Finished draw jobs: 2/2" in result.err
    assert "Writing subjects" not in result.err
    assert os.listdir(tmp_path / "work") == ["kept"]
    assert not multiprocessing.active_children()


def test_there_may_be_more_chunks_than_scans(dataset, tmp_path, using):
    synthesize(dataset, tmp_path / "plain", "--nprocs", "1")
    synthesize(dataset, tmp_path / "chunked", *using("plugin: Linear\nchunks: 13"))
    assert snapshot(tmp_path / "chunked") == snapshot(tmp_path / "plain")


def test_an_error_in_a_worker_keeps_its_message(dataset, output, using, monkeypatch, capfd):
    def obstruct(output, key):
        staging.staging_folder(output, key).mkdir()
        (staging.staging_folder(output, key) / "sub-synth0001").touch()

    before(monkeypatch, staging, "begin", obstruct)
    assert refusal(dataset, output, *using(MULTIPROC), code=74).startswith("Not a directory")
    assert capfd.readouterr() == ("", "")


def workers_of(process):
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):  # A short-lived child may end while it is looked at.
            if found := [child for child in process.children() if "--multiprocessing-fork" in child.cmdline()]:
                return found
        time.sleep(0.02)
    raise AssertionError(process.stderr.read())


@pytest.mark.parametrize(("victim", "code", "words"), [("worker", 74, "was killed"), ("main", 143, "SIGTERM")])
def test_a_signal_ends_the_run_and_its_workers(dataset, output, using, victim, code, words):
    command = [*COMMAND, dataset, output, "group", *QUICK, *using(MULTIPROC)]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        workers = workers_of(process)
        time.sleep(0.1)
        (workers[0] if victim == "worker" else process).terminate()
        message = process.communicate(timeout=60)[1]
        assert process.returncode == code, message
    assert words in message
    assert "Traceback" not in message
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize(("mem_mb", "workers"), [(8000, 4), (1000, 2), (100, 1)])
def test_jobs_share_the_cpus_and_memory(mem_mb, workers):
    with _runner(Plugin("MultiProc", threads=2), Resources(8, mem_mb)) as runner:
        assert runner.processors == workers


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("plugin: [", "not valid YAML"),
        ("- SLURM", "must give `plugin`"),
        ("plugin: SLURMGraph", "must give `plugin`"),
        ("plugin: Linear\nchunk: 2", "may give plugin_args, chunks"),
        ("plugin: Linear\nchunks: 0", "`chunks` must be a whole number"),
        ("plugin: Linear\nchunks: yes", "`chunks` must be a whole number"),
        ("plugin: Linear\nthreads: 1.5", "`threads` must be a whole number"),
        ("plugin: MultiProc\nplugin_args: 4", "must be a mapping"),
        ("plugin: MultiProc\nplugin_args: {n_procs: two}", "`n_procs` must be"),
        ("plugin: MultiProc\nplugin_args: {max_jobs: 0}", "`max_jobs` must be"),
        ("plugin: SLURM\nplugin_args: {sbatch_args: [-p, short]}", "`sbatch_args` must be text"),
        ("plugin: SLURM", "needs sbatch"),
        ("plugin: Condor", "needs condor_qsub"),
    ],
)
def test_a_bad_file_is_refused(dataset, output, using, monkeypatch, text, words):
    monkeypatch.setenv("PATH", "")
    assert words in refusal(dataset, output, *using(text), code=64)
    assert not output.exists()


def test_what_the_jobs_could_not_reach_is_refused(dataset, output, using, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs a --work-dir" in refusal(dataset, output, *using(MULTIPROC)[:2], code=64)
    assert "without spaces" in refusal(dataset, output, *using("plugin: SLURM", work="my work"), code=64)
    absent = "plugin: SLURM\nplugin_args: {template: job.sh}"
    assert "job.sh does not exist" in refusal(dataset, output, *using(absent), code=66)


@pytest.mark.parametrize(("complaint", "pending"), [("Socket timed out", True), ("Invalid job id specified", False)])
def test_a_busy_controller_has_not_lost_the_job(tmp_path, monkeypatch, complaint, pending):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho {complaint} >&2\nexit 1\n")
    (tmp_path / "squeue").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with _runner(Plugin("SLURM"), Resources()) as runner:
        assert runner._is_pending(1) == pending
