"""The audit of the command line, for any generator's images."""

from typing import Any

import numpy as np

from bids_brainsim.api.cohort import Cohort
from bids_brainsim.api.inputs import as_collection, as_rows, as_training
from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, listing
from bids_brainsim.evaluation.audit.holdout import FEWEST_UNSEEN, TOO_ALIKE, design_of, halves, measure, summarize
from bids_brainsim.evaluation.comparison import Comparison, GramPool
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.statistics import count_people
from bids_brainsim.resources import available_cpus


def evaluate(
    synthetic: Cohort,
    training: Cohort,
    held_out: Cohort,
    reference: Cohort | None = None,
    *,
    mask: Any = None,
    random_state: int = 0,
) -> Evaluation:
    """Measure the realism, use and privacy of `synthetic`, which a generator made from `training`.

    `held_out` and `reference` are real people that it never saw. Without `reference`, half of `held_out` serves.
    All must be normalized alike, and all be images or all arrays. `mask` is as for `BrainSimulator`.
    """
    parts = [training, held_out] + ([] if reference is None else [reference])
    threads, rng = available_cpus(), np.random.default_rng(random_state)
    drawn, *collections = (_scans_of(part) for part in (synthetic, *parts))
    arrays = [one for one in collections if isinstance(one, np.ndarray)]
    if arrays and (len(arrays) < len(parts) or len({one.shape[1] for one in arrays}) > 1):
        raise DataError("The real cohorts must all be images, or all be arrays with the same columns.")
    images = np.vstack(arrays) if arrays else [image for one in collections for image in one]
    labels = np.concatenate([np.asarray(part.labels).astype(str) for part in parts])
    real, form = as_training(images, labels, _people(parts), mask, threads)
    members, *unseen = np.split(np.arange(len(real)), np.cumsum([len(one) for one in collections])[:-1])
    outsiders, known = halves(real, unseen[0], rng) if reference is None else map(rng.permutation, unseen)
    fewest = FEWEST_UNSEEN // 2
    if min(count_people(real.people[rows]) for rows in (outsiders, known)) < fewest:
        return Evaluation(reason=f"It takes two groups of {fewest} people that the generator never saw.")
    names = np.asarray(synthetic.labels).astype(str)
    if unknown := set(names.tolist()) - set(labels[members].tolist()):
        raise DataError(f"The synthetic class {listing(sorted(unknown))} is not among the training classes.")
    if len(names) < FEWEST_UNSEEN or count_people(real.people[members]) < FEWEST_PEOPLE:
        raise DataError(f"Give at least {FEWEST_UNSEEN} synthetic scans, and {FEWEST_PEOPLE} people for training.")
    scans = ScanMatrix(as_rows(drawn, form, real.geometry, threads), threads)
    pool = GramPool.from_voxels(real, scans, np.searchsorted(real.classes, names))
    comparison = Comparison(real, scans, pool, members, outsiders, known)
    try:
        return Evaluation(summarize([measure(comparison, rng)]), design=design_of(comparison))
    except DataError:
        return Evaluation(reason=TOO_ALIKE)


def _scans_of(cohort: Cohort) -> Array | list[Any]:
    scans = as_collection(cohort.images)
    per_scan = [cohort.labels] if cohort.groups is None else [cohort.labels, cohort.groups]
    if any(np.shape(values) != (len(scans),) for values in per_scan):
        raise DataError(f"A cohort has {len(scans)} scans. Give one label for each, and one group if any.")
    return scans


def _people(parts: list[Cohort]) -> list[str]:
    seen: set[str] = set()
    people: list[str] = []
    for number, part in enumerate(parts):
        own = [f"{number}:{row}" for row in range(len(part))] if part.groups is None else list(map(str, part.groups))
        if shared := seen.intersection(own):
            raise DataError(f"These people are in two of the real cohorts: {listing(sorted(shared))}. Split by person.")
        seen.update(own)
        people += own
    return people
