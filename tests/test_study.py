"""A study by region reaches the same conclusions on the default model's subjects as on the population."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage, stats
from support import AFFINE, make_dataset

from bids_brainsim import BrainSimulator, load_cohort

SHAPE = (26, 30, 24)
X, Y, Z = np.indices(SHAPE) - (np.array(SHAPE)[:, None, None, None] - 1) / 2
# Narrower at the front and at the top, so that only left and right mirror each other.
RADIUS = np.sqrt((X / (11 - 0.2 * Y - 0.2 * Z)) ** 2 + (Y / 13) ** 2 + (Z / 10) ** 2)
HEAD = ndimage.gaussian_filter((RADIUS < 1) * (1 + 0.5 * (RADIUS > 0.7)), 0.8)
BRAIN, CEREBELLUM = RADIUS < 0.95, (RADIUS < 0.9) & (Z < -6)


def ball(x, y, z, radius):
    return ndimage.gaussian_filter(1.0 * (np.sqrt((X - x) ** 2 + (Y - y) ** 2 + (Z - z) ** 2) < radius), 0.7)


LEFT, RIGHT = ball(-6, -4, 1, 3.5), ball(6, -4, 1, 3.5)


def noise(rng, n, sigma):
    smooth = ndimage.gaussian_filter(rng.standard_normal((n, *SHAPE), "f4"), (0, *[sigma] * 3), mode="wrap")
    return smooth / smooth.std()


def healthy(rng, n):
    return HEAD * (1 + 0.05 * noise(rng, n, 2.5) + 0.04 * noise(rng, n, 0.8))


def synthetic(*classes, n=150, spacing=6.0, folder=None, **reading):
    """The (subjects, x, y, z) volumes drawn for each class. With a `folder`, they are read from a dataset there."""
    volumes, simulator = np.concatenate(classes).astype("f4"), BrainSimulator(random_state=0)
    labels = np.repeat(["A", "B"][: len(classes)], [len(one) for one in classes])
    if folder:
        simulator.fit(load_cohort(make_dataset(folder / "in", labels.tolist(), volumes), **reading))
    else:
        simulator.fit([nib.Nifti1Image(volume, np.diag([spacing] * 3 + [1])) for volume in volumes], labels)
    drawn = simulator.sample(n)
    return np.stack([image.get_fdata(dtype="f4") for image in drawn.images]).reshape(len(classes), n, *SHAPE)


def uptake(volumes, region):
    return volumes[:, region > 0.8].mean(1)


def share_kept(seed, n_each, spacing=6.0):
    """Of a bilateral deficit with a Cohen's d of 1.3."""
    rng, region = np.random.default_rng(seed), LEFT + RIGHT
    usual = uptake(healthy(rng, 60), region)
    real = healthy(rng, n_each), healthy(rng, n_each) * (1 - 1.3 * usual.std() / usual.mean() * region)
    drawn = synthetic(*real, spacing=spacing)
    return np.divide(*(uptake(one, region).mean() - uptake(other, region).mean() for one, other in (drawn, real)))


@pytest.mark.parametrize(("n_each", "least"), [(10, 0.6), (20, 0.75)])
def test_a_small_study_keeps_its_finding(n_each, least):
    assert least < np.median([share_kept(seed, n_each) for seed in range(9)]) < 1.3


def test_a_rodents_brain_gives_what_a_humans_does():
    assert share_kept(0, 20, spacing=0.5) == pytest.approx(share_kept(0, 20), abs=0.1)


def test_one_sided_disease_stays_one_sided_and_in_patients():
    def asymmetry(volumes):
        return uptake(volumes, LEFT) / uptake(volumes, RIGHT) - 1

    rng = np.random.default_rng(0)
    real = healthy(rng, 30), healthy(rng, 30) * (1 - 0.3 * np.stack([LEFT, RIGHT] * 15))
    controls, patients = map(asymmetry, synthetic(*real))
    assert controls.std() == pytest.approx(asymmetry(real[0]).std(), rel=0.35)
    assert (np.abs(patients) > 2 * asymmetry(real[0]).std()).mean() > 0.85


def test_positive_and_negative_patients_leave_their_gap_and_the_reference_is_one(tmp_path):
    rng, cortex = np.random.default_rng(0), ndimage.gaussian_filter(1.0 * ((RADIUS > 0.6) & (Z > -2)), 1) * BRAIN
    positive, reference = np.arange(30) % 2, nib.Nifti1Image(CEREBELLUM.astype("u1"), AFFINE)
    real = healthy(rng, 30), healthy(rng, 30) * (1 + 0.7 * positive[:, None, None, None] * cortex)
    controls, patients = synthetic(*real, folder=tmp_path, normalization="reference", reference_mask=reference)
    ratios = uptake(real[1], cortex) / uptake(real[1], CEREBELLUM)
    low, high = np.interp([0.2, 0.8], [0, 1], [ratios[positive == 0].mean(), ratios[positive == 1].mean()])
    assert ((low < uptake(patients, cortex)) & (uptake(patients, cortex) < high)).mean() < 0.08
    assert (uptake(controls, cortex) > low).mean() < 0.04
    np.testing.assert_allclose(uptake(patients, CEREBELLUM), 1, atol=1e-4)


def test_the_global_mean_is_one_after_normalizing_by_it(tmp_path):
    for volume in synthetic(healthy(np.random.default_rng(0), 12), n=5, folder=tmp_path, normalization="mean")[0]:
        assert volume[volume > volume.mean() / 8].mean() == pytest.approx(1, abs=1e-3)


def test_a_noisier_class_keeps_its_noise_to_itself():
    def roughness(volumes):
        return np.diff(volumes - volumes.mean(0), axis=1)[:, BRAIN[1:]].std()

    rng = np.random.default_rng(0)
    real = healthy(rng, 20), healthy(rng, 20) + 0.1 * HEAD * noise(rng, 20, 0.5)
    for drawn, own in zip(synthetic(*real, n=40), real, strict=True):
        assert roughness(drawn) == pytest.approx(roughness(own), rel=0.15)


def test_a_depleted_nucleus_stays_above_the_background():
    rng, nuclei = np.random.default_rng(0), ball(-4, 1, 0, 1.8) + ball(4, 1, 0, 1.8)
    binding = rng.normal(5, 0.7, 25), 0.3 + rng.exponential(1, 25)
    patients = synthetic(*(healthy(rng, 25) * (1 + one[:, None, None, None] * nuclei) for one in binding), n=300)[1]
    background = (RADIUS < 0.6) & (ndimage.maximum_filter(nuclei, 3) < 0.02)
    assert (uptake(patients, nuclei / nuclei.max()) < uptake(patients, background)).mean() < 0.01


def test_one_persons_hot_spot_moves_no_mean_or_sd_far():
    rng, spot = np.random.default_rng(0), ball(5, 6, 0, 2)
    controls, patients = healthy(rng, 15), healthy(rng, 15)
    usual = uptake(patients, spot)
    patients[0] *= 1 + 2 * spot
    drawn = uptake(synthetic(controls, patients)[1], spot)
    # As it is, the spot would move its class's mean by 2.5 SDs, and multiply the SD by 10.
    assert abs(drawn.mean() - usual.mean()) < usual.std()
    assert drawn.std() < 2 * usual.std()


@pytest.mark.parametrize("fault", ["speck", "ringing"])
def test_small_negative_values_have_small_effects(fault):
    rng = np.random.default_rng(0)
    clean = healthy(rng, 20)
    flawed = clean + (fault == "ringing") * 0.002 * noise(rng, 20, 0.5)
    flawed[3, 13, 15, 1] = -1e-6
    wanted, drawn = (synthetic(scans, n=60)[0] for scans in (clean, flawed))
    assert drawn.min() > 2 * flawed.min() - 1e-6
    assert drawn.std(0)[BRAIN].mean() == pytest.approx(wanted.std(0)[BRAIN].mean(), rel=0.1)
    assert stats.skew(drawn[:, BRAIN], axis=0).mean() == pytest.approx(stats.skew(wanted[:, BRAIN]).mean(), abs=0.1)


def test_a_probability_just_over_one_gives_probabilities():
    scans = 1 / (1 + np.exp(-4 * (2 * HEAD - 2 + noise(np.random.default_rng(0), 20, 1.5))))
    scans[0, 13, 15, 3] = 1.002
    assert synthetic(scans, n=30).max() <= 1.002


def test_draws_have_no_detail_finer_than_the_scanners():
    def finest(volumes):
        return np.diff(volumes - volumes.mean(0), 4, axis=2).std()

    scans = ndimage.gaussian_filter(healthy(np.random.default_rng(0), 20), (0, 1.5, 1.5, 1.5))
    assert finest(synthetic(scans, n=20, spacing=2.0)[0]) == pytest.approx(finest(scans), rel=0.3)
