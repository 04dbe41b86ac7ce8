"""Output made from phantoms says so, and output made from anything else does not."""

import json
import shutil

import pytest

from bids_brainsim.cli.main import main
from bids_brainsim.demo.cohort import write_cohort
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.selection import select

SIDECAR = "sub-phantom003/pet/sub-phantom003_trc-ioflupane_space-MNI152NLin2009aSym_desc-preproc_pet.json"


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_cohort(folder, "dat", per_class=5, voxel_size=8)
    return folder


def test_documents_and_saved_models_speak_of_phantoms(phantoms, tmp_path):
    model = str(tmp_path / "model.npz")
    assert main([str(phantoms), str(tmp_path / "fitted"), "group", "-n", "1", "--save-model", model]) == 0
    assert main(["none", str(tmp_path / "loaded"), "group", "-n", "1", "--from-model", model]) == 0
    for output in (tmp_path / "fitted", tmp_path / "loaded"):
        names = "README", "docs/report.html", "docs/methods.md", "docs/privacy.md", "dataset_description.json"
        for path in (*(output / name for name in names), *output.glob("sub-*/pet/*.json")):
            text = path.read_text(encoding="utf-8")
            assert "phantoms" in text, path
            for claim in ("a real cohort", "real people", "not anonymous", "may still apply", "source's own terms"):
                assert claim not in text, path


def test_each_scan_of_a_private_fit_is_known_for_a_phantom(phantoms):
    (selection,) = select(Query(phantoms, classes=("NOR", "PD"), private=True))
    assert [scan.kind.phantoms for scan in selection.readable] == [True] * 10


@pytest.mark.parametrize("changed", ["dataset_description.json", SIDECAR, "name"])
def test_one_sign_of_a_real_scan_is_enough(phantoms, tmp_path, changed):
    folder = shutil.copytree(phantoms, tmp_path / "mixed")
    if changed == "name":
        (folder / "sub-01/pet").mkdir(parents=True)
        for path in (folder / SIDECAR).parent.iterdir():
            shutil.copy(path, folder / "sub-01/pet" / path.name.replace("phantom003", "01"))
    else:
        content = json.loads((folder / changed).read_text())
        (folder / changed).write_text(json.dumps(content | {"Description": "A scan", "GeneratedBy": [{"Name": "SPM"}]}))
    assert not select(Query(folder, label_column="none"))[0].kind.phantoms
