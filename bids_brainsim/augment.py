"""Synthetic subjects at training time: endless batches, and a resampler for pipelines."""

import operator
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags

from bids_brainsim.arrays import Array
from bids_brainsim.cohort import as_collection
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import UsageError
from bids_brainsim.numerics.batches import Batch, batch_size
from bids_brainsim.parallel import thread_map
from bids_brainsim.settings import Effect, Lesion, Order, build
from bids_brainsim.simulator import BrainSimulator


@fill_doc
class SyntheticBatches:
    """Endless class-balanced batches from a fitted simulator, made in memory.

    ``batches[i]`` is ``(images, targets)``: float32 (batch, x, y, z) volumes, or rows if the simulator was fitted to an
    array, and each one's position in ``simulator.classes_``. A batch depends only on the seed and ``i``, and no subject
    comes twice. With `lesions`, it is ``(images, targets, masks)``: the masks are uint8, in the images' shape.

    Parameters
    ----------
    batch_size : int, default 32
        Subjects in a batch.
    random_state : int or NumPy generator, optional
        By default the simulator's ``seed_``.
    """

    def __init__(
        self,
        simulator: BrainSimulator,
        batch_size: int = 32,
        *,
        null: bool = False,
        null_from: Any = None,
        effects: Iterable[Effect] = (),
        lesions: Lesion | Iterable[Lesion] = (),
        lesion_mm: tuple[float, float] | None = None,
        lesion_rate: float | None = None,
        lesion_map: Any = None,
        random_state: Any = None,
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise UsageError(f"batch_size must be a whole number above 0, not {batch_size!r}.")
        order = build(Order, locals() | {"effect": effects, "lesion": lesions, "seed": random_state})
        self._sampler = simulator.sampler(order)
        if len(simulator.tracers_) > 1:
            raise UsageError("Batches hold scans of one tracer. Fit a simulator to that one, or use `sample`.")
        self.batch_size, self._format, self._threads = batch_size, simulator.format_, simulator.threads
        self._names = [str(label) for label in simulator.classes_.tolist()]

    def __getitem__(self, index: int) -> tuple[Array, ...]:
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
        batch = np.ascontiguousarray(self._format.dense(rows)), targets
        if not (lesioner := self._sampler.lesioner):
            return batch
        subjects = zip(targets, before + 1, strict=True)
        masks = np.stack([lesioner.mask(self._sampler.lesions(self._names[target], draw)) for target, draw in subjects])
        return *batch, self._format.dense(masks).astype(np.uint8, "C")

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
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

    Parameters
    ----------
    simulator : BrainSimulator, optional
        By default a new, unseeded one.
    n_subjects : int, dict or "balance", optional
        Synthetic subjects of each class, or a number by class; ``"balance"`` brings every class up to the largest.
        By default as many as the real class has. With 0 nothing is added, which gives a grid search its baseline.

    Attributes
    ----------
    simulator_ : BrainSimulator
        The fitted copy.
    """

    # A pipeline hands `groups` to a sampler only through scikit-learn's metadata routing.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__fit_resample: ClassVar = {"groups": True}

    def __init__(
        self, simulator: BrainSimulator | None = None, n_subjects: int | str | Mapping[Any, int] | None = None
    ) -> None:
        self.simulator = simulator
        self.n_subjects = n_subjects

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit a copy of the simulator.

        Parameters
        ----------
        X : list of paths or images, or array or data frame of shape (subjects, voxels)
            The scans.
        y : array of shape (subjects,)
            The class of each scan.
        groups : array of shape (subjects,), optional
            The person of each scan, where people have several.

        Returns
        -------
        self
        """
        self.simulator_ = (BrainSimulator() if self.simulator is None else clone(self.simulator)).fit(X, y, groups)
        self.__dict__.update({name: value for name, value in vars(self.simulator_).items() if name.endswith("_in_")})
        return self

    def fit_resample(self, X: Any, y: Any, groups: Any = None) -> tuple[Any, Any]:
        """Fit, and add synthetic subjects to the real ones.

        Parameters
        ----------
        X : list of paths or images, or array or data frame of shape (subjects, voxels)
            The scans.
        y : array or series of shape (subjects,)
            The class of each scan.
        groups : array of shape (subjects,), optional
            The person of each scan, where people have several.

        Returns
        -------
        X : list of images, array or data frame
            The real scans, followed by the synthetic ones. A data frame keeps its columns.
        y : array or series
            Their classes.
        """
        wanted = self.n_subjects
        if isinstance(wanted, str) and wanted != "balance":
            raise UsageError(f'n_subjects must be a number, a dict by class, "balance" or None, not {wanted!r}.')
        if y is None:
            raise UsageError("fit_resample needs each scan's class. Without classes, use BrainSimulator.")
        sizes = self.fit(X, y, groups).simulator_.cohort_model_.sizes
        if isinstance(wanted, str):
            wanted = {name: max(sizes.values()) - size for name, size in sizes.items()}
        scans, labels = as_collection(X), np.asarray(y)
        if wanted not in (0, dict.fromkeys(sizes, 0), dict.fromkeys(self.simulator_.classes_.tolist(), 0)):
            synthetic = self.simulator_.sample(wanted)
            scans = np.vstack([scans, synthetic.images]) if isinstance(scans, np.ndarray) else scans + synthetic.images
            labels = np.concatenate([labels, synthetic.labels])
        if hasattr(X, "iloc") and hasattr(X, "columns"):
            scans = type(X)(scans, columns=X.columns)
        return scans, type(y)(labels, name=y.name, dtype=y.dtype) if hasattr(y, "iloc") else labels

    def __sklearn_tags__(self) -> Any:
        return get_tags(BrainSimulator())
