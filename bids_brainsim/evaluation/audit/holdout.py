"""The quick evaluation: refit with people held out, and compare what is drawn with them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.evaluation.audit.mean_attack import MeanAttack
from bids_brainsim.evaluation.audit.privacy import privacy
from bids_brainsim.evaluation.audit.realism import realism
from bids_brainsim.evaluation.audit.use import use
from bids_brainsim.evaluation.comparison import Comparison, GramPool, Refitter, WholeScans, draws_of
from bids_brainsim.evaluation.estimates import Measured, Metric
from bids_brainsim.evaluation.results import METRICS, RATIOS, Evaluation
from bids_brainsim.evaluation.verdicts import TWO_SIDED
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.training import FEWEST_PEOPLE, TrainingSet
from bids_brainsim.numerics.folds import assign_folds
from bids_brainsim.numerics.statistics import count_people
from bids_brainsim.progress import track

# Unseen people are halved into outsiders and a reference, and each half needs a few.
FEWEST_UNSEEN = 8
# This bounds the audit's time and memory on a large cohort.
SYNTHETIC_SCANS = (100, 400)
# Up to this many voxel values (256 MB), further draws count as cheap.
AMPLE_VALUES = 2**26
TOO_ALIKE = "Too few of the real scans differ from one another."


def audit(
    real: TrainingSet,
    generator: Refitter,
    rng: np.random.Generator,
    attack: MeanAttack | None = None,
    whole: WholeScans | None = None,
) -> Evaluation:
    """Refit `generator` to half the people, and measure its draws against the other half. `attack` is on `real`.

    `whole` is given if `real` lies on a working grid.
    """
    n_people = real.n_people
    # One split of a small cohort is noisy, and more are cheap.
    splits = hold_outs(real, 3 if n_people < 100 else 2 if n_people < 200 else 1, rng)
    n_unseen = min(count_people(real.people[unseen]) for _, unseen in splits)
    if n_unseen < FEWEST_UNSEEN:
        return Evaluation(
            reason=f"Of {n_people} people, {n_unseen} can be held out as a test; it takes {FEWEST_UNSEEN}."
        )
    # A filled-in value is made of other people's, members' or not, so scans are compared only where they were measured.
    measured = replace(real, scans=real.where_measured(real.scans))
    real.scans.gram, measured.scans.gram  # noqa: B018  Computed now, so that subsets share them.
    attack = attack or MeanAttack(real)
    try:
        tracked = track(splits, "Auditing with people held out", len(splits))
        repeats, designs = zip(
            *(_audit_split(real, measured, generator, attack, whole, *split, rng) for split in tracked), strict=True
        )
    except DataError:
        return Evaluation(reason=TOO_ALIKE)
    return Evaluation(summarize(repeats), design=designs[0] | {"splits": len(splits)})


def _audit_split(
    real: TrainingSet,
    measured: TrainingSet,
    generator: Refitter,
    attack: MeanAttack,
    whole: WholeScans | None,
    members: Array,
    unseen: Array,
    rng: np.random.Generator,
) -> tuple[dict[str, Measured], dict[str, int]]:
    training = real.subset(members)
    # More than the members, so that the draws span whatever the model has kept of them; twice as many if that is cheap.
    wanted = np.clip(
        AMPLE_VALUES // (whole.real if whole else real).scans.n_voxels, 1.1 * len(members), 2 * len(members)
    )
    total = np.clip(wanted, *SYNTHETIC_SCANS)
    counts = np.ceil(total * training.class_sizes / len(members)).astype(int)
    scans, labels, refit = generator.draw(training, counts, rng)
    scans = real.where_measured(scans)
    pool = GramPool.from_voxels(measured, scans, labels)
    comparison = Comparison(
        measured, scans, pool, members, *halves(real, unseen, rng), model_mean=refit.mean, whole=whole
    )
    return measure(comparison, attack, rng), design_of(comparison) | {"L": refit.n_components}


def without_refit(real: TrainingSet, model: CohortModel, rng: np.random.Generator) -> Evaluation:
    """The realism and use of a model that hardly depends on anyone, with half of its own people as the unseen."""
    members, unseen = hold_outs(real, 1, rng)[0]
    if count_people(real.people[unseen]) < FEWEST_UNSEEN:
        return Evaluation(reason=f"It takes {2 * FEWEST_UNSEEN} people.")
    counts = np.ceil(np.clip(len(members), *SYNTHETIC_SCANS) * real.class_sizes / len(real)).astype(int)
    scans, labels = draws_of(model, counts, rng, real.scans)
    comparison = Comparison(real, scans, GramPool.from_voxels(real, scans, labels), members, *halves(real, unseen, rng))
    return Evaluation(summarize([_fidelity(comparison, rng)]), design=design_of(comparison))


def hold_outs(real: TrainingSet, n_splits: int, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """The rows of half the people, with enough of each class to fit it; and the rest.

    Every second split swaps the halves of the one before, which cancels much of its luck.
    """
    splits = []
    for number in range(n_splits):
        if number % 2 == 0:
            half = assign_folds(real.labels, real.people, 2, rng)
        member = half == number % 2
        for label in range(len(real.classes)):
            own = real.labels == label
            lacking = max(FEWEST_PEOPLE - count_people(real.people[own & member]), 0)
            member |= np.isin(real.people, rng.permutation(np.unique(real.people[own & ~member]))[:lacking])
        splits.append((np.flatnonzero(member), np.flatnonzero(~member)))
    return splits


def halves(real: TrainingSet, rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    first = assign_folds(real.labels[rows], real.people[rows], 2, rng) == 0
    return rng.permutation(rows[first]), rng.permutation(rows[~first])


def measure(comparison: Comparison, attack: MeanAttack, rng: np.random.Generator) -> dict[str, Measured]:
    return _fidelity(comparison, rng) | privacy(comparison, attack)


def _fidelity(comparison: Comparison, rng: np.random.Generator) -> dict[str, Measured]:
    return realism(comparison, rng) | use(comparison, rng)


def summarize(repeats: Sequence[dict[str, Measured]]) -> dict[str, Metric]:
    measured = {name: [repeat[name] for repeat in repeats if name in repeat] for name in METRICS}
    return {
        name: Metric.of(some, METRICS[name].bounds, name in TWO_SIDED, name in RATIOS)
        for name, some in measured.items()
        if some
    }


def design_of(comparison: Comparison) -> dict[str, int]:
    """How many people had each role, and how many classes could be compared."""
    roles = {"members": comparison.members, "outsiders": comparison.outsiders, "reference": comparison.reference}
    people = {role: count_people(comparison.real.people[rows]) for role, rows in roles.items()}
    return people | {"synthetic": comparison.pool.n_synthetic, "classes": len(comparison.shared_classes)}
