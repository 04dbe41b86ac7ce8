"""The built image, run as its users run it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from engines import ROOT, USER, succeeded
from support import QUICK, image_paths, images_in, make_dataset, synthesize, validator_issues, volumes

from bids_brainsim import __version__

JOB = ("/data", "/out", "group")
STRANGER = 54321


def mounted(source, output):
    return [f"{source}:/data:ro", f"{output}:/out"]


def owners(folder):
    return {(path.stat().st_uid, path.stat().st_gid) for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def cohort(engine, new_folder):
    folder = new_folder()
    options = ("--per-class", 20, "--voxel-size", 4)
    succeeded(engine.run("/out", *options, program="bids-brainsim-demo", mounts=[f"{folder}:/out"]))
    return folder


def test_the_image_is_small_compiled_and_free_of_tools(engine):
    def shell(script):
        return succeeded(engine.run("-c", script, program="sh"))

    assert succeeded(engine.run("--version")).split() == ["bids-brainsim", __version__]
    assert int(shell("du -sc --block-size=1MB /opt /usr /var/lib /var/cache | tail -1").split()[0]) < 1000
    assert shell("for tool in cc gcc make pip pytest; do command -v $tool; done; true") == ""
    assert shell("find /opt -name '*.py' -path '*/lib/*' | wc -l") == shell("find /opt -name '*.pyc' | wc -l")


def test_the_default_job_is_valid_matches_the_host_and_can_be_overwritten(engine, cohort, new_folder, tmp_path):
    output = new_folder()
    succeeded(engine.run(*JOB, *QUICK, "-n", 30, mounts=mounted(cohort, output)))
    assert engine.run(*JOB, mounts=mounted(cohort, output)).returncode == 73
    succeeded(engine.run(*JOB, "--seed", 1, "--overwrite", mounts=mounted(cohort, output)))
    assert (output / "docs/report.html").exists()
    assert not (output / ".bids-brainsim").exists()
    assert not [issue for issue in validator_issues(output) if issue[0] == "error"]
    synthesize(cohort, tmp_path / "host", base=["--seed", 1, "--evaluate", "none"])
    np.testing.assert_allclose(images_in(output), images_in(tmp_path / "host"), atol=1e-4)


def test_a_cohort_too_large_for_the_temporary_folder_asks_for_a_work_folder(engine, new_folder):
    source, output, work = new_folder(), new_folder(), new_folder()
    labels = ["A", "B"] * 20
    make_dataset(source, labels, volumes(labels, shape=(80, 90, 80)))
    job, mounts = (*JOB, *QUICK, "-n", 1, "--mem-mb", 350), [*mounted(source, output), f"{work}:/work"]
    refused = engine.run(*job, mounts=mounts)
    assert refused.returncode == 74
    assert "--work-dir" in refused.stderr
    succeeded(engine.run(*job, "--work-dir", "/work", mounts=mounts))


def test_as_root_the_output_belongs_to_the_owner_of_its_folder(engine, new_folder):
    source, output, work = make_dataset(new_folder()), new_folder(), new_folder()
    if ROOT:  # Docker makes a missing mount for root, and the input may be a colleague's.
        os.chown(work, 0, 0)
        os.chown(source, STRANGER, STRANGER)
        source.chmod(0o700)
    mounts = [*mounted(source, output), f"{work}:/work"]
    succeeded(engine.run_as("0:0", *JOB, *QUICK, "-w", "/work", mounts=mounts))
    assert owners(output) == owners(work) == {(USER.pw_uid, USER.pw_gid)}


@pytest.mark.skipif(not ROOT, reason="Only root can remove a stranger's files.")
def test_a_user_needs_no_name_or_home(engine, cohort, new_folder):
    output = new_folder()
    os.chown(output, STRANGER, STRANGER)
    succeeded(engine.run_as(f"{STRANGER}:{STRANGER}", *JOB, "-n", 2, mounts=mounted(cohort, output)))
    assert (output / "docs/report.html").exists()


@pytest.mark.parametrize("program", [None, "bids-brainsim"])
def test_the_hosts_python_and_a_read_only_home_do_no_harm(apptainer, new_folder, program):
    source, output, home = make_dataset(new_folder()), new_folder(), new_folder()
    (packages := home / "lib/python3.11/site-packages").mkdir(parents=True)
    for name in ("numpy", "sitecustomize", "usercustomize"):
        (packages / f"{name}.py").write_text("raise SystemExit('A package of the host was imported.')")
    variables = {"PYTHONPATH": "/host/lib/python3.11/site-packages", "PYTHONHOME": "/host", "PYTHONUSERBASE": "/host"}
    variables |= {"APPTAINER_HOME": f"{home}:/host", "TMPDIR": "/missing"}
    home.chmod(0o555)
    options = {"mounts": mounted(source, output), "program": program, "contained": False, "variables": variables}
    try:
        succeeded(apptainer.run(*JOB, "-n", 2, **options))
    finally:
        home.chmod(0o755)


def test_brainlifes_main_runs_the_image(apptainer, new_folder):
    task = new_folder()
    source = make_dataset(task.parent / "brainlife-inputs")
    images = [os.path.relpath(path, task) for path in image_paths(source)]
    config = {"images": images, "labels": "../brainlife-inputs/participants.tsv", "n_subjects": 2}
    (task / "config.json").write_text(json.dumps(config))
    shutil.copy(Path(__file__).parents[1] / "main", task)
    succeeded(apptainer.on_host("./main", variables={"BIDS_BRAINSIM_IMAGE": str(apptainer.image)}, folder=task))
    assert json.loads((task / "product.json").read_text())["brainlife"][0]["type"] == "success"
