"""Normalization is one factor per image, and units are never mixed."""

import numpy as np
import pytest
from inputs_support import SCANS, assert_clean
from support import SHAPE, images_in, make_dataset, refusal, save, scan_path, sidecars_in, synthesize

from bids_brainsim.io.nifti.intensity import normalized
from bids_brainsim.numerics.statistics import peak_mean


@pytest.mark.parametrize("method", ["max", "mean"])
def test_a_scans_scale_and_units_do_not_matter(method, dataset, output):
    save(scan_path(dataset, 0), SCANS[0] / 1000, sidecar={"Units": "kBq/mL"})
    synthesize(dataset, output, "--normalization", method)
    assert_clean(output, method)
    assert sidecars_in(output)[0]["IntensityNormalization"] == method


@pytest.mark.parametrize(("method", "factor"), [("max", 98), ("mean", 53), ("reference", 2)])
def test_the_factors(method, factor):
    values = np.arange(100, dtype="f4")
    np.testing.assert_allclose(normalized(values, method, values < 4, "scan"), values / factor)


@pytest.mark.parametrize("size", [1, 7, 1000, 30_000])
def test_the_peak_is_that_of_a_full_sort_however_the_bright_voxels_lie(size):
    noise, count = np.random.default_rng(size).standard_normal(size, "f4"), size - int(0.97 * size)
    stripes = [noise + 9 * (np.arange(size) % period == 0) for period in range(2, 70)]
    for values in (noise, np.sort(noise), noise.round(), np.ones(size), *stripes):
        assert peak_mean(values, size) == pytest.approx(np.sort(values)[-count:].mean(dtype="f8"))


def test_a_reference_region_averages_one(dataset, tmp_path, output):
    region = np.zeros(SHAPE, bool)
    region[4:8, 5:9, :4] = True
    mask = save(tmp_path / "pons.nii", region.astype("u1"))
    synthesize(dataset, output, "--normalization", "reference", "--reference-mask", mask)
    np.testing.assert_allclose(images_in(output)[:, region & (SCANS[0] != 0)].mean(1), 1, rtol=1e-3)
    assert sidecars_in(output)[0]["Units"] == "SUVR"


def test_an_empty_reference_region_is_refused(dataset, tmp_path, output):
    mask = save(tmp_path / "air.nii", (SCANS[0] == 0).astype("u1"))
    options = ["--normalization", "reference", "--reference-mask", mask]
    assert "cannot be normalized" in refusal(dataset, output, *options, code=65)


@pytest.mark.parametrize(("units", "normalization"), [("SUVR", "auto"), ("kBq/mL", "none")])
def test_mixed_units_need_normalization(units, normalization, dataset, output):
    save(scan_path(dataset, 5), SCANS[5], sidecar={"Units": units})
    assert "sub-real006" in refusal(dataset, output, "--normalization", normalization, code=65)


def test_spellings_of_one_unit_are_not_a_mixture(dataset, output):
    for number, units in enumerate(["Bq/mL", "BQML", "Bq/cc", "unknown", None]):
        save(scan_path(dataset, number), SCANS[number], sidecar={"Units": units})
    synthesize(dataset, output, "--normalization", "none")
    assert sidecars_in(output)[0]["Units"] == "Bq/mL"


def test_signed_maps_keep_their_sign(tmp_path, output):
    root = make_dataset(tmp_path / "in", images=-SCANS, name="space-MNI_statmap", datatype="func", sidecar=None)
    assert "--normalization none" in refusal(root, output, "--normalization", "max", code=65)
    synthesize(root, output)
    assert images_in(output).mean() < 0


@pytest.mark.parametrize(
    ("sidecar", "options", "warned"),
    [
        ({"TracerName": "[18F]Florbetapir", "Units": "Bq/mL"}, [], True),
        ({"TracerName": "flortaucipir"}, [], True),
        ({"TracerName": "PiB", "Units": "SUVR"}, [], False),
        ({"TracerName": "PiB", "Units": "Bq/mL"}, ["--normalization", "max"], False),
        ({"TracerName": "FDG", "Units": "Bq/mL"}, [], False),
    ],
)
def test_amyloid_and_tau_scans_are_not_scaled_to_their_peak_in_silence(sidecar, options, warned, tmp_path, output):
    root = make_dataset(tmp_path / "in", name="space-MNI152Lin_pet", sidecar=sidecar)
    assert ("--reference-mask" in synthesize(root, output, *options).err) == warned
