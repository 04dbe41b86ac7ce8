"""The participant level gives each scan a verdict, and publishes nothing."""

import numpy as np
from inputs_support import ROWS, SCANS, add_images, assert_clean
from support import QUICK, run, save, scan_path, synthesize


def check(source, output, *options):
    result = run(source, output, "participant", *QUICK, *options)
    assert not any(output.rglob("*"))
    return result, dict(line.split(": ", 1) for line in result.out.splitlines() if line.startswith("sub-"))


def test_good_scans_need_no_labels(dataset, output):
    (dataset / "participants.tsv").unlink()
    result, verdicts = check(dataset, output)
    assert result.code == 0
    assert verdicts == {person: "ok" for person, _ in ROWS}


def test_each_fault_gets_its_verdict(tmp_path, output):
    paths = add_images(tmp_path / "in", "{s}/ses-1/pet/{s}_ses-1_pet.nii", SCANS[:7])
    paths[0].write_bytes(paths[0].read_bytes()[:1000])
    save(paths[1], SCANS[1][1:])
    save(paths[2], SCANS[2] * 0)
    paths[3].with_suffix(".json").write_text("{")
    for path, volume, start in zip(paths[4:], SCANS[4:7], (900, 0, 0), strict=True):
        timing = {"FrameTimesStart": [start, start + 60], "FrameDuration": [60, 60]}
        save(path, np.stack([volume, volume], -1), sidecar=timing)
    result, verdicts = check(tmp_path / "in", output)
    assert result.code == 65
    assert next(iter(verdicts)) == "sub-real001 ses-1"
    causes = ["cut short", "another grid", "blank", "not valid JSON", "--frames", "ok", "ok"]
    assert all(cause in verdict for cause, verdict in zip(causes, verdicts.values(), strict=True))


def test_a_lone_unreadable_scan_gets_its_verdict(dataset, output):
    scan_path(dataset, 0).write_text("<html>")
    result, verdicts = check(dataset, output, "--participant-label", "sub-real001")
    assert result.code == 65
    assert verdicts["sub-real001"].startswith("unusable")
    assert check(dataset, output, "--participant-label", "real002")[0].code == 0


def test_the_group_level_reuses_what_was_kept(dataset, tmp_path, output):
    for person in ("real001", "real002"):
        result, verdicts = check(dataset, output, "--participant-label", person, "-w", tmp_path / "work")
        assert (result.code, verdicts) == (0, {f"sub-{person}": "ok"})
    assert "Reusing 2 prepared scans" in synthesize(dataset, output, "-w", tmp_path / "work").err
    assert_clean(output)
