"""The attack on the mean: as strong as theory allows, and at chance where nothing leaks."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import ndtr
from sklearn.metrics import roc_curve

from bids_brainsim import BrainSimulator, Cohort, audit, evaluate
from bids_brainsim.evaluation.audit.privacy import Scores, share_identified

pytestmark = pytest.mark.usefixtures("few_trees")

SHAPE = (10, 10, 10)
MASK = nib.Nifti1Image(np.ones(SHAPE, "u1"), np.diag([16.0, 16, 16, 1]))
ANATOMY = np.random.default_rng(0).uniform(20, 40, 1000)


def people(n, seed, blur=0.0):
    """Anatomy, a few strong shared patterns, and 1,000 independent values of each person's own."""
    rng, patterns = np.random.default_rng(seed), np.random.default_rng(1).standard_normal((3, 1000))
    departures = rng.standard_normal((n, 1000)) + 0.3 * rng.standard_normal((n, 3)) @ patterns
    blurred = ndimage.gaussian_filter(departures.reshape(n, *SHAPE), (0, blur, blur, blur))
    return Cohort(ANATOMY + blurred.reshape(n, -1), np.full(n, "all"))


def around(mean, seed):
    """A release with that very mean, whose spread knows no one."""
    drawn = people(40, seed)
    return Cohort(drawn.images - drawn.images.mean(0) + mean, drawn.labels)


@pytest.mark.parametrize("blur", [0, 0.7])
def test_it_comes_near_the_best_possible_attack(blur):
    members, unseen = people(150, 2, blur), people(150, 3, blur)
    found = evaluate(around(members.images.mean(0), 4), members, unseen, mask=MASK)
    # With d values, n members and k reference scans, the best test separates by sqrt(d) / n / sqrt(1 / n + 1 / k) SDs.
    best = ndtr(np.sqrt(1000) / 150 / np.sqrt(2 / 150) / np.sqrt(2))
    assert found.membership_auc == found.figures["membership_mean_auc"].value == pytest.approx(best, abs=0.07)
    assert found.verdicts["privacy"].level == "poor" and "--epsilon" in str(found)
    assert found.members_identified > 0.1


def test_a_generator_that_never_saw_the_members_is_not_condemned():
    template = ndimage.gaussian_filter(ANATOMY.reshape(SHAPE), 0.4).ravel()
    runs = [
        evaluate(around(template, seed), people(40, 10 + seed), people(40, 20 + seed), mask=MASK) for seed in range(6)
    ]
    assert np.mean([one.figures["membership_mean_auc"].value for one in runs]) == pytest.approx(0.5, abs=0.06)
    assert all(one.verdicts["privacy"].level in ("good", "uncertain") for one in runs)
    assert runs[0].members_identified is None


def test_the_audit_finds_what_the_published_mean_reveals():
    """It refits to half the cohort, and must not understate the whole one's risk from a reference as large."""
    cohort = people(120, 2)
    simulator = BrainSimulator("gaussian", 1, mask=MASK, random_state=0).fit(cohort)
    published = evaluate(around(simulator.cohort_model_.model.mean, 4), cohort, people(120, 3), mask=MASK)
    assert audit(simulator, cohort).membership_auc > published.membership_auc - 0.03


def test_the_share_identified_is_the_true_positive_rate_at_1_percent():
    member = np.arange(1299) < 300
    values = np.random.default_rng(0).standard_normal(1299) + 2 * member
    false, true, _ = roc_curve(member, values, drop_intermediate=False)
    assert share_identified(Scores(values, np.arange(1299), 300)).value == pytest.approx(true[false <= 0.01].max())
