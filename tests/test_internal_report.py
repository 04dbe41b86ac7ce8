"""--atlas and --internal-report, and what OUTPUT_DIR may show of real scans."""

import html
import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from support import AFFINE, SHAPE, make_dataset, refusal, save, scan_path, snapshot, synthesize, volumes

from bids_brainsim import BrainSimError, BrainSimulator, audit, load_cohort, write_report
from bids_brainsim.cli import brainlife
from bids_brainsim.cohort import cohort_data
from bids_brainsim.io.atlas import read_atlas
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.packed import DiskMatrix
from bids_brainsim.workflows import init_brainsim_wf

AUDITED = ["--model", "mvn", "-L", "3", "--seed", "0", "--nprocs", "1", "-n", "1"]
NAMES = {3: "<b>Right</b> front", 7: "Left front & 患者", 20: "Midline"}


def labels_of():
    """The first axis runs from right to left."""
    labels = np.zeros(SHAPE, "i2")
    labels[1:5, 7:], labels[7:11, 7:], labels[4:8, :6] = 3, 7, 20
    return labels


@pytest.fixture
def atlas(tmp_path):
    rows = "".join(f"{index}\t{name}\n" for index, name in NAMES.items())
    path = save(tmp_path / "atlas/atlas-A_res-8_dseg.nii.gz", labels_of())
    path.with_name("atlas-A_dseg.tsv").write_text(f"index\tname\n{rows}", encoding="utf-8")
    return path


@pytest.fixture
def page(tmp_path):
    return tmp_path / "owner/internal.html"


def evaluation_in(output):
    return json.loads((output / "docs/evaluation.json").read_bytes())


def test_regional_tables_go_to_the_owner_and_single_figures_to_the_output(dataset, output, atlas, page, tmp_path):
    model = tmp_path / "model.npz"
    result = synthesize(
        dataset, output, "--atlas", atlas, "--internal-report", page, "--save-model", model, base=AUDITED
    )
    assert str(page) in result.out
    text = page.read_text(encoding="utf-8")
    assert "<b>Right" not in text
    assert f"{NAMES[7]} \N{MINUS SIGN} {NAMES[3]}" in html.unescape(text)
    cohort = load_cohort(dataset)
    midline = np.array([image.get_fdata()[(labels_of() == 20) & (volumes()[0] > 0)].mean() for image in cohort.images])
    assert f'Midline</td><td class="number">{midline[cohort.labels == "AD"].mean():.3g} ' in text
    assert not any(b"Midline" in content for content in [*snapshot(output).values(), model.read_bytes()])
    found = evaluation_in(output)
    assert (found["figures"], found["n_regions"]) == ({}, 3)
    assert found["verdicts"]["use"]["level"] != "not measured"
    synthesize("none", tmp_path / "again", "--from-model", model, base=["--seed", "0", "-n", "1"])
    assert evaluation_in(tmp_path / "again") == found


def test_the_public_report_owes_nothing_to_real_maps(dataset, tmp_path):
    cohort = load_cohort(dataset)
    simulator = BrainSimulator("mvn", random_state=0).fit(cohort)
    with pytest.raises(BrainSimError, match="Call audit"):
        write_report(simulator, tmp_path / "early.html", internal=True)
    audit(simulator, cohort)

    def pages():
        return [write_report(simulator, tmp_path / f"{own}.html", internal=own).read_bytes() for own in (False, True)]

    public, internal = pages()
    real = simulator.report_maps_.real
    other = replace(real, **{name: 3 * values[..., ::-1] for name, values in vars(real).items()})
    simulator.report_maps_ = replace(simulator.report_maps_, real=other, screened=["sub-x is left out."])
    assert [one == before for one, before in zip(pages(), (public, internal), strict=True)] == [True, False]
    assert b'class="chosen"' in internal and b'class="chosen"' not in public


def test_only_the_owner_learns_which_scan_was_left_out(tmp_path, output, page):
    labels = ["AD", "NOR"] * 8
    images = volumes(labels)
    images[4] = np.roll(images[4], 4, axis=1)
    source, options = (
        make_dataset(tmp_path / "in", labels, images),
        ["--internal-report", page, "-w", tmp_path / "work"],
    )
    for _ in ("first", "resumed"):
        page.unlink(missing_ok=True)
        result = synthesize(source, output, *options, "--overwrite", base=AUDITED)
        assert scan_path(source, 4).name in page.read_text(encoding="utf-8")
        assert not any(b"sub-real" in content for content in snapshot(output).values())
        for name in ("README", "docs/report.html"):
            after = (output / name).read_text(encoding="utf-8").partition("What was left out")[2]
            assert "Real scans left out" in after
    assert "Reusing the evaluation" in result.err


def test_a_refused_run_still_writes_the_internal_report(dataset, output, page):
    refusal(dataset, output, "--internal-report", page, "--max-membership-auc", "0.6", code=65, base=AUDITED)
    assert "Class differences" in page.read_text(encoding="utf-8")
    assert not output.exists()


def test_unsafe_places_are_refused_before_any_work(dataset, output, tmp_path):
    (tmp_path / "link").symlink_to(output)
    (foreign := tmp_path / "notes.html").write_text("<html>mine</html>")
    synthesize(dataset, earlier := tmp_path / "earlier")
    scan_path(dataset, 0).write_bytes(b"damaged")
    for place, code, words in [
        (output / "docs/own.html", 64, "overlaps OUTPUT_DIR"),
        (tmp_path / "link/own.html", 64, "overlaps OUTPUT_DIR"),
        (dataset / "own.html", 64, "lies in the input"),
        (earlier / "docs/own.html", 64, "may not lie in"),
        (foreign, 73, "not an internal report"),
        (foreign / "own.html", 73, "writable folder"),
    ]:
        assert words in refusal(dataset, output, "--internal-report", place, "--overwrite", code=code, base=AUDITED)
    assert foreign.read_text() == "<html>mine</html>"


@pytest.mark.parametrize("option", ["--atlas", "--internal-report"])
@pytest.mark.parametrize("other", [("--evaluate", "none"), ("--from-model", "model.npz")])
def test_both_options_need_the_audit(dataset, output, page, option, other):
    assert f"{option} needs the audit" in refusal(dataset, output, option, page, *other, code=64, base=[])


@pytest.mark.parametrize(
    ("volume", "shift", "table", "words"),
    [
        (labels_of() / 7, 0, None, "not whole numbers"),
        (-labels_of(), 0, None, "outside 0"),
        (0 * labels_of(), 0, None, "labels no voxel"),
        (labels_of(), 999, None, "labels no voxel"),
        (np.arange(27000, dtype="i2").reshape(30, 30, 30), 0, None, "past the limit"),
        (np.stack([labels_of()] * 2, -1), 0, None, "2 frames"),
        (labels_of(), 0, "index\tlabel\n3\ta\n", "columns index and name"),
        (labels_of(), 0, "index\tname\n3\ta\n3\tb\n", "line 3"),
    ],
)
def test_a_bad_atlas_is_refused_before_the_scans_are_read(dataset, output, tmp_path, volume, shift, table, words):
    path = save(tmp_path / "bad_dseg.nii", volume, nib.affines.from_matvec(np.eye(3), [shift, 0, 0]) @ AFFINE)
    if table:
        path.with_suffix(".tsv").write_text(table)
    scan_path(dataset, 0).write_bytes(scan_path(dataset, 0).read_bytes()[:-200])
    message = refusal(dataset, output, "--atlas", path, code=65, base=AUDITED)
    assert words in message and "bad_dseg" in message


def test_an_atlas_on_another_grid_keeps_its_labels_and_sides():
    finer = labels_of().repeat(3, 0).repeat(3, 1).repeat(3, 2)
    image = nib.Nifti1Image(finer, AFFINE @ nib.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3))
    found = read_atlas(nib.as_closest_canonical(image), Grid(SHAPE, AFFINE))
    assert np.array_equal(found.labels, labels_of().ravel("F"))


def test_a_changed_atlas_is_not_resumed(dataset, output, atlas, page, tmp_path):
    options = ["--atlas", atlas, "--internal-report", page, "-w", tmp_path / "work", "--overwrite"]
    synthesize(dataset, output, *options, base=AUDITED)
    atlas.with_name("atlas-A_dseg.tsv").write_text("index\tname\n20\tVermis\n")
    assert "Reusing the fitted model" in synthesize(dataset, output, *options, base=AUDITED).err
    assert all(name in page.read_text(encoding="utf-8") for name in ("Vermis", "Label 7"))
    save(atlas, labels_of() % 20)
    synthesize(dataset, output, *options, base=AUDITED)
    assert evaluation_in(output)["n_regions"] == 2


def test_a_workflow_in_chunks_takes_both(dataset, output, atlas, page, tmp_path):
    options = {"model": "mvn", "components": 3, "seed": 0, "n_subjects": 1, "work_dir": tmp_path / "work"}
    workflow = init_brainsim_wf(bids_dir=dataset, output_dir=output, chunks=2, internal_report=page, **options)
    workflow.base_dir, workflow.inputs.inputnode.atlas = str(tmp_path / "nipype"), str(atlas)
    (last,) = (node for node in workflow.run() if node.name == "publish")
    assert last.result.outputs.internal_report_file == str(page)
    assert "Midline" in page.read_text(encoding="utf-8")


def test_a_cohort_on_disk_gives_the_same_figures(dataset, output, tmp_path, monkeypatch):
    synthesize(dataset, output, base=AUDITED)
    monkeypatch.setattr("bids_brainsim.budget.COHORT_SHARE", 0)
    assert isinstance(cohort_data(load_cohort(dataset), None, 1).training.scans.matrix, DiskMatrix)
    synthesize(dataset, tmp_path / "streamed", base=AUDITED)
    assert evaluation_in(tmp_path / "streamed")["regional"] == evaluation_in(output)["regional"] != {}


def test_brainlife_takes_both_and_its_product_names_no_folder(dataset, atlas, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {"bids_dir": str(dataset), "atlas": str(atlas), "internal_report": "owner.html", "model": "mvn"}
    (tmp_path / "config.json").write_text(json.dumps(config | {"components": 3, "n_subjects": 1, "seed": 0}))
    assert brainlife.main([]) == 0
    assert "Midline" in (tmp_path / "owner.html").read_text(encoding="utf-8")
    product = (tmp_path / "product.json").read_text()
    assert "effect_kept" in product and "owner.html" in product and str(tmp_path) not in product
