"""The phantoms show the right disease in the right place, overlap as real classes do, and are reproducible."""

import csv
import json
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from bids_brainsim.cli.demo import main
from bids_brainsim.demo.cohort import draw_cohort, write_cohort
from bids_brainsim.demo.dataset import REFERENCE_MASK
from bids_brainsim.demo.study import plan_study
from bids_brainsim.errors import UsageError
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.selection import select

CEREBELLUM = (26, -66, -36)
OCCIPITAL = (12, -84, 6)
CAUDATE = (12, 12, 6)
ANTERIOR_PUTAMEN = (24, 6, 0)
POSTERIOR_PUTAMEN = (30, -9, 0)
PRECUNEUS = (4, -54, 34)
PARIETAL = (48, -60, 36)
WHITE_MATTER = (26, -12, 36)


@pytest.fixture(scope="module")
def fdg():
    return draw_cohort("fdg", 50, 6, seed=0)


@pytest.fixture(scope="module")
def dat():
    return draw_cohort("dat", 50, 6, seed=0)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_cohort(folder, "dat", per_class=3, voxel_size=6, seed=0)
    return folder


@pytest.fixture(scope="module")
def followed():
    return draw_cohort(["fdg", "amyloid"], 40, 8, seed=0, visits=1)


@pytest.fixture(scope="module")
def people():
    """Their tables alone, which cost little."""
    study = plan_study(["fdg", "amyloid"], 200, 8, seed=0, visits=3)
    return [study.participant(index) for index in range(study.size)]


@pytest.fixture(scope="module")
def written_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    options = "--tracer", "fdg", "amyloid", "--voxel-size", "8", "7", "--visits", "2", "--per-class", "2"
    assert main([str(folder), *options]) == 0
    return folder


def uptake(cohort, point, radius=7, sides=(-1, 1)):
    """Each subject's mean in a ball around an MNI point and its mirror image."""
    positions = nib.affines.apply_affine(cohort.affine, np.moveaxis(np.indices(cohort.volumes.shape[1:]), 0, -1))
    balls = [np.linalg.norm(positions - np.multiply(point, (side, 1, 1)), axis=-1) <= radius for side in sides]
    return cohort.volumes[:, np.any(balls, axis=0)].mean(axis=1)


def fdg_ratio(cohort, point):
    return uptake(cohort, point, 10) / uptake(cohort, CEREBELLUM, 15)


def binding(cohort, point, sides=(-1, 1)):
    return uptake(cohort, point, sides=sides) / uptake(cohort, OCCIPITAL, 15) - 1


def relative_to_controls(cohort, values, group):
    return values[cohort.labels == group].mean() / values[cohort.labels == "NOR"].mean()


def column(cohort, name):
    return np.array([row[name] for row in cohort.table])


def suvr(cohort, point):
    return uptake(cohort, point, 10) / cohort.volumes[:, cohort.reference_mask].mean(axis=1)


def matched(one, session, other, other_session):
    """The rows of the people who have both scans, in each cohort."""
    rows = [np.flatnonzero(column(c, "session_id") == s) for c, s in ((one, session), (other, other_session))]
    ids = column(one, "participant_id")[rows[0]], column(other, "participant_id")[rows[1]]
    _, first, second = np.intersect1d(*ids, return_indices=True)
    return rows[0][first], rows[1][second]


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("point", [(4, -54, 34), (48, -60, 36), (58, -40, -10)], ids=str)
def test_precuneus_parietal_and_temporal_cortex_decline_through_mci_to_ad(fdg, point):
    mci, ad = (relative_to_controls(fdg, fdg_ratio(fdg, point), group) for group in ("MCI", "AD"))
    assert 0.65 < ad < 0.9
    assert ad + 0.03 < mci < 0.97


@pytest.mark.parametrize("point", [(38, -20, 56), OCCIPITAL, ANTERIOR_PUTAMEN], ids=str)
def test_ad_spares_sensorimotor_and_visual_cortex_and_striatum(fdg, point):
    assert relative_to_controls(fdg, fdg_ratio(fdg, point), "AD") == pytest.approx(1, abs=0.05)


def test_fdg_is_brighter_in_cortex_than_in_white_matter(fdg):
    assert 2 < np.median(uptake(fdg, OCCIPITAL) / uptake(fdg, (26, -12, 36))) < 4


def test_pd_advances_from_the_posterior_putamen_to_the_caudate(dat):
    points = POSTERIOR_PUTAMEN, ANTERIOR_PUTAMEN, CAUDATE
    posterior, anterior, caudate = (relative_to_controls(dat, binding(dat, point), "PD") for point in points)
    assert posterior + 0.1 < anterior < caudate - 0.1
    assert caudate < 0.85


def test_pd_is_asymmetric_to_either_side(dat):
    left, right = (binding(dat, ANTERIOR_PUTAMEN, sides=[side]) for side in (-1, 1))
    asymmetry = (right - left) / (right + left)
    patients = asymmetry[dat.labels == "PD"]
    assert patients.std() > 2 * asymmetry[dat.labels == "NOR"].std()
    assert 0.3 < np.mean(patients > 0) < 0.7


def test_clinical_scores_follow_the_images_among_patients(fdg, dat):
    ad, pd = fdg.labels == "AD", dat.labels == "PD"
    assert np.corrcoef(column(fdg, "mmse")[ad], fdg_ratio(fdg, (48, -60, 36))[ad])[0, 1] > 0.4
    assert np.corrcoef(column(dat, "updrs")[pd], binding(dat, POSTERIOR_PUTAMEN)[pd])[0, 1] < -0.4


@pytest.mark.parametrize(
    ("tracer", "groups", "lowest", "highest"),
    [
        ("fdg", ["AD", "NOR"], 0.8, 0.96),
        ("fdg", ["MCI", "NOR"], 0.53, 0.8),
        ("fdg", ["MCI", "AD"], 0.53, 0.8),
        ("dat", ["PD", "NOR"], 0.85, 0.99),
    ],
)
def test_classes_overlap(request, tracer, groups, lowest, highest):
    cohort = request.getfixturevalue(tracer)
    chosen = np.isin(cohort.labels, groups)
    voxels = cohort.volumes[chosen].reshape(chosen.sum(), -1)
    voxels /= np.sort(voxels)[:, -round(0.03 * voxels.shape[1]) :].mean(axis=1, keepdims=True)
    voxels -= voxels.mean(axis=0)
    accuracy = cross_val_score(SVC(kernel="precomputed"), voxels @ voxels.T, cohort.labels[chosen], cv=10).mean()
    assert lowest < accuracy < highest


@pytest.mark.parametrize("tracer", ["fdg", "dat"])
def test_images_are_non_negative_empty_outside_the_head_and_arbitrarily_scaled(request, tracer):
    cohort = request.getfixturevalue(tracer)
    assert cohort.volumes.dtype == np.float32
    assert cohort.volumes.min() == 0
    assert not uptake(cohort, (84, 78, 96), 20).any()
    assert 0.15 < np.log(uptake(cohort, CEREBELLUM, 15)).std() < 0.4


def test_another_voxel_size_shows_the_same_people(dat):
    finer = draw_cohort("dat", 3, 2.5, seed=0)
    assert finer.table == dat.table[:6]
    assert uptake(finer, (18, 6, 0), 24) == pytest.approx(uptake(dat, (18, 6, 0), 24)[:6], rel=0.06)


def test_another_seed_gives_other_people(dat):
    other = draw_cohort("dat", 2, 6, seed=1)
    assert not any(np.array_equal(new, old) for new in other.volumes for old in dat.volumes)


def test_files_hold_the_first_subjects_of_a_larger_cohort(written, dat):
    rows = read_rows(written / "participants.tsv")
    assert rows == [{name: str(value) for name, value in row.items()} for row in dat.table[:6]]
    stem = written / "sub-phantom002/pet/sub-phantom002_trc-ioflupane_space-MNI152NLin2009aSym_desc-preproc_pet"
    image = nib.load(stem.with_suffix(".nii.gz"))
    np.testing.assert_array_equal(image.dataobj, dat.volumes[1])
    np.testing.assert_array_equal(image.affine, dat.affine)
    assert json.loads(stem.with_suffix(".json").read_text())["Modality"] == "NM"


def test_threads_do_not_change_the_bytes(written, tmp_path):
    write_cohort(tmp_path, "dat", per_class=3, voxel_size=6, seed=0, threads=3)
    assert contents(tmp_path) == contents(written)


def test_amyloid_binds_white_matter_in_all_and_cortex_in_positive_people(followed):
    scans = followed["amyloid"]
    positive = column(scans, "amyloid") == "positive"
    white, precuneus = suvr(scans, WHITE_MATTER), suvr(scans, PRECUNEUS)
    assert 1.6 < white[positive].mean() < 2.2 and 1.6 < white[~positive].mean() < 2.2
    assert 0.9 < precuneus[~positive].mean() < 1.25 and 1.4 < precuneus[positive].mean() < 2
    assert np.quantile(precuneus[~positive], 0.9) < np.quantile(precuneus[positive], 0.1)

    def excess(point):
        return suvr(scans, point)[positive].mean() - suvr(scans, point)[~positive].mean()

    spared = (38, -20, 56), OCCIPITAL, (26, -12, -24)
    assert min(map(excess, (PRECUNEUS, (4, 48, 6), (58, -40, -10)))) > 1.5 * max(map(excess, spared))


def test_the_reference_region_is_free_of_amyloid():
    study = plan_study("amyloid", 1, 6, seed=0, visits=0)
    (scan,) = study.participant(0).scans
    without, heavy = (
        replace(scan, visit=replace(scan.visit, person=replace(scan.visit.person, amyloid_load=load))).volume()
        for load in (0, 1.5)
    )
    cerebellum = study.amyloid.cerebellum
    assert 100 < cerebellum.sum() * 6**3 / 1000 < 200  # millilitres
    assert heavy[cerebellum].mean() == pytest.approx(without[cerebellum].mean(), rel=0.02)


def test_amyloid_is_commoner_from_nor_through_mci_to_ad(people):
    shares = [np.mean([one.rows[0]["amyloid"] == "positive" for one in people[start::3]]) for start in range(3)]
    assert shares == pytest.approx([0.3, 0.55, 0.88], abs=0.1)


def test_amyloid_goes_with_fdg_loss_within_a_class(followed):
    fdg, amyloid = followed.values()
    first, second = matched(fdg, "ses-M00", amyloid, "ses-M00")
    mci = fdg.labels[first] == "MCI"
    assert np.corrcoef(fdg_ratio(fdg, PARIETAL)[first][mci], suvr(amyloid, PRECUNEUS)[second][mci])[0, 1] < -0.2


def test_tracers_share_a_head(followed):
    """Disease spares the cerebellum, so only shape can make two tracers agree on the asymmetry of its edge."""
    fdg, amyloid = followed.values()
    first, second = matched(fdg, "ses-M00", amyloid, "ses-M00")
    one, other = (
        np.log(uptake(c, (46, -62, -56), 10, [1]) / uptake(c, (46, -62, -56), 10, [-1])) for c in (fdg, amyloid)
    )
    assert np.corrcoef(one[first], other[second])[0, 1] > 0.7


def test_people_resemble_themselves_and_patients_decline(followed):
    fdg = followed["fdg"]
    before, after = matched(fdg, "ses-M00", fdg, "ses-M12")
    scans = fdg.volumes.reshape(len(fdg.volumes), -1)
    scans = scans / scans.mean(axis=1, keepdims=True)
    alike = np.corrcoef(scans - scans.mean(axis=0))[np.ix_(before, after)]
    assert np.array_equal(alike.argmax(axis=1), np.arange(len(before)))
    assert alike.max() < 0.98
    ratio = fdg_ratio(fdg, PARIETAL)
    nor, mci, ad = (
        np.log(ratio[after] / ratio[before])[fdg.labels[before] == name].mean() for name in ("NOR", "MCI", "AD")
    )
    assert abs(nor) < 0.015 and -0.08 < ad < mci - 0.005 < nor - 0.01


def test_attendance_is_untidy(people):
    patterns = {tuple(row["session_id"] for row in one.rows) for one in people}
    assert {("ses-M00",), ("ses-M00", "ses-M24"), ("ses-M00", "ses-M12", "ses-M24", "ses-M36")} <= patterns
    late = [row["months"] - int(row["session_id"][5:]) for one in people for row in one.rows[1:]]
    assert np.std(late) > 0.5 and np.abs(late).max() < 6
    assert 0.03 < np.mean([len(one.scans) == len(one.rows) for one in people]) < 0.2


def test_only_mci_converts_and_never_back(people):
    steps = {(one["group"], later["group"]) for person in people for one, later in pairwise(person.rows)}
    assert steps == {("NOR", "NOR"), ("MCI", "MCI"), ("MCI", "AD"), ("AD", "AD")}
    assert 0.15 < np.mean([one.rows[-1]["group"] == "AD" for one in people[1::3]]) < 0.5


def test_a_study_is_written_as_it_is_drawn(written_study):
    cohorts = draw_cohort(["fdg", "amyloid"], 2, [8, 7], seed=0, visits=2)
    participants = {row["participant_id"]: row for row in read_rows(written_study / "participants.tsv")}
    for cohort, label, size in zip(cohorts.values(), ("FDG", "AV45"), (8, 7), strict=True):
        paths = sorted(written_study.glob(f"sub-*/ses-*/pet/*_trc-{label}_*.nii.gz"))
        for path, volume, row in zip(paths, cohort.volumes, cohort.table, strict=True):
            subject, session = path.name.split("_")[:2]
            sessions = read_rows(written_study / subject / f"{subject}_sessions.tsv")
            (visit,) = (one for one in sessions if one["session_id"] == session)
            assert {**participants[subject], **visit} == {name: str(value) for name, value in row.items()}
            assert not visit.keys() & participants[subject].keys()
            np.testing.assert_array_equal(nib.load(path).dataobj, volume)
            assert nib.load(path).header.get_zooms() == (size,) * 3
    np.testing.assert_array_equal(nib.load(written_study / REFERENCE_MASK).dataobj, cohorts["amyloid"].reference_mask)


def test_amyloid_phantoms_are_suvr_and_stay_so_under_the_defaults(written_study):
    first, *_ = select(Query(written_study, tracer_label=("AV45", "FDG")), with_classes=False)
    assert (first.kind.normalization, first.kind.units) == ("none", "SUVR")
    cerebellum = nib.load(written_study / REFERENCE_MASK).get_fdata() > 0
    assert [nib.load(scan.path).get_fdata()[cerebellum].mean() for scan in first.scans] == pytest.approx(
        [1] * len(first.scans), abs=1e-5
    )


def test_more_visits_or_another_tracer_leave_a_scan_as_it_was(followed):
    alone, paired = draw_cohort("amyloid", 1, 8, seed=0, visits=3), followed["amyloid"]
    np.testing.assert_array_equal(alone.volumes[alone.table.index(paired.table[0])], paired.volumes[0])


@pytest.mark.parametrize("words", ["--voxel-size 8 --tracer dat DIR", "--tracer dat --voxel-size 8 DIR"])
def test_the_folder_may_follow_an_option(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    assert main([*words.split(), "--per-class", "1"]) == 0
    assert len(list(tmp_path.glob("DIR/sub-*/pet/*ioflupane*.nii.gz"))) == 2


@pytest.mark.parametrize("words", ["DIR --tracer fdg amyloyd", "--tracer fdg amyloyd --seed 1 DIR", "--tracer fdg"])
def test_a_misspelt_tracer_is_not_a_folder(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) != 0
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("dataset", ["written", "written_study"])
def test_dataset_is_valid_bids(request, dataset):
    written = request.getfixturevalue(dataset)
    validator = Path(sys.executable).with_name("bids-validator-deno")
    result = subprocess.run([validator, written], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ({"tracer": "pib"}, "fdg, dat"),
        ({"tracer": ["fdg", "dat"]}, "different diseases"),
        ({"tracer": ["fdg", "fdg"]}, "each once"),
        ({"voxel_size": [4, 6]}, "one for each tracer"),
        ({"visits": 9}, "0 to 8"),
        ({"per_class": 0}, "at least one"),
        ({"voxel_size": 0.5}, "1 to 8 mm"),
        ({"voxel_size": float("nan")}, "1 to 8 mm"),
        ({"seed": -1}, "0 or more"),
    ],
)
def test_bad_arguments_are_refused_before_writing(tmp_path, argument, message):
    with pytest.raises(UsageError, match=message):
        write_cohort(tmp_path, **argument)
    assert not any(tmp_path.iterdir())
