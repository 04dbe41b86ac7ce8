"""Each pipeline's tree gives the same images as a clean dataset, and kinds of scan are never mixed."""

import json
import re
import shutil
from pathlib import Path

import pytest
from bids import BIDSLayout, BIDSLayoutIndexer
from inputs_support import DECOYS, ROWS, SCANS, add_images, add_participants, assert_clean, list_images, write_table
from support import (
    NAME,
    describe,
    image_paths,
    make_dataset,
    participants,
    refusal,
    save,
    scan_path,
    sidecars_in,
    synthesize,
    validator_issues,
)

from bids_brainsim.errors import BrainSimError
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.selection import select

MNI = "space-MNI152NLin2009cAsym"
PET = "{s}/pet/{s}_"
LINEAR = "subjects/{s}/ses-M000/pet_linear/{s}_ses-M000_trc-18FFDG_"
VOLUME = "subjects/{s}/ses-M000/pet/preprocessing/group-G/{s}_ses-M000_trc-18FFDG_pet_"
# The scan, the images beside it, the filters that choose it, its normalization, and the output's name.
TREES = {
    "petprep": (
        PET + f"{MNI}_res-2_desc-preproc_pet",
        [
            *(PET + name for name in ("desc-preproc_pet", "space-T1w_desc-preproc_pet", f"{MNI}_res-2_petref")),
            PET + f"{MNI}_res-2_desc-brain_mask",
            "{s}/anat/{s}_" + f"{MNI}_desc-preproc_T1w",
        ],
        {},
        "max",
        f"pet/{MNI}_res-2_desc-synthetic_pet",
    ),
    "petsurfer": (
        PET + f"{MNI}_desc-sm6_model-MRTM2_meas-BPND_mimap",
        [PET + "hemi-L_space-fsaverage_desc-sm6_model-MRTM2_meas-BPND_mimap"],
        {},
        "none",
        f"pet/{MNI}_meas-BPND_desc-synthetic_mimap",
    ),
    "pet-linear": (
        LINEAR + "space-MNI152NLin2009cSym_desc-Crop_res-1x1x1_suvr-pons_pet",
        [LINEAR + "space-MNI152NLin2009cSym_res-1x1x1_suvr-pons_pet", LINEAR + "space-T1w_pet"],
        {"desc": "Crop"},
        "none",
        "pet/trc-18FFDG_space-MNI152NLin2009cSym_res-1x1x1_desc-synthetic_pet",
    ),
    "pet-volume": (
        VOLUME + "space-Ixi549Space_suvr-pons_mask-brain_pet",
        [
            *(VOLUME + f"space-Ixi549Space_{end}" for end in ("pet", "brainmask", "suvr-pons_mask-brain_fwhm-8mm_pet")),
            VOLUME.replace("group-G", "group-H") + "space-Ixi549Space_suvr-pons_mask-brain_pet",
        ],
        {"group": "G", "suvr": "pons", "fwhm": None},
        "none",
        "pet/trc-18FFDG_space-Ixi549Space_desc-synthetic_pet",
    ),
    "smriprep": (
        "{s}/anat/{s}_" + f"{MNI}_label-GM_probseg",
        ["{s}/anat/{s}_" + name for name in ("label-GM_probseg", f"{MNI}_label-WM_probseg", f"{MNI}_dseg")],
        {"label": "GM"},
        "none",
        f"anat/{MNI}_label-GM_desc-synthetic_probseg",
    ),
    "aslprep": (
        "{s}/perf/{s}_" + f"{MNI}_cbf",
        ["{s}/perf/{s}_" + name for name in ("cbf", f"{MNI}_desc-basil_cbf", f"{MNI}_aslref")],
        {"desc": None},
        "none",
        f"perf/{MNI}_desc-synthetic_cbf",
    ),
    "raw": (PET + "acq-a_rec-osem_pet", ["{s}/anat/{s}_T1w"], {}, "max", "pet/desc-synthetic_pet"),
    "spect": ("{s}/spect/{s}_trc-FPCIT_space-MNI_SPECT", [], {}, "max", "pet/trc-FPCIT_space-MNI_desc-synthetic_pet"),
}


def filter_file(folder, filters):
    (folder / "filter.json").write_text(json.dumps(filters))
    return "--bids-filter-file", folder / "filter.json"


@pytest.mark.parametrize("tree", TREES)
def test_a_pipelines_tree_gives_a_valid_dataset_that_reads_back(tree, tmp_path, output):
    scan, others, filters, normalization, name = TREES[tree]
    root = tmp_path / "in"
    add_images(root, scan + ".nii.gz")
    for other in others:
        add_images(root, other + ".nii.gz", DECOYS[:2])
    add_participants(tmp_path / "raw")
    (authors := tmp_path / "authors.json").write_text('{"Authors": ["A", "B"]}')
    options = ["--labels", tmp_path / "raw", "--dataset-description", authors, *filter_file(tmp_path, filters)]
    synthesize(root, output, *options)
    assert_clean(output, normalization)
    assert image_paths(output)[0] == output / "sub-synth0001" / f"{name.replace('/', '/sub-synth0001_')}.nii.gz"
    assert validator_issues(output) == set()
    synthesize(output, tmp_path / "again")
    assert [path.name for path in image_paths(tmp_path / "again")] == [path.name for path in image_paths(output)]
    assert participants(tmp_path / "again") == participants(output)


def test_hidden_files_and_nested_datasets_are_not_scans(dataset, output):
    for folder in ("derivatives/x/{s}/pet/", "{s}/.old/", "{s}/derivatives/", "{s}/pet/._", "{s}/other/"):
        add_images(dataset, folder + "{s}_" + NAME + ".nii.gz", DECOYS[:1])
    describe(dataset / "sub-real001/other")
    describe(dataset / "sub-real002")  # A subject's folder may be a dataset of its own.
    synthesize(dataset, output)
    assert_clean(output)


@pytest.mark.parametrize(
    "other",
    [
        NAME.replace("FDG", "PIB"),
        NAME.replace("Lin6", "Lin2009c"),
        NAME.replace("desc", "pvc-gtm_desc"),
        NAME.replace("trc-FDG_", "").replace("desc", "suvr-pons_desc"),
    ],
)
def test_each_listed_choice_picks_its_kind(other, dataset, tmp_path):
    add_images(dataset, PET + other + ".nii.gz", DECOYS[:10])
    choices = re.findall(r"(\d+) like \S+: (.*)", refusal(dataset, tmp_path / "out", code=64))
    assert [count for count, _ in choices] == ["12", "10"]
    for count, choice in choices:
        words, _, filters = choice.partition("--bids-filter-file holding ")
        synthesize(dataset, tmp_path / count, *words.split(), *filter_file(tmp_path, json.loads(filters or "{}")))
        assert len(image_paths(tmp_path / count)) == int(count)
    assert_clean(tmp_path / "12")


def test_values_that_differ_after_a_dot_are_different_kinds(tmp_path, output):
    add_images(tmp_path / "in", PET + "space-MNI_fwhm-2.5_pet.nii", SCANS[:1])
    add_images(tmp_path / "in", PET + "space-MNI_fwhm-2.8_pet.nii", SCANS[:1])
    assert '{"fwhm": "2.8"}' in refusal(tmp_path / "in", output, code=64)


def test_scanners_are_pooled_on_request(dataset, tmp_path, output):
    scan_path(dataset, 0).rename(scan_path(dataset, 0, "acq-ge_" + NAME))
    filters = refusal(dataset, output, code=64).partition("pool them: --bids-filter-file holding ")[2]
    synthesize(dataset, output, *filter_file(tmp_path, json.loads(filters)))
    assert_clean(output)


def test_tracers_named_only_in_sidecars_are_not_mixed(tmp_path, output):
    root = tmp_path / "in"
    add_images(root, "{s}/ses-1/pet/{s}_ses-1_pet.nii", DECOYS, {"TracerName": "PIB"})
    add_images(root, "{s}/ses-2/pet/{s}_ses-2_pet.nii", SCANS, {"TracerName": "[18F]FDG"})
    add_participants(root)
    assert "--tracer-label PIB" in refusal(root, output, code=64)
    synthesize(root, output, "--tracer-label", "fdg")
    assert_clean(output)


def test_a_petprep_filter_file_works(dataset, tmp_path, output):
    add_images(dataset, PET + NAME.replace("preproc", "smooth") + ".nii.gz", DECOYS[:1])
    filters = {"t1w": {"suffix": "T1w"}, "pet": {"datatype": "pet", "trc": "18FFDG", "description": "preproc"}}
    synthesize(dataset, output, *filter_file(tmp_path, filters))
    assert_clean(output)


def test_sidecars_are_inherited_and_the_nearest_wins(tmp_path, output):
    root = make_dataset(tmp_path / "in", sidecar={"TracerName": "FDG"})
    (root / "pet.json").write_text('{"Units": "Bq/mL", "TracerName": "x", "TracerRadionuclide": "F18"}')
    (root / "trc-FDG_pet.json").write_text('{"Units": "SUVR"}', encoding="utf-8-sig")
    (root / "trc-PIB_pet.json").write_text('{"TracerRadionuclide": "C11"}')
    synthesize(root, output)
    assert_clean(output, "none")
    assert sidecars_in(output)[0].items() >= {"Units": "SUVR", "TracerName": "FDG", "TracerRadionuclide": "F18"}.items()


@pytest.mark.parametrize(("suffix", "reference"), [("pet", "petref"), ("cbf", "aslref")])
def test_a_pipelines_native_output_is_refused(suffix, reference, tmp_path, output):
    add_images(tmp_path / "in", PET + suffix + ".nii", SCANS[:1])
    add_images(tmp_path / "in", PET + reference + ".nii", SCANS[:1])
    assert "native space" in refusal(tmp_path / "in", output, code=18)


@pytest.mark.parametrize("option", ["--space", "--tracer-label", "--suffix", "--session-label", "--participant-label"])
def test_a_filter_that_matches_nothing_is_named(option, dataset, output):
    assert "nothing" in refusal(dataset, output, option, "nothing", code=18)


def test_a_requested_participant_without_a_scan_is_named(dataset, output):
    (dataset / "sub-empty").mkdir()
    result = synthesize(dataset, output, "--participant-label", "empty", *(person for person, _ in ROWS))
    assert "matches --participant-label empty" in result.err


def test_the_wrong_folder_is_explained(tmp_path, output):
    root = make_dataset(tmp_path / "raw/derivatives/petprep")
    assert "dataset_description.json" in refusal(tmp_path / "raw", output, code=16)
    assert str(root) in refusal(tmp_path / "raw", output, "--skip-bids-validation", code=18)
    assert "does not exist" in refusal(tmp_path / "none", output, code=66)


def test_two_files_of_one_visit_are_refused(dataset, output):
    save(scan_path(dataset, 0).with_suffix(""), DECOYS[0])
    assert "same visit" in refusal(dataset, output, code=65)


def test_an_image_column_replaces_the_search(tmp_path, output):
    root = tmp_path / "spm"
    table = list_images(root, add_images(root, "my scans/w{s}.nii"))
    table.write_text(table.read_text().replace("/", "\\") + "sub-late,AD,\n")
    (root / "dataset_description.json").unlink()
    result = synthesize(root, output, "--labels", table, "--suffix", "pet", "--space", "MNI", "--tracer-label", "FDG")
    assert "Rows with no scan: 1" in result.err
    assert_clean(output)
    assert image_paths(output)[0].name == "sub-synth0001_trc-FDG_space-MNI_desc-synthetic_pet.nii.gz"


def test_listed_images_are_pet_if_their_sidecars_say_so(tmp_path, output):
    table = list_images(tmp_path / "in", add_images(tmp_path / "in", "w{s}.nii", sidecar={"Modality": "PT"}))
    synthesize(tmp_path / "in", output, "--labels", table)
    assert_clean(output)


def test_listed_images_of_two_tracers_are_not_mixed(dataset, output):
    other = shutil.copy(scan_path(dataset, 0), scan_path(dataset, 0, NAME.replace("FDG", "PIB")))
    rows = [("sub-other", "AD", other), *((*row, scan_path(dataset, n)) for n, row in enumerate(ROWS))]
    table = write_table(dataset / "scans.tsv", ["participant_id", "group", "image"], rows)
    assert "--tracer-label FDG" in refusal(dataset, output, "--labels", table, code=64)
    synthesize(dataset, output, "--labels", table, "--tracer-label", "FDG")
    assert_clean(output)


def selected(root, layout=None, **options):
    return [item.scan.path for item in select(Query(root, **options), layout=layout)[0].readable]


def test_filters_agree_with_pybids_and_also_take_other_spellings(tmp_path):
    root = tmp_path / "in"
    for name in ("trc-18FFDG_space-MNI_pet", "trc-PIB_space-MNI_pet", "trc-18FFDG_space-IXI_pet"):
        add_images(root, PET + name + ".nii")
    add_participants(root)
    layout = BIDSLayout(root, validate=False)
    expected = [Path(name) for name in layout.get(tracer="18FFDG", space="MNI", return_type="filename")]
    assert len(expected) == len(ROWS)
    assert selected(root, tracer_label="FDG", space="mni") == expected
    assert not layout.get(tracer="FDG", space="MNI")


def test_entities_that_pybids_does_not_know_tell_kinds_apart(dataset):
    add_images(dataset, PET + "scanner-x_" + NAME + ".nii.gz", DECOYS[:1])
    for layout in (None, BIDSLayout(dataset, validate=False)):
        with pytest.raises(BrainSimError, match='"scanner": "x"'):
            selected(dataset, layout)


def test_a_users_layout_limits_the_scans(dataset):
    layout = BIDSLayout(dataset, validate=False, indexer=BIDSLayoutIndexer(ignore=["sub-real001"]))
    assert set(selected(dataset)) - set(selected(dataset, layout)) == set(dataset.glob("sub-real001/pet/*.gz"))
    assert len(selected(dataset, layout)) == len(ROWS) - 1


def test_a_layouts_derivatives_are_searched_but_do_not_inherit_its_sidecars(tmp_path):
    raw = tmp_path / "raw"
    add_images(raw, PET + "pet.nii", DECOYS)
    add_participants(raw)
    (raw / "pet.json").write_text('{"Units": "SUVR"}')
    scans = add_images(derived := raw / "derivatives/petprep", PET + NAME + ".nii")
    (derived / "dataset_description.json").write_text('{"GeneratedBy": [{"Name": "PETPrep"}]}')
    (selection,) = select(Query(raw), layout=BIDSLayout(raw, validate=False, derivatives=True))
    assert [item.scan.path for item in selection.readable] == scans
    assert selection.kind.normalization == "max"


def test_a_validating_layout_that_finds_nothing_is_explained(dataset):
    (dataset / "dataset_description.json").write_text('{"Name": "x", "BIDSVersion": "1.10.0"}')
    with pytest.raises(BrainSimError, match="validate=False"):
        selected(dataset, BIDSLayout(dataset))


def test_links_and_files_that_trouble_pybids_change_nothing(dataset, tmp_path):
    expected = selected(dataset)
    (dataset / "dataset_description.json").write_text('{"DatasetType": "derivative", "GeneratedBy": {"Name": "x"}}')
    (dataset / "layout_config.json").write_text("{")
    folder = dataset / "sub-real001"
    for name, target in (("loop", folder), ("pet/up", folder), ("same", folder / "pet"), ("gone", tmp_path / "none")):
        (folder / name).symlink_to(target)
    (dataset / "sub-real002").symlink_to((dataset / "sub-real002").rename(tmp_path / "elsewhere"))
    assert selected(dataset) == expected
