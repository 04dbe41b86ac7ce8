"""ICA and standardized voxels."""

import numpy as np
import pytest
from orders_support import cohort, fitted
from support import REPEATABLE_MODELS, sidecars_in, synthesize

from bids_brainsim.numerics.ica import ica_mixing


@pytest.mark.parametrize("model", REPEATABLE_MODELS)
@pytest.mark.parametrize("options", [{"decomposition": "ica"}, {"standardize": True}], ids=["ica", "standardize"])
def test_variance_is_right_at_any_scale(model, options):
    scans, labels, _ = cohort(30)
    n_components = 5 if model == "calibrated" else "all"
    small, large = (
        fitted(model, scans * np.float32(scale), labels, None, n_components, **options).sample(40).images / scale
        for scale in (1e-6, 1e6)
    )
    assert np.allclose(small, large, atol=1e-2)
    # A paper model keeps the total variance in the units that it decomposes.
    varying = scans.var(0).ravel() > 0
    real, synthetic = scans.var(0).ravel()[varying], small.var(0)[varying]
    ratio = np.average(synthetic / real, weights=None if "standardize" in options and model != "calibrated" else real)
    # The paper's kernel densities add their bandwidth's variance.
    assert 0.87 < ratio < (1.5 if model == "kde" else 1.13)


@pytest.mark.parametrize("model", ["mvn", "gaussian"])
def test_ica_keeps_the_span_and_variance_of_pca(model):
    scans, labels, _ = cohort(60)
    scans[labels == "AD"] *= 1.2
    pca, ica = (fitted(model, scans, labels, None, 6, decomposition=name) for name in ("pca", "ica"))
    principal, independent = (one.cohort_model_.model.eigenbrains for one in (pca, ica))
    assert not np.allclose(principal, independent, atol=1e-3)
    assert np.allclose(independent @ principal.T @ principal, independent, atol=1e-4)
    assert ica.sample(500).images.var(0).sum() == pytest.approx(pca.sample(500).images.var(0).sum(), rel=0.05)


def test_ica_finds_independent_sources():
    rng = np.random.default_rng(0)
    sources, mixing = rng.uniform(-1, 1, (500, 6)), rng.normal(size=(6, 6))
    found = ica_mixing((sources - sources.mean(0)) @ mixing)
    assert (np.abs(found @ mixing.T).max(0) / np.linalg.norm(mixing, axis=1)).min() > 0.98


@pytest.mark.parametrize("labelled", [True, False])
def test_no_independent_component_is_a_person(labelled):
    scans, labels, _ = cohort(40)
    model = fitted("mvn", scans, labels if labelled else None, None, "all", decomposition="ica").cohort_model_.model
    assert np.abs(np.corrcoef(model.eigenbrains, scans[:, scans[0] > 0] - model.mean)[:39, 39:]).max() < 0.9


def test_standardizing_gives_quiet_voxels_a_say():
    rng = np.random.default_rng(0)
    scans = rng.normal(size=(60, 6, 6, 6)) * 0.1 + rng.normal(size=(60, 1, 1, 1))
    scans[:, 0] = 100 * rng.normal(size=(60, 6, 6))
    plain, standard = (fitted("mvn", scans, None, None, 1, standardize=on).sample(300).images for on in (False, True))
    assert plain[:, 36:].var(0).mean() < 0.3
    assert standard[:, 36:].var(0).mean() == pytest.approx(scans[:, 1:].var(0).mean(), rel=0.2)


def test_both_are_recorded(dataset, output):
    synthesize(dataset, output, "--decomposition", "ica", "--standardize")
    assert sidecars_in(output)[0].items() >= {"Decomposition": "ica", "Standardized": True}.items()
