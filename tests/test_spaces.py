"""The output names its template, and says truly where it is aligned and whether it holds only brain."""

import json
from pathlib import Path

import numpy as np
import pytest
from inputs_support import SCANS, add_images
from nilearn.datasets import load_mni152_brain_mask
from scipy import ndimage
from support import image_paths, make_dataset, refusal, save, sidecars_in, snapshot, synthesize, validator_issues

from bids_brainsim.io.bids.finding import pairs_of
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.derivatives.space import is_skull_stripped
from bids_brainsim.io.nifti.grid import Grid

PUBLIC = "https://templateflow.s3.amazonaws.com/tpl-MNI152Lin/tpl-MNI152Lin_res-02_T1w.nii.gz"


@pytest.mark.parametrize("space", ["space-MNIInfant+2", "space-MNIInfant_cohort-2_res-1"])
def test_a_templates_whole_name_is_kept(space, tmp_path, output):
    root = make_dataset(tmp_path / "in", name=f"{space}_pet")
    synthesize(root, tmp_path / "first", "--save-model", tmp_path / "model.npz")
    synthesize(root, output)
    synthesize(root, output, "--overwrite", "--from-model", tmp_path / "model.npz", base=["--evaluate", "none"])
    assert image_paths(output)[0].name == f"sub-synth0001_{space}_desc-synthetic_pet.nii.gz"
    assert sidecars_in(output)[0]["SpatialReference"].endswith("/tpl-MNIInfant")
    assert not [issue for issue in validator_issues(output) if issue[0] == "error"]


@pytest.mark.parametrize("given", [PUBLIC, "orig", "file:///secret/T1w.nii", "https://secret.example/sub-real001.nii"])
def test_only_a_public_reference_is_repeated(given, tmp_path, output):
    synthesize(make_dataset(tmp_path / "in", name="space-study_pet", sidecar={"SpatialReference": given}), output)
    own = f"bids::{image_paths(output)[0].relative_to(output)}"
    assert {sidecar["SpatialReference"] for sidecar in sidecars_in(output)} == {PUBLIC if given == PUBLIC else own}
    assert not any(b"secret" in content for content in snapshot(output).values())


@pytest.mark.parametrize(
    ("space", "stated", "background", "mask", "expected"),
    [
        ("study", True, 0, None, True),
        ("study", True, 1, None, False),
        ("study", None, 0, None, False),
        ("study", False, 1, "desc-brain_mask.nii", True),
        ("study", False, 1, "head_mask.nii", False),
        ("MNI", False, 1, "mask.nii", True),
    ],
)
def test_skull_stripping_follows_the_source_and_the_mask(space, stated, background, mask, expected, tmp_path, output):
    images, sidecar = SCANS + np.float32(background), {"SkullStripped": stated}
    root = make_dataset(tmp_path / "in", images=images, name=f"space-{space}_pet", sidecar=sidecar)
    synthesize(root, output, *(["--mask", save(tmp_path / mask, (SCANS[0] > 0).astype("u1"))] if mask else []))
    assert sidecars_in(output)[0]["SkullStripped"] is expected


def test_a_brain_is_told_from_a_head_in_mni_space():
    image = load_mni152_brain_mask()
    brain = image.get_fdata()[::4, ::4, ::4] > 0
    grid = Grid(brain.shape, image.affine @ np.diag([4, 4, 4, 1]))
    kind = ImageType("pet", "pet", {"space": "MNI152NLin2009cAsym"}, {}, "max", "", "group")
    head = ndimage.distance_transform_edt(~brain, 4) <= 12
    slab = head & (np.abs(np.arange(brain.shape[2]) - 20) < 6)
    assert [is_skull_stripped(kind, mask, grid) for mask in (brain, head, slab)] == [True, False, False]


@pytest.mark.parametrize("sign", ["description", "transform", "copies"])
def test_smripreps_native_maps_are_refused(sign, tmp_path, output):
    root = make_dataset(tmp_path / "in", name="label-GM_probseg", datatype="anat")
    (filters := tmp_path / "filter.json").write_text('{"label": "GM"}')
    if sign == "description":
        (root / "dataset_description.json").write_text(json.dumps({"GeneratedBy": [{"Name": "sMRIPrep"}]}))
    elif sign == "transform":
        (root / "sub-real001/anat/sub-real001_from-T1w_to-MNI152Lin_mode-image_xfm.h5").touch()
    else:
        add_images(root, "{s}/anat/{s}_space-MNI_label-WM_probseg.nii", SCANS[:1])
    assert "native space" in refusal(root, output, "--bids-filter-file", filters, code=18)
    synthesize(root, output, "--bids-filter-file", filters, "--space", "none")


def test_a_version_1_model_writes_true_sidecars(tmp_path, output):
    model = Path(__file__).parent / "data/v1-phantom.npz"
    synthesize(tmp_path / "unread", output, "--from-model", model, "-n", 1, base=["--evaluate", "none"])
    space = pairs_of(image_paths(output)[0].name)["space"]
    assert sidecars_in(output)[0]["SpatialReference"] == f"https://github.com/templateflow/tpl-{space}"
    assert not [issue for issue in validator_issues(output) if issue[0] == "error"]
