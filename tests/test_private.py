"""The private model as users meet it: what it keeps, what it refuses, and what its dataset says."""

import json
import re
import sys

import nibabel as nib
import numpy as np
import pytest
from support import (
    AFFINE,
    images_in,
    make_dataset,
    participants,
    refusal,
    save,
    sidecars_in,
    snapshot,
    synthesize,
    validator_issues,
    volumes,
)

from bids_brainsim import BrainSimError, BrainSimulator, audit, load_cohort, write_derivatives
from bids_brainsim.demo.cohort import draw_cohort

pytestmark = pytest.mark.usefixtures("few_trees")

LABELS = ["AD", "NOR"] * 20
PRIVATE = ["--epsilon", "20", "--classes", "AD", "NOR", "--seed", "0", "--evaluate", "none"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A dataset, and the options that fit it privately."""
    root = tmp_path_factory.mktemp("private")
    source = make_dataset(root / "in", LABELS, columns={"age": [55 + n % 20 for n in range(40)], "site": ["A"] * 40})
    return source, [*PRIVATE, "--template", save(root / "template.nii.gz", volumes(["any"] * 20, seed=9).mean(0))]


def as_images(scans, affine=AFFINE):
    return [nib.Nifti1Image(scan, affine) for scan in scans]


def drawn(simulator, *arguments, **options):
    sample = simulator.sample(*arguments, **options)
    return np.stack([image.get_fdata(dtype="f4") for image in sample.images]), sample


def test_phantoms_keep_their_deficit_means_and_variance_with_the_bundled_template():
    """The noise is the system's, so epsilon is high enough for the limits to hold in every run."""
    real = draw_cohort("dat", per_class=60, voxel_size=8, seed=0)
    scans = real.volumes / real.volumes.mean((1, 2, 3), keepdims=True)
    fake, sample = drawn(
        BrainSimulator(epsilon=30, random_state=0).fit(as_images(scans, real.affine), real.labels), 100
    )
    mean = scans.mean(0)
    striatum, brain = mean > 0.6 * mean.max(), mean > 0.3 * mean.max()

    def deficit(images, labels):
        return np.diff([images[labels == name][:, striatum].mean() for name in ("PD", "NOR")])[0]

    assert 0.7 < deficit(fake, sample.labels) / deficit(scans, real.labels) < 1.25
    assert fake[:, brain].mean() == pytest.approx(scans[:, brain].mean(), rel=0.03)
    assert 0.75 < fake[:, brain].var(0).sum() / scans[:, brain].var(0).sum() < 1.25
    assert fake.min() >= 0


def test_declared_covariates_keep_their_distribution_and_effect():
    rng = np.random.default_rng(0)
    age, sex = rng.normal(70, 6, 300).round(), rng.choice(["F", "M"], 300, p=[0.7, 0.3])
    scans = volumes(["all"] * 300)
    scans /= scans.mean((1, 2, 3), keepdims=True)
    scans[:, :, :7] *= (1 - 0.02 * (age - 70))[:, None, None, None]
    simulator = BrainSimulator(epsilon=50, template=nib.Nifti1Image(volumes(["any"] * 20, seed=9).mean(0), AFFINE))
    simulator.set_params(random_state=0).fit(as_images(scans), covariates={"age=45:95": age, "sex=F,M": sex})
    fake, sample = drawn(simulator, 600)
    ages = sample.covariates["age"]
    assert (ages.mean(), ages.std()) == (pytest.approx(age.mean(), abs=1.5), pytest.approx(age.std(), rel=0.25))
    assert np.mean(sample.covariates["sex"] == "F") == pytest.approx(np.mean(sex == "F"), abs=0.1)
    slopes = [np.polyfit(x, images[:, :, :5].mean((1, 2, 3)), 1)[0] for x, images in ((age, scans), (ages, fake))]
    assert 0.7 < slopes[1] / slopes[0] < 1.25
    designed = simulator.sample(design={"age": [50, 90], "sex": ["M", "F"]})
    assert designed.covariates["age"].tolist() == [50, 90]


def test_signed_maps_of_people_in_both_classes():
    template, rng = volumes(["any"] * 20, seed=9).mean(0), np.random.default_rng(0)
    effect = (template > 0) * np.linspace(-1, 1, 14)[:, None]
    own = np.repeat(rng.standard_normal((60, *template.shape)), 2, axis=0) * (template > 0)
    labels = np.array(["off", "on"] * 60)
    scans = (own + 0.3 * rng.standard_normal(own.shape) + (labels == "on")[:, None, None, None] * effect).astype("f4")
    simulator = BrainSimulator(epsilon=50, template=nib.Nifti1Image(template, AFFINE), random_state=0)
    fake, sample = drawn(simulator.fit(as_images(scans), labels, groups=np.arange(120) // 2), 200)
    found = fake[sample.labels == "on"].mean(0) - fake[sample.labels == "off"].mean(0)
    assert 0.7 < np.vdot(found, effect) / np.vdot(effect, effect) < 1.25
    assert fake.min() < -1


def test_the_dataset_states_its_guarantee_and_holds_no_figure(study, tmp_path):
    source, options = study
    output, more = tmp_path / "out", ["--evaluate", "quick", "--covariates", "age=50:90", "--delta", "1e-6"]
    result = synthesize(source, output, *more, base=options)
    assert {(one["Model"], one["Epsilon"], one["Delta"]) for one in sidecars_in(output)} == {("private", 20, 1e-6)}
    assert next(output.glob("sub-synth0001/pet/*trc-FDG_space-MNI152NLin6Asym_desc-synthetic_pet.nii.gz"))
    assert all(50 <= float(row["age"]) <= 90 for row in participants(output))
    evaluation = json.loads((output / "docs/evaluation.json").read_text())
    assert (evaluation["figures"], evaluation["regional"], evaluation["guarantee"]["epsilon"]) == ({}, {}, 20)
    assert "of the variance of real scans" in result.err
    statement = (output / "docs/privacy.md").read_text()
    assert all(text in statement for text in ("epsilon = 20", "age 50 to 90", "not anonymous", "guarantees little"))
    assert not {code for severity, code, _ in validator_issues(output) if severity == "error"}


def test_each_fit_has_new_noise_but_a_saved_or_resumed_one_does_not(study, tmp_path, monkeypatch):
    source, options = study
    kept = ["-n", "3", "-w", tmp_path / "work"]
    synthesize(source, tmp_path / "first", *kept, "--save-model", tmp_path / "model.npz", base=options)
    assert "Reusing the fitted model" in synthesize(source, tmp_path / "resumed", *kept, base=options).err
    synthesize(source, tmp_path / "second", "-n", "3", base=options)
    assert snapshot(tmp_path / "resumed") == snapshot(tmp_path / "first")
    first = images_in(tmp_path / "first")
    assert not np.array_equal(images_in(tmp_path / "second"), first)
    monkeypatch.setitem(sys.modules, "opendp.prelude", None)
    everywhere = save(tmp_path / "map.nii.gz", np.ones(first.shape[1:], "f4"))
    loading = ["--from-model", tmp_path / "model.npz", "-n", "3", "--seed", "0", "--effect", "AD", everywhere, "-50"]
    synthesize("none", tmp_path / "loaded", *loading, base=[])
    own_map = ["--effect", "AD", save(tmp_path / "sub-01/anat/mask.nii", np.float32(volumes()[0] > 0)), "-10"]
    assert "one person's" in refusal("none", tmp_path / "planted", *loading, *own_map, code=64, base=[])
    np.testing.assert_allclose(images_in(tmp_path / "loaded"), first * np.repeat([0.5, 1], 3)[:, None, None, None])
    assert "epsilon = 20" in (tmp_path / "loaded/README").read_text()
    assert "pip install 'bids-brainsim[private]'" in refusal(source, tmp_path / "third", code=66, base=options)


def test_python_fits_only_scans_that_were_prepared_separately(study, tmp_path):
    source, options = study
    simulator = BrainSimulator(epsilon=20, template=options[-1])
    with pytest.raises(BrainSimError, match="private=True"):
        simulator.fit(load_cohort(source))
    with pytest.raises(BrainSimError, match="not an array"):
        simulator.fit(volumes(LABELS).reshape(40, -1), LABELS)
    cohort = load_cohort(source, classes=["AD", "NOR"], covariates="AGE=50:90", private=True)
    assert audit(simulator.fit(cohort), cohort).variance_ratio is not None
    assert write_derivatives(simulator, tmp_path / "out", n_subjects=2).evaluation.variance_ratio is None
    assert "AGE" in participants(tmp_path / "out")[0]
    simulator.save(tmp_path / "model.npz")
    loaded = BrainSimulator.load(tmp_path / "model.npz").evaluation_
    assert (loaded.figures, loaded.regional, loaded.guarantee.epsilon) == ({}, {}, 20)


def test_a_swamped_cohort_is_refused_with_an_epsilon_that_works(study, tmp_path):
    source, options = study
    message = refusal(source, tmp_path / "out", "--epsilon", "0.5", code=65, base=options)
    assert "noise would swamp what these 40 people show" in message
    synthesize(source, tmp_path / "out", "--epsilon", re.search(r"pass --epsilon (\d+)", message)[1], base=options)


def test_values_beyond_every_radius_are_refused(study):
    with pytest.raises(BrainSimError, match="rescale"):
        BrainSimulator(epsilon=90, template=study[1][-1]).fit(as_images(volumes(LABELS) * np.float32(1e-18)), LABELS)


def test_the_gate_follows_the_bound(study, tmp_path):
    source, options = study
    assert "Lower --epsilon" in refusal(source, tmp_path / "out", "--max-membership-auc", "0.9", code=65, base=options)


def test_one_person_under_two_ids_is_refused(study, tmp_path):
    scans = volumes(LABELS)
    scans[2] = scans[0] * np.random.default_rng(0).normal(1, 0.003, scans[0].shape)
    source = make_dataset(tmp_path / "in", LABELS, scans)
    assert "count twice" in refusal(source, tmp_path / "out", code=65, base=study[1])


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["--covariates", "age"], 64, "age=50:90"),
        (["--covariates", "age=90:50"], 64, "age=50:90"),
        (["--covariates", "site=X,Y"], 65, "among those declared"),
        (["--covariates", "site=A,B,C,D,E,F,G,H,I,J"], 64, "Use fewer"),
        (["--model", "mvn"], 64, "Leave out --model"),
        (["-L", "3"], 64, "Leave out -L"),
        (["--evaluate", "full"], 64, "does not cover"),
        (["--epsilon", "0"], 64, "above 0"),
        (["--epsilon", "nan"], 64, "above 0"),
        (["--delta", "0.1"], 64, "up to 0.001"),
        (["--template", "sub-01/pet/sub-01_pet.nii.gz"], 64, "one person's"),
        (["--mask", "sub-01/ses-1/anat/brain.nii.gz"], 64, "one person's"),
        (["--lesion", "AD", "-20", "--lesion-map", "sub-01/anat/stroke.nii.gz"], 64, "one person's"),
        (["--effect", "AD", "sub-01_mask.nii.gz", "-20"], 64, "one person's"),
    ],
)
def test_what_the_guarantee_cannot_cover_is_refused(study, tmp_path, words, code, cause):
    assert cause in refusal(study[0], tmp_path / "out", *words, code=code, base=study[1])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--epsilon", "3"], "--classes A B"),
        (["--model", "private"], "need --epsilon"),
        (["--delta", "1e-6"], "need --epsilon"),
        (["--template", "t.nii.gz"], "Add --epsilon"),
        (PRIVATE, "Pass --template"),
    ],
)
def test_options_that_belong_together(study, tmp_path, words, cause):
    assert cause in refusal(study[0], tmp_path / "out", *words, code=64, base=[])
