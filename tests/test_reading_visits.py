"""Reading every session of a person, and several tracers."""

from dataclasses import replace
from datetime import date

import nibabel as nib
import numpy as np
import pytest
from inputs_support import write_table
from support import AFFINE, SHAPE, describe, refusal, run, save, snapshot, subject, synthesize, volumes

from bids_brainsim import BrainSimError, BrainSimulator, Cohort, audit, load_cohort
from bids_brainsim.cohort import cohort_data, cohort_parts
from bids_brainsim.interfaces import PrepareScans
from bids_brainsim.models.covariates.inference import covariate_table

N = 10
GROUPS = ["AD", "NOR"] * (N // 2)
# By their labels, the follow-ups would be the other way round.
DATES = {"base": date(2019, 3, 1), "late": date(2021, 3, 1), "soon": date(2019, 9, 1)}
VISITS = [(person, session) for person in range(N) for session in list(DATES)[: 3 - person // 4]]
FDG = dict(zip(VISITS, volumes([GROUPS[person] for person, _ in VISITS]), strict=True))
OTHER_SHAPE = (10, 12, 9)
PIB = dict(zip(VISITS[3:], volumes([GROUPS[person] for person, _ in VISITS[3:]], 1, OTHER_SHAPE), strict=True))
BOTH = {"tracer_label": ["PIB", "FDG"], "min_class_size": 4}
DEFAULT_MODEL = ["--evaluate", "none"]


def path_of(root, person, session, tracer="FDG", run=""):
    name = f"{subject(person)}_ses-{session}_trc-{tracer}{run}_space-MNI152Lin_pet.nii.gz"
    return root / subject(person) / f"ses-{session}" / "pet" / name


def years(session):
    return (DATES[session] - DATES["base"]).days / 365.25


def make_study(root):
    """People have one to three visits. The first has no PIB, which is in SUVR and on a grid of its own."""
    describe(root)
    for tracer, scans, units in (("FDG", FDG, "Bq/mL"), ("PIB", PIB, "SUVR")):
        for visit, scan in scans.items():
            save(path_of(root, *visit, tracer), scan / np.float32(scan.max()), sidecar={"Units": units})
    rows = [(subject(person), GROUPS[person], "AB"[person < 5]) for person in range(N)]
    write_table(root / "participants.tsv", ["participant_id", "group", "site"], rows)
    rows = [(subject(person), f"ses-{one}", DATES[one], 60 + 2 * person + round(years(one))) for person, one in VISITS]
    write_table(root / "sessions.tsv", ["participant_id", "session_id", "acq_time", "age"], rows)
    return root


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("study"))


@pytest.fixture
def no_voxels(monkeypatch):
    monkeypatch.setattr("bids_brainsim.io.nifti.reading.ImageFile.read", None)


def visits_in(part):
    return [(int(person[-3:]) - 1, session) for person, session in zip(part.persons, part.sessions, strict=True)]


def test_every_visit_of_each_tracer_is_read(study):
    cohort = load_cohort(study, sessions="all", covariates=["age", "site"], **BOTH)
    pib, fdg = parts = cohort_parts(cohort, None, 1)
    assert [(part.tracer, part.format.grid.shape) for part in parts] == [("PIB", OTHER_SHAPE), ("FDG", SHAPE)]
    assert [part.image_type.normalization for part in parts] == ["none", "max"]
    assert pib.training.covariates.columns is fdg.training.covariates.columns
    assert fdg.training.scans is cohort_parts(cohort, None, 1)[1].training.scans
    for part, scans in zip(parts, (PIB, FDG), strict=True):
        visits = visits_in(part)
        assert sorted(visits) == sorted(scans)
        np.testing.assert_allclose(part.times, [years(session) for _, session in visits], atol=1e-9)
        assert part.order.tolist() == [sum(p == q and years(t) < years(s) for q, t in VISITS) for p, s in visits]
        ages = [60 + 2 * person + round(years(session)) for person, session in visits]
        assert part.training.covariates.values[:, 0].tolist() == cohort.covariates["age"][part.rows].tolist() == ages
        for row, visit in zip(part.rows, visits, strict=True):
            assert np.corrcoef(cohort.images[row].get_fdata().ravel(), scans[visit].ravel())[0, 1] > 0.99999
    with pytest.raises(BrainSimError, match="one tracer"):
        cohort_data(cohort, None, 1)


def test_each_tracers_verdicts_have_its_name(study, tmp_path):
    cohort = load_cohort(study, **BOTH)
    simulator = BrainSimulator(random_state=0).fit(cohort)
    lines = str(audit(simulator, cohort)).splitlines()
    assert (lines[0], lines[4], len(lines)) == ("For PIB:", "For FDG:", 8)
    simulator.save(tmp_path / "model.npz")
    assert str(BrainSimulator.load(tmp_path / "model.npz").evaluation_).splitlines() == lines


def test_by_default_later_visits_are_left_out_and_counted(study, tmp_path):
    cohort = load_cohort(study, **BOTH)
    assert cohort.sessions is cohort.times is None
    assert cohort.tracers.tolist() == ["PIB"] * (N - 1) + ["FDG"] * N
    result = synthesize(study, tmp_path / "out", "--tracer-label", "FDG", "--save-model", tmp_path / "model.npz")
    assert f"left out: {len(VISITS) - N}. --sessions all" in result.err
    (readme,) = (tmp_path / "out").glob("README*")
    assert f"--sessions all would keep: {len(VISITS) - N}." in readme.read_text()
    assert BrainSimulator.load(tmp_path / "model.npz").cohort_model_.screening.later == len(VISITS) - N


def test_the_first_run_of_a_session_counts_and_needs_no_table(tmp_path):
    describe(tmp_path)
    for (person, session), scan in FDG.items():
        save(path_of(tmp_path, person, session, run="_run-2"), scan)
    save(path_of(tmp_path, 0, "base", run="_run-10"), volumes(seed=5)[0])
    cohort = load_cohort(tmp_path, sessions="all", label_column="none", normalization="none")
    part = cohort_data(cohort, None, 1)
    assert visits_in(part) == VISITS
    assert np.isnan(part.times).all()
    np.testing.assert_array_equal(cohort.images[0].dataobj, FDG[0, "base"])


def add_scans_tables(root, own_names):
    """Each session's table also has an MRI of years before, and a later scan with another tracer."""
    for person, session in VISITS:
        visit = f"{subject(person)}_ses-{session}"
        name = path_of(root, person, session).name if own_names else f"{visit}_trc-FDG_pet.nii.gz"
        rows = [(f"anat/{visit}_T1w.nii.gz", "2001-01-01T08:00:00"), (f"pet/{visit}_trc-PIB_pet.nii", "2030-01-01")]
        rows += [(f"pet/{name}", f"{DATES[session]}T09:17:00")]
        write_table(root / subject(person) / f"ses-{session}" / f"{visit}_scans.tsv", ["filename", "acq_time"], rows)


@pytest.mark.parametrize(("dataset_name", "own_names"), [("in", True), ("in", False), ("raw", False)])
def test_dates_come_from_the_tables_of_scans(tmp_path, dataset_name, own_names):
    root, tables = make_study(tmp_path / "in"), tmp_path / dataset_name
    (root / "sessions.tsv").unlink()
    add_scans_tables(tables, own_names)
    (tables / "participants.tsv").write_text((root / "participants.tsv").read_text())
    write_table(tables / "sub-real010/sub-real010_sessions.tsv", ["session_id", "acq_time"], [("ses-base", "n/a")])
    options = {"labels": tables, "sessions": "all", "tracer_label": "FDG"}
    cohort = load_cohort(root, **options)
    np.testing.assert_allclose(cohort.times, list(map(years, cohort.sessions)), atol=1e-9)
    rows = [("ses-late", "2023-03-01T09:17:00")]
    write_table(tables / "sub-real001/sub-real001_sessions.tsv", ["session_id", "acq_time"], rows)
    assert load_cohort(root, **options).times[2] == pytest.approx(4)


def test_the_tables_of_scans_also_say_which_scan_is_a_persons_first(tmp_path):
    root = make_study(tmp_path)
    (root / "sessions.tsv").unlink()
    add_scans_tables(root, own_names=False)
    cohort = load_cohort(
        root, tracer_label="FDG", session_label=["late", "soon"], normalization="none", min_class_size=4
    )
    np.testing.assert_allclose(cohort.images[0].dataobj, FDG[0, "soon"] / FDG[0, "soon"].max())


def test_dates_of_scans_are_checked_and_never_published(tmp_path, output):
    root, options = make_study(tmp_path / "in"), ["--sessions", "all", "--tracer-label", "FDG", "--seed", "0"]
    (root / "sessions.tsv").unlink()
    add_scans_tables(root, own_names=True)
    synthesize(root, output, *options, base=DEFAULT_MODEL)
    texts = b"".join(content for name, content in snapshot(output).items() if not name.endswith(".gz"))
    assert b"1900-01-01" in texts and b"2019-" not in texts and b"2021-" not in texts
    table = next(root.rglob("*base_scans.tsv"))
    table.write_text(table.read_text().replace("2019-03-01", "1/3/2019"))
    assert f"{table}, line 4" in refusal(root, tmp_path / "other", *options, code=65, base=DEFAULT_MODEL)


def test_each_tracer_has_its_own_normalization_and_reference(study, tmp_path):
    regions = [np.zeros(shape, "u1") for shape in (OTHER_SHAPE, SHAPE)]
    regions[0][3:5, 4:7, 3:6] = regions[1][6:9, 5:8, 4:6] = 1
    masks = [save(tmp_path / f"{number}.nii", region) for number, region in enumerate(regions)]
    cohort = load_cohort(study, normalization="reference", reference_mask=masks, **BOTH)
    for row, region in zip((0, -1), regions, strict=True):
        assert cohort.images[row].get_fdata()[region > 0].mean() == pytest.approx(1)
    cohort = load_cohort(study, normalization=["none", "reference"], reference_mask=nib.load(masks[1]), **BOTH)
    assert cohort.images[0].get_fdata().max() == pytest.approx(1)
    assert cohort.images[-1].get_fdata()[regions[1] > 0].mean() == pytest.approx(1)
    options = ["--tracer-label", "PIB", "FDG", "--normalization", "reference", "--reference-mask", *masks]
    assert run(study, tmp_path / "out", "participant", *options).code == 0


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--tracer-label FDG --sessions all --session-label base", 65, "second visit, but"),
        ("--tracer-label FDG --sessions all --model kde", 64, "kde model cannot learn from --sessions all"),
        ("--tracer-label FDG PIB --epsilon 3 --classes AD NOR", 64, "private model cannot learn from several tracers"),
        ("--tracer-label FDG 18FFDG", 64, "one tracer twice"),
        ("--tracer-label FDG PIB --normalization max max none", 64, "one for each tracer"),
        ("--tracer-label FDG PIB --normalization max reference", 64, "go together"),
        ("--tracer-label FDG PIB --sessions all", 65, "Fewer than 5 people with PIB are in class 'AD' (4)"),
    ],
)
def test_what_cannot_work_is_refused_before_any_voxel_is_read(study, tmp_path, no_voxels, options, code, message):
    assert message in refusal(study, tmp_path / "out", *options.split(), code=code, base=DEFAULT_MODEL)


def listing_of(root, header, rows):
    """Images whose names say nothing."""
    paths = [save(root / f"scan{len(rows) - number}.nii", row[-1]) for number, row in enumerate(rows)]
    rows = [(*row[:-1], path.name) for row, path in zip(rows, paths, strict=True)]
    return write_table(root / "scans.csv", ["participant_id", "group", *header, "image"], rows, ",")


def test_listed_scans_without_sessions_are_visits_in_the_order_of_their_rows(tmp_path):
    table = listing_of(tmp_path, [], [(f"p{person}", GROUPS[person], scan) for (person, _), scan in FDG.items()])
    cohort = load_cohort(tmp_path, labels=table, sessions="all")
    assert cohort.sessions.tolist() == [str(list(DATES).index(session) + 1) for _, session in VISITS]
    np.testing.assert_array_equal([image.dataobj for image in cohort.images], list(FDG.values()))
    table.write_text(table.read_text().replace("p1,", "P01,", 1))
    with pytest.raises(BrainSimError, match="both the ids P01 and p1"):
        load_cohort(tmp_path, labels=table, sessions="all")


def test_listed_tracers_without_sessions_meet_at_the_nearest_visit(tmp_path):
    rows = [(person, GROUPS[person], "FDG", DATES[session], scan) for (person, session), scan in FDG.items()]
    rows += [(person, GROUPS[person], "PiB", "2021/2/20 1:30 PM", PIB[person, "base"]) for person in range(1, N)]
    table = listing_of(tmp_path, ["tracer", "acq_time"], rows)
    pib, _ = cohort_parts(load_cohort(tmp_path, labels=table, sessions="all", **BOTH), None, 1)
    assert pib.sessions.tolist() == ["3"] * 3 + ["2"] * 4 + ["1"] * 2
    np.testing.assert_allclose(pib.times, years("late") - (9 - 13.5 / 24) / 365.25)
    for old, new, message in (("2021/2/20", "20/2/2021", "YYYY-MM-DD"), ("tracer", "note", "tracer column")):
        table.write_text(table.read_text().replace(old, new))
        with pytest.raises(BrainSimError, match=message):
            load_cohort(tmp_path, labels=table, sessions="all", **BOTH)


def test_listed_sessions_are_spelled_alike_and_have_one_class(tmp_path):
    spelled = {"base": ["01", "ses-01", "1.0"], "late": ["Late", "Late", "late"], "soon": ["x"] * 3}
    rows = [(person, GROUPS[person], spelled[one][person % 3], scan) for (person, one), scan in FDG.items()]
    cohort = load_cohort(tmp_path, labels=listing_of(tmp_path, ["Session"], rows), sessions="all")
    assert set(cohort.sessions) == {"01", "Late", "x"}
    with pytest.raises(BrainSimError, match="are one session of sub-0"):
        load_cohort(
            tmp_path, labels=listing_of(tmp_path, ["Session"], [*rows, (0, "NOR", *rows[0][2:])]), sessions="all"
        )


def test_the_participant_level_and_cluster_jobs_cover_every_tracer(study, tmp_path):
    result = run(
        study, tmp_path / "out", "participant", "--tracer-label", "FDG", "PIB", "--participant-label", "real001"
    )
    assert result.out.splitlines()[:3] == [f"sub-real001 ses-{session} trc-FDG: ok" for session in DATES]
    options = {"work_dir": tmp_path / "work", "sessions": "all", **BOTH}
    jobs = [PrepareScans(bids_dir=study, output_dir=tmp_path / "out", options=options, chunk=(n, 2)) for n in range(2)]
    assert len({file for job in jobs for file in job.run(cwd=tmp_path).outputs.out_files}) == len(FDG) + len(PIB)


def own_cohort(**columns):
    people, sessions = np.array(VISITS).T
    images = [nib.Nifti1Image(scan, AFFINE) for scan in FDG.values()]
    return replace(Cohort(images, np.array(GROUPS)[people.astype(int)], people, sessions=sessions), **columns)


@pytest.mark.parametrize("kind", ["M8[D]", "M8[ns]", object, float])
def test_times_may_be_dates_or_numbers(kind):
    times = [years(session) if kind is float else DATES[session] for _, session in VISITS]
    times = np.array([*times[:3], None, *times[4:]], kind)
    part = cohort_data(own_cohort(times=times), None, 1)
    np.testing.assert_allclose(part.times[:4], [*map(years, DATES), np.nan])
    # The second person lacks a time, so their labels decide.
    assert part.order[:6].tolist() == [0, 2, 1, 0, 1, 2]


def test_an_array_may_have_times_alone():
    rows = np.stack([scan.ravel() for scan in FDG.values()])
    part = cohort_data(own_cohort(images=rows, sessions=None, times=[years(one) for _, one in VISITS]), None, 1)
    assert part.sessions[:3].tolist() == ["1", "3", "2"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"groups": None}, "Give groups"),
        ({"sessions": ["a"] * len(VISITS)}, "3 scans in session a"),
        ({"times": ["soon"] * len(VISITS)}, "numbers of years"),
        ({"times": [1, 2]}, "one for each scan"),
        ({"tracers": ["PIB"] * 3 + ["FDG"] * (len(VISITS) - 3)}, "Class NOR has no PIB scan"),
    ],
)
def test_a_cohort_that_makes_no_sense_is_refused(columns, message):
    with pytest.raises(BrainSimError, match=message):
        cohort_parts(own_cohort(**columns), None, 1)


def covariate(values):
    """`values` has a row for each person, and a column for each visit."""
    people = np.repeat(np.arange(len(values)), len(values[0])).astype(str)
    table = covariate_table({"x": [str(one) for own in values for one in own]}, ["all"] * len(people), people)
    return table.columns[0], table.values.reshape(len(values), -1)


def test_rules_for_covariates_count_people():
    ages = [[age + visit for visit in range(4)] for age in (*range(60, 76), 140)]
    assert np.isnan(covariate(ages)[1]).all(1).tolist() == [False] * 16 + [True]
    assert covariate([[level] * 4 for level in "aaaabbbbc"])[0].levels == ("a", "b")
    scores = [[0, 0, 1], [1, 1, 2]] * 4 + [[3, 4, 5]]
    assert covariate(scores)[0].scale == (0, 1, 2)
