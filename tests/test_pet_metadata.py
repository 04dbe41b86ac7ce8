"""Tracers, times, decay and units are those that the sidecars state, in the derivative or in its raw dataset."""

import json

import numpy as np
import pytest
from inputs_support import DECOYS, SCANS, add_images, add_participants, assert_clean, list_images
from scipy.integrate import quad
from support import describe, make_dataset, refusal, save, scan_path, sidecars_in, subject, synthesize

from bids_brainsim.io.bids.tracers import nuclide_half_life, tracer_half_life, tracer_key
from bids_brainsim.io.bids.units import units_key

PREPROCESSED = "space-MNI_desc-preproc_pet"
# Two frames of equal length that average to the clean scans.
FRAMES = np.stack([SCANS + DECOYS / 4, SCANS - DECOYS / 4], axis=-1)
LATE = {"FrameTimesStart": [1800, 2700], "FrameDuration": [900, 900], "InjectionStart": 0}
LATE_FROM_SCAN = LATE | {"FrameTimesStart": [0, 900], "InjectionStart": -1800}
C11_SECONDS = 20.364 * 60


def add_raw(raw, name, fields, folder="pet"):
    """A raw sidecar for each person. `fields` may depend on their number."""
    describe(raw)
    add_participants(raw)
    for number in range(len(SCANS)):
        (path := raw / subject(number) / folder / f"{subject(number)}_{name}.json").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(json.dumps(fields(number) if callable(fields) else fields))
    return raw


def remaining(start, end):
    """The mean share of C-11 that is left between two times."""
    return quad(lambda time: 0.5 ** (time / C11_SECONDS), start, end)[0] / (end - start)


@pytest.mark.parametrize("entity", ["ses", "run", "rec", "task"])
def test_raw_sidecars_tell_tracers_apart(entity, tmp_path, output):
    for label, images, fields in (("1", DECOYS, {"TracerName": "PIB"}), ("2", SCANS, {})):
        folder = f"ses-{label}/pet" if entity == "ses" else "pet"
        add_images(tmp_path / "in", f"{{s}}/{folder}/{{s}}_{entity}-{label}_{PREPROCESSED}.nii", images)
        raw = add_raw(tmp_path / "raw", f"{entity}-0{label}_pet", fields, folder.replace("ses-", "ses-0"))
    (raw / "pet.json").write_text('{"TracerName": "FDG", "TracerRadionuclide": "F18", "Units": "SUVR"}')
    assert "--tracer-label PIB" in refusal(tmp_path / "in", output, "--labels", raw, code=64)
    synthesize(tmp_path / "in", output, "--labels", raw / "participants.tsv", "--tracer-label", "FDG")
    assert_clean(output, "max")
    assert sidecars_in(output)[0]["TracerRadionuclide"] == "F18"


def test_a_scan_that_fits_two_raw_tracers_must_say_which(tmp_path, output):
    root = make_dataset(tmp_path / "in", name=PREPROCESSED, sidecar={})
    add_raw(tmp_path / "raw", "trc-PIB_pet", {"TracerRadionuclide": "C11"})
    raw = add_raw(tmp_path / "raw", "trc-FDG_pet", {"TracerRadionuclide": "F18"})
    assert "differ in TracerName" in refusal(root, output, "--labels", raw, code=65)
    for number, volume in enumerate(SCANS):
        cited = {"Sources": [f"bids:raw:{subject(number)}/pet/{subject(number)}_trc-PIB_pet.nii.gz"]}
        save(scan_path(root, number, PREPROCESSED), volume, sidecar=cited if number % 2 else {"TracerName": "PIB"})
    synthesize(root, output, "--labels", raw)
    assert sidecars_in(output)[0].items() >= {"TracerName": "PIB", "TracerRadionuclide": "C11"}.items()


def test_listed_images_of_any_name_are_not_pooled_across_tracers(tmp_path, output):
    table = list_images(
        tmp_path / "in", paths := add_images(tmp_path / "in", "w{s}.nii", sidecar={"TracerName": "FDG"})
    )
    save(paths[0], SCANS[0], sidecar={"TracerName": "PIB"})
    assert "--tracer-label PIB" in refusal(tmp_path / "in", output, "--labels", table, code=64)


def test_raw_times_apply_to_the_frames_but_not_to_an_average(tmp_path, output):
    raw = add_raw(tmp_path / "raw", "pet", lambda number: LATE_FROM_SCAN if number % 3 else LATE)
    dynamic = make_dataset(tmp_path / "in", images=FRAMES, sidecar={})
    synthesize(dynamic, output, "--labels", raw, "--frames", 1800, 3600)
    assert_clean(output)
    averaged = make_dataset(tmp_path / "averaged", sidecar={})
    assert "none has them" in refusal(averaged, tmp_path / "no", "--labels", raw, "--frames", 1800, 3600, code=64)


def test_a_derivative_with_its_own_clock_keeps_it(tmp_path, output):
    raw = add_raw(tmp_path / "raw", "pet", LATE_FROM_SCAN)
    root = make_dataset(tmp_path / "in", images=FRAMES, sidecar=LATE | {"InjectionStart": None})
    assert "without InjectionStart" in synthesize(root, output, "--labels", raw, "--frames", 1800, 3600).err
    assert_clean(output)


def test_times_count_from_the_injection(tmp_path, output):
    root = make_dataset(tmp_path / "in", images=FRAMES, sidecar=LATE)
    save(scan_path(root, 0), FRAMES[0], sidecar=LATE_FROM_SCAN)
    save(scan_path(root, 1), FRAMES[1], sidecar=LATE | {"FrameTimesStart": [0, 900], "ScanStart": 1800})
    synthesize(root, output, "--frames", 1800, 3600)
    assert_clean(output)
    save(scan_path(root, 2), FRAMES[2], sidecar=LATE | {"InjectionStart": -1800})
    assert "3600 to 5400 s after injection" in refusal(root, tmp_path / "no", code=65)


def test_static_scans_must_be_of_one_protocol(tmp_path, output):
    def taken_at(number, minutes):
        timing = {"FrameTimesStart": [0], "FrameDuration": [600], "InjectionStart": -60 * minutes}
        save(scan_path(root, number), SCANS[number], sidecar=timing)

    root = make_dataset(tmp_path / "in")
    for number, minutes in enumerate(np.linspace(45, 75, len(SCANS))):
        taken_at(number, minutes)
    synthesize(root, output)
    assert_clean(output)
    taken_at(3, 1)
    assert "real004" in (message := refusal(root, tmp_path / "no", code=65))
    assert "60 to 660 s after injection" in message


@pytest.mark.parametrize(
    "known",
    [
        {"TracerRadionuclide": "11C", "DecayCorrectionFactor": [1, 1]},
        {"TracerName": "PiB"},
        {"RadionuclideHalfLife": C11_SECONDS},
        {"DecayCorrectionFactor": [1 / remaining(1800, 2700), 1 / remaining(2700, 3600)]},
    ],
)
def test_frames_are_corrected_for_decay(known, tmp_path, output):
    root = make_dataset(tmp_path / "in", images=FRAMES, name=PREPROCESSED, sidecar=LATE)
    decayed = (FRAMES * [remaining(1800, 2700), remaining(2700, 3600)]).astype("f4")
    for number in range(0, len(SCANS), 2):
        fields = LATE_FROM_SCAN | known | {"ImageDecayCorrected": False}
        save(scan_path(root, number, PREPROCESSED), decayed[number], sidecar=fields)
    synthesize(root, output, "--normalization", "none")
    assert_clean(output, "none", 1e-3)


def test_decay_of_an_unknown_nuclide_is_refused_unless_it_cancels(tmp_path, output):
    fields = LATE | {"ImageDecayCorrected": False, "TracerName": "flumazenil"}
    root = make_dataset(tmp_path / "in", images=FRAMES, name=PREPROCESSED, sidecar=fields)
    assert "Give TracerRadionuclide" in refusal(root, output, code=65)
    synthesize(make_dataset(root, images=FRAMES, name=PREPROCESSED, sidecar=fields | {"Units": "SUVR"}), output)
    assert_clean(output, "none")


def test_activities_are_brought_to_one_moment(tmp_path, output):
    fields = {"Units": "Bq/mL", "TracerRadionuclide": "C11", "InjectionStart": -600, "ImageDecayCorrectionTime": -600}
    root = make_dataset(tmp_path / "in", sidecar=fields)
    save(scan_path(root, 0), SCANS[0] * 0.5 ** (600 / C11_SECONDS), sidecar=fields | {"ImageDecayCorrectionTime": 0})
    static = fields | {"ImageDecayCorrected": False, "FrameTimesStart": [0], "FrameDuration": [1200]}
    save(scan_path(root, 1), SCANS[1] * remaining(600, 1800), sidecar=static)
    synthesize(root, output, "--normalization", "none")
    assert_clean(output, "none", 1e-3)


def test_decay_of_a_static_scan_matters_only_unnormalized(tmp_path, output):
    root = make_dataset(tmp_path / "in", sidecar={"ImageDecayCorrected": False})
    assert "states no Units" in refusal(root, output, "--normalization", "none", code=65)
    synthesize(root, output)
    assert_clean(output)


def test_nuclides_and_tracers_are_known_by_any_usual_name():
    minutes = [nuclide_half_life(name) / 60 for name in ("F18", "18F", "[18F]", "Fluorine-18", "^18^Fluorine")]
    minutes += [tracer_half_life(name) / 60 for name in ("FDG", "18FDG", "[18F]UCB-H", "Florbetapir")]
    assert minutes == pytest.approx([109.77] * 9, rel=1e-3)
    assert tracer_half_life("[11C]FDG") == pytest.approx(C11_SECONDS, rel=1e-3)
    assert tracer_key("18F-AV-45") == tracer_key("florbetapir") != tracer_key("florbetaben")


def test_spellings_of_a_unit_agree_but_prefixes_do_not(dataset, output):
    assert len(set(map(units_key, ["Bq/mL", "BQML", "bq/cc", "Bq / cm^3", "Bq.mL-1"]))) == 1
    assert units_key("kBq/mL") == units_key("KBq/ml")
    assert units_key("MBq/mL") == units_key("MBQ/ML")
    assert len(set(map(units_key, ["mBq/mL", "Bq/mL", "kBq/mL", "MBq/mL"]))) == 4
    for number, units in enumerate(["mBq/mL"] + ["MBq/mL"] * 11):
        save(scan_path(dataset, number), SCANS[number], sidecar={"Units": units})
    assert "Units are mixed" in refusal(dataset, output, "--normalization", "none", code=65)


@pytest.mark.parametrize(("desc", "normalization"), [("suvr", "none"), ("pvcSUVRpons", "none"), ("noSUVR", "max")])
def test_a_description_can_say_suvr(desc, normalization, tmp_path, output):
    synthesize(make_dataset(tmp_path / "in", name=f"space-MNI_desc-{desc}_pet", sidecar={}), output)
    assert_clean(output, normalization)
