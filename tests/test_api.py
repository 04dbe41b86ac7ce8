"""The public functions do the whole job, as the command line does, and describe themselves."""

import inspect
import logging
import pickle
import re
from dataclasses import MISSING, fields

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import support
from bids import BIDSLayout
from orders_support import dataset_with_covariates
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import AFFINE, LABELS, images_in, make_dataset, snapshot, volumes

import bids_brainsim
from bids_brainsim import (
    Augmenter,
    BrainSimError,
    BrainSimulator,
    audit,
    load_cohort,
    synthesize,
    write_derivatives,
    write_report,
)
from bids_brainsim.cli.parser import all_options
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.nifti.packed import DiskMatrix
from bids_brainsim.workflows import init_brainsim_wf

pytestmark = pytest.mark.usefixtures("few_trees")

PUBLIC = [
    getattr(bids_brainsim, name) for name in bids_brainsim.__all__ if name not in ("__version__", "BrainSimError")
]
METHODS = [BrainSimulator.fit, BrainSimulator.sample, BrainSimulator.save, BrainSimulator.load, Augmenter.fit_resample]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A cohort large enough to audit, and what the command line makes of it."""
    root = tmp_path_factory.mktemp("api")
    source = dataset_with_covariates(root / "in", 24)
    support.synthesize(source, root / "out", "--covariates", "age", "-n", 3, base=["--seed", 1])
    return root


def test_synthesize_writes_the_command_lines_files(root, output, monkeypatch):
    monkeypatch.chdir(root)
    dataset = synthesize("in", output, covariates="age", n_subjects=3, seed=1)
    assert snapshot(output) == snapshot(root / "out")
    assert (dataset.counts, dataset.seed, dataset.report.name) == ({"AD": 3, "NOR": 3}, 1, "report.html")
    assert dataset.evaluation.figures


@pytest.mark.parametrize("mem_mb", [None, 1])
def test_so_do_its_steps_in_memory_or_from_disk(root, output, tmp_path, mem_mb):
    cohort = load_cohort(root / "in", covariates=["age"], mem_mb=mem_mb)
    assert isinstance(cohort.images[0].dataobj.packed.data.training.scans.matrix, DiskMatrix) == bool(mem_mb)
    simulator = BrainSimulator(random_state=1).fit(cohort)
    assert audit(simulator, cohort) is simulator.evaluation_
    write_derivatives(simulator, output, n_subjects=3)
    assert snapshot(output) == snapshot(root / "out")
    assert "Detection AUC" in write_report(simulator, tmp_path / "new/report.html").read_text(encoding="utf-8")


def test_an_audit_of_other_scans_is_refused(root, dataset):
    simulator = BrainSimulator("mvn", 3).fit(load_cohort(dataset))
    assert "No audit was run" in str(simulator.evaluation_)
    with pytest.raises(BrainSimError, match="not the scans"):
        audit(simulator, load_cohort(root / "in"))


def test_warnings_are_the_same_on_both_sides(dataset, tmp_path, caplog):
    printed = support.synthesize(dataset, tmp_path / "a").err
    caplog.clear()
    synthesize(dataset, tmp_path / "b", model="mvn", components=3, evaluate="none")
    logged = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert logged == re.findall("warning: (.*)", printed) != []


def test_a_mask_may_be_an_image_and_a_dataset_a_layout(dataset, output, tmp_path):
    inside = volumes()[0] > 0
    inside[:4] = False
    mask = nib.Nifti1Image(inside.astype("u1"), AFFINE)
    mask.to_filename(tmp_path / "mask.nii")
    support.synthesize(dataset, output, "--mask", tmp_path / "mask.nii")
    cohort = load_cohort(BIDSLayout(dataset, validate=False, config=["bids", "derivatives"]), mask=mask)
    assert not cohort.images[0].get_fdata()[~inside].any()
    drawn = BrainSimulator("mvn", 3, random_state=0).fit(cohort.images, cohort.labels).sample().images
    np.testing.assert_array_equal([image.get_fdata() for image in drawn], images_in(output))


@pytest.mark.parametrize("mem_mb", [None, 1])
def test_loaded_images_are_whole_and_pickle_alone(tmp_path, mem_mb):
    real = volumes()
    real[0, 0, 0, 0] = 7  # Beyond the mask, as no other scan has it.
    cohort = load_cohort(make_dataset(tmp_path / "in", images=real), normalization="none", mem_mb=mem_mb)
    pickled = pickle.dumps(cohort.images[0])
    assert len(pickled) < 2 * real[0].nbytes
    np.testing.assert_array_equal(pickle.loads(pickled).get_fdata(), real[0])
    np.testing.assert_array_equal([image.get_fdata() for image in cohort.images], real)


@pytest.mark.parametrize("options", [{"evaluate": "fast"}, {"nprocs": 0}, {"seed": -1}, {"effect": ("AD", "m", 5)}])
def test_bad_options_are_explained(dataset, output, options):
    with pytest.raises(BrainSimError) as raised:
        synthesize(dataset, output, **options)
    assert raised.value.exit_code == 64
    assert not output.exists()


def test_every_long_option_is_a_keyword_with_the_same_default():
    keywords = inspect.signature(synthesize).parameters
    options = {option.name: option.action.default for option in all_options() if option.flag}
    assert options.keys() - keywords.keys() == {"use_plugin", "verbose", "quiet"}
    assert {name: options[name] for name in list(keywords)[2:]} == {n: k.default for n, k in list(keywords.items())[2:]}
    reading = inspect.signature(load_cohort).parameters
    for field in fields(Query):
        if field.default is not MISSING and field.name not in ("layout", "private"):
            default = {(): None, ("auto",): "auto"}.get(field.default, field.default)
            assert reading[field.name].default == keywords[field.name].default == default


@pytest.mark.parametrize("function", [*PUBLIC, *METHODS, init_brainsim_wf], ids=lambda one: one.__qualname__)
def test_every_parameter_is_named_typed_and_explained(function):
    assert function in METHODS or function is init_brainsim_wf or function.__name__ in dir(bids_brainsim)
    for name, parameter in inspect.signature(function).parameters.items():
        if name != "self":
            assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            assert parameter.annotation is not parameter.empty
            assert re.search(rf"(?m)^{name} : .+\n    \S", inspect.getdoc(function)), name


def test_a_data_frame_keeps_its_columns():
    frame = pd.DataFrame(volumes().reshape(12, -1)).add_prefix("voxel")
    augmenter = Augmenter(BrainSimulator("mvn", 3), 2)
    scans, labels = augmenter.fit_resample(frame, pd.Series(LABELS, name="group", dtype="category"))
    assert scans.shape == (16, frame.shape[1]) and scans.columns.equals(frame.columns)
    assert (labels.name, labels.dtype.name, labels.tolist()[12:]) == ("group", "category", ["AD", "AD", "NOR", "NOR"])
    assert augmenter.feature_names_in_.tolist() == frame.columns.tolist()


@parametrize_with_checks([BrainSimulator(), Augmenter()])
def test_scikit_learns_conventions(estimator, check):
    check(estimator)
