"""Brainlife's `main`, on tasks laid out as Brainlife lays them out."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import LABELS, SIDECAR, images_in, participants, save, sidecars_in, snapshot, synthesize, volumes

from bids_brainsim.cli import brainlife
from bids_brainsim.cli.parser import parse

MAIN = Path(__file__).parents[1] / "main"
QUICK = {"model": "mvn", "components": 3, "seed": 0, "evaluate": "none"}
EFFECTS = ["--effect", "A", "a.nii", "-15", "--effect", "B", "b.nii", "5"]


@pytest.fixture
def task(tmp_path, monkeypatch):
    (folder := tmp_path / "task").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def config(task):
    """Every image has the same name, and only `_inputs` says whose it is."""
    images, inputs, rows = [], [{"id": "table", "keys": ["labels"], "meta": {}}], []
    for number, (label, volume) in enumerate(zip(LABELS, volumes(), strict=True)):
        images.append(str(save(Path(f"../staged/{number:024x}/pet.nii.gz"), volume, sidecar=SIDECAR)))
        meta = {"subject": f"real{number + 1:03d}", "session": "1"}
        inputs.append({"id": "pet", "task_id": "staged", "tags": [], "keys": ["images"], "meta": meta})
        rows.append(f"sub-{meta['subject']},{label}\n")
    Path("../staged/labels.csv").write_text("participant_id,Diagnosis\n" + "".join(reversed(rows)))
    return {"images": images, "labels": "../staged/labels.csv", "_app": "x", "_inputs": inputs, "_outputs": []}


def run(config):
    Path("config.json").write_text(json.dumps(config))
    return brainlife.main([]), json.loads(Path("product.json").read_text())


def test_main_runs_a_task_and_no_shell_sees_its_values(config, task):
    awkward = "$(touch touched) `touch touched`; 'x'"
    table = Path(config["labels"])
    table.write_text(table.read_text().replace("Diagnosis", awkward))
    blanks = {"mask": None, "space": "", "overwrite": False}
    Path("config.json").write_text(json.dumps(config | blanks | {"label_column": awkward, "n_subjects": "AD=2 NOR=1"}))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run([MAIN], env=os.environ | {"PATH": path, "BIDS_BRAINSIM_IMAGE": ""}, check=True)
    assert [row[awkward] for row in participants(task / "output")] == ["AD", "AD", "NOR"]
    assert sorted(os.listdir()) == ["config.json", "output", "product.json"]
    product = json.loads(Path("product.json").read_text())
    assert product["brainlife"][0] == {"type": "success", "msg": "Wrote 3 synthetic subjects: AD 2, NOR 1"}
    assert "membership_auc" in product
    assert str(task) not in product["summary"]
    assert not [name for name, content in snapshot(task).items() if b"real0" in content and name != "config.json"]


def test_loose_files_give_the_same_images_as_a_dataset(config, task, dataset, output):
    assert run(config | QUICK)[0] == 0
    synthesize(dataset, output)
    np.testing.assert_allclose(images_in(task / "output"), images_in(output), atol=1e-5)


def test_an_inputs_meta_is_its_sidecar(config, task, capsys):
    for image, item in zip(config["images"], config["_inputs"][1:], strict=True):
        Path(image).with_name("pet.json").unlink()
        item["meta"] |= {"Units": "SUVR", "TracerName": "FDG"}
    config["_inputs"][1]["meta"]["TracerName"] = "PIB"
    assert run(config | QUICK)[0] == 64
    assert "--tracer-label PIB" in capsys.readouterr().err
    assert run(config | QUICK | {"tracer_label": "FDG"})[0] == 0
    assert sidecars_in(task / "output")[0].items() >= {"Units": "SUVR", "TracerName": "FDG"}.items()


def test_each_tracer_has_its_verdicts_and_the_internal_report_stays_out_of_the_output(config, task):
    for item, volume in zip(config["_inputs"][1:], volumes(seed=1), strict=True):
        config["images"].append(str(save(Path(f"../staged/{len(config['images'])}/pet.nii.gz"), volume)))
        config["_inputs"].append(item | {"meta": item["meta"] | {"TracerName": "PIB", "Units": "SUVR"}})
    code, product = run(config | {"tracer_label": "FDG PIB", "internal_report": "internal.html", "n_subjects": 1})
    assert code == 0
    wrote, *verdicts = (message["msg"] for message in product["brainlife"])
    assert wrote == "Wrote 2 synthetic subjects with 4 scans"
    assert [text.partition(":")[0] for text in verdicts[2::3]] == ["Privacy of FDG", "Privacy of PIB"]
    assert sorted(os.listdir()) == ["config.json", "internal.html", "output", "product.json"]


def test_a_dataset_can_stand_in_for_the_images(task, dataset, capsys):
    assert run({"bids_dir": "../in", "sed": 1} | QUICK)[0] == 0
    assert "ignored: sed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"classes": "-ve 'early AD'"}, ["--classes=-ve", "--classes", "early AD"]),
        ({"classes": ["early AD", 1]}, ["--classes", "early AD", "1"]),
        ({"label-column": "--overwrite"}, ["--label-column=--overwrite"]),
        ({"frames": [0, 60.5], "seed": 0}, ["--frames", "0", "60.5", "--seed", "0"]),
        ({"effect": "A a.nii -15 B b.nii 5"}, EFFECTS),
        ({"effect": [["A", "a.nii", -15], ["B", "b.nii", 5]]}, EFFECTS),
        ({"lesion": "A -40:-10 B 5"}, ["--lesion", "A", "-40:-10", "--lesion", "B", "5"]),
        ({"lesion_mm": [8, 12], "lesion_map": "m.nii"}, ["--lesion-mm", "8", "12", "--lesion-map", "m.nii"]),
        ({"epsilon": 3, "delta": 1e-6, "template": ""}, ["--epsilon", "3", "--delta", "1e-6"]),
        ({"sessions": "all", "tracer_label": "FDG PIB"}, ["--sessions", "all", "--tracer-label", "FDG", "PIB"]),
        ({"n_subjects": 5, "quiet": True, "overwrite": False}, ["-n", "5", "-q"]),
    ],
)
def test_keys_are_the_parsers_options(given, words, task):
    made = brainlife.command_line({"bids_dir": "in"} | given, task)
    assert parse(made) == parse(["in", "output", "group", *words])


def test_negative_numbers_may_have_an_exponent(task):
    given = {"bids_dir": "in", "effect": [["A", "a.nii", -0.00001]], "frames": "-1E+1 6e2"}
    options = parse(brainlife.command_line(given, task))
    assert (options.effect, options.frames) == ([["A", "a.nii", "-1e-05"]], [-10, 600])


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        ({"images": []}, 64, "names no input"),
        ({"images": ["a.nii"]}, 64, "_inputs describes 12"),
        ({"images": [1]}, 64, "where one path belongs"),
        ({"_inputs": []}, 64, "whose scan"),
        ({"_inputs": "x"}, 64, "list of objects"),
        ({"labels": "absent.tsv"}, 66, "absent.tsv"),
        ({"overwrite": "no"}, 64, "true or false"),
        ({"classes": "'AD"}, 64, "split into words"),
        ({"lesion": ["AD", [-40, -10]]}, 64, "takes CLASS PERCENT"),
        ({"seed": [1, 2]}, 64, "cannot be"),
        ({"model": "other"}, 64, "invalid choice"),
    ],
)
def test_a_wrong_config_is_explained_in_the_log_only(config, change, code, message, capsys):
    result, product = run(config | change)
    assert result == code
    assert message in capsys.readouterr().err
    assert product["brainlife"][0]["type"] == "error"
    assert message not in json.dumps(product)
