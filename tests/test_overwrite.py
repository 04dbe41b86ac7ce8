"""What may be replaced, and a replacement that is cut short at every step."""

import errno
import itertools
import os
import shutil
import signal

import pytest
from injection import STAGES, Job, at, at_rename, fail, group, send, visible
from support import QUICK, make_dataset, refusal, run, snapshot, synthesize

DESCRIPTION = "dataset_description.json"
NEW = ["--overwrite", "-n", "AD=1", "NOR=0"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """An input, an old output of two subjects, and the new one of one subject that replaces it."""
    root = tmp_path_factory.mktemp("outputs")
    synthesize(make_dataset(root / "in"), root / "old", "--seed", 7, "-n", 1)
    synthesize(root / "in", root / "new", *NEW)
    return root


@pytest.fixture
def old(root, output):
    return shutil.copytree(root / "old", output)


def settle(root, output, faults=()):
    """A run that claims the folder and then fails, as its input is missing."""
    return group(root / "missing", output, "--overwrite", faults=faults)


def test_an_earlier_output_needs_overwrite(root, old):
    result = run(root / "in", old, "group", *QUICK)
    assert result.code == 73
    assert "--overwrite" in result.err
    assert snapshot(old) == snapshot(root / "old")


def test_overwrite_replaces_its_own_files_only(root, old):
    (old / "notes.txt").write_bytes(b"mine")
    synthesize(root / "in", old, *NEW)
    assert snapshot(old) == snapshot(root / "new") | {"notes.txt": b"mine"}


@pytest.mark.parametrize("name", ["code/mine.py", "docs/mine.pdf", "sub-synth0001/pet/mine.nii.gz", "sub-synth9"])
def test_overwrite_refuses_to_delete_other_files(root, old, name):
    (old / name).parent.mkdir(exist_ok=True)
    (old / name).write_text("mine")
    before = snapshot(old)
    result = run(root / "in", old, "group", *QUICK, *NEW)
    assert result.code == 73
    assert name in result.err
    assert snapshot(old) == before


@pytest.mark.parametrize("name", ["README", "thesis.tex"])
def test_another_folder_is_never_replaced(root, output, name):
    output.mkdir()
    (output / name).write_text("mine")
    assert "not empty" in refusal(root / "in", output, *NEW, code=73)
    assert os.listdir(output) == [name]


def test_a_new_repository_behind_a_link_counts_as_empty(root, output, tmp_path):
    (tmp_path / "repository/.git").mkdir(parents=True)
    output.symlink_to(tmp_path / "repository")
    synthesize(root / "in", output, *NEW[1:])
    assert snapshot(tmp_path / "repository") == snapshot(root / "new")


def test_sigkill_at_each_rename(root, tmp_path):
    for call in itertools.count(1):
        output = shutil.copytree(root / "old", tmp_path / str(call))
        result = group(root / "in", output, *NEW, faults=[at_rename(output, call, send(signal.SIGKILL))])
        if result.code == 0:
            break
        assert result.code == -signal.SIGKILL
        left = visible(snapshot(output))
        assert DESCRIPTION not in left or left in (snapshot(root / "old"), snapshot(root / "new"))
        run(root / "missing", output, "group", "--overwrite")
        assert snapshot(output) == (left if DESCRIPTION in left else snapshot(root / "old"))
    assert call > 12


def before_the_last_rename(output, action):
    return at("pathlib.Path.rename", 1, action, lambda _, target: target == output / DESCRIPTION)


def test_sigkill_at_each_rename_of_putting_back(root, old):
    group(root / "in", old, *NEW, faults=[before_the_last_rename(old, send(signal.SIGKILL))])
    kills = 0
    while settle(root, old, [at_rename(old, 2, send(signal.SIGKILL))]).code == -signal.SIGKILL:
        kills += 1
        assert not (old / DESCRIPTION).exists() or visible(snapshot(old)) == snapshot(root / "old")
    assert kills > 5
    assert snapshot(old) == snapshot(root / "old")


def test_the_same_command_succeeds_after_sigkill_in_publishing(root, output, tmp_path):
    options = [*NEW[1:], "-w", tmp_path / "work"]
    killed = group(root / "in", output, *options, faults=[before_the_last_rename(output, send(signal.SIGKILL))])
    assert killed.code == -signal.SIGKILL
    synthesize(root / "in", output, *options)
    assert snapshot(output) == snapshot(root / "new")


@pytest.mark.parametrize("call", [1, 4, 12])
@pytest.mark.parametrize(("action", "code"), [(send(signal.SIGTERM), 143), (fail(errno.EIO), 74)])
def test_a_move_that_fails_is_undone(root, old, call, action, code):
    assert group(root / "in", old, *NEW, faults=[at_rename(old, call, action)]).code == code
    assert snapshot(old) == snapshot(root / "old")


@pytest.mark.parametrize("stage", ["publish", "moving"])
def test_a_second_run_is_turned_away(root, old, stage):
    pause = send(signal.SIGSTOP)
    fault = at_rename(old, 4, pause) if stage == "moving" else at(*STAGES[stage], pause)
    first = Job(root / "in", old, "group", *QUICK, *NEW, faults=[fault])
    assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
    try:
        second = run(root / "in", old, "group", *QUICK, "--overwrite")
    finally:
        os.kill(first.pid, signal.SIGCONT)
    assert first.result().code == 0
    assert second.code == 73
    assert "Another run" in second.err
    assert snapshot(old) == snapshot(root / "new")


def test_of_runs_started_together_one_publishes(root, output):
    jobs = [Job(root / "in", output, "group", *QUICK, *NEW[1:]) for _ in range(3)]
    assert sorted(job.result().code for job in jobs) == [0, 73, 73]
    assert snapshot(output) == snapshot(root / "new")
