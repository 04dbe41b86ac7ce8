"""Endless batches, and the resampler for pipelines."""

import multiprocessing
import pickle
import sys
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from imblearn.pipeline import make_pipeline
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.svm import SVC
from support import AFFINE, SHAPE, volumes

from bids_brainsim import Augmenter, BrainSimError, BrainSimulator, SyntheticBatches

# As text, 10 sorts before 2.
LABELS = np.array([2, 10, 7] * 6)
VOLUMES = volumes(LABELS.tolist())
IMAGES = [nib.Nifti1Image(volume, AFFINE) for volume in VOLUMES]
ROWS = VOLUMES.reshape(len(LABELS), -1)


def quick():
    return BrainSimulator("mvn", 3, random_state=0)


@pytest.fixture(scope="module")
def simulator():
    return BrainSimulator(random_state=0).fit(IMAGES, LABELS)


def subjects(batches):
    return [image.tobytes() for images, _ in batches for image in images]


def test_batches_hold_the_simulators_own_subjects_under_their_classes(simulator):
    images, targets = SyntheticBatches(simulator, 105)[0]
    assert (images.shape, images.dtype, targets.dtype) == ((105, *SHAPE), np.float32, np.int64)
    assert images.flags.c_contiguous
    cohort = simulator.sample(35)
    drawn = np.stack([image.get_fdata() for image in cohort.images])
    for target, label in enumerate(simulator.classes_):
        np.testing.assert_allclose(images[targets == target], drawn[cohort.labels == label], rtol=1e-4)


@pytest.mark.parametrize("size", [1, 4, 6])
def test_batches_are_balanced_and_never_repeat(simulator, size):
    batches = list(islice(SyntheticBatches(simulator, size), 6))
    assert all(np.ptp(np.bincount(targets, minlength=3)) <= 1 for _, targets in batches)
    assert Counter(np.concatenate([targets for _, targets in batches])) == dict.fromkeys(range(3), 2 * size)
    assert len(set(subjects(batches))) == 6 * size


def test_a_batch_depends_only_on_the_seed_and_its_index(simulator):
    batches, far = SyntheticBatches(simulator, 3, random_state=1), 10**12
    same = pickle.loads(pickle.dumps(SyntheticBatches(simulator, 3, random_state=1)))
    assert subjects([batches[far], batches[0]]) == subjects([same[far], next(iter(same))])
    assert not set(subjects([batches[0]])) & set(subjects([SyntheticBatches(simulator, 3, random_state=2)[0]]))


def test_a_simulator_of_rows_gives_rows_with_planted_effects():
    simulator = quick().fit(ROWS, LABELS)
    plain, targets = SyntheticBatches(simulator, 6)[0]
    halved, _ = SyntheticBatches(simulator, 6, effects=[(10, np.ones(ROWS.shape[1]), -50)])[0]
    assert plain.shape == (6, ROWS.shape[1])
    np.testing.assert_allclose(halved, plain * np.where(targets == 2, 0.5, 1)[:, None])


def in_a_fork(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()), daemon=True)
    child.start()
    sender.close()
    assert receiver.poll(60)
    return receiver.recv()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("inherited", [False, True])
def test_forked_workers_share_out_the_batches(simulator, inherited):
    batches = SyntheticBatches(simulator, 3)
    iterator = iter(batches)
    seen = subjects([next(iterator)]) if inherited else []

    def work(number):
        worker = SimpleNamespace(id=number, num_workers=2)
        sys.modules["torch.utils.data"] = SimpleNamespace(get_worker_info=lambda: worker)
        return subjects(islice(iterator if inherited else batches, 2))

    seen += in_a_fork(lambda: work(0)) + in_a_fork(lambda: work(1))
    assert sorted(seen) == sorted(subjects(islice(batches, 4 + inherited)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_drawing_opens_no_file(simulator):
    def files_opened():
        batches, opened = SyntheticBatches(simulator, 3), []
        batches[0]
        sys.addaudithook(lambda event, arguments: event == "open" and opened.append(str(arguments[0])))
        batches[1]
        return opened

    assert in_a_fork(files_opened) == []


def test_misuse_is_refused(simulator):
    for options in ({"batch_size": 0}, {"batch_size": 2.5}):
        with pytest.raises(BrainSimError, match="batch_size"):
            SyntheticBatches(simulator, **options)
    with pytest.raises(NotFittedError):
        SyntheticBatches(quick())
    with pytest.raises(IndexError):
        SyntheticBatches(simulator)[-1]
    with pytest.raises(TypeError):
        SyntheticBatches(simulator)[0.5]
    with pytest.raises(BrainSimError, match="balance"):
        Augmenter(quick(), "auto").fit_resample(ROWS, LABELS)
    with pytest.raises(BrainSimError, match="class"):
        Augmenter(quick()).fit_resample(ROWS, None)


@pytest.mark.parametrize(
    ("wanted", "totals"),
    [(None, [12, 10, 10]), (2, [8, 7, 7]), (0, [6, 5, 5]), ("balance", [6, 6, 6]), ({2: 0, 7: 1, 10: 3}, [6, 6, 8])],
)
def test_synthetic_rows_follow_the_real_ones(wanted, totals):
    rows, labels = Augmenter(quick(), wanted).fit_resample(ROWS[:16], LABELS[:16])
    assert np.array_equal(rows[:16], ROWS[:16])
    assert np.array_equal(labels[:16], LABELS[:16])
    assert len(rows) == len(labels)
    assert np.unique(labels, return_counts=True)[1].tolist() == totals


def test_images_give_images_and_balanced_classes_need_nothing():
    images, _ = Augmenter(quick(), 1).fit_resample(IMAGES, LABELS)
    assert [image.shape for image in images] == [SHAPE] * 21
    assert len(Augmenter(quick(), "balance").fit_resample(IMAGES, LABELS)[0]) == 18


def test_a_pipeline_fits_the_generator_to_each_training_fold_only(monkeypatch):
    fits, fit = [], BrainSimulator.fit
    monkeypatch.setattr(BrainSimulator, "fit", lambda self, *given: (fits.append(given), fit(self, *given))[1])
    people, template = np.arange(len(LABELS)) // 3, quick()
    pipeline = make_pipeline(Augmenter(template, 5), SVC())
    options = {"return_estimator": True, "return_indices": True, "error_score": "raise"}
    with config_context(enable_metadata_routing=True):
        found = cross_validate(pipeline, ROWS, LABELS, cv=GroupKFold(3), params={"groups": people}, **options)
    for (rows, _, groups), train, fitted in zip(fits, found["indices"]["train"], found["estimator"], strict=True):
        assert np.array_equal(rows, ROWS[train])
        assert np.array_equal(groups, people[train])
        assert fitted[-1].shape_fit_[0] == len(train) + 15
        assert len(fitted.predict(ROWS)) == len(ROWS)
    assert not hasattr(template, "classes_")
