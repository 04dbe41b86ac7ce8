"""The scikit-learn estimator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from bids_brainsim.arrays import Array
from bids_brainsim.cohort import Cohort, ScanFormat, cohort_data
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import UsageError
from bids_brainsim.evaluation.maps import ReportMaps
from bids_brainsim.evaluation.results import NOT_PUBLISHED, Evaluation
from bids_brainsim.io.bids.covariates import read_design
from bids_brainsim.io.model_file.archive import SavedModel
from bids_brainsim.io.tables.data_frames import text_columns, typed_columns
from bids_brainsim.io.tables.reading import clean
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import Column, split_type
from bids_brainsim.models.fitted import fit_cohort_model
from bids_brainsim.numerics.batches import new_seed
from bids_brainsim.private_fit import fit_privately
from bids_brainsim.progress import log
from bids_brainsim.resources import available_cpus
from bids_brainsim.sampling.guard import CopyGuard
from bids_brainsim.sampling.request import Design, PlantedEffect, Request
from bids_brainsim.sampling.sampler import Sampler
from bids_brainsim.settings import Effect, Order, StrPath, build


@fill_doc
class BrainSimulator(BaseEstimator):
    """Fits a model of each class of a cohort, and draws synthetic subjects from it.

    Parameters
    ----------
    n_components : int, "auto" or "all", default "auto"
        L, the number of eigenbrains.
    mask : path or image, optional
        For images, the voxels to model. For an array, where its columns lie: they are ``volume[mask]``.
    random_state : int or NumPy generator, optional
        The seed of the draws. By default one is drawn at `fit`. The fit itself does not depend on it: a
        private one takes its noise from the system.
    n_jobs : int, optional
        Threads to use. By default, and if negative, the job's CPUs.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The labels, sorted.
    n_components_ : int
        The L that was used.
    seed_ : int
        The seed that `sample` uses by default.
    evaluation_ : Evaluation
        What `audit` found, or what a loaded model carries. Until then it has no figures.
    """

    def __init__(
        self,
        model: str = "calibrated",
        n_components: int | str = "auto",
        *,
        decomposition: str = "pca",
        standardize: bool = False,
        epsilon: float | None = None,
        delta: float | None = None,
        template: Any = None,
        mask: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.n_components = n_components
        self.decomposition = decomposition
        self.standardize = standardize
        self.epsilon = epsilon
        self.delta = delta
        self.template = template
        self.mask = mask
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, groups: Any = None, covariates: Any = None) -> Self:
        """Fit to scans that are registered and normalized.

        Parameters
        ----------
        X : Cohort, list of paths or images, 4D image, or array of shape (subjects, voxels)
            The scans. A `Cohort` brings its own `y`, `groups` and `covariates`.
        y : array of shape (subjects,), optional
            The class of each scan, as text or numbers. By default there is one class.
        groups : array of shape (subjects,), optional
            The person of each scan, where people have several.
        covariates : data frame or dict of columns, optional
            Values to condition on, with a row for each scan. With `epsilon`, name each as ``"age=50:90"`` or
            ``"sex=F,M"``.

        Returns
        -------
        self
        """
        config, seed = build(ModelConfig, vars(self)), seed_from(self.random_state)
        cohort = X if isinstance(X, Cohort) else Cohort(X, y, groups, covariates)
        given = {"labels": y, "groups": groups, "covariates": covariates}
        cohort = replace(cohort, **{name: value for name, value in given.items() if value is not None})
        if config.epsilon is not None:
            model, public_grid, kind, options = fit_privately(cohort, config, self.template, self.mask, self.threads)
            unmeasured = Evaluation(reason=NOT_PUBLISHED, guarantee=model.guarantee)
            private = SavedModel(model, _labels(cohort, model.classes), public_grid, [], kind, unmeasured)
            return self._adopt(private, seed, {"from_model": False, **options})
        if self.template is not None:
            raise UsageError("template is for the private model. Give epsilon too, or leave it out.")
        data = cohort_data(cohort, self.mask, self.threads)
        training, grid = data.training, data.format.grid
        if grid is None:
            validate_data(self, cohort.images, skip_check_array=True)
        log.info("Fitting the %s model to %d scans of %d voxels.", self.model, len(training), training.scans.n_voxels)
        labels, unaudited = _labels(cohort, training.classes), Evaluation(reason="No audit was run.")
        fitted = SavedModel(
            fit_cohort_model(training, config), labels, grid, data.format.blank, data.image_type, unaudited
        )
        log.info("%s", fitted.cohort_model.values_sentence)
        return self._adopt(fitted, seed, {"from_model": False, **data.options}, CopyGuard.of(training))

    @fill_doc
    def sample(
        self,
        n_subjects: int | Mapping[Any, int] | None = None,
        *,
        design: Any = None,
        null: bool = False,
        effects: Iterable[Effect] = (),
        random_state: Any = None,
    ) -> Cohort:
        """Draw synthetic subjects.

        Parameters
        ----------
        random_state : int or NumPy generator, optional
            By default `seed_`, so that every call gives the same subjects.

        Returns
        -------
        Cohort
            Images, or an array if the simulator was fitted to one, with their labels. Any covariates have the
            types that `fit` was given.
        """
        sampler = self.sampler(build(Order, locals() | {"effect": effects, "seed": random_state}))
        names, covariates = sampler.table()
        label_of = dict(zip(self.cohort_model_.classes, self._saved.labels, strict=True))
        labels = np.array([label_of[name] for name in names], self.classes_.dtype)
        covariates = typed_columns(self.cohort_model_.columns, covariates)
        return Cohort(self.format_.restore(sampler.matrix(self.threads)), labels, covariates=covariates)

    def save(self, path: StrPath) -> None:
        """Write the fit and its audit as one file that holds no person's row. A pickle does hold real voxels.

        Parameters
        ----------
        path : path
            The .npz file to write or replace.
        """
        self.sampler().require_no_copies(self.threads)
        replace(self._saved, evaluation=self.published_evaluation).write(Path(path))

    @classmethod
    def load(cls, path: StrPath, random_state: Any = None) -> Self:
        """Open a model from `save` or ``--save-model``.

        Parameters
        ----------
        path : path
            The .npz file.
        random_state : int or NumPy generator, optional
            The seed of the draws, which the file does not hold. By default one is drawn.

        Returns
        -------
        BrainSimulator
            Fitted, and ready to `sample`.
        """
        saved = SavedModel.read(Path(path))
        simulator = cls(**asdict(saved.cohort_model.config), random_state=random_state)
        return simulator._adopt(saved, seed_from(random_state), {"from_model": True})

    def sampler(self, order: Order = Order()) -> Sampler:  # noqa: B008
        """What draws an order batch by batch, for the package's own writers."""
        check_is_fitted(self)
        model, class_column = self.cohort_model_, self.image_type_.class_column if self.image_type_ else None
        request = request_for(order, model.sizes, model.columns, class_column, self.format_.effect_weights)
        request = replace(request, effects=tuple(effect.within(self.format_.modelled) for effect in request.effects))
        return Sampler(model, self.seed_ if order.seed is None else seed_from(order.seed), self.guard_, request)

    @property
    def published_evaluation(self) -> Evaluation:
        """What a dataset or a saved model may hold. A private model's audit is for the data's owner alone."""
        return self._saved.evaluation if self.cohort_model_.guarantee else self.evaluation_

    @property
    def threads(self) -> int:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else available_cpus()

    def warn(self) -> None:
        """Log what a user should know of the fit."""
        for warning in self.cohort_model_.warnings():
            log.warning("%s", warning)

    def _adopt(self, saved: SavedModel, seed: int, options: dict[str, Any], guard: CopyGuard | None = None) -> Self:
        self._saved, self.cohort_model_, self.evaluation_ = saved, saved.cohort_model, saved.evaluation
        self.format_ = ScanFormat(saved.cohort_model.geometry, saved.grid, saved.blank)
        self.classes_, self.n_components_ = np.unique(saved.labels), saved.cohort_model.n_components
        self.seed_, self.guard_, self.image_type_, self.options_ = seed, guard, saved.image_type, options
        self.report_maps_: ReportMaps | None = None
        self.warn()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _labels(cohort: Cohort, classes: tuple[str, ...]) -> list[Any]:
    """The classes as the Python values that the user gave."""
    labels = classes if cohort.labels is None else np.unique(np.asarray(cohort.labels)).tolist()
    return sorted(labels, key=lambda label: classes.index(str(label)))


def request_for(
    order: Order,
    sizes: Mapping[str, int],
    columns: Sequence[Column],
    class_column: str | None,
    effect_weights: Callable[[Any], Array],
) -> Request:
    """Check an order against the classes' sizes and the covariates. `effect_weights` reads an effect's map."""

    def class_named(label: Any) -> str:
        return str(label) if str(label) in sizes else clean(str(label))

    class_column = class_column or ("class_" if "class" in (column.name for column in columns) else "class")
    wanted, design = order.n_subjects, order.design
    if isinstance(wanted, Mapping):
        wanted = {class_named(label): count for label, count in wanted.items()}
    if isinstance(design, Path):
        design = read_design(design, class_column, list(sizes), columns)
    elif design is not None:
        cells, places = text_columns(design, "design")
        cells = {split_type(name)[0]: column for name, column in cells.items()}
        design = Design.of(cells, places, class_column, list(sizes), columns)
    effects = [
        PlantedEffect(class_named(name), effect_weights(where), percent) for name, where, percent in order.effect
    ]
    return Request.of(sizes, wanted, design, order.null, effects)


def seed_from(random_state: Any) -> int:
    if random_state is None:
        return new_seed()
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise UsageError(f"A seed must be a whole number from 0, a NumPy generator or None, not {random_state!r}.")
    return int(random_state)
