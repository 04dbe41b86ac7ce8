"""The quick evaluation: refit with people held out, and compare what is drawn with them."""

from collections.abc import Sequence

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.comparison import Comparison, Generator, Pool
from bids_brainsim.evaluation.estimates import Figure, Measured
from bids_brainsim.evaluation.privacy import privacy
from bids_brainsim.evaluation.realism import realism
from bids_brainsim.evaluation.reference import Reference
from bids_brainsim.evaluation.results import FIGURES, TWO_SIDED, Evaluation
from bids_brainsim.evaluation.use import use
from bids_brainsim.model.training import FEWEST_PEOPLE, Training, deal
from bids_brainsim.progress import track

FEWEST_UNSEEN = 8
MOST_REFERENCE = 200
SYNTHETIC_SCANS = (100, 400)


def audit(real: Training, generator: Generator, rng: np.random.Generator) -> Evaluation:
    n_people = len(np.unique(real.people))
    # One split of a small cohort is noisy, and more are cheap.
    splits = [hold_out(real, rng) for _ in range(3 if n_people < 100 else 2 if n_people < 200 else 1)]
    n_unseen = min(len(np.unique(real.people[unseen])) for _, unseen in splits)
    if n_unseen < FEWEST_UNSEEN:
        return Evaluation(reason=f"Of {n_people} people, {n_unseen} can be held out, and it takes {FEWEST_UNSEEN}.")
    real.scans.gram  # noqa: B018  Computed now, so that subsets share it.
    repeats = []
    for members, unseen in track(splits, "Auditing with people held out", len(splits)):
        training = real.subset(members)
        total = np.clip(2 * len(members), *SYNTHETIC_SCANS)
        counts = np.ceil(total * training.class_sizes / len(members)).astype(int)
        scans, labels, n_components = generator.draw(training, counts, rng)
        comparison = Comparison(real, scans, Pool.from_voxels(real, scans, labels), members, *halves(real, unseen, rng))
        repeats.append(measure(comparison, rng))
        design = design_of(comparison) | {"splits": len(splits), "L": n_components}
        del scans, comparison
    return Evaluation(summarize(repeats), design=design)


def hold_out(real: Training, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows of half the people, with enough of each class to fit it; and the rest."""
    member = deal(real.labels, real.people, 2, rng) == 0
    for label in range(len(real.classes)):
        own = real.labels == label
        lacking = max(FEWEST_PEOPLE - len(np.unique(real.people[own & member])), 0)
        member |= np.isin(real.people, np.unique(real.people[own & ~member])[:lacking])
    return np.flatnonzero(member), np.flatnonzero(~member)


def halves(real: Training, rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    first = deal(real.labels[rows], real.people[rows], 2, rng) == 0
    return rng.permutation(rows[first]), rng.permutation(rows[~first])


def measure(comparison: Comparison, rng: np.random.Generator) -> dict[str, Measured]:
    real = comparison.real
    reference = Reference(real.scans.subset(comparison.reference[:MOST_REFERENCE]), real.geometry)
    return realism(comparison, reference, rng) | use(comparison, rng) | privacy(comparison, reference)


def summarize(repeats: Sequence[dict[str, Measured]]) -> dict[str, Figure]:
    measured = {name: [repeat[name] for repeat in repeats if name in repeat] for name in FIGURES}
    return {name: Figure.of(some, FIGURES[name].bounds, name in TWO_SIDED) for name, some in measured.items() if some}


def design_of(comparison: Comparison) -> dict[str, int]:
    """How many people had each role."""
    roles = {"members": comparison.members, "outsiders": comparison.outsiders, "reference": comparison.reference}
    people = {role: len(np.unique(comparison.real.people[rows])) for role, rows in roles.items()}
    return people | {"synthetic": comparison.pool.n_synthetic}
