"""The paper's method, held to independent answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from bids_brainsim import BrainSimulator
from bids_brainsim.models.paper.densities import IndependentNormal, KernelDensity, botev_bandwidth
from bids_brainsim.numerics import svm
from bids_brainsim.numerics.folds import assign_folds
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.pca import Components


def low_rank(n_scans, n_voxels=5000, rank=5, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    signal = (rng.standard_normal((n_scans, rank)) * np.linspace(2, 1, rank)) @ rng.standard_normal((rank, n_voxels))
    return (100 + signal + noise * rng.standard_normal((n_scans, n_voxels))).astype("f4")


@pytest.mark.parametrize("most", [4, 29])
def test_gram_pca_matches_scikit_learn(most):
    data = low_rank(30)
    scans = ScanMatrix(data, threads=2)
    components = Components.of(scans.gram, most)
    reference = PCA(most, svd_solver="full").fit(data.astype("f8"))
    np.testing.assert_allclose(components.values / 29, reference.explained_variance_, rtol=1e-3)
    overlap = np.abs(scans.combine(components.weights) @ reference.components_.T)
    np.testing.assert_allclose(overlap[:4, :4], np.eye(4), atol=1e-3)


def test_a_subset_shares_the_gram_matrix_exactly():
    data, rows = low_rank(20), np.array([3, 1, 7, 8, 15])
    scans = ScanMatrix(data)
    assert scans.gram.shape == (20, 20)
    centred = data[rows] - data[rows].mean(0, dtype="f8")
    np.testing.assert_allclose(scans.subset(rows).gram, centred @ centred.T, rtol=1e-4, atol=0.1)


def test_mvn_draws_have_the_ledoit_wolf_covariance_of_the_scores():
    data, labels = low_rank(40, 300, noise=3), np.repeat(["a", "b"], 20)
    pca = PCA(4).fit(data.astype("f8"))
    drawn = BrainSimulator("mvn", 4, random_state=0).fit(data, labels).sample({"a": 8000, "b": 0}).images
    expected = LedoitWolf().fit(pca.transform(data[:20].astype("f8")))
    scores, scale = pca.transform(drawn.astype("f8")), expected.covariance_.max()
    np.testing.assert_allclose(np.cov(scores.T), expected.covariance_, atol=0.05 * scale)
    np.testing.assert_allclose(scores.mean(0), expected.location_, atol=0.05 * scale**0.5)


@pytest.mark.parametrize("sd", [1e-6, 1e-3, 1, 1e3, 1e6])
def test_bandwidth_is_the_normal_optimum_in_any_units(sd):
    values = np.random.default_rng(0).normal(5 * sd, sd, 20_000)
    assert botev_bandwidth(values) == pytest.approx(1.06 * sd * 20_000**-0.2, rel=0.07)


def test_bandwidth_narrows_for_two_peaks():
    rng = np.random.default_rng(0)
    values = rng.standard_normal(20_000) + rng.choice([-10, 10], 20_000)
    assert botev_bandwidth(values) == pytest.approx(1.06 * 10_000**-0.2, rel=0.15)


@given(st.lists(st.integers(-50, 50), min_size=3, max_size=8))
def test_bandwidth_exists_for_tiny_samples(values):
    bandwidth = botev_bandwidth(np.array(values, float))
    assert 0 < bandwidth <= np.ptp(values) or bandwidth == np.ptp(values) == 0


def test_kde_draws_follow_scipys_kernel_density():
    rng = np.random.default_rng(0)
    values = rng.gamma(2, size=300)
    drawn = KernelDensity.fit(values[:, None]).transform(rng.standard_normal((20_000, 1)))[:, 0]
    reference = stats.gaussian_kde(values, botev_bandwidth(values) / values.std(ddof=1)).resample(20_000, seed=1)[0]
    assert stats.ks_2samp(drawn, reference).statistic < 0.015


def test_gaussian_ignores_correlation():
    rng = np.random.default_rng(0)
    scores = rng.multivariate_normal([1, -1], [[4, 1.8], [1.8, 1]], 2000)
    drawn = IndependentNormal.fit(scores).transform(rng.standard_normal((20_000, 2)))
    np.testing.assert_allclose(np.cov(drawn.T), np.diag(scores.var(0)), atol=0.1)


def test_one_class_gets_the_true_rank_from_held_out_likelihood():
    assert BrainSimulator("mvn").fit(low_rank(60, 400, rank=5)).n_components_ == 5


def test_the_papers_rule_stops_before_classes_drift_apart():
    """Classes that do not differ: at a high L, mvn turns their sampling noise into a difference."""
    data = np.random.default_rng(0).standard_normal((120, 2000))
    choice = BrainSimulator("mvn").fit(data, np.arange(120) % 2).cohort_model_.choice
    accuracy = dict(zip(choice.candidates, choice.values, strict=True))
    low, high = choice.band
    assert accuracy[119] > high
    assert choice.n_components == max(n for n, value in accuracy.items() if low <= value <= high)


def test_svm_on_the_gram_matrix_matches_one_on_voxels():
    data, labels = low_rank(80, 200, noise=3).astype("f8"), np.arange(80) % 2
    train, test = np.arange(50), np.arange(50, 80)
    centred = data - data[train].mean(0)
    centred /= np.sqrt((centred[train] ** 2).sum(1).mean())
    expected = SVC(kernel="linear", C=10, class_weight="balanced").fit(centred[train], labels[train])
    predicted = svm.predict(ScanMatrix(data.astype("f4")).gram, labels, train, test)
    np.testing.assert_array_equal(predicted, expected.predict(centred[test]))


@given(st.integers(2, 10), st.integers(0, 1000))
def test_folds_never_split_a_person_and_spread_each_class(n_folds, seed):
    rng = np.random.default_rng(seed)
    people = np.repeat(np.arange(30), rng.integers(1, 4, 30))
    labels = people % 3
    fold = assign_folds(labels, people, n_folds, rng)
    assert all(len(set(fold[people == person])) == 1 for person in range(30))
    for label in range(3):
        per_fold = [len(set(people[(labels == label) & (fold == number)])) for number in range(n_folds)]
        assert np.ptp(per_fold) <= 1
