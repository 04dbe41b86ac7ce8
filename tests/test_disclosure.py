"""What the output and the saved model may not give away, and what the privacy statement says."""

import json
import re
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from support import make_dataset, refusal, snapshot, synthesize, use_folds, volumes

from bids_brainsim import BrainSimulator, audit, load_cohort, write_report
from bids_brainsim.evaluation.estimates import Metric
from bids_brainsim.evaluation.maps import Exposure
from bids_brainsim.models.covariates.top_coding import top_coded
from bids_brainsim.numerics.copula import fit_copulas

pytestmark = pytest.mark.usefixtures("few_trees")

LABELS = ["AD", "NOR"] * 8
AGES = [60, 71, 66, 80, 74, 63, 69, 77, 72, 65, 79, 61, 68, 75, 70]
AUDITED = ["--model", "mvn", "-L", "3", "--seed", "0", "--nprocs", "1", "-n", "1"]
OLD_MODEL = Path(__file__).parent / "data/v1-phantom.npz"


@pytest.mark.parametrize(
    ("others", "unusual"),
    [
        (AGES, (92, 95, 103)),
        (AGES, (48, 43)),
        ([5 * (age // 5) for age in AGES], (100, 103.5)),
        # The last person is a control, who is unusual only for a control.
        ([14, 29, 22, 30, 17, 28, 25, 30, 11, 29, 20, 27, 24, 30, 9], (16, 17)),
        ([0, 1, 0, 0.5, 1, 0, 0.5, 0, 1, 0.5, 0, 1, 1, 0, 0.5], (2, 3)),
        ([*"ABABBABAABBABAB"], ("Lisbon", "Oslo")),
    ],
)
def test_nothing_published_depends_on_how_unusual_one_value_is(tmp_path, others, unusual):
    published = []
    for number, value in enumerate(unusual):
        source = make_dataset(tmp_path / f"in{number}", LABELS, columns={"x": [*others, value]})
        output, model = tmp_path / f"out{number}", tmp_path / f"{number}.npz"
        synthesize(source, output, "--covariates", "x", "--save-model", model, "-n", "4")
        published.append((snapshot(output), BrainSimulator.load(model).cohort_model_.digest))
    assert all(one == published[0] for one in published[1:])


def test_one_persons_repeated_visits_do_not_vouch_for_their_value():
    values, people = np.array([*AGES, 103, 103, 103.0]), np.r_[:15, 15, 15, 15]
    coded = top_coded(values, np.zeros(18, int), people)
    assert np.array_equal(coded[:15], AGES) and coded.max() < 90


@pytest.mark.parametrize("n", [20, 200])
def test_top_coding_keeps_the_spread_of_ordinary_values(n):
    columns = np.random.default_rng(0).normal(70, 8, (50, n)).round()
    assert np.mean([top_coded(one, np.arange(n) % 2, np.arange(n)).std() / one.std() for one in columns]) > 0.95


def test_score_quantiles_do_not_tell_the_highest_score():
    """The three highest scores differ, but for their sum and their sum of squares."""
    rest = np.random.default_rng(0).standard_normal(27)
    one, other = (fit_copulas(np.r_[rest, top][:, None], np.zeros(30, int), 1)[0] for top in ([4, 7, 7], [5, 5, 8]))
    assert one.quantiles == pytest.approx(other.quantiles)


def test_no_map_of_a_model_of_signed_scans_holds_most_of_their_sampling_noise():
    rng = np.random.default_rng(0)
    pattern = 30 * ndimage.gaussian_filter(rng.standard_normal((20, 20, 20)), 3).ravel()
    noise = rng.standard_normal((20, 8000))
    mask = nib.Nifti1Image(np.ones((20, 20, 20), "u1"), np.diag([4.0, 4, 4, 1]))
    model = BrainSimulator(mask=mask).fit(pattern + noise).cohort_model_.model
    maps, own = np.vstack([model.mean, model.axes]), noise.mean(0)
    explained = np.linalg.lstsq(maps.T, own, rcond=None)[0] @ maps
    assert explained @ own < 0.5 * own @ own
    assert np.linalg.norm(model.mean - pattern) < np.linalg.norm(own)


def test_a_full_evaluation_publishes_single_figures_and_no_real_map(tmp_path, monkeypatch):
    use_folds(monkeypatch, 3)  # More than two, so that a figure for each fold would show.
    cohort = load_cohort(make_dataset(tmp_path / "in", LABELS))
    simulator = BrainSimulator("mvn", 3, random_state=0, n_jobs=1).fit(cohort)
    found = audit(simulator, cohort, experiments=True).to_json()
    simulator.save(tmp_path / "model.npz")

    def longest_series(node):
        items = list(node.values()) if isinstance(node, dict) else node if isinstance(node, list | tuple) else []
        numbers = 0 if isinstance(node, dict) else sum(isinstance(item, int | float) for item in items)
        return max([numbers, *map(longest_series, items)])

    # A mean and its SD are the longest.
    assert longest_series(found) == 2
    assert b"real0" not in json.dumps(found).encode() + (tmp_path / "model.npz").read_bytes()
    before, maps = write_report(simulator, tmp_path / "page.html").read_bytes(), simulator.report_maps_
    t_maps = {pair: (synthetic, synthetic) for pair, (_, synthetic) in maps.t_maps.items()}
    simulator.report_maps_ = replace(maps, t_maps=t_maps, regional=None, exposed=[Exposure("x", "AD", 9)])
    assert write_report(simulator, tmp_path / "page.html").read_bytes() == before


def test_only_the_owner_learns_who_is_most_exposed(tmp_path, output):
    images, page = volumes(LABELS), tmp_path / "owner.html"
    images[4] *= np.random.default_rng(0).lognormal(0, 0.05, images[4].shape)
    synthesize(make_dataset(tmp_path / "in", LABELS, images), output, "--internal-report", page, base=AUDITED)
    table = page.read_text(encoding="utf-8").partition("The most exposed people")[2]
    assert re.findall(r"real\d+", table)[0] == "real005"
    assert not any(b"real005" in content or b"most exposed" in content for content in snapshot(output).values())


@pytest.mark.parametrize("level", ["none", "quick"])
def test_the_statement_gives_the_measured_risk_or_says_that_there_is_none(tmp_path, output, level):
    synthesize(make_dataset(tmp_path / "in", LABELS), output, "--evaluate", level, base=AUDITED)
    text = (output / "docs/privacy.md").read_text(encoding="utf-8")
    if level == "none":
        assert "was not measured" in text and "AUC of" not in text
    else:
        assert f"AUC of {json.loads((output / 'docs/evaluation.json').read_bytes())['membership_auc']:.2f}" in text
    assert "source's own terms" in text and "--epsilon" in text and not re.search(r"(?<!not )anonym", text)
    assert "docs/privacy.md" in (output / "README").read_text(encoding="utf-8")


def test_an_audit_of_version_1_passes_no_gate_and_is_never_good(output, tmp_path):
    simulator = BrainSimulator.load(OLD_MODEL)
    clear = dict.fromkeys(simulator.evaluation_.figures, Metric(*[0.5, 0.49, 0.51] * 2))
    simulator.evaluation_ = replace(simulator.evaluation_, figures=clear)
    assert replace(simulator.evaluation_, outdated=False).verdicts["privacy"].level == "good"
    simulator.save(tmp_path / "again.npz")
    assert BrainSimulator.load(tmp_path / "again.npz").evaluation_.verdicts["privacy"].level == "not measured"
    gated = ["--from-model", OLD_MODEL, "--max-membership-auc", "1"]
    assert "understates" in refusal("none", output, *gated, code=65, base=["-n", "1"])
