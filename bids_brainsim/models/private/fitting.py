"""Fitting the private model. Nothing here sees a scan, but the statistics that the curator calls on one at a time."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.limits import PROBABILITY_MAXIMA, Bounds, Floor, Scaling
from bids_brainsim.models.calibrated.structure import MIDLINE_MM, N_DISEASE_MAPS, orthonormal
from bids_brainsim.models.calibrated.texture import Texture
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import Column, CovariateTable
from bids_brainsim.models.covariates.conditioning import Conditioning
from bids_brainsim.models.effects import BACKGROUND
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.interface import ComponentChoice
from bids_brainsim.models.private.covariates import fit_covariates
from bids_brainsim.models.private.curator import Record
from bids_brainsim.models.private.effects import Regression, class_codes
from bids_brainsim.models.private.maps import EFFECT, KEEPING_SIZE, LEAST_ERROR, SCEPTICAL, SmoothMaps
from bids_brainsim.models.private.mean import fit_mean, rounds_for
from bids_brainsim.models.private.model import BY_CONSTRUCTION, PrivateModel
from bids_brainsim.models.private.survey import Survey
from bids_brainsim.models.private.template import Template
from bids_brainsim.models.private.variation import TextureSurvey, fit_scores
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.models.value_range import MOST_NEGATIVE
from bids_brainsim.numerics.copula import Z_LIMIT, Copula
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.pca import symmetric_root

# What the mean leaves of the budget goes to these steps, in proportion. One that is not needed gets none.
WEIGHTS = {"classes": 50, "covariates": 12, "slopes": 22, "companions": 20, "axes": 16, "texture": 13}
# A further axis of what goes with disease is learned from each of these strengths.
COMPANION_STRENGTHS = (0, 90, 300, 600)
# A covariate counts up to this many SDs from its class's mean. Normal values then keep this share of their slope.
FARTHEST_Z, SLOPE_KEPT = 1.5, 0.87
# A class map holds noise as well as the effect, so scans differ less along it than it says. It keeps its size while
# they show this share of it.
CONFIRMED = 0.5
# An image has hot structures, such as the striatum in DaT scans, if they reach this many times the usual uptake.
HOT = 1.5
# No class has less than this share of the mean uptake anywhere.
LEAST_UPTAKE = 0.1
# The SDs of people's log texture energy, and of its steps from band to band, which the budget does not reach.
ENERGY_SD, STEP_SD = 0.3, 0.25


class Declared(NamedTuple):
    """What is public, beside the template. `reference` marks the modelled voxels of any reference region."""

    classes: tuple[str, ...]
    columns: tuple[Column, ...] = ()
    normalized: bool = False
    reference: Array | None = None


def fit_private_model(survey: Survey, template: Template, declared: Declared, config: ModelConfig) -> CohortModel:
    """Spend what is left of the survey's budget."""
    fit = _Fit(survey, template, declared)
    disease = fit.classes()
    conditioning = fit.covariates()
    bounds = fit.bounds()
    axes = fit.axes(disease, bounds.floor)
    sds, root = fit.scores(axes)
    texture, n_classes = fit.texture(axes, bounds), len(declared.classes)
    model = PrivateModel(
        fit.mean,
        fit.class_means - fit.mean,
        axes,
        mixing=np.eye(len(axes)),
        weights=np.eye(n_classes),
        centres=np.zeros((n_classes, len(axes) + texture.n_traits)),
        copulas=tuple(_normal(own, root, texture) for own in sds),
        texture=texture,
        resolution=None,
        bounds=bounds,
        # Another normalization would turn the error of the image's peak into one of every region.
        scaling=Scaling("none", 1.0) if declared.reference is None else Scaling.of(fit.stand_in(), bounds),
        class_evidence=None,
        class_share=None,
        n_outlying=0,
        guarantee=survey.curator.guarantee,
    )
    model = model.keeping_variance(1) if fit.nonnegative else model
    sizes, choice = tuple(max(round(size), 1) for size in survey.sizes), ComponentChoice(len(axes), BY_CONSTRUCTION)
    values = (fit.nonnegative, 0.0)
    return CohortModel(config, declared.classes, sizes, sizes, template.geometry, *values, model, choice, conditioning)


class _Fit:
    """The steps, in their order. Making one fits the mean, and each further step measures what is then left."""

    def __init__(self, survey: Survey, template: Template, declared: Declared) -> None:
        self._survey, self._template, self._declared = survey, template, declared
        self.nonnegative, self._probabilities = (True, False) if declared.normalized else _kind_of_values(survey)
        several, columns = len(declared.classes) > 1, bool(declared.columns)
        rounds = rounds_for(survey.strength) if self.nonnegative else ()
        # The mean and the axes take a radius each, the texture two, and all the effects share one.
        survey.set_aside(len(rounds) + 4 + (several or columns))
        self.mean, tissues, self._length, spent = fit_mean(survey, template, rounds)
        needed = {"classes": several, "companions": several, "covariates": columns, "slopes": columns}
        weights = {step: weight * needed.get(step, True) for step, weight in WEIGHTS.items()}
        self._parts = {step: (1 - spent) * weight / sum(weights.values()) for step, weight in weights.items()}
        self._uptake = self.mean if self.nonnegative else None
        maps = SmoothMaps(template, self._uptake, tissues, survey.strength, EFFECT)
        self._regression = Regression(survey, maps, self._length / 2)
        self.class_means = np.tile(self.mean, (len(declared.classes), 1))
        self._conditioning: Conditioning | None = None

    def classes(self) -> Array:
        """Move the class means apart. Gives the strongest maps of their differences."""
        codes = class_codes(self._survey.shares)
        if not codes.size:
            return self.class_means[:0]
        limits, part = np.abs(codes).max(0), self._parts["classes"]
        slopes = self._regression.slopes(
            self._departure, lambda record: codes[record.label], limits, part, KEEPING_SIZE
        )
        self._move_classes(codes.astype(np.float32) @ slopes)
        strongest = np.linalg.eigh(slopes @ slopes.T)[1].T[::-1]
        return strongest[:N_DISEASE_MAPS] @ slopes

    def covariates(self) -> Conditioning | None:
        if not self._declared.columns:
            return None
        survey, declared = self._survey, self._declared
        distribution, centres, covariance = fit_covariates(
            survey, declared.columns, declared.classes, self._parts["covariates"]
        )
        whitening = np.linalg.inv(symmetric_root(covariance))
        slopes = self._regression.slopes(
            self._departure,
            lambda record: self._regressors(record, centres) @ whitening,
            np.full(len(whitening), FARTHEST_Z),
            self._parts["slopes"],
            SCEPTICAL,
        )
        self._conditioning = Conditioning(distribution, centres, (whitening / SLOPE_KEPT).astype(np.float32) @ slopes)
        return self._conditioning

    def bounds(self) -> Bounds:
        if not self.nonnegative or self._probabilities:
            highest = 1.0 if self._probabilities else None
            return Bounds(self.nonnegative, self._probabilities, False, 0.0, highest, 0.0, None)
        usual = self._template.usual(self.mean)
        floor = Floor.of(self.stand_in()) if self.mean.max() > HOT * usual else None
        return Bounds(True, False, True, 0.0, None, BACKGROUND * float(usual), floor)

    def axes(self, disease: Array, floor: Floor | None) -> Array:
        """People differ in overall level, in a disease's severity, and in whatever goes with looking diseased.

        Hot structures also differ in their binding, and in which side has lost more.
        """
        template = self._template
        maps = [self.mean if self.nonnegative else template.core.astype(np.float32), *disease]
        n_companions = int(np.searchsorted(COMPANION_STRENGTHS, self._survey.strength)) if len(disease) else 0
        for _ in range(n_companions):
            # A step of the power method: what changes in people who score high on the newest axis.
            newest = orthonormal(np.stack(maps[:2] + maps[1 + len(disease) :]))[-1]

            def side(record: Record, newest: Array = newest) -> Array:
                return np.sign([newest @ self._departure(record)])

            part = self._parts["companions"] / n_companions
            maps += [*self._regression.slopes(self._departure, side, np.ones(1), part, LEAST_ERROR)]
        if floor:
            binding = np.maximum(self.mean - floor.heights, 0) * floor.heights
            maps += [binding, binding * np.tanh(template.midline.distances() / np.float32(MIDLINE_MM))]
        return orthonormal(np.stack(maps))

    def scores(self, axes: Array) -> tuple[Array, Array]:
        """The (classes, axes) SDs and a root of the correlations. The scores' means also check the class means."""
        survey = self._survey
        lacking, sds, root = fit_scores(
            survey, lambda one: axes @ self._departure(one), self._length / 4, self._parts["axes"]
        )
        drawn = (self.class_means - self.mean) @ axes.T
        measured = drawn + lacking - survey.shares @ lacking
        shown = survey.shares @ (drawn * measured) / (survey.shares @ drawn**2 + 1e-300)
        better = drawn * np.where(shown > 1, np.minimum(shown, 1 / CONFIRMED), np.clip(shown / CONFIRMED, 0, 1))
        better[:, 0] = measured[:, 0]  # The level is a known pattern, so it is taken as measured.
        self._move_classes((better - drawn).astype(np.float32) @ axes)
        return sds, root

    def texture(self, axes: Array, bounds: Bounds) -> Texture:
        def residual(record: Record) -> Array:
            departure = self._departure(record)
            shared = axes @ departure @ axes
            spread = bounds.spread(self.class_means[record.label] + shared, self.mean) if bounds.proportional else 1
            return (departure - shared) / spread

        survey = TextureSurvey(self._template, self._uptake)
        return survey.texture(self._survey, residual, 2 * self._length, self._parts["texture"])

    def stand_in(self) -> TrainingSet:
        """A cohort whose scans are the private class means, each twice, for the calibrated model's rules to read."""
        declared, labels = self._declared, np.tile(np.arange(len(self.class_means)), 2)
        scans, people = ScanMatrix(self.class_means, rows=labels), np.arange(len(labels))
        return TrainingSet(
            scans, declared.classes, labels, people, self._template.geometry, reference=declared.reference
        )

    def _move_classes(self, change: Array) -> None:
        moved = self.class_means + change
        self.class_means = np.maximum(moved, np.float32(LEAST_UPTAKE) * self.mean) if self.nonnegative else moved

    def _departure(self, record: Record) -> Array:
        """A scan less what the steps so far expect of it."""
        expected = self.class_means[record.label]
        if self._conditioning:
            expected = expected + self._regressors(record, self._conditioning.centres) @ self._conditioning.effects
        return self._template.departure(record.scan, expected)

    def _regressors(self, record: Record, centres: Array) -> Array:
        coded = np.hstack(CovariateTable(self._declared.columns, record.covariates[None]).coded())[0]
        return np.nan_to_num(coded - centres[record.label]).astype(np.float32)


def _kind_of_values(survey: Survey) -> tuple[bool, bool]:
    """Whether most scans show an amount, and whether that is a probability."""

    def kind(record: Record) -> Array:
        signed = -np.minimum(record.scan, 0).sum() > MOST_NEGATIVE * np.abs(record.scan).sum()
        return np.array([signed, not signed and PROBABILITY_MAXIMA[0] < record.scan.max() < PROBABILITY_MAXIMA[1]])

    signed, probabilities = survey.curator.sum(kind, 1, survey.sure_share()).values > survey.n / 2
    return not signed, bool(probabilities and not signed)


def _normal(sds: Array, root: Array, texture: Texture) -> Copula:
    """Normal scores on the axes, and steps of the texture's levels. Its tails do not vary."""
    sds = np.r_[sds, ENERGY_SD, np.full(texture.bands.n_levels - 1, STEP_SD), 0, 0]
    return Copula(np.outer(sds, [-Z_LIMIT, Z_LIMIT]), block_diag(root, np.eye(texture.n_traits)))
