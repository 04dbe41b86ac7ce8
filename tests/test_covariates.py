"""Conditioning on covariates, drawing them, and design tables."""

import json

import numpy as np
import pandas as pd
import pytest
from orders_support import (
    AGE_SLOPE,
    BACK,
    FRONT,
    SITE_STEP,
    blob,
    cohort,
    dataset_with_covariates,
    fitted,
    image_of,
    people,
    write_table,
)
from support import (
    REPEATABLE_MODELS,
    images_in,
    participants,
    refusal,
    sidecars_in,
    snapshot,
    synthesize,
    validator_issues,
)

from bids_brainsim import BrainSimError, BrainSimulator, load_cohort
from bids_brainsim.models.covariates.distribution import CovariateDistribution
from bids_brainsim.models.covariates.inference import covariate_table
from bids_brainsim.settings import Order

THREE = ["--covariates", "age", "sex", "site"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return dataset_with_covariates(tmp_path_factory.mktemp("covariates") / "in")


@pytest.fixture(scope="module")
def real():
    return cohort(200)


@pytest.fixture(scope="module")
def drawn(real):
    """Real and synthetic covariates, with their classes."""
    labels, covariates = fitted("mvn", *real).sampler(Order(700)).table()
    return pd.DataFrame({"group": real[1], **real[2]}), pd.DataFrame({"group": labels, **covariates})


def regressed(images, labels, covariates):
    """Each voxel's change with a year of age, and at site B."""
    design = np.column_stack([covariates["age"], covariates["site"] == "B", labels == "AD", np.ones(len(labels))])
    return np.linalg.lstsq(design, images.reshape(len(labels), -1), rcond=None)[0][:2]


def table_of(**cells):
    n = len(next(iter(cells.values())))
    text = {name: [str(cell) for cell in own] for name, own in cells.items()}
    return covariate_table(text, ["AD", "NOR"] * (n // 2), [f"person {number}" for number in range(n)])


@pytest.mark.parametrize("model", REPEATABLE_MODELS)
def test_effects_are_recovered_and_variance_is_not_counted_twice(real, model):
    scans, labels, covariates = real
    simulator = fitted(model, scans, labels, {name: covariates[name] for name in ("age", "site")}, 5)
    synthetic = simulator.sample(150)
    found = regressed(synthetic.images, synthetic.labels, synthetic.covariates)
    for slopes, centre, size in zip(found, (FRONT, BACK), (AGE_SLOPE, SITE_STEP), strict=True):
        truth = (size * blob(centre) * (scans[0] > 0)).ravel()
        assert slopes @ truth / (truth @ truth) == pytest.approx(1, abs=0.2)
        assert np.corrcoef(slopes, truth)[0, 1] > 0.85
    front = blob(FRONT).ravel() > 0.5
    regional = synthetic.images[:, front].mean(1).var() / scans.reshape(len(scans), -1)[:, front].mean(1).var()
    assert 0.7 < regional < 1.3


def test_noise_does_not_become_signal():
    scans, labels, _ = cohort(60)
    kept = []
    for seed in range(12):
        noise = np.random.default_rng(seed + 1).normal(size=len(labels))
        simulator = fitted("gaussian", scans, labels, {"noise": noise})
        low, high = (simulator.sample(design={"class": ["AD"], "noise": [value]}).images[0] for value in (0, 1))
        unshrunk = np.polyfit(noise, scans.reshape(len(scans), -1), 1)[0]
        kept.append(np.square(high - low).sum() / np.square(unshrunk).sum())
    assert np.median(kept) == 0
    assert np.mean(kept) < 0.05


def test_drawn_covariates_keep_their_distribution_and_correlations(drawn):
    real, synthetic = (pd.get_dummies(table).astype(float) for table in drawn)
    assert real.corr().loc["age", "score"] < -0.5 and real.corr().loc["height", "sex_M"] > 0.6
    assert (real.corr() - synthetic.corr()).abs().max().max() < 0.17
    assert ((real.mean() - synthetic.mean()).abs() / real.std()).max() < 0.1
    assert (synthetic.std() / real.std()).between(0.9, 1.1).all()


def test_real_rows_recur_only_by_chance(drawn):
    """No more often than the rows of another cohort do."""
    real, synthetic = drawn
    labels, covariates = people(1400, seed=1)
    chance = len(real.merge(pd.DataFrame({"group": labels, **covariates})))
    assert len(real.merge(synthetic)) <= chance + 3 * np.sqrt(2 * chance + 1)
    assert synthetic["age"].between(5 * (real["age"].min() // 5), -5 * (-real["age"].max() // 5)).all()


def test_a_level_that_a_part_of_the_cohort_lacks_is_not_drawn_for_it():
    table = table_of(site=list("AABBCC" * 4))
    rows = np.flatnonzero(table.values[:, 0] != 1)
    distribution, rng = (
        CovariateDistribution.fit(table.subset(rows), ("AD", "NOR"), rows % 2, rows),
        np.random.default_rng(0),
    )
    assert {distribution.draw(0, rng)[0] for _ in range(50)} == {0, 2}


@pytest.mark.parametrize(
    ("name", "cells", "levels"),
    [
        ("cdr", [0, 0, 0.5, 0.5, 1, 1] * 2, ("0", "0.5", "1")),
        ("cdr", ["0", "0.0", "1", "1.0"] * 3, ("0", "1")),
        ("cdr:numeric", [0, 0, 0.5, 0.5, 1, 1] * 2, ()),
        ("site", [1, 1, 2, 2, 3, 3, 4, 4, 5, 5] * 2, tuple("12345")),
        ("ward:categorical", [1, 1, 2, 2, 3, 3, 4, 4, 5, 5] * 2, tuple("12345")),
        ("age", ["61,5", 70, 72, 64, 80, 66], ()),
    ],
)
def test_types(name, cells, levels):
    assert table_of(**{name: cells}).columns[0].levels == levels


@pytest.mark.parametrize("model", REPEATABLE_MODELS)
def test_a_subject_does_not_depend_on_how_many_are_drawn(model):
    simulator = fitted(model, *cohort(24))
    for null in (False, True):
        few, many = (simulator.sample({"AD": ad, "NOR": nor}, null=null) for ad, nor in ((1, 3), (2, 35)))
        assert np.array_equal(few.images[1:], many.images[2:5])
        assert all(np.array_equal(few.covariates[name][1:], own[2:5]) for name, own in many.covariates.items())


def test_command_line_and_python_agree(source, output):
    result = synthesize(source, output, *THREE, "-n", "3")
    assert "No effect beyond chance was found for sex" in result.err
    assert "No effect beyond chance was found for sex" in (output / "README").read_text()
    real = load_cohort(source, covariates=THREE[1:])
    simulator = BrainSimulator("mvn", 3, random_state=0).fit(real.images, real.labels, covariates=real.covariates)
    synthetic, rows = simulator.sample(3), participants(output)
    assert np.array_equal([image.get_fdata() for image in synthetic.images], images_in(output))
    assert [float(row["age"]) for row in rows] == synthetic.covariates["age"].tolist()
    assert [row["site"] for row in rows] == synthetic.covariates["site"].tolist()


def test_a_design_is_followed_exactly_and_the_output_is_valid(source, output, tmp_path):
    rows = ["NOR,65,M,C", "AD,70.25,F,A", "NOR,75,F,B", "AD,70.25,F,A"]
    design = write_table(tmp_path / "design.tsv", "Group,AGE,sex,site", *rows)
    image_of(blob(FRONT)).to_filename(tmp_path / "secret.nii")
    effect = ["--effect", "AD", tmp_path / "secret.nii", "-15"]
    synthesize(
        source, output, *THREE, "--design", design, *effect, "--null", base=["--seed", "0", "--evaluate", "none"]
    )
    assert [",".join(list(row.values())[1:]) for row in participants(output)] == rows
    assert [(one["Class"], one["Draw"]) for one in sidecars_in(output)] == [
        ("NOR", 1),
        ("AD", 1),
        ("NOR", 2),
        ("AD", 2),
    ]
    assert sidecars_in(output)[0]["Covariates"] == THREE[1:]
    assert not np.array_equal(*images_in(output)[[1, 3]])
    assert json.loads((output / "code/settings.json").read_bytes())["design_given"]
    assert not any(word in content for content in snapshot(output).values() for word in (b"secret", b"real0"))
    assert validator_issues(output) == {("warning", "TOO_FEW_AUTHORS", None)}


def test_each_design_row_shapes_its_own_image(real):
    scans, labels, covariates = real
    simulator = fitted("mvn", scans, labels, {"age": covariates["age"], "male": covariates["sex"] == "M"})
    design = pd.DataFrame({"dx": ["NOR", "AD"] * 20, "age": [55, 85] * 20, "male": True})
    front = simulator.sample(design=design).images[:, blob(FRONT).ravel() > 0.5].mean(1)
    assert front[::2].min() > front[1::2].max()


def test_a_design_needs_no_covariates_and_one_class_needs_no_column(source, output, tmp_path):
    synthesize(source, output, "--design", write_table(tmp_path / "a.tsv", "class", "NOR", "AD", "NOR"))
    assert [row["group"] for row in participants(output)] == ["NOR", "AD", "NOR"]
    ages = ["--design", write_table(tmp_path / "b.tsv", "age", "66", "71"), "--covariates", "age"]
    synthesize(source, output, *ages, "--label-column", "none", "--overwrite")
    assert [row["age"] for row in participants(output)] == ["66", "71"]


def test_a_design_may_be_a_workbook(source, output, tmp_path):
    pd.DataFrame({"Group": ["NOR", "AD"], "age": [66.0, 71.5]}).to_excel(tmp_path / "a.xlsx", startrow=2, index=False)
    synthesize(source, output, "--covariates", "age", "--design", tmp_path / "a.xlsx")
    assert [(row["group"], row["age"]) for row in participants(output)] == [("NOR", "66"), ("AD", "71.5")]


def test_a_design_may_use_any_level(output, tmp_path):
    source = dataset_with_covariates(tmp_path / "in", amyloid=list("++-" * 8), cdr=[0.0] * 12 + [1.0] * 12)
    design = write_table(tmp_path / "design.tsv", "group,amyloid,cdr", "AD,-,1")
    synthesize(source, output, "--covariates", "amyloid", "cdr", "--design", design)
    assert list(participants(output)[0].values())[1:] == ["AD", "-", "1.0"]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (["group,age,sex", "AD,70,F", "AD,120,F"], ["line 3", "age is 120, outside the fitted range"]),
        (["group,age,sex", "AD,70,X"], ["line 2", "no level 'X'", "F, M"]),
        (["group,age,sex", "PD,70,F"], ["line 2", "no level 'PD'", "AD, NOR"]),
        (["group,age,sex", "AD,n/a,F"], ["line 2", "age is missing"]),
        (["group,age,sex", "AD,89+,F"], ["line 2", "'89+', not a number. Write a plain number."]),
        (["group,age", "AD,70"], ["needs exactly", "group, age, sex"]),
        (["group,age,sex,score", "AD,70,F,20"], ["needs exactly"]),
        (["group,age,sex"], ["0 rows"]),
    ],
)
def test_faulty_designs(source, output, tmp_path, rows, words):
    design = write_table(tmp_path / "design.tsv", *rows)
    message = refusal(source, output, *THREE[:3], "--design", design, code=65 if rows[1:] else 64)
    assert all(word in message for word in words), message


def test_a_design_excludes_a_number(source, output, tmp_path):
    design = write_table(tmp_path / "design.tsv", "group", "AD")
    assert "already says how many" in refusal(source, output, "--design", design, "-n", "3", code=64)


@pytest.mark.parametrize(
    ("cells", "code", "words"),
    [
        (["7O", *range(60, 83)], 65, ["sub-real001", "'7O', not a number", "x:categorical"]),
        ([99, 99, *range(50, 92, 2), 90], 65, ["sub-real001, sub-real002: x is 99", "x:numeric"]),
        (["n/a"] * 24, 64, ["too few values"]),
        (["1,450", *range(1300, 1323)], 65, ["ambiguous"]),
        (["old", "new"] * 12, 65, ["x is confounded with the class:"]),
        (2020 - people(24)[1]["age"], 65, ["x is confounded with the class and age together"]),
        (list("a" * 23 + "c"), 65, ["Fewer than 3 people have x 'c'"]),
        (list("aabb" * 3 + "AAbb" * 3), 65, ["both 'A' and 'a'"]),
        ([5] * 24, 64, ["same for everyone"]),
    ],
)
def test_faulty_covariates(source, output, tmp_path, cells, code, words):
    table = pd.read_csv(source / "participants.tsv", sep="\t").assign(x=cells)
    table.to_csv(tmp_path / "labels.csv", index=False)
    message = refusal(source, output, "--labels", tmp_path / "labels.csv", "--covariates", "age", "x", code=code)
    assert all(word in message for word in words), message


@pytest.mark.parametrize("name", ["weight", "group", "participant_id"])
def test_a_column_that_cannot_be_a_covariate(source, output, name):
    assert "age, sex, site" in refusal(source, output, "--covariates", name, code=64)


@pytest.mark.parametrize(
    ("covariates", "words"),
    [
        ({"age": [70, 71]}, "2 rows of covariates"),
        (np.zeros((24, 2)), "data frame"),
        ({"age": [*range(23), np.inf]}, "not a number"),
        ({"age": range(24), "age:numeric": range(24)}, "given twice"),
    ],
)
def test_faulty_covariates_in_python(covariates, words):
    with pytest.raises(BrainSimError, match=words):
        fitted("mvn", *cohort(24)[:2], covariates)


def test_a_work_folder_is_never_stale(output, tmp_path):
    source, design = dataset_with_covariates(tmp_path / "in"), tmp_path / "design.tsv"
    options = ["--covariates", "age", "--design", design, "--effect", "AD", tmp_path / "map.nii", "-15", "--overwrite"]
    ages = people(24)[1]["age"]
    changes = [
        lambda: (write_table(design, "group,age", "AD,65"), image_of(blob(FRONT)).to_filename(tmp_path / "map.nii")),
        lambda: write_table(design, "group,age", "AD,75"),
        lambda: image_of(blob(BACK)).to_filename(tmp_path / "map.nii"),
        lambda: dataset_with_covariates(source, age=ages[::-1]),
    ]
    seen = set()
    for change in changes:
        change()
        synthesize(source, output, *options, "-w", tmp_path / "work")
        synthesize(source, tmp_path / "fresh", *options)
        assert snapshot(output) == snapshot(tmp_path / "fresh")
        seen.add(images_in(output).tobytes())
    assert len(seen) == len(changes)
