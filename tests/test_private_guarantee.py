"""The guarantee itself: each mechanism's sensitivity, the budget, and that nothing reaches the output around them."""

import json
from contextlib import suppress

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, stats
from support import AFFINE, NAME, make_dataset, save, scan_path, snapshot, synthesize, volumes

from bids_brainsim import load_cohort
from bids_brainsim.errors import DataError
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.io.nifti.packed import volume_behind
from bids_brainsim.io.templates import read_template
from bids_brainsim.models.private import curator as mechanisms
from bids_brainsim.models.private.curator import NEIGHBOURS, UNITS, Curator, opendp, rho_of
from bids_brainsim.models.private.mean import fit_mean, rounds_for
from bids_brainsim.models.private.survey import Survey
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix

pytestmark = pytest.mark.usefixtures("few_trees")

ANY_ROWS = arrays(np.float64, st.tuples(st.integers(1, 3), st.just(6)), elements=st.floats())
RADII = st.floats(1e-12, 1e15)
PROPERTY = settings(max_examples=40, deadline=None, derandomize=True)
OTHERS = np.random.default_rng(0).standard_normal((5, 6))


def curator_of(rows, people=None, epsilon=1.0, delta=1e-5, texts=()):
    people = np.arange(len(rows)) if people is None else people
    place = Geometry(np.ones((1, 1, rows.shape[1]), bool), np.ones(3))
    return Curator(
        TrainingSet(ScanMatrix(rows), ("all",), np.zeros(len(rows), int), people, place), epsilon, delta, texts
    )


def itself(record):
    return record.scan


def before_noise(ask, extra):
    """What OpenDP is given and told, without and with one more person who has the `extra` scans."""
    transformations, found = opendp().t, []
    make = transformations.make_user_transformation

    def spying(*arguments):
        *spaces, function, stability = arguments
        return make(*spaces, lambda people: found.append((function(people), stability(1))) or found[-1][0], stability)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformations, "make_user_transformation", spying)
        ask(curator_of(OTHERS, texts="aabab"))
        people = np.r_[:5, [5] * len(extra)]
        ask(curator_of(np.vstack([OTHERS, extra]), people, texts="aabab" + "xyz"[: len(extra)]))
    (without, claimed), (with_them, _) = found
    return without, with_them, claimed


@PROPERTY
@given(ANY_ROWS, RADII)
def test_one_person_moves_a_sum_by_at_most_its_sensitivity(extra, radius):
    without, with_them, claimed = before_noise(lambda curator: curator.sum(itself, radius, 0.5), extra)
    assert sum(int(change) ** 2 for change in with_them - without) <= claimed**2


@PROPERTY
@given(ANY_ROWS, RADII)
def test_one_person_moves_the_norms_by_at_most_their_sensitivity(extra, radius):
    parts = np.array([0, 0, 1, 2, 2, 2])
    without, with_them, claimed = before_noise(lambda curator: curator.norms(itself, parts, radius, 0.5), extra)
    assert sum(int(change) ** 2 for change in with_them - without) <= claimed**2


@PROPERTY
@given(ANY_ROWS)
def test_one_person_adds_only_their_own_votes_to_a_median(extra):
    candidates = 2.0 ** np.arange(-5, 6)
    without, with_them, claimed = before_noise(lambda curator: curator.median_norm(itself, candidates, 0.5), extra)
    assert with_them[: len(without)] == without
    assert len(with_them) - len(without) == claimed == len(NEIGHBOURS)


def test_one_person_has_one_text_however_many_scans():
    without, with_them, claimed = before_noise(lambda curator: curator.commonest(0.5), np.ones((3, 6)))
    assert (with_them, claimed) == (without | {"x": 1}, (1, 1, 1))


def test_only_a_text_that_many_share_is_released():
    rows = np.zeros((200, 1))
    assert curator_of(rows, texts=["usual"] * 199 + ["rare"]).commonest(0.2) == "usual"
    assert curator_of(rows, texts=list(map(str, range(200)))).commonest(0.2) is None


def test_a_sum_is_the_clipped_one_with_the_noise_that_its_share_pays_for():
    rows = np.zeros((2, 4000))
    rows[0, 0], rows[1, 1] = 0.5e4, -9e4
    noisy = curator_of(rows, epsilon=900).sum(itself, 1e4, 0.25)
    assert noisy.sd == pytest.approx(1e4 / np.sqrt(2 * 0.25 * rho_of(900, 1e-5)))
    assert noisy.values[:2] == pytest.approx([0.5e4, -1e4], abs=6 * noisy.sd)
    assert stats.kstest(noisy.values[2:] / noisy.sd, "norm").pvalue > 1e-6


@pytest.mark.parametrize(("epsilon", "delta"), [(0.5, 1e-5), (3, 1e-5), (8, 1e-7)])
def test_the_budget_is_within_what_the_exact_gaussian_curve_allows(epsilon, delta):
    def excess(mu):
        """Balle and Wang's delta, less the one asked for."""
        return stats.norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * stats.norm.cdf(-mu / 2 - epsilon / mu) - delta

    exact = optimize.brentq(excess, 0.01, 10)
    assert 0.85 * exact < np.sqrt(2 * rho_of(epsilon, delta)) <= exact
    guarantee = curator_of(OTHERS, epsilon=epsilon, delta=delta).guarantee
    assert stats.norm.cdf(np.sqrt(guarantee.rho)) <= guarantee.highest_auc
    # The Gaussian mechanism's log odds are normal, with the mean rho and twice that variance.
    assert stats.norm.sf(epsilon, guarantee.rho, np.sqrt(2 * guarantee.rho)) <= guarantee.chance_beyond


def test_a_question_beyond_the_budget_gets_no_answer():
    curator = curator_of(OTHERS)
    curator.sum(itself, 1, 0.6)
    with pytest.raises(opendp().OpenDPException):
        curator.sum(itself, 1, 0.41)


def private_options(tmp_path, *more):
    template = save(tmp_path / "template.nii.gz", volumes(["any"] * 20, seed=9).mean(0))
    return ["--epsilon", "20", "--classes", "AD", "NOR", "--template", template, "--seed", "0", *more]


@pytest.mark.parametrize("normalization", ["max", "none"])
def test_with_the_answers_fixed_another_person_changes_no_byte(tmp_path, monkeypatch, normalization):
    """The person has a hot spot, a cut field of view, an odd sidecar, an extreme age and a level of their own."""
    labels = ["AD", "NOR"] * 20
    columns = {"age": [55 + n % 20 for n in range(40)], "sex": ["F", "F", "M", "M"] * 10}
    make_dataset(tmp_path / "without", labels, columns=columns)
    odd = volumes(["AD"], seed=5)[0]
    odd[6, 7, 5] *= 40
    odd[:, :, :2], odd[0, 0, -1] = 0, 900
    more = {"age": [*columns["age"], 103], "sex": [*columns["sex"], "X"]}
    make_dataset(tmp_path / "with", [*labels, "AD"], [*volumes(labels), odd], columns=more)
    sidecar = scan_path(tmp_path / "with", 40).with_suffix("").with_suffix(".json")
    sidecar.write_text(json.dumps({"Units": "Bq/mL", "TracerName": "18F-FDG", "Modality": "NM", "SkullStripped": True}))
    release, answers, losses = Curator._release, [], []

    def recording(self, measurement):
        losses.append(measurement.map(1))
        answers.append(release(self, measurement))
        return answers[-1]

    def replaying(self, measurement):
        release(self, measurement)
        return answers.pop(0)

    for name, method in (("without", recording), ("with", replaying)):
        monkeypatch.setattr(Curator, "_release", method)
        options = ["--covariates", "age=50:90", "sex=F,M", "--normalization", normalization]
        options += ["--save-model", tmp_path / f"{name}.npz", "--internal-report", tmp_path / f"{name}.html"]
        synthesize(tmp_path / name, tmp_path / f"out-{name}", *private_options(tmp_path, *options), base=[])
    assert not answers
    assert snapshot(tmp_path / "out-with") == snapshot(tmp_path / "out-without")
    with np.load(tmp_path / "with.npz") as one, np.load(tmp_path / "without.npz") as other:
        assert one.files == other.files
        assert all(np.array_equal(one[name], other[name]) for name in one.files)
    assert (tmp_path / "with.html").read_bytes() != (tmp_path / "without.html").read_bytes()
    rho, delta = np.sum(losses, axis=0)
    assert 0.99 * rho_of(20, 1e-5) < rho <= rho_of(20, 1e-5)
    assert delta <= mechanisms.RARE_TEXT_SHARE * 1e-5


def prepared(source, **options):
    """What the curator is given of the first person, and the grid."""
    scans = volume_behind(load_cohort(source, classes=["AD", "NOR"], private=True, **options).images[0]).scans
    return scans.kinds[0], scans.grid.key()


def test_one_persons_other_tracer_does_not_rename_everyones_scans(tmp_path):
    source = make_dataset(tmp_path / "in", name=NAME.removeprefix("trc-FDG_"))
    before = prepared(source, space="MNI152NLin6Asym")
    save(scan_path(source, 5, "space-other_desc-preproc_pet"), volumes()[0], sidecar={"TracerName": "PiB"})
    assert prepared(source, space="MNI152NLin6Asym") == before


def test_one_persons_table_does_not_spell_the_class_column(tmp_path):
    source = make_dataset(tmp_path / "in")
    (source / "participants.tsv").unlink()
    for number, folder in enumerate(sorted(source.glob("sub-*"))):
        text = f"session_id\t{'group' if number else 'GROUP'}\nses-1\t{('AD', 'NOR')[number % 2]}\n"
        (folder / f"{folder.name}_sessions.tsv").write_text(text)
    assert prepared(source)[0].class_column == "group"


def test_the_grid_has_no_one_persons_digits(tmp_path):
    source, rng = make_dataset(tmp_path / "in"), np.random.default_rng(0)
    clean = prepared(source)
    for number, volume in enumerate(volumes()):
        save(scan_path(source, number), volume, AFFINE + np.pad(rng.normal(0, 1e-4, (3, 4)), ((0, 1), (0, 0))))
    assert prepared(source) == clean


def empirical_epsilon(without, with_them, delta):
    """A lower bound on epsilon with 99% confidence, from the best threshold between the two sets of outcomes.

    Clopper and Pearson's intervals are widened for the choice of the threshold and of its direction.
    """
    n, best = len(without), 0.0
    doubt = 0.01 / (4 * n)
    for sign in (1, -1):
        for threshold in sign * with_them:
            hits, false = ((sign * outcomes >= threshold).sum() for outcomes in (with_them, without))
            least = stats.beta.ppf(doubt, hits, n - hits + 1) - delta
            most = stats.beta.ppf(1 - doubt, false + 1, n - false) if false < n else 1
            best = max(best, np.log(max(least, 1e-9) / most))
    return best


def without_noise(patch):
    def exact(self, total, radius, share):
        noisy = gaussian(self, total, radius, share)
        return noisy._replace(values=total(list(range(len(self._scans_of)))) * (radius / UNITS))

    gaussian = Curator._gaussian
    patch.setattr(Curator, "_gaussian", exact)


def without_clipping(patch):
    patch.setattr(mechanisms, "clipped", lambda row, radius: (row * (UNITS / radius)).astype(np.int64))


@pytest.mark.parametrize("fault", [None, without_noise, without_clipping])
def test_many_fits_show_no_more_than_the_stated_epsilon(monkeypatch, fault):
    """An observer looks for one extreme person in the class size and in the mean image. Either fault shows them.

    Later steps change neither, so each fit ends there.
    """
    epsilon, delta, n_fits, shape = 1.0, 1e-3, 32, (5, 5, 4)
    scans = np.minimum(volumes(["all"] * 170, shape=shape), 1500)
    template, extreme = nib.Nifti1Image(scans.mean(0), AFFINE), scans[0] * np.float32(2000)
    public = read_template(template, Grid(shape, AFFINE), None)
    rows = np.stack([scan.T[public.geometry.mask] for scan in [*scans, extreme]])
    if fault:
        fault(monkeypatch)

    def observed(cohort):
        survey = Survey(curator_of(cohort, epsilon=epsilon, delta=delta), 1)
        survey.set_aside(len(rounds := rounds_for(survey.strength)) + 4)
        return round(survey.n), fit_mean(survey, public, rounds).image.sum()

    def many(cohort):
        """Noise makes a rare fit refuse, which publishes nothing."""
        found = []
        for _ in range(2 * n_fits):
            with suppress(DataError):
                found.append(observed(cohort))
            if len(found) == n_fits:
                break
        return np.transpose(found)

    found = max(empirical_epsilon(*outcomes, delta) for outcomes in zip(many(rows[:-1]), many(rows), strict=True))
    assert (found > epsilon) == (fault is not None)
