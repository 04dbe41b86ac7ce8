"""The audit of the command line, for any generator's images."""

from typing import Any

import numpy as np

from bids_brainsim.api.cohort import Cohort
from bids_brainsim.api.inputs import as_collection, as_training
from bids_brainsim.errors import DataError, listing
from bids_brainsim.evaluation.audit import FEWEST_UNSEEN, design_of, halves, measure, summarize
from bids_brainsim.evaluation.comparison import Comparison, Pool
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.model.scans import Scans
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
    collections = [as_collection(part.images) for part in parts]
    arrays = [one for one in collections if isinstance(one, np.ndarray)]
    if arrays and (len(arrays) < len(parts) or len({one.shape[1] for one in arrays}) > 1):
        raise DataError("The real cohorts must all be images, or all be arrays with the same columns.")
    images = np.vstack(arrays) if arrays else [image for one in collections for image in one]
    labels = np.concatenate([np.asarray(part.labels).astype(str) for part in parts])
    real, form = as_training(images, labels, _people(parts), mask, threads)
    members, *unseen = np.split(np.arange(len(real)), np.cumsum([len(one) for one in collections])[:-1])
    if len(np.unique(real.people[np.concatenate(unseen)])) < FEWEST_UNSEEN:
        return Evaluation(reason=f"It takes {FEWEST_UNSEEN} people that the generator never saw.")
    names = np.asarray(synthetic.labels).astype(str)
    if unknown := set(names.tolist()) - set(real.classes):
        raise DataError(f"The synthetic class {listing(sorted(unknown))} is not among the real ones.")
    scans = Scans(form.rows_of(as_collection(synthetic.images), real.geometry, threads), threads)
    if len(scans) != len(names) or len(scans) < FEWEST_UNSEEN:
        raise DataError(f"Give at least {FEWEST_UNSEEN} synthetic scans, with one label for each.")
    pool = Pool.from_voxels(real, scans, np.searchsorted(real.classes, names))
    comparison = Comparison(real, scans, pool, members, *(unseen if reference else halves(real, unseen[0], rng)))
    return Evaluation(summarize([measure(comparison, rng)]), design=design_of(comparison))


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
