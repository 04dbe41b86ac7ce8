"""With labels that mean nothing, synthetic classes should be no easier to tell apart than by chance."""

from dataclasses import replace

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.comparison import Refitter
from bids_brainsim.evaluation.paper.vaf import Rows, balanced, pairs_of, vaf_rows
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.statistics import shuffled_within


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
