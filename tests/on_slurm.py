"""--use-plugin on a real SLURM. `make cluster-test` runs this file; `make test` does not collect it."""

import os
import subprocess
from contextlib import contextmanager

import pytest
from private_slurm import ask, cancel_jobs, jobs, private_slurm, wait_for
from support import COMMAND, make_dataset, snapshot, synthesize

OPTIONS = ["--seed", "0", "-n", "40", "--nprocs", "1"]
# The job that the file `hold` names waits until that file goes.
TEMPLATE = """#!/bin/bash
while [ "${{SLURM_JOB_NAME%%.*}}" = "$(cat {hold} 2>/dev/null)" ]; do touch {hold}.reached; sleep 0.2; done
"""


@pytest.fixture(scope="module", autouse=True)
def slurm():
    with private_slurm():
        yield


class Cluster:
    def __init__(self, folder):
        self.folder, self.output, self.work = folder, folder / "out", folder / "work"
        self.source, self.hold = make_dataset(folder / "in"), folder / "hold"
        (folder / "job.sh").write_text(TEMPLATE.format(hold=self.hold))

    @contextmanager
    def started(self, sbatch_args="--time=5"):
        plugin = self.folder / "slurm.yml"
        arguments = f"{{template: job.sh, sbatch_args: {sbatch_args}, retry_timeout: 0}}"
        plugin.write_text(f"plugin: SLURM\nchunks: 2\njob_finished_timeout: 1\nplugin_args: {arguments}")
        command = [*COMMAND, self.source, self.output, "group", *OPTIONS, "-w", self.work, "--use-plugin", plugin]
        environment = {name: value for name, value in os.environ.items() if name != "LOGNAME"}
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
            try:
                yield process
            finally:
                process.kill()
                cancel_jobs()

    @contextmanager
    def held_at(self, job):
        """A run in which `job` has started, but does nothing yet, and the other job has ended."""
        self.hold.write_text(job)
        with self.started() as process:
            reached = self.hold.with_suffix(".reached")
            wait_for(lambda: process.poll() is not None or (reached.exists() and list(jobs()) == [job]), job)
            assert process.poll() is None, process.stderr.read()
            yield process
        self.hold.unlink(missing_ok=True)

    def messages(self, process, code):
        text = process.communicate(timeout=180)[1]
        print(text)
        assert process.returncode == code
        assert "Traceback" not in text
        assert not jobs()
        assert {path.name for path in self.work.glob("*")} <= {"kept"}
        assert (self.output / "dataset_description.json").exists() == (code == 0)
        return text

    def finish(self):
        """Run to the end, and compare every file with a local run's."""
        with self.started() as process:
            self.messages(process, 0)
        synthesize(self.source, self.folder / "local", base=OPTIONS)
        assert snapshot(self.output) == snapshot(self.folder / "local")


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


def write_times(folder, pattern):
    return {path.name: path.stat().st_mtime_ns for path in folder.rglob(pattern)}


def test_the_output_is_that_of_a_local_run(cluster):
    cluster.finish()
    for content in snapshot(cluster.output).values():
        assert b"real0" not in content
        assert bytes(cluster.folder) not in content


def test_a_cancelled_job_stops_the_run_and_only_its_share_is_redone(cluster):
    with cluster.held_at("draw_2") as process:
        number = jobs()["draw_2"]
        ask("scancel", number)
        message = cluster.messages(process, 74)
    assert "error: A SLURM job was killed, cancelled or refused" in message and number in message
    assert "--seed 0 to resume" in message
    kept, images = write_times(cluster.work / "kept", "*"), write_times(cluster.output, "*.nii.gz")
    assert 0 < len(images) < 80
    cluster.finish()
    assert write_times(cluster.work / "kept", "*").items() <= kept.items()
    assert images.items() < write_times(cluster.output, "*.nii.gz").items()


def test_stopping_the_submitter_cancels_its_jobs(cluster):
    with cluster.held_at("prepare_2") as process:
        process.terminate()
        assert "Stopped by SIGTERM" in cluster.messages(process, 143)


def test_an_error_in_a_job_keeps_its_message(cluster):
    with cluster.held_at("draw_2") as process:
        (staging,) = cluster.output.glob(".bids-brainsim/*/sub-synth0001")
        staging.with_name("sub-synth0040").touch()
        cluster.hold.unlink()
        assert "error: Not a directory" in cluster.messages(process, 74)


def test_a_refused_job_is_explained(cluster):
    with cluster.started("--partition=absent") as process:
        assert "invalid partition" in cluster.messages(process, 74)
