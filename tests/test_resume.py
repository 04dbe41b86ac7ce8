"""A work folder saves work, and never changes a result."""

import os
import shutil
import signal

import nibabel as nib
import numpy as np
import pytest
from injection import STAGES, Job, at, group, send
from support import LABELS, QUICK, make_dataset, run, save, scan_path, snapshot, subject, synthesize, volumes

from bids_brainsim.errors import DataError
from bids_brainsim.io import work_folder as keys


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """An input, its output, and the work folder of that run."""
    root = tmp_path_factory.mktemp("resume")
    synthesize(make_dataset(root / "in"), root / "out", "-w", root / "work")
    return root


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def used(root, work):
    return shutil.copytree(root / "work", work)


@pytest.mark.parametrize(
    ("stage", "number", "reused"),
    [
        ("read", signal.SIGKILL, "prepared scans"),
        ("fit", signal.SIGKILL, "12 prepared scans"),
        ("write", signal.SIGKILL, "fitted model"),
        ("publish", signal.SIGKILL, "fitted model"),
        ("write", signal.SIGTERM, "fitted model"),
    ],
)
def test_a_rerun_resumes(root, output, work, stage, number, reused):
    options = ["-w", work, "--nprocs", 1]
    assert group(root / "in", output, *options, faults=[at(*STAGES[stage], send(number))]).code != 0
    assert os.listdir(output) == [".bids-brainsim"]
    first = {path.name: path.stat().st_mtime_ns for path in output.rglob("sub-synth0001*.nii.gz")}
    assert bool(first) == (reused == "fitted model")
    assert f"{reused} from the work folder" in synthesize(root / "in", output, *options).err
    assert first.items() <= {path.name: path.stat().st_mtime_ns for path in output.rglob("*.nii.gz")}.items()
    assert snapshot(output) == snapshot(root / "out")
    assert os.listdir(work) == ["kept"]


def test_sigkill_while_a_scan_is_kept_leaves_no_part_of_it(root, output, work):
    fault = at("pathlib.Path.replace", 3, send(signal.SIGKILL), lambda _, target: target.parent.name == "kept")
    assert group(root / "in", output, "-w", work, faults=[fault]).code == -signal.SIGKILL
    synthesize(root / "in", output, "-w", work)
    assert not list(work.rglob("*.partial"))
    assert (work / "kept").stat().st_mode & 0o077 == 0


def test_images_staged_with_other_options_are_not_published(root, output, used):
    group(root / "in", output, "-w", used, "--seed", 1, faults=[at(*STAGES["publish"], send(signal.SIGKILL))])
    synthesize(root / "in", output, "-w", used)
    assert snapshot(output) == snapshot(root / "out")


def test_refused_images_are_not_kept(root, output, used):
    def refuse():
        raise DataError("Refused.")

    assert group(root / "in", output, "-w", used, faults=[at(*STAGES["publish"], refuse)]).code == 65
    assert not output.exists()


def assert_fresh(dataset, work, stale, *options):
    synthesize(dataset, work.with_name("resumed"), "-w", work, *options)
    synthesize(dataset, work.with_name("fresh"), *options)
    assert snapshot(work.with_name("resumed")) == snapshot(work.with_name("fresh")) != snapshot(stale)


@pytest.mark.parametrize(
    "options", [["-L", 4], ["--model", "gaussian"], ["--normalization", "mean"], ["--seed", 1], ["--classes", "AD"]]
)
def test_a_changed_option(root, used, options):
    assert_fresh(root / "in", used, root / "out", *options)


def test_a_changed_label(root, used, tmp_path):
    dataset = make_dataset(tmp_path / "in", ["NOR", "AD", *LABELS[2:]], volumes())
    assert_fresh(dataset, used, root / "out")


@pytest.mark.parametrize("changed", ["scan", "--mask", "--reference-mask"])
def test_a_changed_image_of_the_same_size_and_date(dataset, output, work, tmp_path, changed):
    if changed == "scan":
        options, packed = [], scan_path(dataset, 0)
        path = save(packed.with_suffix(""), nib.load(packed).get_fdata(dtype="f4"))
        packed.unlink()
    else:
        path = save(tmp_path / "mask.nii", (volumes()[0] > 0).astype("f4"))
        options = [changed, path, "--normalization", "max" if changed == "--mask" else "reference"]
    synthesize(dataset, output, "-w", work, *options)
    before, volume = path.stat(), nib.load(path, mmap=False).get_fdata(dtype="f4")
    volume[:5] = 0
    save(path, volume)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert_fresh(dataset, work, output, *options)


@pytest.mark.parametrize(("name", "value"), [("__version__", "99"), ("LIBRARIES", ("numpy",))])
def test_a_changed_version(root, output, used, name, value):
    faults = [lambda: setattr(keys, name, value), keys._code_digest.cache_clear]
    result = group(root / "in", output, "-w", used, faults=faults)
    assert result.code == 0
    assert "Reusing" not in result.err


def test_keys_see_all_of_an_array_wherever_it_lies():
    plain, changed = np.zeros(5000), np.zeros(5000)
    changed[2500] = 1e-12
    assert keys.key_of({"map": [plain]}) != keys.key_of({"map": [changed]})
    assert keys.key_of(plain) != keys.key_of(plain.reshape(2, -1))


def test_damaged_work_is_done_again(root, output, used):
    damages = [lambda data: data[:-9], lambda data: bytes(4), lambda data: data[:-99] + b"flipped" + data[-92:]]
    for number, path in enumerate(sorted((used / "kept").iterdir())):
        path.write_bytes(damages[number % 3](path.read_bytes()))
    assert "Reusing" not in synthesize(root / "in", output, "-w", used).err
    assert snapshot(output) == snapshot(root / "out")


def test_participant_jobs_share_a_work_folder(root, output, work):
    shares = [[subject(number) for number in range(start, min(start + 4, 12))] for start in range(0, 12, 2)]
    jobs = [Job(root / "in", output, "participant", "-w", work, "--participant-label", *share) for share in shares]
    for result, share in zip([job.result() for job in jobs], shares, strict=True):
        assert result.code == 0, result.err
        assert all(f"{name}: ok" in result.out for name in share)
    assert not output.exists()
    assert "Reusing 12 prepared scans" in synthesize(root / "in", output, "-w", work).err
    assert snapshot(output) == snapshot(root / "out")


def test_a_running_job_keeps_its_scratch_folder(root, output, work):
    first = Job(root / "in", output, "group", *QUICK, "-w", work, faults=[at(*STAGES["fit"], send(signal.SIGSTOP))])
    assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
    try:
        second = run(root / "in", output, "participant", "-w", work)
    finally:
        os.kill(first.pid, signal.SIGCONT)
    assert (first.result().code, second.code) == (0, 0)


def test_an_unusable_scan_fails_its_participant_job(dataset, output):
    scan_path(dataset, 1).write_bytes(scan_path(dataset, 1).read_bytes()[:900])
    result = run(dataset, output, "participant", "--mem-mb", 1)
    assert result.code == 65
    assert f"{subject(0)}: ok" in result.out
    assert f"{subject(1)}: unusable" in result.out
