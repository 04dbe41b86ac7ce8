"""The default model, on phantoms and on fields whose truth is known."""

import nibabel as nib
import numpy as np
import pytest
from scipy import fft, ndimage, stats
from support import synthesize

from bids_brainsim import BrainSimulator, Cohort, evaluate
from bids_brainsim.demo.cohort import draw_cohort
from bids_brainsim.evaluation.verdicts import TWO_SIDED
from bids_brainsim.numerics.copula import fit_copulas
from bids_brainsim.numerics.dct import DCT, Blur
from bids_brainsim.numerics.denoising import Bands, Denoiser
from bids_brainsim.numerics.geometry import Geometry

SHAPE = (22, 26, 20)
BOX = Geometry(np.ones(SHAPE, bool), np.full(3, 4.0))


def fields(n, seed=0, sigma=1.2):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((n, *SHAPE)), (0, *[sigma] * 3))
    return (noise / noise.std()).astype("f4")


def blob(centre=(6, 12, 10), width=3):
    return np.exp(-sum((axis - at) ** 2 for axis, at in zip(np.indices(SHAPE), centre, strict=True)) / (2 * width**2))


def fitted(volumes, labels=None, spacing=4.0, **options):
    mask = nib.Nifti1Image(np.ones(volumes.shape[1:], "u1"), np.diag([spacing] * 3 + [1]))
    return BrainSimulator(mask=mask, random_state=0, **options).fit(volumes.reshape(len(volumes), -1), labels)


@pytest.fixture(scope="module", params=["fdg", "dat"])
def phantoms(request):
    """Training and held-out phantoms, normalized to their top 3%."""
    drawn = draw_cohort(request.param, 80 if request.param == "fdg" else 120, 8.0, 0)
    flat = drawn.volumes.reshape(240, -1)
    peaks = np.sort(flat, axis=1)[:, int(0.97 * flat.shape[1]) :].mean(1)
    images = [nib.Nifti1Image(volume / peak, drawn.affine) for volume, peak in zip(drawn.volumes, peaks, strict=True)]
    halves = np.random.default_rng(0).permutation(240).reshape(2, -1)
    return [Cohort([images[row] for row in rows], np.array(drawn.labels)[rows]) for rows in halves]


def test_it_is_truer_and_safer_than_the_papers_model(phantoms):
    training = phantoms[0]
    own, paper = (
        evaluate(BrainSimulator(*config, random_state=0).fit(training.images, training.labels).sample(100), *phantoms)
        for config in (["calibrated"], ["mvn", 40])
    )
    assert 0.85 < own.variance_ratio / own.figures["variance_ratio"].real < 1.15
    alone = [max(one.figures[name].value for name in TWO_SIDED) for one in (own, paper)]
    assert alone[0] < 0.7 < 0.85 < alone[1]
    assert own.detection_auc < 0.8 < 0.9 < paper.detection_auc
    accuracy = own.figures["accuracy_trained_on_synthetic"]
    assert accuracy.value > accuracy.real - 0.08


def test_draws_keep_the_normalization_and_stay_non_negative(phantoms):
    for image in BrainSimulator(random_state=0).fit(phantoms[0].images).sample(3).images:
        values = np.sort(image.get_fdata().ravel())
        assert values[0] >= 0
        assert values[int(0.97 * len(values)) :].mean() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("n_each", "most"), [(12, 0.5), (50, 0.2)])
def test_meaningless_labels_give_little_class_difference(n_each, most):
    models = [fitted(fields(2 * n_each, seed), np.arange(2 * n_each) % 2).cohort_model_.model for seed in range(8)]
    sizes = [np.sqrt(np.mean((model.weights @ model.offsets) ** 2)) for model in models]
    # Unshrunk, each class would be offset by one over the root of the cohort's size everywhere.
    assert np.mean(sizes) < most / np.sqrt(2 * n_each)
    assert sum(model.weights.shape[1] > 2 for model in models) <= 1


def test_a_real_difference_is_kept_and_none_is_invented_beside_it():
    labels, volumes = np.arange(90) % 3, fields(90)
    volumes[labels == 0] += 2.5 * blob()
    model = fitted(volumes, labels).cohort_model_.model
    offsets = model.weights @ model.offsets
    truth, observed = 2.5 * blob().ravel(), (volumes[labels == 0].mean(0) - volumes[labels == 1].mean(0)).ravel()
    assert np.linalg.norm(offsets[0] - offsets[1] - truth) < 0.7 * np.linalg.norm(observed - truth)
    assert np.linalg.norm(offsets[1] - offsets[2]) < 0.15 * np.linalg.norm(truth)


def test_variance_smoothness_and_skew_follow_the_data():
    sd = np.linspace(1, 3, SHAPE[0])[:, None, None]
    volumes = (np.expm1(0.4 * fields(150)) * sd).astype("f4")
    drawn = fitted(volumes).sample(150).images.reshape(-1, *SHAPE)
    np.testing.assert_allclose(drawn.std(0).mean((1, 2)), volumes.std(0).mean((1, 2)), rtol=0.15)
    assert np.diff(drawn, axis=2).std() == pytest.approx(np.diff(volumes, axis=2).std(), rel=0.05)
    assert 0.6 < stats.skew(drawn, 0).mean() / stats.skew(volumes, 0).mean() < 1.2


@pytest.mark.parametrize("spacing", [2.0, 4.0])
def test_misregistration_is_measured_in_millimetres(spacing):
    anatomy = fields(1, 9, 2)[0]
    shifts = fields(3 * 60, 1, 2.5).reshape(60, 3, *SHAPE) * 0.4
    volumes = np.stack([ndimage.map_coordinates(anatomy, np.indices(SHAPE) + one, mode="nearest") for one in shifts])
    texture = fitted(volumes + 0.1 * fields(60, 2), spacing=spacing).cohort_model_.model.texture
    assert texture.length / texture.scale == pytest.approx(2.5 * np.sqrt(2) * spacing, rel=0.35)
    assert np.square(texture.slopes).sum(0).mean() > 0.3
    still = fitted(anatomy + 0.2 * fields(60, 2), spacing=spacing).cohort_model_.model.texture
    assert np.square(still.slopes).sum(0).mean() < 0.1


def test_fewer_people_give_fewer_eigenbrains():
    patterns = fields(12, 5, 3)
    volumes = fields(300) + np.tensordot(np.random.default_rng(0).standard_normal((300, 12)), patterns, 1).astype("f4")
    few, many = (fitted(volumes[:n]).n_components_ for n in (12, 300))
    assert few <= 2
    assert 6 <= many <= 14


def test_one_persons_lesion_is_not_passed_on():
    volumes, lesion = fields(30), blob(width=1.2).ravel()
    volumes[0] += 12 * lesion.reshape(SHAPE)
    strongest = {
        model: (fitted(volumes, model=model, n_components=n).sample(200).images @ lesion).std()
        for model, n in (("calibrated", "auto"), ("mvn", "all"))
    }
    assert strongest["calibrated"] < 0.75 * strongest["mvn"]


def test_probability_maps_keep_their_mean():
    volumes = (1 / (1 + np.exp(-4 * (fields(1, 9, 2) + 0.4 * fields(60))))).astype("f4")
    drawn = fitted(volumes).sample(200).images
    assert drawn.min() >= 0
    assert drawn.max() <= 1
    assert np.abs(drawn.mean(0) - volumes.mean(0).ravel()).mean() < 0.02
    assert drawn.var(0).sum() / volumes.var(0).sum() == pytest.approx(1, abs=0.15)


def test_only_a_paper_model_draws_a_warning(dataset, tmp_path):
    assert "reveal who was in the cohort" in synthesize(dataset, tmp_path / "a", "--model", "kde").err
    assert "reveal" not in synthesize(dataset, tmp_path / "b", base=["--evaluate", "none"]).err


def test_cosines_match_scipy():
    volume = fields(1)[0]
    np.testing.assert_allclose(DCT(BOX).of_volume(volume), fft.dctn(volume, norm="ortho"), atol=1e-4)
    np.testing.assert_allclose(Blur(BOX, 8).of_volume(volume), ndimage.gaussian_filter(volume, 2), atol=2e-3)


@pytest.mark.parametrize("spacing", [1.0, 4.0])
def test_denoising_removes_noise_and_keeps_signal(spacing):
    noise, signal = fields(11).reshape(11, -1), 5 * blob().ravel().astype("f4")
    denoise = Denoiser(Bands(Geometry(BOX.mask, np.full(3, spacing))), noise[1:], np.ones_like(signal), 1)
    assert np.linalg.norm(denoise(noise[0], 1, 1.5).values) < 0.3 * np.linalg.norm(noise[0])
    assert np.linalg.norm(denoise(signal + noise[0], 1, 1.5).values - signal) < 0.5 * np.linalg.norm(noise[0])
    np.testing.assert_allclose(denoise(signal, 0, 1).values, signal, atol=1e-3)


def test_copulas_keep_each_classs_covariance_and_shape():
    rng = np.random.default_rng(0)
    plain = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 500)
    skewed = np.column_stack([3 * rng.gamma(2, size=500), rng.standard_normal(500)])
    copulas = fit_copulas(np.vstack([plain, skewed]), np.repeat([0, 1], 500), 2)
    for real, copula in zip((plain, skewed), copulas, strict=True):
        drawn = copula.transform(rng.standard_normal((20_000, 2)))
        np.testing.assert_allclose(drawn.std(0), real.std(0), rtol=0.1)
        assert np.corrcoef(drawn.T)[0, 1] == pytest.approx(np.corrcoef(real.T)[0, 1], abs=0.07)
        assert stats.skew(drawn[:, 0]) == pytest.approx(stats.skew(real[:, 0]), abs=0.4)


def test_scans_that_are_identical_within_classes_give_no_nan():
    labels = np.arange(12) % 2
    simulator = fitted(fields(2)[labels], labels)
    simulator.tracers_ = (simulator.tracers_[0]._replace(guard=None),)
    assert np.isfinite(simulator.sample(2).images).all()


def test_a_single_slice_can_be_modelled():
    volumes = fields(40)[..., :1].copy()
    drawn = fitted(volumes).sample(100).images
    assert drawn.var(0).sum() / volumes.var(0).sum() == pytest.approx(1, abs=0.2)
