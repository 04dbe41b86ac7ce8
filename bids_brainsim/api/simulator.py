"""The scikit-learn estimator."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bids_brainsim.api.cohort import Cohort
from bids_brainsim.api.form import Form
from bids_brainsim.api.inputs import as_training, text_columns
from bids_brainsim.arrays import Array
from bids_brainsim.errors import UsageError
from bids_brainsim.io.model_file.archive import SavedModel
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import split_type
from bids_brainsim.models.fitted import fit_cohort_model
from bids_brainsim.numerics.batches import new_seed
from bids_brainsim.progress import log
from bids_brainsim.resources import available_cpus
from bids_brainsim.sampling.guard import CopyGuard
from bids_brainsim.sampling.request import Design, PlantedEffect, Request
from bids_brainsim.sampling.sampler import Sampler

# The class, a map (a path, an image, or for arrays one weight a column), and the percentage.
Effect = tuple[Any, Any, float]


class BrainSimulator(BaseEstimator):
    """Fits a model of each class of a cohort, and draws synthetic subjects from it.

    Parameters
    ----------
    model, decomposition, standardize : as on the command line.
    n_components : L, the number of eigenbrains: a number, "all" or "auto".
    mask : a path or image. For images, the voxels to model; for an array, where its columns lie.
    random_state : the seed. By default one is drawn at `fit`, and kept as `seed_`.

    Attributes
    ----------
    classes_, n_components_, seed_ : the labels, the L used and the seed used.
    evaluation_ : the audit that a loaded model carries.
    """

    def __init__(
        self,
        model: str = ModelConfig.model,
        n_components: int | str = ModelConfig.n_components,
        *,
        decomposition: str = ModelConfig.decomposition,
        standardize: bool = ModelConfig.standardize,
        mask: Any = None,
        random_state: Any = None,
    ) -> None:
        self.model = model
        self.n_components = n_components
        self.decomposition = decomposition
        self.standardize = standardize
        self.mask = mask
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None, covariates: Any = None) -> Self:
        """Fit to registered, normalized scans: paths, nibabel images or a (subjects, voxels) array.

        `y` gives each scan's class, and `groups` its person where people have several scans. `covariates` is a
        data frame, or a dict of columns.
        """
        config = ModelConfig(self.model, self.n_components, self.decomposition, self.standardize)
        seed = seed_from(self.random_state)
        training, form = as_training(X, y, groups, self.mask, available_cpus(), covariates)
        given = training.classes if y is None else np.unique(np.asarray(y)).tolist()
        labels = sorted(given, key=lambda label: training.classes.index(str(label)))
        saved = SavedModel(fit_cohort_model(training, config), labels, form.grid, form.blank)
        for warning in saved.cohort_model.warnings():
            log.warning("%s", warning)
        return self._adopt(saved, seed, CopyGuard.of(training))

    def sample(
        self,
        n_subjects: int | Mapping[Any, int] | None = None,
        *,
        design: Any = None,
        null: bool = False,
        effects: Iterable[Effect] = (),
        random_state: Any = None,
    ) -> Cohort:
        """Draw `n_subjects` of each class, or a number by class; by default as many as each real class has.

        `design` lists the subjects instead: a data frame or dict with a column of classes and every covariate. `null`
        gives all classes one distribution, and `effects` plants (class, map, percent) changes.
        The same seed always gives the same subjects. Pass another `random_state` for others.
        """
        sampler = self.sampler(n_subjects, design, null, effects, random_state)
        names, covariates = sampler.table()
        images = self.form_.restore(sampler.matrix(available_cpus()), self.cohort_model_.geometry)
        return Cohort(images, self._labels_of(names), covariates=covariates or None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as one .npz file that holds no person's row. A pickled estimator does hold real voxels."""
        self.sampler().require_no_copies(available_cpus())
        self._saved.write(Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], random_state: Any = None) -> Self:
        """A fitted simulator, from `save` or --save-model."""
        saved = SavedModel.read(Path(path))
        return cls(**asdict(saved.cohort_model.config), random_state=random_state)._adopt(
            saved, seed_from(random_state)
        )

    def sampler(
        self,
        n_subjects: int | Mapping[Any, int] | None = None,
        design: Any = None,
        null: bool = False,
        effects: Iterable[Effect] = (),
        random_state: Any = None,
    ) -> Sampler:
        """What `sample` draws with, for code that draws batch by batch."""
        check_is_fitted(self)
        cohort_model = self.cohort_model_
        if isinstance(n_subjects, Mapping):
            n_subjects = {str(label): count for label, count in n_subjects.items()}
        if design is not None:
            cells, places = text_columns(design, "design")
            cells = {split_type(name)[0]: own for name, own in cells.items()}
            class_column = "class_" if "class" in (column.name for column in cohort_model.columns) else "class"
            design = Design.of(cells, places, class_column, cohort_model.classes, cohort_model.columns)
        planted = [self._planted(effect) for effect in effects]
        request = Request.of(cohort_model.sizes, n_subjects, design, null, planted)
        modelled = self.form_.modelled(cohort_model.geometry)
        request = replace(request, effects=tuple(effect.within(modelled) for effect in planted))
        return Sampler(
            cohort_model, self.seed_ if random_state is None else seed_from(random_state), self.guard_, request
        )

    def _labels_of(self, names: Iterable[str]) -> Array:
        """The user's labels for classes named as text."""
        label_of = dict(zip(self.cohort_model_.classes, self._saved.labels, strict=True))
        return np.array([label_of[name] for name in names], self.classes_.dtype)

    def _planted(self, effect: Effect) -> PlantedEffect:
        if not isinstance(effect, tuple | list) or len(effect) != 3:
            raise UsageError("Give the effects as a list of (class, map, percent), even if there is only one.")
        name, where, percent = effect
        return PlantedEffect(str(name), self.form_.weights_of(where), percent)

    def _adopt(self, saved: SavedModel, seed: int, guard: CopyGuard | None = None) -> Self:
        self._saved, self.cohort_model_, self.evaluation_ = saved, saved.cohort_model, saved.evaluation
        self.form_ = Form(saved.grid, saved.blank, saved.cohort_model.n_voxels)
        self.classes_, self.n_components_ = np.unique(saved.labels), saved.cohort_model.n_components
        self.seed_, self.guard_ = seed, guard
        return self


def seed_from(random_state: Any) -> int:
    if random_state is None:
        return new_seed()
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise UsageError(f"random_state must be a whole number from 0, a NumPy generator or None: {random_state!r}.")
    return int(random_state)
