"""Scans on a finer grid than their resolution needs, which the default model fits on a coarser one."""

import nibabel as nib
import numpy as np
import pytest
from scipy import fft, ndimage

from bids_brainsim import BrainSimulator, Cohort, audit
from bids_brainsim.models.working_grid import Resampler
from bids_brainsim.numerics.geometry import Geometry

# Thick slices keep the scans small.
SHAPE, SPACING = (96, 88, 14), np.array([1.8, 2, 12])
X, Y, Z = np.meshgrid(*(np.linspace(-1, 1, n) for n in SHAPE), indexing="ij")
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)
SPOT = np.exp(-25 * ((X - 0.4) ** 2 + Y**2 + Z**2))
AFFINE = np.diag([*SPACING, 1])


def field(rng, blur=7):
    noise = ndimage.gaussian_filter(rng.standard_normal(SHAPE, np.float32), blur / SPACING)
    return noise / noise.std()


def scans_of(n, blur=7, head=None):
    """Every second person has lost a fifth of the uptake in the spot. The mean has sharp detail that all share."""
    rng, head = np.random.default_rng(0), np.exp(-2 * RADIUS**6) if head is None else head
    detail = 0.05 * head * (np.indices(SHAPE).sum(0) % 2)
    return np.float32([head * (1 + 0.05 * field(rng, blur) - 0.2 * (k % 2) * SPOT) + detail for k in range(n)])


def images_of(scans):
    return [nib.Nifti1Image(scan, AFFINE) for scan in scans]


def volumes_of(cohort):
    return np.stack([image.get_fdata(dtype="f4") for image in cohort.images])


@pytest.fixture(scope="module")
def fitted():
    scans = scans_of(16)
    cohort = Cohort(images_of(scans), np.arange(16) % 2)
    return scans, cohort, BrainSimulator(random_state=0).fit(cohort)


def test_cosines_that_the_grid_holds_come_back_exactly():
    wave = np.float32(np.cos(np.pi * 7 * (np.indices(SHAPE)[1] + 0.5) / SHAPE[1])).ravel()
    resampler = Resampler(Geometry(np.ones(SHAPE, bool), SPACING), 4.0, extended=False)
    expected = np.cos(np.pi * 7 * (np.arange(44) + 0.5) / 44)
    assert resampler.reduce(wave).reshape(43, 44, 14)[3, :, 5] == pytest.approx(expected, abs=1e-4)
    assert np.abs(resampler.enlarge(resampler.reduce(wave)) - wave).max() < 1e-4


def test_draws_keep_the_sharp_mean_the_variance_and_the_deficit(fitted):
    scans, _, simulator = fitted
    assert len(simulator.cohort_model_.model.mean) < 0.6 * simulator.cohort_model_.n_voxels
    drawn = volumes_of(simulator.sample(20))
    assert drawn.min() >= 0
    fine = [np.diff(one.mean(0), 2, axis=0).std() for one in (drawn, scans)]
    assert fine[0] == pytest.approx(fine[1], rel=0.01)
    assert drawn[:20].var(0, ddof=1).sum() == pytest.approx(scans[::2].var(0, ddof=1).sum(), rel=0.2)
    lost = (drawn[:20] - drawn[20:])[:, SPOT > 0.5].mean() / (scans[::2] - scans[1::2])[:, SPOT > 0.5].mean()
    assert lost == pytest.approx(1, abs=0.25)


def test_waves_that_the_grid_holds_only_in_part_keep_their_energy():
    scans = scans_of(16, blur=3.8)[::2]
    simulator = BrainSimulator(random_state=0).fit(images_of(scans))
    assert simulator.cohort_model_.working.spacing.min() > 3.5
    cycles = np.hypot(*np.ix_(*(np.arange(n) / (2 * n * mm) for n, mm in zip(SHAPE[:2], SPACING, strict=False))))
    real, drawn = (
        fft.dctn(one, axes=(1, 2)).var(0, ddof=1)[cycles > 1 / 7].sum()
        for one in (scans, volumes_of(simulator.sample(20)))
    )
    assert 2 / 3 < drawn / real < 3 / 2


def test_a_saved_model_draws_the_same(fitted, tmp_path):
    fitted[2].save(tmp_path / "model.npz")
    loaded = BrainSimulator.load(tmp_path / "model.npz", random_state=0)
    assert np.array_equal(volumes_of(loaded.sample(1))[0], volumes_of(fitted[2].sample(3))[0])


def test_threads_change_rounding_at_most(fitted):
    one, three = (BrainSimulator(random_state=0, n_jobs=n).fit(fitted[1]).sample(2) for n in (1, 3))
    assert np.abs(volumes_of(one) - volumes_of(three)).max() < 1e-3


def test_the_audit_finds_the_variance_and_the_members(fitted, few_trees):
    figures = audit(fitted[2], fitted[1]).figures
    assert figures["variance_ratio"].value == pytest.approx(1, abs=0.25)
    assert figures["membership_mean_auc"].value > 0.9


def test_one_sharp_class_keeps_the_scans_on_their_own_grid():
    images = images_of([*scans_of(12), *scans_of(3, blur=1.5)])
    assert BrainSimulator().fit(images, [0] * 12 + [1] * 3).cohort_model_.enlargement is None


def test_a_tight_mask_keeps_its_edge_and_the_normalization():
    brain = RADIUS < 0.95
    scans = scans_of(8, blur=12, head=1.0 * brain)
    scans /= np.sort(scans.reshape(8, -1))[:, int(0.97 * brain.size) :].mean(1)[:, None, None, None]
    simulator = BrainSimulator(random_state=0).fit(images_of(scans))
    assert simulator.cohort_model_.enlargement.extended
    drawn, rim = volumes_of(simulator.sample(30)), brain & ~ndimage.binary_erosion(brain)
    assert not drawn[:, ~brain].any()
    assert drawn[:, rim].var(0, ddof=1).mean() == pytest.approx(scans[:, rim].var(0, ddof=1).mean(), rel=0.3)
    assert np.sort(drawn.reshape(30, -1))[:, int(0.97 * brain.size) :].mean(1) == pytest.approx(1, abs=1e-4)


def test_two_tracers_on_working_grids_stay_linked_place_by_place():
    first = scans_of(12)
    images = images_of(first) + [image.slicer[2:, :-4] for image in images_of(np.sqrt(first))]
    cohort = Cohort(images, np.full(24, "all"), np.tile(np.arange(12), 2), tracers=np.repeat(["A", "B"], 12))
    simulator = BrainSimulator(random_state=0).fit(cohort)
    assert all(tracer.saved.cohort_model.enlargement for tracer in simulator.tracers_)
    drawn = [image.get_fdata(dtype="f4") for image in simulator.sample(15).images]
    one, other = np.array(drawn[::2])[:, 2:, :-4], np.array(drawn[1::2])
    inside = ((RADIUS < 0.7) & (SPOT < 0.05))[2:, :-4]
    assert np.corrcoef(*((own - own.mean(0))[:, inside].ravel() for own in (one, other)))[0, 1] > 0.8
