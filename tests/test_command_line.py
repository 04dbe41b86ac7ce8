"""Options, exit codes, folders and the terminal."""

import os
import subprocess
import sys

import pytest
from injection import group
from support import QUICK, refusal, run, snapshot, synthesize

from bids_brainsim import __version__
from bids_brainsim.cli.parser import build_parser, parse

# Runs the command with the network blocked, and lists the attempts and then the modules that were imported.
WATCHED = """
import sys
attempts = []

def block(event, arguments):
    if event.startswith(("socket.connect", "socket.send", "socket.getaddrinfo", "socket.gethostby", "urllib.")):
        attempts.append(event)
        raise OSError("no network")

sys.addaudithook(block)
from bids_brainsim.cli.main import main
try:
    sys.exit(main())
finally:
    print(attempts)
    print(*sys.modules)
"""


def watched(*words, **keywords):
    command = [sys.executable, "-c", WATCHED, *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **keywords)
    assert result.returncode == 0, result.stderr
    *lines, attempts, modules = result.stdout.splitlines()
    assert attempts == "[]"
    return "\n".join(lines), result.stderr, set(modules.split())


@pytest.mark.parametrize(("option", "text"), [("--help", "--participant-label"), ("--version", __version__)])
def test_help_imports_nothing_heavy(option, text):
    out, _, modules = watched(option)
    assert text in out
    assert not modules & {"numpy", "scipy", "nibabel", "nipype", "bids", "sklearn", "pandas", "matplotlib", "joblib"}


def test_a_fresh_process_uses_no_network_and_no_stray_configuration(dataset, output, tmp_path):
    (home := tmp_path / "home").joinpath(".nipype").mkdir(parents=True)
    for folder in (home, home / ".nipype"):
        (folder / "nipype.cfg").write_text("not a configuration")
    before, options = snapshot(home), [*QUICK, "--model", "calibrated", "--evaluate", "quick"]
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "NO_ET")}
    environment = {name: value for name, value in environment.items() if not name.startswith("NIPYPE")}
    out, err, _ = watched("../in", "../out", "group", *options, "-q", cwd=home, env=environment | {"HOME": str(home)})
    assert (out, err) == ("", "")
    assert snapshot(home) == before
    synthesize(dataset, tmp_path / "again", base=options)
    assert snapshot(output) == snapshot(tmp_path / "again")


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--no-such"], 64, "--no-such"),
        (["--model", "gan"], 64, "mvn"),
        (["-L", "0"], 64, "whole number"),
        (["-L", "12"], 64, "at most 11"),
        (["-n", "0"], 64, "0 subjects"),
        (["-n", "1.5"], 64, "whole number"),
        (["-n", "3", "AD=2"], 64, "CLASS=N"),
        (["-n", "PD=2"], 64, "'AD', 'NOR'"),
        (["--seed", "-1"], 64, "whole number"),
        (["--nprocs", "0"], 64, "whole number"),
        (["--mem-mb", "9" * 400], 64, "whole number"),
        (["-w", ""], 64, "empty"),
        (["--min-class-size", "7"], 65, "--classes"),
        (["--space", "Other"], 18, "Other"),
        (["--mask", "absent.nii"], 66, "absent.nii"),
        (["--dataset-description", "absent.json"], 66, "absent.json"),
    ],
)
def test_a_bad_option_gets_one_line(dataset, output, options, code, message):
    text = refusal(dataset, output, *options, code=code)
    assert message in text
    assert not output.exists()


def test_bad_positional_arguments(dataset, output, tmp_path):
    assert run().code == 64
    assert run(dataset, output, "session").code == 17
    refusal(tmp_path / "absent", output, code=66)
    (dataset / "dataset_description.json").unlink()
    refusal(dataset, output, code=16)


def test_an_unexpected_error_shows_its_traceback_only_when_asked(dataset, output, monkeypatch):
    monkeypatch.setattr("bids_brainsim.simulator.fit_cohort_model", None)
    assert "Unexpected TypeError" in refusal(dataset, output, code=1)
    assert "Traceback" in run(dataset, output, "group", *QUICK, "-v").err


@pytest.mark.parametrize(
    ("spelling", "usual"),
    [
        ("--participant_label a_b", "--participant-label a_b"),
        ("--label_column=a_b", "--label-column a_b"),
        ("--skip_bids_validator", "--skip-bids-validation"),
        ("--n_cpus 2", "--nprocs 2"),
        ("--nthreads=2", "--nprocs 2"),
        ("--random_seed 2 --n_subjects 3 --components 4 --work_dir w", "--seed 2 -n 3 -L 4 -w w"),
    ],
)
def test_spellings(spelling, usual):
    assert parse(f"a b group {spelling}".split()) == build_parser().parse_args(f"a b group {usual}".split())


@pytest.mark.parametrize(
    ("output", "work", "code"),
    [
        ("in", None, 64),
        (".", None, 64),
        ("link", None, 64),
        ("in/synthetic", None, 64),
        ("in/derivatives", None, 64),
        ("in/derivatives/new/../..", None, 64),
        ("out", "out", 64),
        ("out", "out/work", 64),
        ("out", "link/work", 64),
        ("work/kept", "work", 64),
        ("file", None, 73),
        ("file/out", None, 73),
        ("out", "file", 73),
        ("x" * 300, None, 73),
        ("loop", None, 64 if sys.version_info < (3, 13) else 73),
    ],
    ids=lambda value: str(value)[:30],
)
def test_misplaced_folders(dataset, tmp_path, output, work, code):
    (tmp_path / "link").symlink_to(dataset)
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    result = run(dataset, tmp_path / output, "group", *QUICK, *(["-w", tmp_path / work] if work else []))
    assert result.code == code, result.err
    assert result.err.count("\n") == 1
    assert sorted(tmp_path.rglob("*")) == before


def test_an_output_under_derivatives_is_not_read_as_input(dataset):
    synthesize(dataset, output := dataset / "derivatives/synthetic", "-w", dataset / "derivatives/work")
    first = snapshot(output)
    synthesize(dataset, output, "--overwrite")
    assert snapshot(output) == first


def test_progress_off_a_terminal_is_plain_lines(dataset, output):
    result = synthesize(dataset, output)
    assert "Reading scans: 12/12\n" in result.err
    assert "Writing subjects: 12/12\n" in result.err
    assert not set(result.err) & {"\r", "\x1b"}
    assert all(text in result.out for text in ("AD 6", "NOR 6", "L = 3", "seed 0", str(output)))


@pytest.mark.parametrize(("term", "bar"), [("xterm", True), ("dumb", False)])
def test_progress_on_a_terminal(dataset, output, monkeypatch, term, bar):
    monkeypatch.setenv("TERM", term)
    screen, terminal = os.openpty()
    os.set_blocking(terminal, False)
    result = group(dataset, output, faults=[lambda: setattr(sys, "stderr", os.fdopen(terminal, "w"))])
    os.write(terminal, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert result.code == 0
    assert (b"Writing subjects: 100%|" if bar else b"Writing subjects: 12/12") in shown


def test_a_list_option_may_come_before_the_arguments():
    options = parse(["--tracer-label", "FDG", "--normalization", "none", "in", "out", "group", "--seed", "1"])
    assert (options.bids_dir.name, options.normalization, options.tracer_label) == ("in", ["none"], ["FDG"])
