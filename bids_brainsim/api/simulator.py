"""The scikit-learn estimator."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bids_brainsim.api.cohort import Cohort
from bids_brainsim.api.inputs import as_training
from bids_brainsim.errors import UsageError
from bids_brainsim.model.batches import new_seed
from bids_brainsim.model.copies import CopyGuard
from bids_brainsim.model.population import fit_population
from bids_brainsim.model.recipe import MODELS, Recipe
from bids_brainsim.model.sampling import Sampler, subject_counts
from bids_brainsim.resources import available_cpus


class BrainSimulator(BaseEstimator):
    """Fits a model of each class of a cohort, and draws synthetic subjects from it.

    Parameters
    ----------
    model : as the command line's --model.
    n_components : L, the number of eigenbrains: a number, "all" or "auto".
    mask : a path or image. For images, the voxels to model; for an array, where its columns lie.
    random_state : the seed. By default one is drawn at `fit`, and kept as `seed_`.

    Attributes
    ----------
    classes_, n_components_, seed_ : the labels, the L used and the seed used.
    """

    def __init__(
        self, model: str = MODELS[0], n_components: int | str = "auto", *, mask: Any = None, random_state: Any = None
    ) -> None:
        self.model = model
        self.n_components = n_components
        self.mask = mask
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit to registered, normalized scans: paths, nibabel images or a (subjects, voxels) array.

        `y` gives each scan's class, and `groups` its person where people have several scans.
        """
        recipe, seed = Recipe(self.model, self.n_components), seed_from(self.random_state)
        training, self.form_ = as_training(X, y, groups, self.mask, available_cpus())
        self.population_ = fit_population(training, recipe)
        self.guard_ = CopyGuard.of(training)
        self.classes_ = np.array(training.classes) if y is None else np.unique(np.asarray(y))
        self.n_components_, self.seed_ = self.population_.n_components, seed
        return self

    def sample(self, n_subjects: int | Mapping[Any, int] | None = None, *, random_state: Any = None) -> Cohort:
        """Draw `n_subjects` of each class, or a number by class; by default as many as each real class has.

        The same seed always gives the same subjects. Pass another `random_state` for others.
        """
        check_is_fitted(self)
        population = self.population_
        if isinstance(n_subjects, Mapping):
            n_subjects = {str(label): count for label, count in n_subjects.items()}
        counts = subject_counts(n_subjects, dict(zip(population.classes, population.class_sizes, strict=True)))
        sampler = Sampler(population, self.seed_ if random_state is None else seed_from(random_state), self.guard_)
        images = self.form_.restore(sampler.matrix(counts, available_cpus()), population.geometry)
        names = [str(label) for label in self.classes_.tolist()]
        return Cohort(images, self.classes_[np.repeat([names.index(name) for name in counts], list(counts.values()))])


def seed_from(random_state: Any) -> int:
    if random_state is None:
        return new_seed()
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise UsageError(f"random_state must be a whole number from 0, a NumPy generator or None: {random_state!r}.")
    return int(random_state)
