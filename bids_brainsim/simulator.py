"""The scikit-learn estimator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import zip_longest
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from bids_brainsim.arrays import Array
from bids_brainsim.cohort import Cohort, cohort_parts
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import DataError, UsageError
from bids_brainsim.evaluation.maps import ReportMaps
from bids_brainsim.evaluation.results import NOT_PUBLISHED, Evaluation
from bids_brainsim.io.model_file.archive import SavedModel
from bids_brainsim.io.tables.data_frames import typed_columns
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.fitted import fit_cohort_model
from bids_brainsim.models.study.model import require_people_model
from bids_brainsim.models.study.visits import DATES
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.batches import new_seed
from bids_brainsim.ordering import lesions_for, request_for
from bids_brainsim.private_fit import fit_privately
from bids_brainsim.progress import log
from bids_brainsim.resources import available_cpus
from bids_brainsim.sampling.guard import CopyGuard
from bids_brainsim.sampling.lesions import MEASURES, Placed
from bids_brainsim.sampling.people import PeopleSampler, Person
from bids_brainsim.sampling.sampler import Sampler
from bids_brainsim.scan_format import ScanFormat
from bids_brainsim.settings import Effect, Lesion, Order, StrPath, build
from bids_brainsim.study_fit import fit_people

OTHER_SCANS = "These are not the scans that the simulator was fitted to."


class FittedTracer(NamedTuple):
    """One kind of scan. Its `name` is "" if it is the only one."""

    name: str
    saved: SavedModel
    format: ScanFormat
    guard: CopyGuard | None

    def require_own_scans(self, real: TrainingSet, remedy: str) -> None:
        """As far as classes, sizes and voxels tell. A private model's sizes are noisy."""
        model = self.saved.cohort_model
        same_sizes = model.guarantee or tuple(real.class_sizes) == model.class_sizes
        same_voxels = np.array_equal(real.geometry.mask, model.geometry.mask)
        if not (real.classes == model.classes and same_sizes and same_voxels):
            raise DataError(f"{OTHER_SCANS} {remedy}")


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

    _screened_seed: int | None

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
            The scans. A `Cohort` brings its own `y`, `groups` and `covariates`. If it has `sessions` or `tracers`,
            synthetic people have them too.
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
        if of_people := cohort.sessions is not None or cohort.tracers is not None:
            require_people_model(config)
        if config.epsilon is not None:
            model, public_grid, kind, options = fit_privately(cohort, config, self.template, self.mask, self.threads)
            unmeasured = Evaluation(reason=NOT_PUBLISHED, guarantee=model.guarantee)
            private = SavedModel(model, _labels(cohort, model.classes), public_grid, [], kind, unmeasured)
            return self._adopt(private, seed, {"from_model": False, **options})
        if self.template is not None:
            raise UsageError("template is for the private model. Give epsilon too, or leave it out.")
        parts = cohort_parts(cohort, self.mask, self.threads)
        if parts[0].format.grid is None:
            validate_data(self, cohort.images, skip_check_array=True)
        for part in parts:
            size = len(part.training), f"{part.tracer} scans".strip(), part.training.scans.n_voxels
            log.info("Fitting the %s model to %d %s of %d voxels.", self.model, *size)
        study, models = (
            fit_people(parts, config) if of_people else (None, [fit_cohort_model(parts[0].training, config)])
        )
        labels, unaudited = _labels(cohort, models[0].classes), Evaluation(reason="No audit was run.")
        first, *further = (
            SavedModel(model, labels, part.format.grid, part.format.blank, part.image_type, unaudited)
            for model, part in zip(models, parts, strict=True)
        )
        for sentence in dict.fromkeys(model.values_sentence for model in models):
            log.info("%s", sentence)
        guards, options = [CopyGuard.of(part.training) for part in parts], {"from_model": False, **parts[0].options}
        return self._adopt(replace(first, study=study, further=tuple(further)), seed, options, guards)

    @fill_doc
    def sample(
        self,
        n_subjects: int | Mapping[Any, int] | None = None,
        *,
        design: Any = None,
        null: bool = False,
        null_from: Any = None,
        effects: Iterable[Effect] = (),
        lesions: Lesion | Iterable[Lesion] = (),
        lesion_mm: tuple[float, float] | None = None,
        lesion_rate: float | None = None,
        lesion_map: Any = None,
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
            types that `fit` was given. Where people have visits or several tracers there is a row for each scan, and
            `groups` numbers the people. With `lesions`, it has their `masks` and their table.
        """
        order = build(Order, locals() | {"effect": effects, "lesion": lesions, "seed": random_state})
        check_is_fitted(self)
        if self.study_:
            return self._people(order)
        sampler = self.sampler(order)
        cohort = self._cohort(self.format_.restore(sampler.matrix(self.threads)), *sampler.table())
        subjects = sampler.subjects_in_order() if order.lesion else []
        return self._with_lesions(cohort, [sampler], [(0, sampler.lesions(*subject)) for subject in subjects])

    def save(self, path: StrPath) -> None:
        """Write the fit and its audit as one file that holds no person's row. A pickle does hold real voxels.

        Parameters
        ----------
        path : path
            The .npz file to write or replace.
        """
        check_is_fitted(self)
        self.require_savable()
        evaluation = self.published_evaluation
        further = tuple(
            replace(one.saved, evaluation=evaluation.further_tracers[one.name]) for one in self.tracers_[1:]
        )
        replace(self._saved, evaluation=evaluation, further=further).write(Path(path))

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

    def sampler(self, order: Order = Order(), tracer: int = 0) -> Sampler:  # noqa: B008
        """What draws an order's single scans batch by batch, for the package's own writers."""
        check_is_fitted(self)
        own, follow_up = self.tracers_[tracer], self.study_.follow_up if self.study_ else None
        model, class_column = own.saved.cohort_model, self.image_type_.class_column if self.image_type_ else None
        request = request_for(order, self.sizes, model.columns, class_column, own.format.effect_weights, follow_up)
        effects = tuple(effect.within(own.format.modelled) for effect in request.effects)
        request = replace(request, effects=effects, lesions=lesions_for(order, model.classes, own.format))
        return Sampler(model, self.seed_ if order.seed is None else seed_from(order.seed), own.guard, request)

    def people_sampler(self, order: Order) -> PeopleSampler:
        """The same for whole people, if they have visits or several tracers."""
        assert self.study_ is not None
        order = replace(order, seed=None if order.seed is None else seed_from(order.seed))
        return PeopleSampler(self.study_, [self.sampler(order, number) for number in range(len(self.tracers_))])

    @property
    def sizes(self) -> dict[str, int]:
        """The real subjects of each class. In a study they are people, each counted under one class."""
        model = self.cohort_model_
        return dict(zip(model.classes, self.study_.sizes, strict=True)) if self.study_ else model.sizes

    @property
    def evaluation_(self) -> Evaluation:
        return self._evaluation

    @evaluation_.setter
    def evaluation_(self, evaluation: Evaluation) -> None:
        """Each tracer's part gets its name."""
        further = {name: replace(one, tracer=name) for name, one in evaluation.further_tracers.items()}
        self._evaluation = replace(evaluation, tracer=self.tracers_[0].name, further_tracers=further)

    @property
    def published_evaluation(self) -> Evaluation:
        """What a dataset or a saved model may hold. A private model's audit is for the data's owner alone."""
        return self._saved.evaluation if self.cohort_model_.guarantee else self.evaluation_

    @property
    def threads(self) -> int:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else available_cpus()

    def require_savable(self) -> None:
        """Refuse a model that draws near copies. A job asks before the audit, so `save` need not draw again."""
        if self._screened_seed != self.seed_:
            for number in range(len(self.tracers_)):
                self.sampler(tracer=number).require_no_copies(self.threads)
            self._screened_seed = self.seed_

    def warn(self) -> None:
        """Log what a user should know of the fit."""
        for number, tracer in enumerate(self.tracers_):
            for warning in (
                *tracer.saved.cohort_model.warnings(),
                *(self.study_.dropped(number) if self.study_ else ()),
            ):
                log.warning("%s", f"{tracer.name}: {warning}" if tracer.name else warning)

    def _people(self, order: Order) -> Cohort:
        sampler = self.people_sampler(order)
        people, scans = zip(
            *((person, scan) for person, own in sampler.with_scans(self.threads) for scan in own), strict=True
        )

        def at_visits(values_of: Callable[[Person], Array]) -> Array:
            return np.array([values_of(person)[scan.visit] for person, scan in zip(people, scans, strict=True)])

        images = [self.tracers_[scan.tracer].format.restore(scan.values[None])[0] for scan in scans]
        covariates = CovariateTable(self.cohort_model_.columns, at_visits(lambda person: person.visits.values))
        follow_up, names = sampler.study.follow_up, [self.tracers_[scan.tracer].name for scan in scans]
        cohort = replace(
            self._cohort(
                images if self.format_.grid else np.array(images),
                at_visits(lambda person: person.classes),
                covariates.shown(),
            ),
            groups=np.array([person.position + 1 for person in people]),
            sessions=at_visits(lambda person: person.visits.sessions) if follow_up else None,
            times=at_visits(lambda person: person.visits.elapsed)
            if follow_up and follow_up.schedule.clock == DATES
            else None,
            tracers=np.array(names) if len(self.tracers_) > 1 else None,
        )
        lesions = (own for person in sampler.people() for own in sampler.lesions(person)) if order.lesion else ()
        return self._with_lesions(
            cohort, sampler.samplers, [(scan.tracer, own) for scan, own in zip(scans, lesions, strict=False)]
        )

    def _with_lesions(
        self, cohort: Cohort, samplers: Sequence[Sampler], scans: list[tuple[int, list[Placed]]]
    ) -> Cohort:
        """`scans` has each one's tracer and lesions, if any were ordered."""
        masks, rows = [], []
        for number, (tracer, lesions) in enumerate(scans):
            lesioner = samplers[tracer].lesioner
            assert lesioner is not None
            masks.append(self.tracers_[tracer].format.restore_mask(lesioner.mask(lesions)))
            rows += [{"scan": number, **row} for row in lesioner.rows(lesions)]
        table = {name: np.array([row[name] for row in rows]) for name in ("scan", *MEASURES)}
        return (
            replace(cohort, masks=masks if self.format_.grid else np.array(masks), lesions=table) if scans else cohort
        )

    def _cohort(self, images: Any, names: Array, covariates: dict[str, Array]) -> Cohort:
        """With labels and covariates of the types that `fit` was given."""
        label_of = dict(zip(self.cohort_model_.classes, self._saved.labels, strict=True))
        labels = np.array([label_of[name] for name in names], self.classes_.dtype)
        return Cohort(images, labels, covariates=typed_columns(self.cohort_model_.columns, covariates))

    def _adopt(self, saved: SavedModel, seed: int, options: dict[str, Any], guards: Sequence[CopyGuard] = ()) -> Self:
        names = [tracer.name for tracer in saved.study.tracers] if saved.study else [""]
        self.tracers_ = tuple(
            FittedTracer(name, one, ScanFormat(one.cohort_model.geometry, one.grid, one.blank), guard)
            for name, one, guard in zip_longest(names, (saved, *saved.further), guards)
        )
        self._saved, self.cohort_model_, self.study_ = saved, saved.cohort_model, saved.study
        self.evaluation_ = replace(
            saved.evaluation, further_tracers={one.name: one.saved.evaluation for one in self.tracers_[1:]}
        )
        self.classes_, self.n_components_ = np.unique(saved.labels), saved.cohort_model.n_components
        self.format_, self.image_type_ = self.tracers_[0].format, saved.image_type
        self.seed_, self.options_, self._screened_seed = seed, options, None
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


def seed_from(random_state: Any) -> int:
    if random_state is None:
        return new_seed()
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise UsageError(f"A seed must be a whole number from 0, a NumPy generator or None, not {random_state!r}.")
    return int(random_state)
