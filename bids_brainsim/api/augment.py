"""Synthetic subjects at training time: endless batches, and a resampler for pipelines."""

import operator
import sys
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, clone

from bids_brainsim.api.inputs import as_collection
from bids_brainsim.api.simulator import BrainSimulator
from bids_brainsim.arrays import Array
from bids_brainsim.errors import UsageError
from bids_brainsim.numerics.batches import Batch, batch_size
from bids_brainsim.parallel import thread_map
from bids_brainsim.resources import available_cpus


class SyntheticBatches:
    """Endless class-balanced batches from a fitted simulator, made in memory.

    `batches[i]` is `(images, targets)`: float32 (batch, x, y, z) volumes, or rows if the simulator was fitted to an
    array, and each one's position in `simulator.classes_`. A batch depends only on the seed and `i`, and no subject
    comes twice. `options` are `null`, `effects` and `random_state`, as for `BrainSimulator.sample`.
    """

    def __init__(self, simulator: BrainSimulator, batch_size: int = 32, **options: Any) -> None:
        if (
            not isinstance(batch_size, int | np.integer)
            or batch_size < 1
            or set(options) - {"null", "effects", "random_state"}
        ):
            raise UsageError("SyntheticBatches takes a whole batch_size above 0, and null, effects and random_state.")
        self.batch_size, self._sampler, self._form = batch_size, simulator.sampler(**options), simulator.form_
        self._names = [str(label) for label in simulator.classes_.tolist()]
        self._threads = available_cpus()

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        if (index := operator.index(index)) < 0:
            raise IndexError("The batches have no end to count back from.")
        cohort_model = self._sampler.cohort_model
        before, targets = np.divmod(index * self.batch_size + np.arange(self.batch_size), len(self._names))
        rows = np.empty((self.batch_size, cohort_model.n_voxels), np.float32)
        size = batch_size(cohort_model.n_voxels)
        by_class = (np.flatnonzero(targets == target) for target in np.unique(targets))
        parts = [own[start : start + size] for own in by_class for start in range(0, len(own), size)]

        def draw(part: Array) -> Array:
            return self._sampler.draw(
                Batch(self._names[targets[part[0]]], range(before[part[0]] + 1, before[part[-1]] + 2))
            )

        for images, part in zip(thread_map(draw, parts, 1 if _worker() else self._threads), parts, strict=True):
            rows[part] = images
        return np.ascontiguousarray(self._form.dense(rows, cohort_model.geometry)), targets

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        """Within a PyTorch loader, each worker takes its own share of the batches."""
        start = 0
        while True:
            # Asked at every step, as a worker may inherit an iterator that was made before the fork.
            number, n_workers = _worker() or (0, 1)
            yield self[start + number]
            start += n_workers


def _worker() -> tuple[int, int] | None:
    """This loader worker's number, and how many there are. PyTorch is asked only if it is already in use."""
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    return (worker.id, worker.num_workers) if worker else None


class Augmenter(BaseEstimator):
    """A sampler for imbalanced-learn pipelines: it fits a copy of `simulator` to each training fold, and adds draws.

    `n_subjects` is as for `BrainSimulator.sample`, or "balance" to bring every class up to the largest. With 0
    nothing is added, which gives a grid search its baseline.
    """

    # A pipeline hands `groups` to a sampler only through scikit-learn's metadata routing.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__fit_resample: ClassVar = {"groups": True}

    def __init__(
        self, simulator: BrainSimulator | None = None, n_subjects: int | str | Mapping[Any, int] | None = None
    ):
        self.simulator = simulator
        self.n_subjects = n_subjects

    def fit(self, X: Any, y: Any, groups: Any = None) -> "Augmenter":
        self.simulator_ = (BrainSimulator() if self.simulator is None else clone(self.simulator)).fit(X, y, groups)
        return self

    def fit_resample(self, X: Any, y: Any, groups: Any = None) -> tuple[Any, Array]:
        """The real scans and labels, followed by the synthetic ones."""
        real, wanted = as_collection(X), self.n_subjects
        if isinstance(wanted, str) and wanted != "balance":
            raise UsageError(f'n_subjects must be a number, a dict by class, "balance" or None, not {wanted!r}.')
        if y is None:
            raise UsageError("fit_resample needs each scan's class. Without classes, use BrainSimulator.")
        sizes = self.fit(real, y, groups).simulator_.cohort_model_.sizes
        if isinstance(wanted, str):
            wanted = {name: max(sizes.values()) - size for name, size in sizes.items()}
        if wanted in (0, dict.fromkeys(sizes, 0), dict.fromkeys(self.simulator_.classes_.tolist(), 0)):
            return real, np.asarray(y)
        synthetic = self.simulator_.sample(wanted)
        images = np.vstack([real, synthetic.images]) if isinstance(real, np.ndarray) else real + synthetic.images
        return images, np.concatenate([np.asarray(y), synthetic.labels])
