"""Saving a model, and drawing from it without the real data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from orders_support import FRONT, blob, cohort, dataset_with_covariates, fitted, image_of, write_table
from support import REPEATABLE_MODELS, images_in, make_dataset, participants, refusal, run, snapshot, synthesize

from bids_brainsim import BrainSimError, BrainSimulator

pytestmark = pytest.mark.usefixtures("few_trees")

DATA = Path(__file__).with_name("data")
KEPT = DATA / "v1-calibrated.npz"
DRAW = ["--seed", "0", "--evaluate", "none"]
# No other size in a model is this number, so an axis of this length would be one of people.
N_PEOPLE = 34


def entries(path):
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    return json.loads(bytes(arrays.pop("header"))), arrays


def subjects(output):
    return {name: content for name, content in snapshot(output).items() if name.startswith(("sub-", "participants"))}


@pytest.fixture(scope="module", params=REPEATABLE_MODELS)
def saved(request, tmp_path_factory):
    """A folder with a run's output and model, whose real data are gone."""
    folder = tmp_path_factory.mktemp("saved")
    source = dataset_with_covariates(folder / "in", N_PEOPLE)
    options = ["--model", request.param, "--covariates", "age", "sex", "--save-model", folder / "models/model.npz"]
    synthesize(source, folder / "out", *options, "-L", "4", "--decomposition", "ica", base=DRAW)
    shutil.rmtree(source)
    return folder


def test_the_same_bytes_without_the_real_data(saved, output):
    synthesize(saved / "in", output, "--from-model", saved / "models/model.npz", base=DRAW)
    assert subjects(output) == subjects(saved / "out")


def test_python_reads_and_rewrites_the_command_lines_file(saved, tmp_path):
    simulator = BrainSimulator.load(saved / "models/model.npz", random_state=0)
    assert np.array_equal([image.get_fdata() for image in simulator.sample().images], images_in(saved / "out"))
    simulator.save(tmp_path / "again.npz")
    assert entries(tmp_path / "again.npz")[0] == entries(saved / "models/model.npz")[0]


def test_the_file_holds_no_person(saved):
    header, arrays = entries(saved / "models/model.npz")
    assert "real0" not in json.dumps(header) and saved.name not in json.dumps(header)
    assert not any({N_PEOPLE, N_PEOPLE // 2} & set(array.shape) for array in arrays.values())
    scans = cohort(N_PEOPLE)[0].transpose(0, 3, 2, 1)
    rows = scans[:, arrays["geometry.mask"]]
    maps = np.vstack([array for array in arrays.values() if array.shape[-1:] == rows.shape[1:]])
    with np.errstate(invalid="ignore"):
        likeness = np.corrcoef(maps, rows - rows.mean(0))[: len(maps), len(maps) :]
    assert np.nanmax(np.abs(likeness)) < 0.9


def test_the_audit_travels_with_the_model(output, tmp_path):
    source, model = dataset_with_covariates(tmp_path / "in", 40), tmp_path / "model.npz"
    synthesize(source, tmp_path / "first", "--save-model", model, "--evaluate", "quick", "-n", "1")
    synthesize("none", output, "--from-model", model, "--null", base=["-n", "1"])
    first, second = (json.loads((one / "docs/evaluation.json").read_bytes()) for one in (tmp_path / "first", output))
    assert first == second and first["membership_auc"] > 0.5
    assert "drawn from one distribution" in (output / "docs/report.html").read_text(encoding="utf-8")
    assert BrainSimulator.load(model).evaluation_.membership_auc == first["membership_auc"]
    gated = ["--from-model", model, "--max-membership-auc", "0.5"]
    assert "membership AUC" in refusal("none", tmp_path / "gated", *gated, code=65, base=DRAW)


def test_a_model_without_an_audit_passes_no_gate(output):
    gated = ["--from-model", DATA / "v1-mvn.npz", "--max-membership-auc", "1"]
    assert "without an audit" in refusal("none", output, *gated, code=65, base=DRAW)


def test_the_command_line_reads_pythons_file(output, tmp_path):
    scans, labels, covariates = cohort(24)
    simulator = BrainSimulator(random_state=0)
    simulator.fit(list(map(image_of, scans)), (labels == "AD") * 1, covariates={"group": covariates["site"]})
    simulator.save(tmp_path / "model.npz")
    image_of(blob(FRONT)).to_filename(tmp_path / "map.nii")
    design = write_table(tmp_path / "design.tsv", "class,group", "1,B", "0,A")
    options = ["--from-model", tmp_path / "model.npz", "--design", design, "--effect", "1", tmp_path / "map.nii", "-15"]
    synthesize("none", output, *options, base=DRAW)
    drawn = simulator.sample(design={"class": [1, 0], "group": ["B", "A"]}, effects=[(1, tmp_path / "map.nii", -15)])
    assert np.array_equal([image.get_fdata() for image in drawn.images], images_in(output))
    assert participants(output)[0] == {"participant_id": "sub-synth0001", "diagnosis": "1", "group": "B"}


def test_a_name_that_would_break_the_table_is_refused(output, tmp_path):
    BrainSimulator("mvn", 3).fit(list(map(image_of, cohort(12)[0])), ["a\tb", "c"] * 6).save(tmp_path / "model.npz")
    assert "cannot hold" in refusal("none", output, "--from-model", tmp_path / "model.npz", code=65, base=DRAW)


@pytest.mark.parametrize("labels", [[0, 0.5, 1], [10, 2, -1], [True, False], ["é", "b"]])
def test_a_model_of_arrays_keeps_its_labels_and_columns(output, tmp_path, labels):
    simulator = fitted("mvn", cohort(18)[0], np.resize(labels, 18), n_components=np.int64(3))
    simulator.save(tmp_path / "model")
    before, after = simulator.sample(2), BrainSimulator.load(tmp_path / "model", random_state=0).sample(2)
    assert np.array_equal(before.images, after.images)
    assert np.array_equal(before.labels, after.labels) and after.labels.dtype == np.array(labels).dtype
    assert "no grid" in refusal("none", output, "--from-model", tmp_path / "model", code=65, base=DRAW)


@pytest.mark.parametrize("model", ["calibrated", "phantom", "mvn", "kde", "gaussian"])
def test_version_1_files_give_the_same_subjects_for_ever(output, model):
    synthesize("none", output, "--from-model", DATA / f"v1-{model}.npz", "-n", "2", base=DRAW)
    with np.load(DATA / f"v1-{model}.subjects.npz") as expected:
        assert np.allclose(images_in(output), expected["images"], atol=1e-4)
        assert [list(row.values()) for row in participants(output)] == expected["table"].tolist()


def rewritten(path, header=(), **arrays):
    old_header, old_arrays = entries(KEPT)
    text = json.dumps(old_header | dict(header)).encode()
    np.savez(path, header=np.frombuffer(text, np.uint8), **old_arrays | arrays)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(KEPT.read_bytes()[:-100]), "is damaged"),
        (lambda path: path.write_text("participant_id\n"), "is not a model"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: np.savez(path, scores=np.zeros(3)), "is not a model"),
        (lambda path: rewritten(path, **{"population.model.mean": np.zeros(3)}), "checksum"),
        (lambda path: rewritten(path, {"evaluation": None}), "checksum"),
        (lambda path: rewritten(path, extra=np.array([{}])), "is damaged"),
        (lambda path: rewritten(path, {"version": 3}), "Upgrade bids-brainsim"),
    ],
)
def test_damaged_and_newer_files_are_refused(output, tmp_path, spoil, words):
    spoil(tmp_path / "model.npz")
    assert words in refusal("none", output, "--from-model", tmp_path / "model.npz", code=65, base=DRAW)


def test_a_changed_byte_is_refused_or_harmless(tmp_path):
    path, content = tmp_path / "model.npz", (DATA / "v1-mvn.npz").read_bytes()
    digest = BrainSimulator.load(DATA / "v1-mvn.npz").cohort_model_.digest
    for position in range(0, len(content), 53):
        path.write_bytes(content[:position] + bytes([content[position] ^ 0x55]) + content[position + 1 :])
        try:
            assert BrainSimulator.load(path).cohort_model_.digest == digest
        except BrainSimError as error:
            assert "model.npz" in str(error)


def test_where_a_model_may_be_saved(dataset, output, tmp_path):
    assert "Keep them apart" in refusal(dataset, output, "--save-model", output / "model.npz", code=64)
    assert "lies in the input" in refusal(dataset, output, "--save-model", dataset / "model.npz", code=64)
    (notes := tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "folder").mkdir()
    for path in (notes, notes / "model.npz", tmp_path / "folder"):
        refusal(dataset, output, "--save-model", path, "--overwrite", code=73)
    assert notes.read_text() == "mine"
    (model := dataset / "derivatives/model.npz").parent.mkdir()
    shutil.copy(KEPT, model)
    assert "Pass --overwrite" in refusal(dataset, output, "--save-model", model, code=73)
    synthesize(dataset, output, "--save-model", model, "--overwrite")
    assert BrainSimulator.load(model).model == "mvn"
    assert not list(output.rglob("*.npz"))


def test_a_model_may_not_be_saved_above_the_output(dataset, tmp_path):
    assert "Keep them apart" in refusal(dataset, tmp_path / "a/out", "--save-model", tmp_path / "a", code=64)


def test_a_refused_run_saves_no_model(dataset, output, tmp_path):
    gate = ["--evaluate", "quick", "--max-membership-auc", "0.5"]
    refusal(dataset, output, "--save-model", tmp_path / "model.npz", *gate, code=65)
    assert not (tmp_path / "model.npz").exists()


@pytest.mark.parametrize("options", [["--model", "kde"], ["--covariates", "age"], ["--save-model", "again.npz"]])
def test_options_that_a_saved_model_would_ignore(output, options):
    assert options[0] in refusal("none", output, "--from-model", KEPT, *options, code=64, base=DRAW)


def test_a_saved_model_has_no_participant_level(output):
    assert run("none", output, "participant", "--from-model", KEPT).code == 64


def test_a_model_that_draws_near_copies_is_refused_before_the_audit(tmp_path, output, monkeypatch):
    monkeypatch.setattr("bids_brainsim.job.audit", None)
    source, model = make_dataset(tmp_path / "in", ["AD", "NOR"] * 3), tmp_path / "model.npz"
    options = ["--model", "kde", "-L", "all", "--min-class-size", "3", "--seed", "0", "--save-model", model]
    assert "near copies" in refusal(source, output, *options, code=65, base=[])
    assert not model.exists()
