"""Synthetic people with visits or two tracers, against cohorts whose truth is built in."""

import json
from collections import Counter
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from people_support import BRAIN, HOT, SPOT, UPTAKE, cohort_of, correlation, field, followed, paired, volumes_of
from support import AFFINE, NAME, SIDECAR, describe, refusal, save, snapshot, synthesize, validator_issues

from bids_brainsim import BrainSimError, BrainSimulator, Cohort, audit
from bids_brainsim.evaluation.regional.paired import PersonValues, compare_visits
from bids_brainsim.models.study.wander import Wander
from bids_brainsim.report.headcount import headcounts
from bids_brainsim.settings import Order


@pytest.fixture(scope="module")
def fitted():
    cohort = cohort_of(*followed(), ["age", "sex"])
    simulator = BrainSimulator(random_state=0).fit(cohort)
    return cohort, simulator, simulator.sample(150)


def test_people_keep_their_likeness_and_change_at_their_own_rates(fitted):
    cohort, _, sample = fitted
    for label in ("NOR", "AD"):
        real, fake = (paired(one, label, "y0", "y2") for one in (cohort, sample))
        assert correlation(*fake) == pytest.approx(correlation(*real), abs=0.1)
        assert np.median(np.diff(fake, axis=0).std(1) / np.diff(real, axis=0).std(1, ddof=1)) == pytest.approx(
            1, abs=0.25
        )
    real, fake = (np.diff(paired(one, "AD", "y0", "y2", [HOT]), axis=0) for one in (cohort, sample))
    assert (fake.mean(), fake.std()) == pytest.approx((real.mean(), real.std(ddof=1)), rel=0.25)
    assert abs(np.diff(paired(sample, "NOR", "y0", "y2", [HOT]), axis=0).mean()) < 0.25 * abs(real.mean())


def test_visits_are_as_many_and_as_uneven_as_the_real_ones(fitted):
    sample = fitted[2]
    table = pd.DataFrame({"person": sample.groups, "group": sample.labels, **sample.covariates})
    people = table.groupby("person")
    assert people.group.first().value_counts().to_dict() == {"AD": 150, "NOR": 150}
    assert people.size().value_counts(normalize=True).to_dict() == pytest.approx(
        {3: 4 / 6, 2: 1 / 6, 1: 1 / 6}, abs=0.1
    )
    assert people.sex.nunique().max() == 1
    gaps = people.age.diff().dropna()
    assert gaps.min() > 0 and gaps.mean() == pytest.approx(1, abs=0.1) and 0.07 < gaps.std() < 0.25


def test_a_saved_model_and_a_smaller_order_give_the_same_people(fitted, tmp_path):
    _, simulator, sample = fitted
    simulator.save(tmp_path / "model.npz")
    few = BrainSimulator.load(tmp_path / "model.npz", random_state=0).sample({"AD": 3, "NOR": 0})
    assert np.array_equal(volumes_of(few), volumes_of(sample, range(len(few))))
    assert few.sessions.tolist() == sample.sessions[: len(few)].tolist()


def test_a_design_lists_visits(fitted):
    simulator = fitted[1]
    design = pd.DataFrame({"participant_id": np.repeat(range(30), 2), "session_id": ["ses-late", "ses-y0"] * 30})
    design = design.assign(group="AD", age=[71.5, 70] * 30, sex="F")
    sample = simulator.sample(design=design)
    assert sample.sessions.tolist() == ["y0", "late"] * 30
    before, after = paired(sample, "AD", "y0", "late", [HOT])
    assert np.log(after / before).mean() == pytest.approx(-0.06 * 1.5 * SPOT[HOT].mean(), rel=0.25)
    with pytest.raises(BrainSimError, match="span more time"):
        simulator.sample(design=design.assign(age=[79, 62] * 30))
    with pytest.raises(BrainSimError, match="participant_id"):
        simulator.sample(design=design.drop(columns="participant_id"))
    with pytest.raises(BrainSimError, match="several rows for one person"):
        simulator.sample(design=design.drop(columns="session_id"))


def test_a_late_visit_changes_no_faster_than_the_whole_course():
    simulator = BrainSimulator(random_state=0).fit(cohort_of(*followed(8), ["years"]))

    def scans(years):
        design = {"participant_id": [1, 1], "session_id": ["y0", "y2"], "group": ["NOR"] * 2, "years": [0, years]}
        return volumes_of(simulator.sample(design=design))

    early, late = (scans(years)[1] for years in (1.8, 2.2))
    first, usual = scans(2)
    assert np.linalg.norm(late - early) < 0.2 * np.linalg.norm(usual - first)


def test_time_passes_for_the_oldest_people_of_a_design(fitted):
    oldest = fitted[1].cohort_model_.columns[0].high
    sample = fitted[1].sample(design={"group": ["AD"] * 6, "age": [oldest] * 6, "sex": ["F"] * 6})
    gaps = pd.Series(sample.covariates["age"]).groupby(sample.groups).diff().dropna()
    assert gaps.min() > 0.5


def test_whole_years_never_fall_and_the_clock_is_said_to_act():
    scans, table = followed(12)
    table = table.assign(months=round(6 * table.years), age=np.floor(table.age - table.years / 2))
    simulator = BrainSimulator(random_state=0).fit(cohort_of(scans, table, ["months", "age"]))
    assert "months" not in " ".join(simulator.cohort_model_.dropped())
    people = simulator.people_sampler(Order(100)).people()
    assert min(np.diff(person.visits.values[:, 1]).min(initial=0) for person in people) == 0


def test_null_and_planted_effects_act_on_whole_people(fitted):
    plain, planted = (
        fitted[1].sample(100, null=True, effects=effects)
        for effects in ([], [("AD", nib.Nifti1Image(np.float32(HOT), AFFINE), -20)])
    )
    changes = [np.diff(paired(plain, label, "y0", "y2", [HOT]), axis=0).mean() for label in ("AD", "NOR")]
    assert changes[0] == pytest.approx(changes[1], rel=0.5)
    ratios = volumes_of(planted)[:, HOT] / volumes_of(plain)[:, HOT]
    assert ratios.mean(1) == pytest.approx(np.where(plain.labels == "AD", 0.8, 1), abs=1e-5)


def test_the_audit_reports_the_real_correlation_beside_the_synthetic(fitted, few_trees):
    cohort, simulator, _ = fitted
    figures = audit(simulator, cohort).regional
    assert figures["within_person_correlation"].real == pytest.approx(0.06**2 / (0.06**2 + 0.015**2), abs=0.05)
    assert figures["within_person_correlation"].value == pytest.approx(
        figures["within_person_correlation"].real, abs=0.1
    )
    assert figures["paired_effect"].real_low > 0
    assert figures["change_spread"].value == pytest.approx(1, abs=0.25)


def test_the_paired_figures_show_strangers_up():
    rng = np.random.default_rng(0)
    people, kinds = np.repeat(np.arange(200), 2), np.array(["a", "b"] * 200)
    noise, change = 0.5 * rng.standard_normal((400, 20)), 0.7 * (kinds == "b")[:, None]
    real = PersonValues(np.repeat(rng.standard_normal((200, 20)), 2, 0) + noise + change, people, kinds)
    figures = compare_visits(real, real._replace(values=rng.standard_normal((400, 20)) + noise + change))
    assert (figures["within_person_correlation"].real, figures["within_person_correlation"].value) == pytest.approx(
        (0.8, 0), abs=0.05
    )
    assert figures["change_spread"].value == pytest.approx(5**0.5, rel=0.05)
    assert (figures["paired_effect"].real, figures["paired_effect"].value) == pytest.approx((0.99, 0.44), abs=0.15)


def test_rates_are_told_from_noise():
    rng = np.random.default_rng(0)
    people, arms = np.repeat(np.arange(300), 3), np.repeat([0, 1], 450)
    elapsed = np.tile([0, 1, 2], 300) * rng.uniform(0.8, 1.2, 900)
    values = (
        5 * rng.standard_normal(300)[people]
        + 2 * arms * rng.standard_normal(300)[people] * elapsed
        + rng.standard_normal(900)
    )
    wander = Wander.fit(values[:, None], people, elapsed, arms, np.empty((900, 0)), 2)
    assert wander.rates.ravel() == pytest.approx([0, 2], abs=0.45)
    assert wander.noise.ravel() == pytest.approx([1, 1], abs=0.15)


def test_controls_do_not_borrow_the_change_of_patients():
    rng = np.random.default_rng(0)
    people, arms = np.repeat(np.arange(24), 2), np.repeat([0, 1], 24)
    values = rng.standard_normal(48) * np.where(arms, 10, 1)
    wander = Wander.fit(values[:, None], people, np.tile([0.0, 1], 24), arms, np.empty((48, 0)), 2)
    assert wander.noise[0].item() == pytest.approx(np.sqrt(np.mean(np.diff(values[:24])[::2] ** 2) / 2))


def test_someone_who_missed_a_condition_starts_no_group_of_their_own():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"person": np.repeat(range(8), 3), "group": list("abc") * 8, "session": list("123") * 8})[1:]
    scans = np.float32([field(rng) * BRAIN for _ in table.index])
    (counts,) = headcounts(BrainSimulator().fit(cohort_of(scans, table)).people_sampler(Order(10)))
    assert counts.synthetic == (10, dict.fromkeys("abc", 10), dict.fromkeys("abc", 10))
    assert counts.real == (8, {"a": 7, "b": 8, "c": 8}, {"a": 7, "b": 8, "c": 8})


def twice(rng, n, classes, change):
    """Two scans a person. `change` has each scan's factor on the spot."""
    table = pd.DataFrame({"person": np.repeat(range(n), 2), "group": list(classes) * n, "session": list("12") * n})
    own = np.repeat([0.04 * field(rng) for _ in range(n)], 2, 0)
    scans = UPTAKE * np.exp(own + [0.015 * field(rng) for _ in own]) * (1 + np.multiply.outer(change.ravel(), SPOT))
    return cohort_of(np.float32(scans), table)


@pytest.mark.parametrize("design", ["response", "block"])
def test_people_respond_to_a_condition_in_their_own_measure(design):
    """Means of three cohorts, as a correlation in one of twenty people is partly chance."""
    gaps, ratios = [], []
    for rng in map(np.random.default_rng, range(3)):
        left = np.column_stack([np.ones(20), rng.normal(0.4, 0.05, 20)])
        response, block = np.outer(rng.normal(-0.2, 0.08, 20), [0, 1]), rng.normal(1, 0.2, (20, 1)) * left
        cohort = twice(rng, 20, "ab", response if design == "response" else block)
        sample = BrainSimulator(random_state=len(gaps)).fit(cohort).sample(200)
        real, fake = (np.array(paired(one, None, "1", "2", [HOT])) for one in (cohort, sample))
        gaps.append(correlation(*fake) - correlation(*real))
        real, fake = (
            np.r_[one.std(1, ddof=1)[:, 0], np.std(one[1] - one[0], ddof=1), np.mean(one[1] - one[0])]
            for one in (real, fake)
        )
        ratios.append(fake / real)
    assert np.mean(gaps) == pytest.approx(0, abs=0.1)
    assert np.mean(ratios, axis=0) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("classes", ["aa", "ab"])
def test_a_change_that_only_a_test_of_its_region_finds_is_kept(classes):
    """One SD of change in twelve people, over time or between conditions."""
    kept = []
    for seed in range(3):
        noise = np.diff(
            paired(twice(np.random.default_rng(seed), 12, classes, np.zeros(24)), None, "1", "2", [HOT]), axis=0
        )
        size = (noise.std(ddof=1) - noise.mean()) / (UPTAKE * SPOT)[HOT].mean()
        cohort = twice(np.random.default_rng(seed), 12, classes, np.tile([0, size], 12))
        sample = BrainSimulator(random_state=0).fit(cohort).sample(120)
        real, fake = (np.diff(paired(one, None, "1", "2", [HOT]), axis=0).mean() for one in (cohort, sample))
        kept.append(fake / real)
    assert np.mean(kept) == pytest.approx(1, abs=0.25)


def test_an_unclear_change_is_called_so(fitted):
    study = fitted[1].study_
    assert not list(study.dropped(0))
    (tracer,) = study.tracers
    unclear = replace(tracer.repeats, changes=replace(tracer.repeats.changes, evidence=1.2))
    assert "do not clearly change" in next(replace(study, tracers=(replace(tracer, repeats=unclear),)).dropped(0))


def test_counterbalanced_conditions_of_signed_maps():
    rng, names = np.random.default_rng(0), np.array(list("abcd"))
    labels = np.concatenate([rng.permutation(names) for _ in range(20)])
    scans = np.repeat([field(rng) for _ in range(20)], 4, 0) + [field(rng) + 3 * (one == "a") * SPOT for one in labels]
    table = pd.DataFrame({"person": np.repeat(range(20), 4), "group": labels, "session": list("1234") * 20})
    sample = BrainSimulator(random_state=0).fit(cohort_of(np.float32(scans * BRAIN), table)).sample(100)
    orders = sample.labels.reshape(100, 4)
    assert (np.sort(orders) == names).all() and len(set(map(tuple, orders))) > 10
    by_class = replace(sample, sessions=sample.labels)
    assert correlation(*paired(by_class, None, "b", "c")) == pytest.approx(0.5, abs=0.1)
    assert np.diff(paired(by_class, None, "b", "a", [HOT]), axis=0).mean() == pytest.approx(
        3 * SPOT[HOT].mean(), rel=0.25
    )


def test_nothing_that_under_three_people_have_is_drawn():
    scans, table = followed(12)
    table.loc[(table.person == "p0") & (table.session == "y2"), "session"] = "y2special"
    table.loc[(table.person == "p2") & (table.session == "y2"), "group"] = "AD"
    kept = ~(table.person.isin(["p4", "p6"]) & (table.session == "y1")).to_numpy()
    sample = BrainSimulator(random_state=0).fit(cohort_of(scans[kept], table[kept])).sample(150)
    drawn = pd.DataFrame({"session": sample.sessions, "group": sample.labels}).groupby(sample.groups)
    assert set(drawn.session.sum()) == {"y0", "y0y1", "y0y1y2"}
    assert drawn.group.nunique().max() == 1


def test_sessions_that_are_dates_are_numbered():
    scans, table = followed(8)
    table["session"] = [f"{2010 + int(one[1])}{row:04d}" for row, one in enumerate(table.session)]
    assert set(BrainSimulator(random_state=0).fit(cohort_of(scans, table)).sample(20).sessions) == {"1", "2", "3"}


def two_tracers(linked, n=60):
    """The second tracer rises at the front as the first falls in the spot, and they share a texture."""
    rng, images, rows = np.random.default_rng(1), [], []
    for person in range(n):
        load, anatomy = rng.standard_normal(), field(rng)
        first = UPTAKE * np.exp(0.03 * anatomy - 0.15 * load * SPOT)
        load, anatomy = (load, anatomy) if linked else (rng.standard_normal(), field(rng))
        second = UPTAKE * np.exp(
            0.03 * (0.8 * anatomy + 0.6 * field(rng)) + 0.1 * (load + 0.6 * rng.standard_normal()) * SPOT[:, ::-1]
        )
        for tracer, image in (
            ("A", nib.Nifti1Image(np.float32(first), AFFINE)),
            ("B", nib.Nifti1Image(np.float32(second), AFFINE).slicer[1:]),
        ):
            if person % 12 != (tracer == "A"):
                images.append(image)
                rows.append((("NOR", "AD")[person % 2], str(person), tracer))
    labels, people, tracers = np.array(rows).T
    return Cohort(images, labels, people, tracers=tracers)


def links(cohort):
    """Across people: of the two hot regions, and of the same voxel in the typical place."""
    rows = [np.flatnonzero(cohort.tracers == name) for name in "AB"]
    _, *both = np.intersect1d(*(cohort.groups[own] for own in rows), return_indices=True)
    first, second = (volumes_of(cohort, own[some]) for own, some in zip(rows, both, strict=True))
    quiet = (BRAIN & (SPOT + SPOT[:, ::-1] < 0.1))[1:]
    regional = np.corrcoef(first[:, HOT].mean(1), second[:, HOT[1:, ::-1]].mean(1))[0, 1]
    return regional, correlation(first[:, 1:][:, quiet], second[:, quiet])


def test_two_tracers_correlate_as_real_ones_do(tmp_path):
    cohort = two_tracers(linked=True)
    simulator = BrainSimulator(random_state=0).fit(cohort)
    sample = simulator.sample(100)
    assert Counter(sample.tracers) == {"A": 200, "B": 200}
    (regional, local), (real_regional, real_local) = links(sample), links(cohort)
    assert regional == pytest.approx(real_regional, abs=0.1)
    assert 0.6 < local / real_local < 1.25
    figure = audit(simulator, cohort).further_tracers["B"].regional["tracer_correlation"]
    assert figure.value == pytest.approx(figure.real, abs=0.15)
    simulator.save(tmp_path / "model.npz")
    loaded = BrainSimulator.load(tmp_path / "model.npz", random_state=0)
    assert loaded.evaluation_ == simulator.evaluation_
    assert np.array_equal(loaded.sample(1).images[1].dataobj, sample.images[1].dataobj)


def test_unrelated_tracers_stay_so():
    assert links(BrainSimulator(random_state=0).fit(two_tracers(linked=False)).sample(100)) == pytest.approx(
        (0, 0), abs=0.2
    )


def test_other_models_refuse():
    for options in ({"model": "mvn"}, {"epsilon": 3}):
        with pytest.raises(BrainSimError, match="single scans"):
            BrainSimulator(**options).fit(cohort_of(*followed(6)))


def test_a_dataset_with_sessions_and_two_tracers(tmp_path):
    from bids import BIDSLayout

    source, (scans, table) = tmp_path / "in", followed(7)
    describe(source)
    for (_, row), scan in zip(table.iterrows(), scans, strict=True):
        stem = source / f"sub-{row.person}/ses-{row.session}/pet/sub-{row.person}_ses-{row.session}"
        save(stem.with_name(f"{stem.name}_{NAME}.nii.gz"), scan, sidecar=SIDECAR)
        if row.session == "y0":
            other = stem.with_name(f"{stem.name}_{NAME.replace('FDG', 'AV45')}.nii.gz")
            save(other, np.sqrt(scan), sidecar={"Units": "SUVR"})
    table = table.assign(participant_id="sub-" + table.person, session_id="ses-" + table.session)
    table["acq_time"] = (pd.Timestamp("2019-03-04") + pd.to_timedelta(table.years * 365, "D")).dt.strftime(
        "%Y-%m-%dT%H:%M:%S"
    )
    table[["participant_id", "group", "sex"]].drop_duplicates().to_csv(
        source / "participants.tsv", sep="\t", index=False
    )
    for subject, own in table.groupby("participant_id"):
        own[["session_id", "acq_time"]].to_csv(source / subject / f"{subject}_sessions.tsv", sep="\t", index=False)
    output, options = tmp_path / "out", ["--sessions", "all", "--tracer-label", "FDG", "AV45", "--covariates", "sex"]
    order = ["-n", "4", "--seed", "0"]
    result = synthesize(source, output, *options, *order, "--save-model", tmp_path / "model.npz", base=[])
    assert "A person's visits correlate at" in result.out
    written = len(list(output.glob("sub-*/ses-*/pet/*.nii.gz")))
    assert (
        f"8 synthetic subjects with {written} scans" in result.out and "AV45 in AD: 4 scans of 4 people" in result.out
    )
    assert "| In all | 8 | 8 | 14 | 14 |" in (output / "README").read_text()
    assert f"{len(table)} registered FDG PET images of 14 people" in (output / "docs/methods.md").read_text()
    assert not {code for severity, code, _ in validator_issues(output) if severity == "error"}
    layout = BIDSLayout(output, is_derivative=True)
    assert layout.get_sessions(tracer="FDG") == ["y0", "y1", "y2"] and layout.get_sessions(tracer="AV45") == ["y0"]
    assert len(layout.get_subjects(tracer="AV45")) == 8
    assert pd.read_csv(output / "participants.tsv", sep="\t").columns.tolist() == ["participant_id", "group", "sex"]
    for subject in layout.get_subjects():
        sessions = pd.read_csv(output / f"sub-{subject}/sub-{subject}_sessions.tsv", sep="\t")
        assert sessions.session_id.tolist() == [f"ses-{one}" for one in layout.get_sessions(subject=subject)]
        assert sessions.acq_time[0] == "1900-01-01T00:00:00"
    assert list(json.loads((output / "docs/evaluation.json").read_text())["further_tracers"]) == ["AV45"]
    images = {name: data for name, data in snapshot(output).items() if name.startswith("sub-")}
    synthesize("none", output, "--from-model", tmp_path / "model.npz", *order, "--overwrite", base=[])
    assert images == {name: data for name, data in snapshot(output).items() if name.startswith("sub-")}
    assert refusal(source, tmp_path / "other", *options, "--model", "mvn", code=64, base=[])
