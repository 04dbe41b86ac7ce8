"""Signals, full disks and closed doors: the input is untouched, and nothing half-written looks finished."""

import errno
import os
import resource
import shutil
import signal
import sys
import threading
from types import SimpleNamespace

import pytest
from injection import (
    STAGES,
    at,
    fail,
    group,
    mode,
    needs_permissions,
    obey_permissions,
    send,
    temporary_folder,
    visible,
)
from support import make_dataset, refusal, snapshot, synthesize, volumes


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    root = tmp_path_factory.mktemp("earlier")
    synthesize(make_dataset(root / "in"), root / "out", "--seed", 7, "-n", 1)
    return root / "out"


@pytest.mark.parametrize("stage", STAGES)
def test_sigkill_leaves_the_earlier_output_and_no_real_image(dataset, output, earlier, tmp_path, stage):
    shutil.copytree(earlier, output)
    source, temporary = snapshot(dataset), temporary_folder(tmp_path / "tmp")
    options = ["--overwrite", "--mem-mb", 1, "--normalization", "none"]
    result = group(dataset, output, *options, faults=[temporary, at(*STAGES[stage], send(signal.SIGKILL))])
    assert result.code == -signal.SIGKILL
    assert snapshot(dataset) == source
    assert visible(snapshot(output)) == snapshot(earlier)
    real = volumes()[0].ravel("F")
    left = snapshot(tmp_path / "tmp")
    assert not any(real[real > 0][:2].tobytes() in content for content in left.values())
    assert not any("results" in name or "kept" in name for name in left)

    assert group(dataset, output, *options, faults=[temporary]).code == 0
    assert not (output / ".bids-brainsim").exists()
    assert not os.listdir(tmp_path / "tmp")


@pytest.mark.parametrize(
    ("number", "place"),
    [
        *((signal.SIGTERM, place) for place in STAGES.values()),
        (signal.SIGINT, STAGES["write"]),
        (signal.SIGHUP, STAGES["read"]),
        (signal.SIGTERM, ("nipype.interfaces.base.core.BaseInterface._pre_run_hook", 1)),
        (signal.SIGTERM, ("nipype.pipeline.engine.nodes.savepkl", 1)),
    ],
)
def test_a_stop_signal_leaves_nothing(dataset, tmp_path, number, place):
    faults = [lambda: signal.signal(number, signal.SIG_DFL), temporary_folder(tmp_path / "tmp")]
    result = group(dataset, dataset / "derivatives/new", "--nprocs", 2, faults=[*faults, at(*place, send(number))])
    assert result.code == 128 + number
    assert result.err.endswith(f"error: Stopped by {number.name}.\n")
    assert not (dataset / "derivatives").exists()
    assert not os.listdir(tmp_path / "tmp")


@pytest.mark.parametrize("first", [send(signal.SIGTERM), fail()])
def test_a_signal_does_not_cut_the_cleaning_short(dataset, output, tmp_path, first):
    in_output = at("shutil.rmtree", 1, send(signal.SIGTERM), lambda path: output in getattr(path, "parents", ()))
    faults = [temporary_folder(tmp_path / "tmp"), at(*STAGES["write"], first), in_output]
    assert group(dataset, output, faults=faults).code == 143
    assert not output.exists()
    assert not os.listdir(tmp_path / "tmp")


def test_a_signal_that_a_library_swallows_still_stops_the_run(dataset, output):
    def swallow():
        try:
            signal.raise_signal(signal.SIGTERM)
        except BaseException:
            return

    assert group(dataset, output, faults=[at(*STAGES["fit"], swallow)]).code == 143
    assert not output.exists()


def test_an_ignored_signal_stays_ignored(dataset, output):
    faults = [lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN), at(*STAGES["fit"], send(signal.SIGHUP))]
    assert group(dataset, output, faults=faults).code == 0


def test_no_thread_writes_during_the_cleaning(dataset, output):
    def require_no_workers():
        if any(thread.name.startswith("ThreadPool") for thread in threading.enumerate()):
            os._exit(98)

    def stop_between_batches(items, *_):
        next(items)
        signal.raise_signal(signal.SIGTERM)

    def plant():
        sys.modules["bids_brainsim.publishing"].track = stop_between_batches

    faults = [plant, at("bids_brainsim.io.derivatives.staging._settle", 2, require_no_workers)]
    assert group(dataset, output, "--nprocs", 2, "-n", 40, faults=faults).code == 143
    assert not output.exists()


@pytest.mark.parametrize("place", [STAGES["write"], STAGES["publish"], ("nipype.pipeline.engine.nodes.savepkl", 2)])
def test_a_full_disk(dataset, output, earlier, place):
    shutil.copytree(earlier, output)
    result = group(dataset, output, "--overwrite", faults=[at(*place, fail())])
    assert result.code == 74
    assert "No space left on device" in result.err
    assert snapshot(output) == snapshot(earlier)


@pytest.mark.parametrize("where", ["output", "work", "spool"])
def test_a_write_that_the_system_cuts_short(output, tmp_path, where):
    dataset = make_dataset(tmp_path / "in", images=volumes(shape=(36, 36, 36)))
    options = {"output": [], "work": ["-w", tmp_path / "work"], "spool": ["--mem-mb", 1]}[where]
    result = group(dataset, output, *options, faults=[lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000,) * 2)])
    assert result.code == 74
    assert where == "spool" or str(tmp_path) in result.err.partition("error: ")[2]
    assert not output.exists()
    assert not list(tmp_path.rglob("*.partial"))


def test_a_disk_that_is_full_from_the_start(dataset, output):
    result = group(dataset, output, faults=[at("pathlib.Path.mkdir", 1, fail(), lambda path: output in path.parents)])
    assert result.code == 74
    assert not output.exists()


def test_running_out_of_memory(dataset, output):
    result = group(dataset, output, faults=[at(*STAGES["fit"], lambda: bytearray(2**62))])
    assert result.code == 1
    assert "Out of memory" in result.err
    assert not output.exists()


def test_a_file_system_without_locks(dataset, output):
    result = group(dataset, output, faults=[at("fcntl.flock", 1, fail(errno.ENOSYS))])
    assert result.code == 73
    assert "Cannot lock" in result.err
    assert not output.exists()


@needs_permissions
@pytest.mark.parametrize("locked", [".", "sub-synth0002", "sub-synth0002/pet"])
def test_a_read_only_output_is_refused_before_any_work(dataset, output, earlier, locked):
    shutil.copytree(earlier, output)
    with mode(output / locked, 0o555):
        result = group(dataset, output, "--overwrite", faults=[obey_permissions])
    assert result.code == 73
    assert result.err.startswith("error: ")
    assert snapshot(output) == snapshot(earlier)


@needs_permissions
def test_a_read_only_work_folder(dataset, output, tmp_path):
    (work := tmp_path / "work").mkdir()
    with mode(work, 0o555):
        result = group(dataset, output, "-w", work, faults=[obey_permissions])
    assert result.code == 73
    assert "--work-dir" in result.err


@needs_permissions
@pytest.mark.parametrize("lose", [lambda folder: folder.chmod(0), lambda folder: folder.rmdir()])
def test_the_current_folder_is_not_needed(dataset, output, tmp_path, lose):
    (here := tmp_path / "here").mkdir()
    with mode(dataset, 0o555):
        result = group(dataset, output, faults=[lambda: os.chdir(here), lambda: lose(here), obey_permissions])
    assert result.code == 0, result.err


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize("closed", [False, True])
def test_a_lost_terminal_does_not_fail_the_run(dataset, output, stream, closed):
    def lose():
        reader, writer = os.pipe()
        os.close(reader)
        setattr(sys, stream, None if closed else os.fdopen(writer, "w"))

    assert group(dataset, output, faults=[lose]).code == 0


@pytest.mark.parametrize(
    ("room", "options", "message"),
    [
        ({"f_bavail": 100}, ["-n", 1000], "2,000 subjects may take"),
        ({"f_favail": 100}, ["-n", 1000], "room for 100 more files"),
        ({"f_bavail": 1}, ["--mem-mb", 1], "the cohort may take"),
    ],
)
def test_a_request_past_the_free_disk_is_refused_at_once(dataset, output, monkeypatch, room, options, message):
    status = dict.fromkeys(["f_blocks", "f_bfree", "f_bavail", "f_files", "f_favail"], 10**9) | room
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_frsize=4096, **status))
    monkeypatch.setattr("bids_brainsim.preparing.Preparer.prepare", None)
    assert message in refusal(dataset, output, *options, code=74)


@pytest.mark.parametrize(
    ("limit", "value", "options", "code", "message"),
    [
        ("sampling.request.MAX_SUBJECTS", 1_000_000, ["-n", 500_001], 64, "1,000,000"),
        ("io.bids.selection.MAX_SCANS", 11, [], 65, "limit of 11"),
        ("io.nifti.reading.MAX_VOXELS", 1000, [], 65, "limit of 1,000 voxels"),
        ("budget.PAIR_BYTES", 10**7, ["--mem-mb", 500], 64, "12 scans need"),
        ("budget.VOXEL_BYTES", 10**6, ["--mem-mb", 500], 64, "1,680 voxels need"),
    ],
)
def test_limits_are_refused_before_the_scans_are_read(
    dataset, output, monkeypatch, limit, value, options, code, message
):
    monkeypatch.setattr(f"bids_brainsim.{limit}", value)
    monkeypatch.setattr("bids_brainsim.preparing.Preparer.prepare", None)
    assert message in refusal(dataset, output, *options, code=code)
