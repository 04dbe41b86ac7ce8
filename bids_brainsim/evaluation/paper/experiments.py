"""The validation of Martinez-Murcia et al. (2017, section 2.5) for every pair of classes, and a shuffled control."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.evaluation.audit.realism import correlation
from bids_brainsim.evaluation.comparison import GramPool, Refitter
from bids_brainsim.evaluation.paper.tmaps import TMap, dice, t_map
from bids_brainsim.evaluation.paper.vaf import (
    N_FOLDS,
    Pair,
    Rows,
    balanced,
    pairs_of,
    scores_over,
    tuned_predictions,
    vaf,
    vaf_rows,
)
from bids_brainsim.models.paper.selection import PAPER_PER_CLASS
from bids_brainsim.models.registry import model_class
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.models.working_grid import Detail, on_working_grid
from bids_brainsim.numerics.folds import at_most, folds
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.statistics import shuffled_within
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import log, track

# Support vector machines on more scans than this take too long.
MOST_SCANS = 1000
# The values of N and of L at which E1.1 measures accuracy.
SIZES = (10, 25, 50, 100, PAPER_PER_CLASS)
COMPONENTS = (2, 4, 8, 16, 32, 64, 128, 256)
# A linear machine sees only inner products, which the finest detail hardly moves. So the many refits do without it.
REFITTED_DETAIL = Detail((6.0, 5.5, 5.0, 4.5, 4.0), 0.05)
# True and predicted labels.
Tested = tuple[Array, Array]


class Experiments:
    """`run` gives the tables. Afterwards `t_maps` holds the real and synthetic map of each pair of classes."""

    def __init__(self, real: TrainingSet, refitter: Refitter, n_components: int, rng: np.random.Generator) -> None:
        self.real = real.subset(at_most(real.labels, real.people, MOST_SCANS, rng))
        self.refitter, self.n_components, self.rng = refitter, n_components, rng
        self.published = refitter.with_components(n_components)
        self.pairs = pairs_of(real.classes)
        self.everyone = np.arange(len(self.real))
        self.counts = np.full(len(real.classes), PAPER_PER_CLASS)
        self.t_maps: dict[tuple[str, str], tuple[TMap, TMap]] = {}

    def run(self) -> dict[str, Any]:
        log.info("Running the paper's experiments.")
        tables = {"scans": len(self.real), "per_class": PAPER_PER_CLASS, **self._on_whole_cohort()}
        if self.pairs:
            real = self.real
            if model_class(self.refitter.config.model).uses_working_grid:
                real = replace(on_working_grid(real, REFITTED_DETAIL)[0], finer=None)
            tables["by_components"] = self._by_components(real)
            try:
                tables |= within_folds(real, self.refitter, self.counts, self.rng)
            except DataError as error:
                tables |= {"trained_on_synthetic": [], "tested_on_synthetic": []}
                log.warning("E1.3 and E2 are left out, as the model could not be fitted in every fold. %s", error)
            tables["shuffled"] = shuffled_control(real, self.published, self.counts, self.rng)
        return tables

    def _on_whole_cohort(self) -> dict[str, Rows]:
        """The real VAF, E1.1's t-maps and accuracy against N, and E1.2."""
        scans, labels, _ = self.published.draw(self.real, self.counts, self.rng)
        pool = GramPool.from_voxels(self.real, scans, labels)
        classes = range(len(self.counts))
        real = [self.real.scans.subset(np.flatnonzero(self.real.labels == label)) for label in classes]
        synthetic = [scans.subset(np.flatnonzero(labels == label)) for label in classes]
        first = {size: pool.synthetic[np.arange(len(labels)) % PAPER_PER_CLASS < size] for size in SIZES}
        return {
            "real": vaf_rows(self.real, pool, self.everyone),
            "t_maps": [self._compare_t_maps(pair, real, synthetic) for pair in self.pairs],
            "by_size": [row | {"N": size} for size in SIZES for row in vaf_rows(self.real, pool, first[size])],
            "real_against_synthetic": [self._alike(pool, label, real[label], synthetic[label]) for label in classes],
        }

    def _compare_t_maps(self, pair: Pair, real: list[ScanMatrix], synthetic: list[ScanMatrix]) -> dict[str, Any]:
        one, other = (t_map(scans[pair.positive], scans[pair.negative]) for scans in (real, synthetic))
        self.t_maps[self.real.classes[pair.positive], self.real.classes[pair.negative]] = one, other
        return pair.named(self.real.classes) | {
            "real_voxels": int(one.significant.sum()),
            "synthetic_voxels": int(other.significant.sum()),
            "dice": dice(one, other),
            "correlation": round(correlation(one.t, other.t), 4),
        }

    def _alike(self, pool: GramPool, label: int, real: ScanMatrix, synthetic: ScanMatrix) -> dict[str, Any]:
        by_origin = replace(pool, labels=(np.arange(len(pool.labels)) >= len(self.real)).astype(int))
        return {
            "class": self.real.classes[label],
            "voxels": int(t_map(real, synthetic).significant.sum()),
            "balanced_accuracy": balanced(vaf(by_origin, np.flatnonzero(pool.labels == label), 1)),
        }

    def _by_components(self, real: TrainingSet) -> Rows:
        """E1.1's accuracy against L."""
        most = len(real) - 1
        if self.refitter.most_components:
            most = min(most, max(self.refitter.most_components, self.n_components))
        tried = sorted({min(self.n_components, most), most, *(n for n in COMPONENTS if n < most)})
        rows: Rows = []
        for n in track(tried, "Accuracy against L", len(tried)):
            pool = self.refitter.with_components(n).pool(real, self.everyone, self.counts, self.rng)
            rows += [row | {"L": n} for row in vaf_rows(real, pool, pool.synthetic)]
        return rows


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


def shuffled_control(real: TrainingSet, refitter: Refitter, counts: Array, rng: np.random.Generator) -> Rows:
    everyone = np.arange(len(real))
    pool = refitter.pool(replace(real, labels=shuffled(real.labels, real.people, rng)), everyone, counts, rng)
    tables = (vaf_rows(real, pool, rows) for rows in (everyone, pool.synthetic))
    return [
        pair.named(real.classes) | {"real": balanced(on_real), "synthetic": balanced(on_synthetic)}
        for pair, on_real, on_synthetic in zip(pairs_of(real.classes), *tables, strict=True)
    ]


def shuffled(labels: Array, people: Array, rng: np.random.Generator) -> Array:
    """Labels move among a person's scans where everyone has several classes, and otherwise among all scans."""
    n_classes = np.bincount(np.unique(np.stack([people, labels]), axis=1)[0])[people]
    block = people if n_classes.min() > 1 else np.zeros_like(people)
    return labels[shuffled_within(block, rng)]
