"""The Boutiques descriptor, the image's entry point, and the files that repeat the version."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import image_paths

from bids_brainsim import __version__
from bids_brainsim.cli.descriptor import REPEATS, descriptor
from bids_brainsim.cli.entrypoint import as_owner_of_output
from bids_brainsim.cli.parser import build_parser, parse
from bids_brainsim.report.methods import PAPER

ROOT = Path(__file__).parents[1]
DESCRIPTOR = ROOT / "descriptor.json"
REQUIRED = {"bids_dir": "in", "output_dir": "out", "analysis_level": "group"}


def bosh(folder, *words):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HOME": str(folder)}
    result = subprocess.run(["bosh", *words], cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_descriptor_matches_the_parser():
    assert json.loads(DESCRIPTOR.read_text()) == descriptor(), "Run `make descriptor`."


def test_the_descriptor_is_valid(tmp_path):
    assert bosh(tmp_path, "validate", DESCRIPTOR).strip() == "OK"


def test_an_invocation_of_every_input_sets_every_option(tmp_path):
    def example(entry):
        value = entry.get("value-choices", [{"Flag": True, "Number": 7}.get(entry["type"], "7")])[-1]
        return [value] * entry["min-list-entries"] if entry.get("list") else value

    invocation = {entry["id"]: example(entry) for entry in descriptor()["inputs"]} | REQUIRED
    command = bosh(tmp_path, "exec", "simulate", DESCRIPTOR, "-i", json.dumps(invocation)).splitlines()[1]
    words = shlex.split(command)[1:]
    assert parse(words).seed == 7
    assert parse(words).effect == [["7", "7", "7"]] * REPEATS
    options = [action.option_strings for action in build_parser()._actions if action.option_strings]
    assert [names[-1] for names in options if not set(names) & set(words)] == ["--help", "--version"]


def test_boutiques_launches_the_main_job(dataset, output, tmp_path):
    invocation = REQUIRED | {"seed": 0, "n_subjects": ["AD=2", "NOR=1"], "model": "mvn", "overwrite": False}
    invocation |= {"lesion_1_class": "NOR", "lesion_1_percent": "-40:-10", "internal_report": "internal.html"}
    (tmp_path / "invocation.json").write_text(json.dumps(invocation))
    told = bosh(tmp_path, "exec", "launch", "--no-container", "--skip-data-collection", DESCRIPTOR, "invocation.json")
    assert [path.name.endswith("_mask.nii.gz") for path in image_paths(output)] == [False, False, True, False]
    assert "internal.html (owner_report" in told
    for entry in descriptor()["output-files"]:
        if entry["path-template"].startswith("[OUTPUT_DIR]"):
            assert f"{entry['path-template'].replace('[OUTPUT_DIR]', 'out')} ({entry['id']}" in told


@pytest.mark.parametrize("below", ["", "new/folder"])
def test_the_entry_point_finds_the_owner_of_the_output(tmp_path, below):
    if os.geteuid() == 0:
        os.chown(tmp_path, 1234, 5678)
    owner = tmp_path.stat()
    words = as_owner_of_output(["--seed", "1", "/data", str(tmp_path / below), "group"])
    assert {f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}"} <= set(words)


@pytest.mark.parametrize("words", [["/data", "/", "group"], ["/data"]])
def test_the_entry_point_stays_root_for_roots_folder_or_a_wrong_command(words):
    assert as_owner_of_output(words) == []


def test_the_image_and_the_citation_state_this_version():
    assert f'image.version="{__version__}"' in (ROOT / "Dockerfile").read_text()
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_bytes())
    assert citation["version"] == __version__
    assert PAPER.link.endswith(citation["references"][0]["doi"])
