"""The state in a model file: its keys, its checks and its constants. And what it takes to add a model."""

import json
import re
import sys
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from orders_support import cohort, image_of
from scipy import ndimage
from support import AFFINE, images_in, make_dataset, refusal, sidecars_in, synthesize

from bids_brainsim import BrainSimulator, Cohort, load_cohort
from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.audit.holdout import audit
from bids_brainsim.evaluation.comparison import Refitter
from bids_brainsim.io.model_file.archive import SavedModel
from bids_brainsim.io.model_file.restoring import restore
from bids_brainsim.models import registry
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.fitted import CohortModel, fit_cohort_model
from bids_brainsim.models.interface import ComponentChoice, ImageModel
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix, mean_weights
from bids_brainsim.numerics.state import digest_of, split_arrays, state_of, stored
from bids_brainsim.sampling.request import Request
from bids_brainsim.sampling.sampler import Sampler

DATA = Path(__file__).with_name("data")
KEPT = ("phantom", "mvn", "kde", "gaussian")


def kept(name):
    return SavedModel.read(DATA / f"v1-{name}.npz")


def drawn(cohort_model):
    return Sampler(cohort_model, 0, None, Request(dict.fromkeys(cohort_model.classes, 2))).matrix(1)


def write_with(path, name, change):
    """A version-2 file whose checksum is right, after `change(header, state)`."""
    kept(name).write(path)
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(bytes(arrays.pop("header")))
    del header["checksum"]
    state = header["state"] | arrays
    change(header, state)
    header["state"], arrays = split_arrays(state)
    header["checksum"] = digest_of(header, arrays)
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def test_the_keys_are_those_of_the_manual(tmp_path):
    manual = (DATA.parents[1] / "docs/saved-models.md").read_text(encoding="utf-8").split("| Part | Keys |")[1]
    rows = re.findall(r"^\| (?:`(\S+)` )?\| (.*) \|$", manual, re.MULTILINE)
    documented = {f"{part}.{name}".lstrip(".") for part, text in rows for name in re.findall(r"`(\w+)`", text)}
    # The parts that no released file has: a floor under a hot structure, a reference region, and a resolution.
    scans = 1 + 0.2 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(12, 24, 24, 24)), (0, 2, 2, 2))
    scans[:, 11:14, 11:14, 11:14] *= 3
    reference = nib.Nifti1Image(np.pad(np.ones((4, 4, 4), "u1"), (2, 18)), AFFINE)
    dataset = make_dataset(tmp_path / "in", ["all"] * 12, scans.astype("f4"))
    fresh = BrainSimulator().fit(load_cohort(dataset, normalization="reference", reference_mask=reference))
    images = [nib.Nifti1Image(scan[::3, ::3, ::3].astype("f4"), AFFINE) for scan in scans]
    private = BrainSimulator(epsilon=500, template=images[0]).fit(images)
    ages, small = np.arange(60, 84), np.random.default_rng(0).normal(size=(24, 8, 8, 8))
    small += np.square(ages - 72)[:, None, None, None] / 20
    curved = BrainSimulator("mvn", 2).fit(list(map(image_of, small)), covariates={"age": ages})
    smooth = 1 + ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(6, 90, 90, 12)), (0, 5, 5, 1))
    enlarged = (
        BrainSimulator()
        .fit([nib.Nifti1Image(scan.astype("f4"), np.diag([1, 1, 8, 1])) for scan in smooth])
        .cohort_model_
    )
    models = [
        enlarged,
        fresh.cohort_model_,
        private.cohort_model_,
        curved.cohort_model_,
        *(kept(name).cohort_model for name in KEPT),
    ]
    keys = {re.sub(r"\.\d+", ".N", key) for model in models for key in state_of(model)}
    table = {"score": np.arange(24) % 5 + 20, "drug": ["on", "off", "off", "on"] * 6}
    visits = {"sessions": np.tile(["1", "2"], 24), "tracers": np.repeat(["A", "B"], 24)}
    people = Cohort(list(map(image_of, small)) * 2, np.full(48, "all"), np.tile(np.arange(24) // 2, 2), **visits)
    covariates = {name: np.tile(own, 2) for name, own in table.items()}
    for labels in (people.labels, visits["sessions"]):
        study = BrainSimulator().fit(people, labels, covariates=covariates).study_
        keys |= {re.sub(r"\.\d+", ".N", key) for key in state_of(study, "study") if ".coding.columns." not in key}
    keys -= {"enlargement", "study.tracers.N.repeats.course", "study.tracers.N.repeats.conditions"}
    assert {key.removesuffix(".N") for key in keys} == documented - {"null", "model.null", "covariates.null"}


@pytest.mark.parametrize("name", KEPT)
def test_a_migrated_model_is_saved_whole(tmp_path, name):
    kept(name).write(tmp_path / "model.npz")
    old, new = kept(name), SavedModel.read(tmp_path / "model.npz")
    assert np.array_equal(drawn(old.cohort_model), drawn(new.cohort_model))
    assert old.cohort_model.digest == new.cohort_model.digest
    with np.load(DATA / f"v1-{name}.npz") as first, np.load(tmp_path / "model.npz") as second:
        first, second = (json.loads(bytes(archive["header"])) for archive in (first, second))
    assert second["version"] == 2 and second["image_type"] == (first["kind"] and first["kind"] | {"phantoms": False})
    assert all(first[key] == second[key] for key in ("labels", "grid", "blank"))
    added = {"regional": {}, "n_regions": 0, "outdated": name == "phantom"}
    assert second["evaluation"] == first["evaluation"] | added


def test_names_in_the_code_are_not_in_the_state():
    one, other = (
        make_dataclass(name, [(field, float, stored("key"))])(1.5) for name, field in (("A", "a"), ("B", "b"))
    )
    assert state_of(one) == state_of(other) == {"key": 1.5}


def test_no_constant_in_the_code_changes_a_loaded_models_draws(monkeypatch):
    before = [drawn(kept(name).cohort_model) for name in KEPT]
    spoilt = set()  # All but the lists of valid options.
    for module_name, module in list(sys.modules.items()):
        if re.match(r"bids_brainsim\.(models|numerics)\.", module_name) and module is not registry:
            names = {name for name, value in vars(module).items() if name.isupper() and not callable(value)}
            for name in names - {"CLASSES", "DECOMPOSITIONS"}:
                monkeypatch.setattr(module, name, object())
                spoilt.add(name)
    assert {"Z_LIMIT", "CLASS_WEIGHT", "PEAK_SHARE", "LEVEL_BANDS"} <= spoilt
    for name, expected in zip(KEPT, before, strict=True):
        assert np.array_equal(drawn(kept(name).cohort_model), expected)


@pytest.mark.parametrize(
    ("key", "value"),
    list(
        {
            "model.bounds.knee": 0.5,
            "model.scaling.peak_share": 0.1,
            "model.copulas.0.z_limit": 4,
            "model.texture.patch_mm": 20,
            "model.texture.field_cutoff": 3,
            "model.texture.max_bend": 0,
            "model.texture.max_exponent": 0.1,
            "model.texture.max_patchiness": 0,
            "model.texture.tiny": 0.1,
            "model.texture.bands.n_shells": 30,
            "model.texture.bands.longest_mm": 70,
            "model.texture.bands.shortest_mm": 30,
            "model.texture.bands.edges": [0.2, 0.8],
            "model.texture.bands.n_iterations": 1,
            "model.texture.bands.change_limits": [-0.01, 0.01],
            "model.texture.bands.energy_floor": 0.1,
            "covariates.distribution.class_weight": -100,
            "covariates.distribution.columns.0.coded_range": 2,
        }.items()
    ),
)
def test_each_stored_constant_governs_the_draws_and_the_digest(key, value):
    cohort_model = kept("phantom").cohort_model
    changed = restore(CohortModel, state_of(cohort_model) | {key: value})
    assert changed.digest != cohort_model.digest
    assert not np.array_equal(drawn(changed), drawn(cohort_model))


@pytest.mark.parametrize("name", KEPT)
def test_any_value_that_is_missing_or_not_finite_is_refused_by_its_key(name):
    state = state_of(kept(name).cohort_model)
    for key, value in state.items():
        spoilt = [{other: own for other, own in state.items() if other != key}]
        if np.asarray(value).dtype.kind == "f" and np.size(value):
            for bad in (np.nan, np.inf, -np.inf):
                array = np.array(value)
                array.flat[-1] = bad
                spoilt.append(state | {key: array if isinstance(value, np.ndarray) else array.tolist()})
        for one in spoilt:
            with pytest.raises((ValueError, KeyError), match=re.escape(key)):
                restore(CohortModel, one)


@pytest.mark.parametrize("name", KEPT)
def test_any_array_of_another_shape_is_refused(name):
    state = state_of(kept(name).cohort_model)
    for key, array in split_arrays(state)[1].items():
        # The number of quantiles is free, and so are the mask's empty margins, which the grid checks.
        free = range(3) if key == "geometry.mask" else [1] if key.endswith("quantiles") else []
        for spoilt in (array[None], *(np.delete(array, 0, axis) for axis in range(array.ndim) if axis not in free)):
            with pytest.raises(ValueError, match="shape"):
                restore(CohortModel, state | {key: spoilt})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda _, state: state["model.mean"].put(3, np.nan), "model.mean is not finite"),
        (lambda _, state: state.update({"model.mean": state["model.mean"][1:]}), "model.mean has the shape"),
        (lambda _, state: state.update({"model.densities": 1}), "model.densities has the shape"),
        (lambda _, state: state.update({"model.surplus": 1}), "model.surplus is not a key"),
        (lambda header, _: header["labels"].pop(), "labels"),
        (lambda header, _: header["grid"]["shape"].reverse(), "grid.shape"),
        (lambda header, _: header["grid"].update(affine=np.full((4, 4), np.nan).tolist()), "grid.affine"),
    ],
)
def test_a_right_checksum_does_not_save_a_wrong_state(tmp_path, output, change, words):
    write_with(path := tmp_path / "model.npz", "mvn", change)
    message = refusal("none", output, "--from-model", path, code=65, base=["--evaluate", "none"])
    assert words in message and "model.npz" in message


@dataclass(frozen=True, eq=False)
class ToyModel(ImageModel):
    mean: Array = stored("mean", "voxels")
    offsets: Array = stored("offsets", "classes voxels")
    sd: Array = stored("sd", "voxels")

    methods = "Voxels were drawn independently."
    caution = "The {model} model has no texture."

    @classmethod
    def fit(cls, training, config, observed):
        scans = training.scans
        offsets = scans.combine(mean_weights(training.labels, len(training.classes)))
        return cls(scans.mean, offsets, scans.sd), ComponentChoice(1)

    def draw(self, labels, streams, shifts):
        noise = np.stack([stream.standard_normal(len(self.sd), np.float32) for stream in streams])
        return self.mean + self.offsets[labels] + noise * self.sd + (0 if shifts is None else shifts)

    @property
    def eigenbrains(self):
        return self.sd[None] / np.linalg.norm(self.sd)


def test_a_new_model_needs_only_its_class_and_a_line_in_the_registry(monkeypatch, tmp_path, output):
    monkeypatch.setitem(registry.CLASSES, "toy", f"{__name__}:ToyModel")
    scans, labels, _ = cohort(40)
    simulator = BrainSimulator("toy", random_state=0).fit(list(map(image_of, scans)), labels)
    simulator.save(tmp_path / "toy.npz")
    run = synthesize("none", output, "--from-model", tmp_path / "toy.npz", base=["--seed", 0, "-n", 2])
    assert np.array_equal(images_in(output), [image.get_fdata() for image in simulator.sample(2).images])
    assert "The toy model has no texture." in run.err and sidecars_in(output)[0]["Model"] == "toy"
    assert ToyModel.methods in (output / "docs/report.html").read_text(encoding="utf-8")

    geometry, config = Geometry(scans.any(0), np.full(3, 8.0)), ModelConfig("toy")
    real = TrainingSet.of(ScanMatrix(scans[:, geometry.mask]), labels, range(40), geometry)
    refitter = Refitter(config).for_audit(fit_cohort_model(real, config))
    evaluation = audit(real, refitter, np.random.default_rng(0))
    assert evaluation.variance_ratio == pytest.approx(1, abs=0.2)
    assert evaluation.detection_auc > 0.9  # White noise is nothing like a scan.


def test_what_the_fit_dropped_is_told_by_the_saved_model_too(tmp_path, output):
    rng = np.random.default_rng(1)
    images, covariates = list(map(image_of, rng.normal(size=(24, 8, 8, 8)))), {"age": rng.normal(70, 8, 24)}
    BrainSimulator().fit(images, np.arange(24) % 2, covariates=covariates).save(tmp_path / "model.npz")
    alike, idle = warnings = SavedModel.read(tmp_path / "model.npz").cohort_model.warnings()
    assert "classes do not clearly differ" in alike and "found for age" in idle
    run = synthesize("none", output, "--from-model", tmp_path / "model.npz", base=["-n", 1])
    readme = next(output.glob("README*")).read_text(encoding="utf-8")
    assert all(run.err.count(warning) == 1 and warning in readme for warning in warnings)
