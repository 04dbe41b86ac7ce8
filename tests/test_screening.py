"""Cut fields of view, scans that cannot belong, rescans and label images, on phantoms."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from support import images_in, make_dataset, refusal, run, synthesize

from bids_brainsim import Augmenter, BrainSimError, BrainSimulator, Cohort, audit, evaluate, load_cohort
from bids_brainsim.cohort import cohort_data, cohort_parts
from bids_brainsim.demo.cohort import draw_cohort
from bids_brainsim.io.nifti.packed import DiskMatrix
from bids_brainsim.models.training import Screening
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.screening.rescans import rescans
from bids_brainsim.screening.sample import Sample

pytestmark = pytest.mark.usefixtures("few_trees")

MM = 8
AFFINE = np.diag([MM, MM, MM, 1.0])
RAW = draw_cohort("fdg", 10, MM, 0).volumes
DAT = draw_cohort("dat", 10, MM, 0).volumes
LABELS = ["A", "B"] * 15
X, Y, Z = np.indices(RAW.shape[1:]) * MM


def top_mean(scan):
    return np.sort(scan, axis=None)[int(scan.size * 0.97) :].mean()


SCANS = np.stack([scan / top_mean(scan) for scan in RAW])
BRAIN = SCANS.mean(0) > 0.4
LOW = Z < 36


def images(scans):
    return [nib.Nifti1Image(np.float32(scan), AFFINE) for scan in scans]


def matrix(data):
    return data.format.dense(data.training.scans.take(np.arange(len(data.training))))


def screened(scans):
    return cohort_data(Cohort(images(scans), LABELS[: len(scans)]), None, 1)


def changed(changes, scans=SCANS):
    return np.stack([changes.get(row, scan) for row, scan in enumerate(scans)]).astype("f4")


def cut(rows, part=LOW, blank=0):
    return changed({row: np.where(part, blank, SCANS[row]) for row in rows})


def ball(centre, radius):
    return (X - centre[0]) ** 2 + (Y - centre[1]) ** 2 + (Z - centre[2]) ** 2 < radius**2


def shifted(scan, mm):
    return ndimage.shift(scan, (0, mm / MM, 0), order=1)


def noisy(scan, sd, seed=0, smoothing=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(scan.shape), smoothing)
    return scan * (1 + sd * noise / noise.std())


def quick():
    return BrainSimulator("mvn", 3, random_state=0)


CLEAN = {
    "fdg": RAW,
    "dat": DAT,
    "three a class": SCANS[:6],
    "clipped noise": np.maximum(SCANS + np.random.default_rng(0).normal(0, 0.05, SCANS.shape), 0),
    "probabilities": (2.5 * SCANS - 1).clip(0, 1),
    "sparse": np.where(1.05 * SCANS.mean(0) < SCANS, SCANS, 0) * BRAIN,
    "thresholded signed": np.where(abs(SCANS - SCANS.mean(0)) > 0.02, SCANS - SCANS.mean(0), 0),
    "bytes": np.rint(SCANS * 100),
    "noisier class": changed({row: noisy(SCANS[row], 0.15, row) for row in range(0, 30, 2)}),
}


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_cohort_is_untouched(name):
    data = screened(scans := np.float32(CLEAN[name]))
    assert data.training.screening == Screening()
    modelled = data.training.geometry.mask.T
    np.testing.assert_array_equal(matrix(data)[:, modelled], scans[:, modelled])


@pytest.mark.parametrize(
    ("rows", "part", "blank"),
    [
        (range(8), LOW, np.nan),
        (range(0, 30, 2), LOW, 0),
        (range(18), LOW, 0),
        (range(8), Y + 0.5 * Z < 75, 0),
        (range(8), (X < 45) | (Z > 125), 0),
        (range(8), Z == 64, 0),
    ],
    ids=["quarter", "one class", "most", "oblique", "two sides", "lost slice"],
)
def test_a_missing_part_is_learned_from_the_others(rows, part, blank):
    data = screened(cut(rows, part, blank))
    assert data.training.screening == Screening(filled=len(rows))
    filled, whole = matrix(data)[:, part & BRAIN], SCANS[:, part & BRAIN]
    assert filled.mean() == pytest.approx(whole.mean(), rel=0.03)
    assert 0.8 < filled.std(0).mean() / whole.std(0).mean() < 1.2


def test_the_ramp_beside_a_smoothed_cut_is_missing_too():
    kept = ndimage.gaussian_filter(np.float32(Z > 52), 0.8, mode="nearest")
    filled = matrix(screened(changed({row: SCANS[row] * kept for row in range(6)})))
    ramp = BRAIN & (kept > 0.2) & (kept < 0.9)
    assert filled[:6, ramp].mean() == pytest.approx(SCANS[:6, ramp].mean(), rel=0.05)


def test_a_fill_keeps_the_class_difference():
    scans = SCANS * np.where(LOW & (np.arange(30) % 2 == 1)[:, None, None, None], 1.3, 1)
    filled = matrix(screened(np.where(LOW & (np.arange(30) < 10)[:, None, None, None], 0, scans)))[:10, LOW & BRAIN]
    assert filled[1::2].mean() / filled[::2].mean() == pytest.approx(1.3, abs=0.08)


def test_holes_in_signed_maps_keep_their_variance():
    maps = (SCANS - SCANS.mean(0)) * BRAIN
    filled = matrix(screened(changed({row: maps[row] * ~LOW for row in range(10)}, maps)))
    assert 0.75 < filled[:10, LOW & BRAIN].std() / maps[:10, LOW & BRAIN].std() < 1.25


def test_a_place_that_two_people_have_is_not_modelled():
    assert not matrix(screened(cut(range(2, 6))[:6]))[:, LOW].any()


@pytest.mark.parametrize("method", ["max", "mean", "reference"])
@pytest.mark.parametrize("masked", [False, True])
def test_normalization_is_not_biased_by_a_cut(method, masked, tmp_path):
    scans, region = RAW * (1 + 0.5 * LOW), BRAIN & (Z < 52)
    options = {"normalization": method}
    roots = [make_dataset(tmp_path / "whole", LABELS, scans.astype("f4"))]
    roots += [make_dataset(tmp_path / "cut", LABELS, changed({row: scans[row] * ~LOW for row in range(6)}, scans))]
    affine = nib.load(next(roots[0].rglob("*.nii.gz"))).affine
    options |= {"reference_mask": nib.Nifti1Image(np.uint8(region), affine)} if method == "reference" else {}
    options |= {"mask": nib.Nifti1Image(np.uint8(BRAIN & ~LOW), affine)} if masked else {}
    cohorts = [load_cohort(root, **options) for root in roots]
    whole, filled = (matrix(cohort_data(cohort, None, 1)) for cohort in cohorts)
    assert filled[:6, BRAIN & ~LOW].mean() == pytest.approx(whole[:6, BRAIN & ~LOW].mean(), rel=0.025)
    shown = cohorts[1].images[0].get_fdata()
    assert not shown[LOW].any()
    np.testing.assert_array_equal(shown[BRAIN & (Z > 60)], filled[0, BRAIN & (Z > 60)])
    factors = {"max": top_mean, "mean": lambda x: x[x > x.mean() / 8].mean(), "reference": lambda x: x[region].mean()}
    assert masked or factors[method](filled[0]) == pytest.approx(1, abs=1e-3 if method == "mean" else 1e-5)


def test_filling_is_the_same_from_disk_and_from_plain_images(tmp_path, monkeypatch):
    root = make_dataset(tmp_path / "in", LABELS, cut(range(6)))
    cohort = load_cohort(root, nprocs=1)
    expected = matrix(cohort_data(cohort, None, 1))
    np.testing.assert_allclose(matrix(screened([one.get_fdata() for one in cohort.images])), expected, atol=1e-3)
    monkeypatch.setattr("bids_brainsim.budget.COHORT_SHARE", 0)
    spilled = cohort_data(load_cohort(root, nprocs=2), None, 1)
    assert isinstance(spilled.training.scans.matrix, DiskMatrix)
    np.testing.assert_array_equal(matrix(spilled), expected)


@pytest.mark.parametrize("mask", [nib.Nifti1Image(np.uint8(BRAIN), AFFINE), None])
def test_an_array_is_filled_and_not_changed(mask):
    given = cut(range(8))[:, BRAIN]
    drawn = quick().set_params(mask=mask).fit(given, LABELS).sample(50).images
    assert drawn[:, LOW[BRAIN]].mean() == pytest.approx(SCANS[:, LOW & BRAIN].mean(), rel=0.03)
    np.testing.assert_array_equal(given, cut(range(8))[:, BRAIN])


def test_the_audit_does_not_see_filled_values():
    real = screened(cut(range(8))).training
    seen = real.where_measured(real.scans)
    assert not seen.sd[(LOW & BRAIN).T[real.geometry.mask]].any()
    np.testing.assert_array_equal(*(one.sd[(Z > 70).T[real.geometry.mask]] for one in (seen, real.scans)))


STRAYS = {
    "x3": (SCANS[4] * 3, "scale"),
    "/1000": (SCANS[4] / 1000, "scale"),
    "shift": (shifted(SCANS[4], 15), "shifted"),
    "rotation": (ndimage.rotate(SCANS[4], 20, reshape=False, order=1), "rotated"),
    "front to back": (SCANS[4][:, ::-1], "flipped"),
    "upside down": (SCANS[4][:, :, ::-1], "flipped"),
    "tracer": (DAT[0] / top_mean(DAT[0]), "tracer"),
    "noise": (np.random.default_rng(0).random(BRAIN.shape), "does not look like"),
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_is_named_and_left_out(name, caplog):
    data = screened(changed({4: STRAYS[name][0]}))
    (message,) = caplog.messages
    assert message.startswith("Image 4 ") and STRAYS[name][1] in message
    np.testing.assert_array_equal(matrix(data)[:, BRAIN], np.delete(SCANS, 4, 0)[:, BRAIN])


ILL = {
    "amyloid": lambda scan: scan * (1 + 0.7 * ndimage.gaussian_filter(np.float32((SCANS.mean(0) > 0.7) & ~LOW), 0.5)),
    "stroke": lambda scan: scan * np.where(ball((45, 110, 90), 45), 0.15, 1),
    "hot spot": lambda scan: scan * np.where(ball((60, 80, 90), 18), 8, 1),
    "blurred": lambda scan: ndimage.gaussian_filter(scan, 14 / 2.355 / MM),
    "a little off": lambda scan: shifted(scan, 6),
}


@pytest.mark.parametrize("name", ILL)
def test_two_people_with_the_same_extreme_stay_in_as_two(name):
    assert screened(changed({row: ILL[name](SCANS[row]) for row in (3, 5)})).training.screening == Screening()


def test_strays_are_counted_but_never_named_in_the_output(tmp_path, output):
    root = make_dataset(tmp_path / "in", LABELS, changed({4: SCANS[4] * 100, 7: SCANS[7][:, :, ::-1]}))
    options = ["--normalization", "none", "--work-dir", tmp_path / "work", "--save-model", tmp_path / "model.npz"]
    for folder in (output, tmp_path / "resumed"):
        said = synthesize(root, folder, *options, "--overwrite").err
        assert "sub-real005" in said and "sub-real008" in said
    assert run("none", tmp_path / "loaded", "group", "--from-model", tmp_path / "model.npz").code == 0
    for folder in (output, tmp_path / "resumed", tmp_path / "loaded"):
        readme = " ".join(next(folder.glob("README*")).read_text(encoding="utf-8").split())
        assert "registration or tracer: 2." in readme and "real005" not in readme
    assert images_in(output)[:, BRAIN].mean() == pytest.approx(SCANS[:, BRAIN].mean(), rel=0.05)
    verdicts = run(root, tmp_path / "none", "participant", "--normalization", "none").out
    assert [line[:11] for line in verdicts.splitlines() if "left out" in line] == ["sub-real005", "sub-real008"]


def test_many_strays_or_too_small_a_class_stop_the_run(tmp_path, output):
    many = make_dataset(tmp_path / "many", LABELS, changed({row: SCANS[row] * 100 for row in range(10)}))
    assert "10 of 30 scans" in refusal(many, output, "--normalization", "none", code=65)
    small = make_dataset(tmp_path / "small", LABELS[:10], changed({0: SCANS[0] * 100})[:10])
    assert "remain in class 'A' (4)" in refusal(small, output, "--normalization", "none", code=65)


def test_several_noise_images_cost_no_other_scan():
    noise = np.random.default_rng(0).random((4, *BRAIN.shape))
    assert screened(changed(dict(enumerate(noise)))).training.screening == Screening(strays=4)


def test_half_a_cohort_that_is_shifted_stops_the_run():
    with pytest.raises(BrainSimError, match="6 of 12 scans"):
        screened(changed({row: shifted(SCANS[row], 16) for row in range(0, 12, 2)})[:12])


def test_python_functions_go_on_without_a_stray():
    cohort = Cohort(images(changed({4: SCANS[4] * 100})), np.array(LABELS), covariates={"age": np.arange(30) * 7 % 30})
    simulator = quick().fit(cohort)
    assert simulator.cohort_model_.sizes == {"A": 14, "B": 15}
    assert audit(simulator, cohort).membership_auc is not None
    assert len(Augmenter(quick(), 2).fit_resample(cohort.images, LABELS)[0]) == 34
    training, held_out = (Cohort(cohort.images[part], cohort.labels[part]) for part in (slice(14), slice(14, 30)))
    design = evaluate(simulator.sample(8), training, held_out).design
    assert (design["members"], design["outsiders"] + design["reference"]) == (13, 16)


@pytest.mark.parametrize("smoothing", [0, 1])
@pytest.mark.parametrize("sources", [{20: 3}, {20: 0, 21: 0}, {row + 15: row for row in range(15)}])
def test_rescans_are_one_person(sources, smoothing):
    scans = changed({row: 1.3 * noisy(SCANS[source], 0.05, row, smoothing) for row, source in sources.items()})
    expected = np.unique([sources.get(row, row) for row in range(30)], return_inverse=True)[1]
    np.testing.assert_array_equal(screened(scans).training.people, expected)


def test_a_dataset_keeps_one_scan_of_a_person_in_each_class(tmp_path, caplog):
    scans = changed({20: noisy(SCANS[0], 0.03), 22: noisy(SCANS[1], 0.03, 1)})
    cohort = load_cohort(make_dataset(tmp_path / "in", LABELS, scans))
    assert len(cohort) == 29 and len(set(cohort.groups)) == 28
    assert sorted(cohort.labels[cohort.groups == "real002"]) == ["A", "B"]
    assert any("real021" in message and "real001" in message for message in caplog.messages)


@pytest.mark.parametrize("rows", [[0, 1, 0, 1, 2, 3], np.random.default_rng(0).integers(30, size=30)])
def test_a_bootstrap_sample_is_fitted_whole(rows):
    assert sum(quick().fit(SCANS[rows][:, BRAIN], np.array(LABELS)[rows]).cohort_model_.class_sizes) == len(rows)


LESION = np.float32(ball((90, 100, 80), 40))
ATLAS = np.random.default_rng(0).permutation(500)[X // 40 + 5 * (Y // 40) + 30 * (Z // 40)] * BRAIN


@pytest.mark.parametrize(
    ("volume", "kind"),
    [
        (LESION * 255, "binary mask"),
        (ndimage.shift(LESION, (0.3, 0.4, 0.2), order=1), "binary mask"),
        (ndimage.shift(LESION, (0.3, 0.4, 0.2), order=3), "binary mask"),
        (np.digitize(SCANS[0], [0.2, 0.5, 0.8]), "label image"),
        (ATLAS, "label image"),
    ],
)
def test_masks_and_atlases_are_refused_as_such(volume, kind, tmp_path, output):
    scans = changed({2: volume})[:10]
    message = refusal(make_dataset(tmp_path / "in", LABELS[:10], scans), output, code=65)
    assert "sub-real003" in message and kind in message
    with pytest.raises(BrainSimError, match=f"Image 2 is a {kind}"):
        quick().fit(images(scans), LABELS[:10])


def visits_of(*sessions, people=None, **columns):
    """A cohort of one class, from the scans of each session."""
    people = np.concatenate([np.arange(len(own)) for own in sessions]) if people is None else people
    labels = np.concatenate([[str(number)] * len(own) for number, own in enumerate(sessions)])
    return Cohort(images(np.concatenate(sessions)), ["A"] * len(labels), people, sessions=labels, **columns)


def retests(scans, visit):
    return np.stack([noisy(scan, 0.03, 100 * visit + row) for row, scan in enumerate(scans)])


def test_many_retests_are_one_person_each_and_hide_no_other_id():
    sessions = [retests(SCANS[[*range(9), 0]], visit) for visit in range(5)]
    data = cohort_data(visits_of(*sessions, retests(SCANS[:3], 5), people=[*range(10)] * 5 + [9, 1, 2]), None, 1)
    assert data.training.screening == Screening(merged=1)
    assert data.sessions[data.persons == "0"].tolist() == list("012345")
    assert len(data.training) == 9 * 5 + 3


def test_ids_that_one_tracer_merges_are_merged_in_the_other():
    scans = [*SCANS[:10], noisy(SCANS[0], 0.03), *DAT[1:11]]
    cohort = Cohort(images(scans), ["A"] * 21, [*range(11), *range(1, 11)], tracers=["FDG"] * 11 + ["DAT"] * 10)
    assert cohort_parts(cohort, None, 1)[1].persons.tolist() == [*"123456789", "0"]


@pytest.mark.parametrize("n_blocked", [3, 6, 14])
def test_blocked_scans_are_not_strays(n_blocked):
    baseline = DAT[:14] / DAT[:14].mean((1, 2, 3), keepdims=True)
    blocked = retests(np.minimum(baseline[:n_blocked], np.quantile(baseline, 0.9)) / 10, 1)
    assert cohort_data(visits_of(baseline, blocked), None, 1).training.screening == Screening()


def test_a_later_visit_can_still_be_a_stray():
    later = retests(SCANS[:14], 1)
    faulty = changed({2: shifted(later[2], 24), 5: 5 * later[5]}, later)
    assert cohort_data(visits_of(SCANS[:14], faulty), None, 1).training.screening == Screening(strays=2)
    with pytest.raises(BrainSimError, match="another scale"):
        cohort_data(visits_of(SCANS[:14], 1000 * later), None, 1)


def test_a_place_that_one_person_has_at_every_visit_is_not_modelled():
    scans = cut(range(1, 12))[:12]
    data = cohort_data(visits_of(*(retests(scans, visit) for visit in range(3))), images([BRAIN])[0], 1)
    assert not matrix(data)[:, LOW].any()


def test_a_persons_filled_parts_correlate_as_their_scans_do():
    sessions = [retests(cut(range(10)), visit) for visit in range(2)]
    filled = matrix(cohort_data(visits_of(*sessions), None, 1)).reshape(2, 30, *BRAIN.shape)
    whole = np.stack([retests(SCANS, visit) for visit in range(2)])

    def within_person(scans):
        values = scans[:, :10, LOW & BRAIN]
        return np.corrcoef((values - values.mean(1, keepdims=True)).reshape(2, -1))[0, 1]

    assert within_person(filled) == pytest.approx(within_person(whole), abs=0.1)


def signed_rescans(maps):
    place, rows = Geometry(np.ones(maps.shape[1:], bool), np.full(3, MM)), np.arange(len(maps))
    values = np.float32(maps.reshape(len(maps), -1))
    sample = Sample(values, np.arange(values.shape[1]), place)
    return rescans(sample, np.zeros(values.shape, bool), rows % 2, rows, values.__getitem__)


@pytest.mark.parametrize(
    ("responses", "own_sd"),
    [([0.5, 5, 6, *np.linspace(-1, 1, 27)], 1), ([0.3, 1.5, 1.8, -1, -1.3, -0.8, -0.2, -0.6], 0.3)],
    ids=["two strong responders", "either sign"],
)
def test_near_proportional_signed_maps_are_not_one_person_but_a_rescan_is(responses, own_sd):
    noise = np.random.default_rng(0).standard_normal((1 + len(responses), 14, 16, 12))
    pattern, *own = ndimage.gaussian_filter(noise, (0, 1, 1, 1))
    maps = np.multiply.outer(responses, pattern) + own_sd * np.array(own)
    assert signed_rescans(maps) == []
    for source in (0, 1):
        assert signed_rescans(changed({4: 2 * noisy(maps[source], 0.02)}, maps)) == [(4, source)]
