"""The paper's E1.3 and E2: classifiers that cross between real and synthetic scans, with the model fitted by fold."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.comparison import GramPool, Refitter
from bids_brainsim.evaluation.paper.vaf import N_FOLDS, Pair, Rows, pairs_of, scores_over, tuned_predictions
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.folds import folds
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import track

# True and predicted labels.
Tested = tuple[Array, Array]


class Crossings(NamedTuple):
    synthetic_to_real: Tested
    real_to_itself: Tested
    real_to_synthetic: Tested


def within_folds(real: TrainingSet, refitter: Refitter, counts: Array, rng: np.random.Generator) -> dict[str, Rows]:
    """At the run's own L, which each fold chooses if it was left open; and at the highest, if worth trying."""
    own = refitter.config.n_components
    pairs, settings = pairs_of(real.classes), dict.fromkeys([own] if refitter.most_components else ["all", own])
    found: dict[tuple[Pair, int | str], list[Crossings]] = defaultdict(list)
    splits = list(folds(real.labels, real.people, N_FOLDS, rng))
    for train, test in track(splits, "Fitting inside each fold", len(splits)):
        for used in settings:
            pool = refitter.with_components(used).pool(real, train, counts, rng)
            outcomes = list(thread_map(partial(_cross, pool, train, test), pairs, real.scans.threads))
            for pair, outcome in zip(pairs, outcomes, strict=True):
                found[pair, used].append(outcome)

    def rows(pair: Pair, used: int | str, crossing: str, shown: str | None = None) -> Rows:
        tested = (getattr(fold, crossing) for fold in found[pair, used])
        return [pair.named(real.classes) | {"L": shown or used} | scores_over(tested, pair.positive)]

    on_real: Rows = []
    on_synthetic: Rows = []
    for pair in pairs:
        on_synthetic += rows(pair, own, "real_to_itself", "resubstitution")
        for used in settings:
            on_real += rows(pair, used, "synthetic_to_real")
            on_synthetic += rows(pair, used, "real_to_synthetic")
    return {"trained_on_synthetic": on_real, "tested_on_synthetic": on_synthetic}


def _cross(pool: GramPool, train: Array, test: Array, pair: Pair) -> Crossings:
    labels = pool.labels
    train, test, synthetic = (pair.among(labels, rows) for rows in (train, test, pool.synthetic))
    on_real = tuned_predictions(pool, synthetic, test) if len(test) else test
    on_itself, on_synthetic = np.split(tuned_predictions(pool, train, np.r_[train, synthetic]), [len(train)])
    return Crossings((labels[test], on_real), (labels[train], on_itself), (labels[synthetic], on_synthetic))
