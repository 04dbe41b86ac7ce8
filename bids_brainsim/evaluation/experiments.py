"""The validation of Martinez-Murcia et al. (2017, section 2.5) for every pair of classes, and a shuffled control."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.comparison import Generator, Pool
from bids_brainsim.evaluation.realism import correlation
from bids_brainsim.evaluation.tmaps import TMap, dice, t_map
from bids_brainsim.evaluation.vaf import N_FOLDS, Pair, Scores, pairs_of, scores_over, tuned_predictions, vaf
from bids_brainsim.model.paper import ScoreModel
from bids_brainsim.model.recipe import Recipe
from bids_brainsim.model.scans import Scans
from bids_brainsim.model.selection import PAPER_PER_CLASS
from bids_brainsim.model.training import Training, at_most, folds
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import log, track

Item = TypeVar("Item")
Result = TypeVar("Result")
Rows = list[dict[str, Any]]

MOST_SCANS = 1000
SIZES = (10, 25, 50, 100, PAPER_PER_CLASS)
COMPONENTS = (2, 4, 8, 16, 32, 64, 128, 256)


class Experiments:
    """`run` gives the tables. Afterwards `t_maps` holds the real and synthetic map of each pair of classes."""

    def __init__(self, real: Training, generator: Generator, n_components: int, rng: np.random.Generator) -> None:
        self.real = real.subset(at_most(real.labels, real.people, MOST_SCANS, rng))
        self.generator, self.rng = generator, rng
        self.published = replace(generator.recipe, n_components=n_components)
        self.pairs = pairs_of(real.classes)
        self.everyone = np.arange(len(self.real))
        self.counts = np.full(len(real.classes), PAPER_PER_CLASS)
        self.t_maps: dict[tuple[str, str], tuple[TMap, TMap]] = {}

    def run(self) -> dict[str, Any]:
        log.info("Running the paper's experiments.")
        tables = {"scans": len(self.real), "per_class": PAPER_PER_CLASS, **self._on_whole_cohort()}
        if self.pairs:
            tables |= {"by_components": self._by_components(), **self._within_folds(), "shuffled": self._shuffled()}
        return tables

    def _on_whole_cohort(self) -> dict[str, Rows]:
        """The real VAF, E1.1's t-maps and accuracy against N, and E1.2."""
        scans, labels, _ = replace(self.generator, recipe=self.published).draw(self.real, self.counts, self.rng)
        pool = Pool.from_voxels(self.real, scans, labels)
        classes = range(len(self.counts))
        real = [self.real.scans.subset(np.flatnonzero(self.real.labels == label)) for label in classes]
        synthetic = [scans.subset(np.flatnonzero(labels == label)) for label in classes]
        first = {size: pool.synthetic[np.arange(len(labels)) % PAPER_PER_CLASS < size] for size in SIZES}
        return {
            "real": self._vaf_rows(pool, self.everyone),
            "t_maps": [self._compare_t_maps(pair, real, synthetic) for pair in self.pairs],
            "by_size": [row | {"N": size} for size in SIZES for row in self._vaf_rows(pool, first[size])],
            "real_against_synthetic": [self._alike(pool, label, real[label], synthetic[label]) for label in classes],
        }

    def _compare_t_maps(self, pair: Pair, real: list[Scans], synthetic: list[Scans]) -> dict[str, Any]:
        one, other = (t_map(scans[pair.positive], scans[pair.negative]) for scans in (real, synthetic))
        self.t_maps[self.real.classes[pair.positive], self.real.classes[pair.negative]] = one, other
        return self._named(pair) | {
            "real_voxels": int(one.significant.sum()),
            "synthetic_voxels": int(other.significant.sum()),
            "dice": dice(one, other),
            "correlation": round(correlation(one.t, other.t), 4),
        }

    def _alike(self, pool: Pool, label: int, real: Scans, synthetic: Scans) -> dict[str, Any]:
        by_origin = replace(pool, labels=(np.arange(len(pool.labels)) >= len(self.real)).astype(int))
        return {
            "class": self.real.classes[label],
            "voxels": int(t_map(real, synthetic).significant.sum()),
            "balanced_accuracy": _balanced(vaf(by_origin, np.flatnonzero(pool.labels == label), 1)),
        }

    def _by_components(self) -> Rows:
        """E1.1's accuracy against L."""
        most = len(self.real) - 1
        tried = sorted({int(self.published.n_components), most, *(n for n in COMPONENTS if n < most)})
        rows: Rows = []
        for n in track(tried, "Accuracy against L", len(tried)):
            pool = self._pool(self.real, self.everyone, replace(self.published, n_components=n))
            rows += [row | {"L": n} for row in self._vaf_rows(pool, pool.synthetic)]
        return rows

    def _within_folds(self) -> dict[str, Rows]:
        """E1.3 and E2. The model is fitted in each fold, and there chooses its own L if that was left to it."""
        recipe = self.generator.recipe
        recipes = {one.n_components: one for one in (replace(recipe, n_components="all"), recipe)}
        tested: dict[tuple[str, Pair, object], list[tuple[Array, Array]]] = {}
        splits = list(folds(self.real.labels, self.real.people, N_FOLDS, self.rng))
        for train, test in track(splits, "Fitting inside each fold", len(splits)):
            for components, one in recipes.items():
                pool = self._pool(self.real, train, one)
                outcomes = self._each(lambda pair: _fold(pool, pair, train, test), self.pairs)  # noqa: B023
                for pair, (on_real, on_itself, on_synthetic) in zip(self.pairs, outcomes, strict=True):
                    tested.setdefault(("trained_on_synthetic", pair, components), []).append(on_real)
                    if components == "all":
                        tested.setdefault(("tested_on_synthetic", pair, "resubstitution"), []).append(on_itself)
                    tested.setdefault(("tested_on_synthetic", pair, components), []).append(on_synthetic)
        tables: dict[str, Rows] = {}
        for (table, pair, used), found in sorted(tested.items(), key=lambda item: self.pairs.index(item[0][1])):
            tables.setdefault(table, []).append(self._named(pair) | {"L": used} | scores_over(found, pair.positive))
        return tables

    def _shuffled(self) -> Rows:
        """With labels that mean nothing, synthetic classes should be no easier to tell apart than by chance."""
        labels, people = self.real.labels, self.real.people
        # Labels move among a person's scans where everyone has several classes, and otherwise among all scans.
        repeated = np.bincount(np.unique(np.stack([people, labels]), axis=1)[0])[people].min() > 1
        block = people if repeated else np.zeros_like(people)
        mixed = np.empty_like(labels)
        mixed[np.argsort(block, kind="stable")] = labels[np.lexsort([self.rng.random(len(labels)), block])]
        pool = self._pool(replace(self.real, labels=mixed), self.everyone, self.published)
        rows = zip(self.pairs, self._vaf_rows(pool, self.everyone), self._vaf_rows(pool, pool.synthetic), strict=True)
        return [self._named(pair) | {"real": _balanced(one), "synthetic": _balanced(two)} for pair, one, two in rows]

    def _pool(self, real: Training, rows: Array, recipe: Recipe) -> Pool:
        """All of `real`, and synthetic scans from a model fitted to its `rows`."""
        training, recipe = real.subset(rows), recipe.within(len(rows))
        if not recipe.is_plain_paper_model:
            return Pool.from_voxels(
                real, *replace(self.generator, recipe=recipe).draw(training, self.counts, self.rng)[:2]
            )
        # Such a model's images are weighted sums of the real scans, but for clipping, so no voxel is needed.
        model, labels = ScoreModel(training, recipe), np.repeat(np.arange(len(self.counts)), self.counts)
        n = model.choose().n_components
        weights = model.draw(n, labels, self.rng) @ model.components.first(n).weights
        weights += (1 - weights.sum(1, keepdims=True)) / len(rows)
        cross = weights @ real.scans.gram[rows]
        return Pool.of(real, cross, cross[:, rows] @ weights.T, labels)

    def _vaf_rows(self, pool: Pool, rows: Array) -> Rows:
        def row(pair: Pair) -> dict[str, Any]:
            return self._named(pair) | vaf(pool, pair.among(pool.labels, rows), pair.positive)

        return self._each(row, self.pairs)

    def _each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(thread_map(function, items, self.real.scans.threads))

    def _named(self, pair: Pair) -> dict[str, Any]:
        return {"positive": self.real.classes[pair.positive], "negative": self.real.classes[pair.negative]}


def _fold(pool: Pool, pair: Pair, train: Array, test: Array) -> list[tuple[Array, Array]]:
    """True and predicted labels: synthetic to real test scans; real to themselves; real to synthetic."""
    train, test, synthetic = (pair.among(pool.labels, rows) for rows in (train, test, pool.synthetic))
    on_real = tuned_predictions(pool, synthetic, test) if len(test) else test
    on_itself, on_synthetic = np.split(tuned_predictions(pool, train, np.r_[train, synthetic]), [len(train)])
    return [(pool.labels[test], on_real), (pool.labels[train], on_itself), (pool.labels[synthetic], on_synthetic)]


def _balanced(scores: Scores) -> float:
    return round((scores["sensitivity"][0] + scores["specificity"][0]) / 2, 4)
