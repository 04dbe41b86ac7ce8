"""Gaps, codes and extreme values in covariates; and synthetic rows that could be real."""

import json

import numpy as np
import pandas as pd
import pytest
from orders_support import AGE_SLOPE, FRONT, blob, cohort, dataset_with_covariates, fitted, write_table
from support import participants, refusal, snapshot, synthesize

from bids_brainsim import BrainSimulator, load_cohort
from bids_brainsim.errors import DataError
from bids_brainsim.io.tables.data_frames import covariate_cells
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.covariates.distribution import CovariateDistribution
from bids_brainsim.models.covariates.inference import covariate_table

pytestmark = pytest.mark.usefixtures("few_trees")

N = 60
ILL = np.arange(N) % 2 == 0
AGES = [*range(60, 86), *range(65, 79)]


def read(**columns):
    cells, places, sources = covariate_cells(columns)
    return covariate_table(cells, np.resize(["AD", "NOR"], len(places)).tolist(), places, sources)


def drawn(n=400, **columns):
    """Synthetic rows, of which the even ones are patients, as the real ones are."""
    table, rng = read(**columns), np.random.default_rng(0)
    rows = np.arange(len(table.values))
    distribution = CovariateDistribution.fit(table, ("AD", "NOR"), rows % 2, rows)
    values = np.array([distribution.draw(row % 2, rng) for row in range(n)])
    return pd.DataFrame(CovariateTable(table.columns, values).shown())


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize(
    ("odd", "usual"),
    [
        *(([code], AGES) for code in (999, 9999, 99, 888, 999.9, -1, -4, -9, -99, 754, 7, "unknown", "ND")),
        ([999] * 12 + [-4] * 5 + [-1], AGES),
        ([720, 7.2], AGES),
        ([-1, -1, -4], [0, 0, 0, 1, 1, 2] * 6),
        ([9] * 6, [1, 1, 2, 2] * 8),
        ([99] * 6, list("FFMM" * 8)),
        ([-1] * 4, [0, 0, 1, 1] * 8),
        ([-1, 88], list(range(31))),
        ([-99, -9, -9, -9], np.linspace(-2.5, 2.5, 40).round(2)),
        ([-4, -4], np.linspace(-2.5, 2.5, 40).round(2)),
        ([999], range(0, 1500, 50)),
        ([40_000], np.exp(np.linspace(4, 7, 40)).round()),
        (["X"], list("FFMM" * 8)),
    ],
)
def test_what_is_no_measurement_is_a_gap(odd, usual, caplog):
    table, clean = read(x=[*odd, *usual]), read(x=[*[None] * len(odd), *usual])
    assert np.isnan(table.values[: len(odd)]).all() and table.columns[0].n_missing == len(odd)
    assert np.array_equal(table.values, clean.values, equal_nan=True)
    assert (table.columns[0].low, table.columns[0].high) == (clean.columns[0].low, clean.columns[0].high)
    assert f"row 0 ({odd[0]}" in caplog.text


@pytest.mark.parametrize(
    "values",
    [
        [-1, -1, *np.linspace(-2.5, 2.5, 38).round(1)],
        [99, 99, 99, *range(80, 130, 2)],
        [99, 99, 97, 88, *range(62, 96)],
        [-4, -3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 3] * 3,
        [-3, -1, 0, 0, 1, 2, 3, 3] * 3,
        [-1, -1, 1, 1] * 6,
        [-1, -1, 0, 0, 1, 1] * 6,
        [0, 0, 3, 3, 6, 6, 9, 9] * 3,
        [1, 1, 2, 2, 4, 4, 8, 8] * 3,
        [2] + [0, 0, 0, 1, 1] * 7,
        [9, 8, *[0, 1, 2, 3, 4, 5, 6] * 4],
        [999, 1234, *range(200, 1700, 37)],
    ],
)
def test_values_that_only_look_like_codes_stay(values):
    assert not np.isnan(read(x=values).values).any()


@pytest.mark.parametrize("shape", ["normal", "lognormal", "exponential", "uniform"])
def test_clean_columns_seldom_lose_a_value(shape):
    columns = getattr(np.random.default_rng(0), shape)(size=(100, 40)).round(2)
    assert np.mean([read(x=column).columns[0].n_missing for column in columns]) < 0.2


def test_a_value_that_is_extreme_for_its_class_does_not_widen_it(rng):
    score = np.where(ILL, rng.integers(5, 28, N), rng.integers(28, 31, N))
    score[1] = 3
    assert drawn(score=score).score[1::2].min() >= 26


def test_a_value_at_a_limit_is_that_limit():
    assert read(x=["89+", ">88", "< 60", *AGES]).values[:3, 0].tolist() == [89, 88, 60]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,637,200", "950,300", "1,200,000"], [1637200, 950300, 1200000]),
        (["1.637.200", "950.300", "1.200.000,5"], [1637200, 950300, 1200000.5]),
        (["1 637", "950", "1 200,5"], [1637, 950, 1200.5]),
        (["\u22121.5", "0.25", "-1"], [-1.5, 0.25, -1]),
    ],
)
def test_formatted_numbers(cells, values):
    assert read(**{"x:numeric": cells * 4}).values[:3, 0].tolist() == values


def test_a_point_that_may_separate_thousands_is_refused():
    with pytest.raises(DataError, match=r"row 1: the point in x '1\.200'"):
        read(x=["950", "1.200", "870", "1.050", "640"] * 2)


def test_gaps_keep_the_spread_and_the_correlation(rng):
    real = pd.DataFrame(rng.multivariate_normal([70, 25], [[64, -24], [-24, 16]], 400).round(), columns=["age", "x"])
    synthetic = drawn(1000, **real.mask(rng.random(real.shape) < 0.3))
    assert synthetic.notna().all().all()
    assert (synthetic.std() / real.std()).between(0.88, 1.12).all()
    assert synthetic.corr().age.x == pytest.approx(real.corr().age.x, abs=0.08)


def test_gaps_do_not_bias_the_effects():
    """Score follows age, but changes no voxel."""
    scans, labels, covariates = cohort(300)
    age = np.where(np.arange(300) % 10 < 3, 999, covariates["age"])
    simulator = fitted("mvn", scans, labels, {"age": age, "score": covariates["score"]})
    design = {"class": ["AD"], "score": [22]}
    young, old = (simulator.sample(design=design | {"age": [age]}).images[0] for age in (65, 75))
    truth = (10 * AGE_SLOPE * blob(FRONT) * (scans[0] > 0)).ravel()
    assert (old - young) @ truth / (truth @ truth) == pytest.approx(1, abs=0.2)


def test_scores_keep_their_steps_bounds_and_spikes(rng):
    real = pd.DataFrame(
        {
            "mmse": np.where(ILL, rng.integers(14, 30, N), 30 - rng.poisson(0.4, N)),
            "dose": ILL * (rng.random(N) < 0.6) * 25 * rng.integers(8, 36, N),
            "boxes": np.where(ILL, rng.integers(2, 20, N), rng.random(N) < 0.2) / 2,
            "apoe4": [2, *rng.integers(0, 2, N - 1)],
            "cdr": [3, 0, 2, 0, 2, *np.where(ILL, rng.choice([0.5, 1], N), 0)[5:]],
            "tau": rng.lognormal(5.5, 0.6, N).round(1),
        }
    )
    synthetic = drawn(1000, **real).astype(float)
    assert not (synthetic % [1, 25, 0.5, 1, 0.5, np.inf]).drop(columns="tau").any().any()
    assert synthetic.mmse.max() == 30 and (synthetic >= 0).all().all() and synthetic.tau.min() > real.tau.min() / 4
    assert set(synthetic.apoe4) == {0, 1} and set(synthetic.cdr) == {0, 0.5, 1, 2}
    assert not synthetic.dose[1::2].any() and not synthetic.cdr[1::2].any()
    assert (synthetic.dose[::2] == 0).mean() == pytest.approx((real.dose[::2] == 0).mean(), abs=0.07)
    assert (synthetic.mmse[1::2] == 30).mean() == pytest.approx((real.mmse[1::2] == 30).mean(), abs=0.07)
    assert ((synthetic.mean() - real.mean()).abs() < 0.15 * real.std()).all()
    assert (synthetic.std() / real.std()).between(0.8, 1.2).all()


def test_the_most_unusual_value_is_no_bound():
    ages = [57, 87, *AGES]
    column, synthetic = read(age=ages).columns[0], drawn(2000, age=ages).age
    assert (column.low, column.high) == (55, 90) and synthetic.min() < 57 and synthetic.max() > 87


def test_empty_combinations_and_orders_are_kept(rng):
    site, age = rng.choice(list("ABC"), N), rng.integers(55, 85, N)
    treated = ILL & (rng.random(N) < 0.6)
    real = pd.DataFrame(
        {
            "site": site,
            "scanner": np.where((site == "B") | (rng.random(N) < 0.4), "GE", "Siemens"),
            "country": np.where(site == "A", "UK", "US"),
            "stage": np.where(ILL, rng.choice(["early", "late"], N), "none"),
            "treated": np.where(treated, "yes", "no"),
            "dose": treated * 50 * rng.integers(2, 20, N),
            "age": age,
            "onset": np.where(ILL, age - rng.integers(0, 12, N), np.nan),
        }
    )
    synthetic = drawn(**real)
    assert synthetic.query("site == 'B' and scanner != 'GE'").empty
    assert ((synthetic.site == "A") == (synthetic.country == "UK")).all()
    assert ((synthetic.treated == "no") == (synthetic.dose == 0)).all()
    assert ((synthetic.stage == "none") == (synthetic.index % 2 == 1)).all()
    assert (synthetic.onset <= synthetic.age)[::2].all() and synthetic.onset[1::2].isna().all()
    assert synthetic.onset.corr(synthetic.age) == pytest.approx(real.onset.corr(real.age), abs=0.1)
    assert (synthetic.scanner == "GE").mean() == pytest.approx((real.scanner == "GE").mean(), abs=0.08)


def test_many_categories_do_not_collapse_onto_a_small_cohort(rng):
    real = pd.DataFrame({name: rng.permutation(list("abc" * 8)) for name in "uvwxyz"})
    # 24 of 729 combinations are real.
    assert len(drawn(**real).merge(real.drop_duplicates())) / 400 < 0.25


def test_gaps_are_named_on_the_terminal_and_counted_in_the_readme(tmp_path, output):
    covariates, model = cohort(24)[2], tmp_path / "model.npz"
    score = np.where(np.arange(24) % 2, -4, covariates["score"])
    source = dataset_with_covariates(tmp_path / "in", age=[754, "n/a", *covariates["age"][2:]], score=score)
    options = ["--covariates", "age", "score", "-w", tmp_path / "work", "--evaluate", "quick"]
    log = synthesize(source, output, *options, "--save-model", model).err
    assert "sub-real001 (754: far from all others), sub-real002 (no value)" in log
    synthesize(source, tmp_path / "resumed", *options)
    design = write_table(tmp_path / "design.tsv", "group,age,score", "NOR,70,n/a", "AD,70,22")
    synthesize("none", tmp_path / "loaded", "--from-model", model, "--design", design, base=["--evaluate", "none"])
    for folder in (output, tmp_path / "resumed", tmp_path / "loaded"):
        readme = " ".join(next(folder.glob("README*")).read_text(encoding="utf-8").split())
        assert "age was treated as missing for 2 of the real scans" in readme and "NOR has no score" in readme
        assert not any(b"real0" in content for content in snapshot(folder).values())
        assert all((row["score"] == "n/a") == (row["group"] == "NOR") for row in participants(folder))
    assert BrainSimulator.load(model).cohort_model_.columns[0].high < 100
    write_table(design, "group,age,score", "AD,70,n/a")
    assert "score is missing" in refusal(
        "none", tmp_path / "no", "--from-model", model, "--design", design, code=65, base=[]
    )


@pytest.mark.parametrize("where", ["dataset", "raw", "table"])
def test_sidecars_are_honoured_in_and_out(tmp_path, output, where):
    source = dataset_with_covariates(tmp_path / "in", race=[6, 7, *(np.arange(22) // 2 % 5 + 1)])
    table = {"dataset": source, "raw": tmp_path / "raw", "table": tmp_path}[where] / "participants.tsv"
    table.parent.mkdir(exist_ok=True)
    table.write_bytes((source / "participants.tsv").read_bytes())
    levels = {"1": "White", "2": {"Description": "Black"}, "3": "see /data/x", "4": "as real007", "5": "Other"}
    sidecar = {"Race": {"Levels": levels | {"6": "Unknown", "7": "Sami"}}, "age": {"Units": "years", "Levels": {}}}
    table.with_suffix(".json").write_text(json.dumps(sidecar))
    labels = {"dataset": [], "raw": ["--labels", table.parent], "table": ["--labels", table]}[where]
    synthesize(source, output, *labels, "--covariates", "race", "age", "--save-model", tmp_path / "model.npz")
    described = json.loads((output / "participants.json").read_bytes())
    assert described["race"]["Levels"] == {"1": "White", "2": "Black", "3": "race 3", "4": "race 4", "5": "Other"}
    given = load_cohort(source, labels=labels[-1] if labels else None, covariates="race").covariates
    assert read(**given).columns[0].levels == tuple("12345")
    assert described["age"]["Units"] == "years"
    assert not any(word in (tmp_path / "model.npz").read_bytes() for word in (b"Sami", b"/data", b"real007"))


def test_types_come_back_as_they_were_given(tmp_path):
    scans, labels, covariates = cohort(N)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "age": covariates["age"].astype("int16"),
            "weight": rng.normal(70, 9, N).round(1).astype("float32"),
            "male": covariates["sex"] == "M",
            "site": covariates["site"],
            "ward": pd.Categorical(rng.permutation(np.arange(N) % 6), [5, 4, 3, 2, 1, 0, 9], ordered=True),
            "score": pd.array([None, *covariates["score"][1:]], "Int64"),
            "smokes": pd.array([None, *(rng.random(N - 1) < 0.5)], "boolean"),
            "apoe4": rng.integers(0, 3, N),
            "hand": pd.array([None, *rng.choice(["L", "R"], N - 1)], "string"),
        }
    )
    fitted("mvn", scans, labels, frame).save(tmp_path / "model.npz")
    simulator = BrainSimulator.load(tmp_path / "model.npz", random_state=0)
    synthetic = simulator.sample(20).covariates
    assert synthetic.dtypes.to_dict() == frame.dtypes.to_dict() and synthetic.notna().all().all()
    assert 0 < synthetic.male.mean() < 1 and np.allclose(synthetic.weight, synthetic.weight.round(1))
    assert simulator.sample(design=synthetic.assign(dx="AD")).covariates.equals(synthetic)
    columns = fitted("mvn", scans, labels, dict(frame.items())).sample(2).covariates
    assert isinstance(columns, dict) and {name: own.dtype for name, own in columns.items()} == frame.dtypes.to_dict()


def test_a_class_without_a_whole_number_gets_a_nullable_one():
    scans, labels, covariates = cohort(N)
    frame = pd.DataFrame({"score": np.where(ILL, covariates["score"].astype(int), -4)})
    synthetic = fitted("mvn", scans, labels, frame).sample(3, null=True)
    assert synthetic.covariates.score.dtype == "Int64" and np.isfinite(synthetic.images).all()
