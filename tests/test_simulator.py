"""What every model promises, through the Python interface."""

import pickle

import nibabel as nib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import AFFINE, LABELS, REPEATABLE_MODELS, images_in, participants, scan_path, synthesize, volumes

from bids_brainsim import BrainSimError, BrainSimulator, load_cohort

every_model = pytest.mark.parametrize("model", REPEATABLE_MODELS)


def array(labels=LABELS):
    data = volumes(labels).reshape(len(labels), -1)
    return data / data.mean(1, keepdims=True)


def images(data):
    return [nib.Nifti1Image(row.reshape(12, 14, 10), AFFINE) for row in data]


def stacked(cohort):
    return np.stack([image.get_fdata(dtype="f4") for image in cohort.images])


def fitted(model, data, labels=LABELS, n_components=4):
    return BrainSimulator(model, n_components, random_state=0).fit(data, labels)


@every_model
def test_python_gives_the_command_lines_images(model, dataset, output):
    synthesize(dataset, output, "--model", model, "-L", "auto", "-n", "7")
    cohort = load_cohort(dataset)
    synthetic = fitted(model, cohort.images, cohort.labels, "auto").sample(7)
    np.testing.assert_array_equal(stacked(synthetic), images_in(output))
    assert synthetic.labels.tolist() == [row["group"] for row in participants(output)]
    np.testing.assert_array_equal(synthetic.images[0].affine, AFFINE)


@every_model
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_results_scale_with_the_units(model, scale):
    plain, scaled = (stacked(fitted(model, images(array() * one), n_components="auto").sample()) for one in (1, scale))
    np.testing.assert_allclose(scaled / scale, plain, atol=1e-3 * plain.max())


@every_model
def test_signed_maps_stay_signed_and_others_stay_non_negative(model):
    rng = np.random.default_rng(0)
    signed = rng.standard_normal((12, 1680))
    assert 0.4 < (stacked(fitted(model, images(signed)).sample()) < 0).mean() < 0.6
    assert stacked(fitted(model, images(np.exp(2 * signed))).sample()).min() >= 0


@every_model
def test_a_draw_does_not_depend_on_how_many_are_asked_for(model):
    simulator = fitted(model, array())
    many = simulator.sample(70).images
    np.testing.assert_array_equal(simulator.sample({"AD": 1, "NOR": 33}).images, many[[0, *range(70, 103)]])
    assert not np.array_equal(simulator.sample(70, random_state=1).images, many)


@every_model
def test_labels_keep_their_type_and_are_never_merged(model):
    labels = [0, 0.5, 1] * 4
    assert fitted(model, array(labels), labels).sample(2).labels.tolist() == [0, 0, 0.5, 0.5, 1, 1]


@every_model
def test_nan_and_constant_voxels_are_harmless(model):
    data = array() * np.linspace(0.9, 1.1, len(LABELS), dtype="f4")[:, None]
    data[:, 0], data[:, 1] = np.nan, 7
    drawn = fitted(model, data, None).sample(5).images
    assert drawn.shape == (5, data.shape[1])
    assert np.isfinite(drawn).all()
    assert not drawn[:, 0].any()
    np.testing.assert_allclose(drawn[:, 1], 7, rtol=1e-5)
    assert np.isnan(data[:, 0]).all()


@every_model
def test_class_differences_carry_over(model):
    labels = np.array(["AD", "NOR"] * 30)
    data = array(labels.tolist())
    synthetic = fitted(model, images(data), labels, "auto").sample(200)
    drawn = stacked(synthetic).reshape(400, -1)
    real = data[labels == "NOR"].mean(0) - data[labels == "AD"].mean(0)
    assert np.corrcoef(drawn[200:].mean(0) - drawn[:200].mean(0), real)[0, 1] > 0.8


def test_paths_and_images_give_the_same(dataset):
    paths = [scan_path(dataset, number) for number in range(12)]
    from_paths, from_images = (fitted("mvn", given).sample() for given in (paths, [nib.load(one) for one in paths]))
    np.testing.assert_array_equal(stacked(from_paths), stacked(from_images))


def test_images_can_be_saved_and_sliced(dataset, tmp_path):
    image = load_cohort(dataset, classes="AD").images[0]
    image.to_filename(tmp_path / "one.nii.gz")
    np.testing.assert_array_equal(nib.load(tmp_path / "one.nii.gz").get_fdata(), image.get_fdata())
    np.testing.assert_array_equal(image.slicer[2:5].get_fdata(), image.get_fdata()[2:5])


def test_it_is_a_scikit_learn_estimator():
    simulator = BrainSimulator(model="kde", n_components=3, random_state=5)
    assert clone(simulator).get_params() == simulator.get_params()
    with pytest.raises(NotFittedError):
        simulator.sample()
    simulator.fit(array(), LABELS)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(simulator)).sample().images, simulator.sample().images)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"model": "gan"}, {}, "no model 'gan'"),
        ({"n_components": 12}, {}, "at most 11"),
        ({"n_components": 0}, {}, "whole number above 0"),
        ({}, {"y": ["a"] * 11 + ["b"]}, "Fewer than 3 people are in class b"),
        ({}, {"y": LABELS, "groups": [0, 1, 2, 3] * 3}, "Fewer than 3 people"),
        ({}, {"y": LABELS[:5]}, "12 scans"),
        ({}, {"y": [None, *LABELS[1:]]}, "missing"),
    ],
)
def test_bad_arguments_are_explained(options, arguments, message):
    with pytest.raises(BrainSimError, match=message):
        BrainSimulator(**options).fit(array(), **arguments)


def test_near_copies_are_never_drawn():
    """With four people and every component, an unguarded model often lands beside one of them."""
    data = array()[:4]

    def closest(simulator):
        return np.linalg.norm(simulator.sample(500).images[:, None] - data, axis=2).min()

    between_people = np.linalg.norm(data[:, None] - data, axis=2) + np.diag([np.inf] * 4)
    simulator = fitted("mvn", data, None, "all")
    assert closest(simulator) >= 0.33 * np.median(between_people.min(1))
    simulator.tracers_ = (simulator.tracers_[0]._replace(guard=None),)
    assert closest(simulator) < 0.2 * np.median(between_people.min(1))
