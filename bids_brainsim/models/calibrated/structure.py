"""The part of a cohort that people share: its mean, the class differences, and a few axes of variation."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.effects import EffectEstimator, Effects
from bids_brainsim.models.interface import ComponentChoice
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.dct import Blur
from bids_brainsim.numerics.denoising import Denoised, Denoiser, sign_flips, unexplained_share
from bids_brainsim.numerics.matrix import ScanMatrix, mean_weights
from bids_brainsim.numerics.pca import ROUNDING, Components
from bids_brainsim.numerics.statistics import residual, span_of
from bids_brainsim.parallel import thread_map

# The automatic L is at most this, and at most one for so many people: later components are noise in such cohorts.
MOST_COMPONENTS, PEOPLE_PER_COMPONENT = 32, 4
# The share of each person's own variation that all the eigenbrains together may hold.
DETAIL_BUDGET = 0.02
BY_BUDGET = "the detail budget"
# An eigenbrain that keeps less of its energy than this was noise.
LEAST_KEPT = 0.05
# An eigenbrain is fitted to the noise too, so it keeps only what has this many times the power of noise.
SHRINKAGE = 2.0
# A template is nearly right as it is, so a correction to it must have this many times the power of noise.
TEMPLATE_SHRINKAGE = 4.0
# The mean of signed maps is about as near the truth from 1 to 2, and reveals less the higher this is.
MEAN_SHRINKAGE = 1.5
# This trace of the coarsest band stays, so that an eigenbrain of pure noise still has a direction.
LEAST_GAIN = 0.02
# The mean and these blurs of it span differences in overall level and in scanners' resolution.
BLURS_MM = (3, 8)
# Smooth maps fade out where the SD is small and the mean is under this share of its usual size; in signed maps, where
# the SD is under the second share of its own.
FAINT, QUIET = 0.5, 0.2
# Subgroups are looked for along so many class contrasts, as disease varies in severity and in side.
N_DISEASE_MAPS = 2
# A one-sided disease changes sides over about this distance from the midline, in millimetres.
MIDLINE_MM = 6.0


@dataclass(frozen=True, eq=False)
class Structure:
    """`offsets` is (classes, voxels). `axes` are orthonormal, and the first `choice.n_components` are eigenbrains.

    Each scan has `scores` on the axes, and on the `disease` maps: the class differences and their one-sided forms.
    """

    mean: Array
    offsets: Array
    axes: Array
    choice: ComponentChoice
    class_effects: Effects
    scores: Array
    disease: Array


def fit_structure(training: TrainingSet, config: ModelConfig, estimate: EffectEstimator) -> Structure:
    reach, design = _reach(training), training.indicators[:, 1:]
    effects = estimate(design, np.empty((len(training), 0)), of_classes=True)
    # (classes, columns) @ (columns, voxels): each class's departure from the cohort's mean.
    offsets = (np.eye(len(training.classes))[:, 1:] - design.mean(0)).astype(np.float32) @ effects.coefficients * reach
    disease = effects.maps[effects.certainty > 0][:N_DISEASE_MAPS]
    disease = np.vstack([disease, disease * np.tanh(estimate.midline.distances() / np.float32(MIDLINE_MM))])
    auto = config.n_components == "auto"
    most = (
        int(np.clip(training.n_people // PEOPLE_PER_COMPONENT, 1, MOST_COMPONENTS))
        if auto
        else config.most_components(len(training))
    )
    scans, n = training.scans, len(training)
    mean = _denoised_mean(training, reach, estimate)
    templates, along = _templates(training, mean, reach, most)
    components = Components.of(_gram_beyond(scans, templates, along, config.standardize), most)
    noise = SamplingNoise(training, np.column_stack([components.scores[:, : n // 3], training.indicators, along]))
    denoise, raw = (
        Denoiser(estimate.bands, noise.nulls, estimate.carrier, scans.threads),
        scans.combine(components.weights),
    )

    def eigenbrain(number: int) -> Denoised:
        values = raw[number] - templates @ raw[number] @ templates
        size = max(float(np.linalg.norm(values)), 1e-30)
        return denoise(
            values / size, noise.variance(components.weights[number] / size, leverage=1), SHRINKAGE, least=LEAST_GAIN
        )

    def template(number: int) -> Array:
        """Corrected where the scans that score high on it clearly show otherwise, as at the rim of a masked brain."""
        correction = denoise(
            regressed[number] - templates[number], noise.variance(slopes[number], leverage=1), TEMPLATE_SHRINKAGE
        )
        return templates[number] + correction.values * reach

    slopes = np.linalg.pinv(along, rcond=1e-4)
    regressed = scans.combine(slopes) if len(templates) else templates
    corrected = list(thread_map(template, range(len(templates)), scans.threads))
    candidates = thread_map(eigenbrain, range(len(raw)), scans.threads)
    kept, choice = _within_budget(candidates, training.n_people) if auto else (list(candidates), ComponentChoice(0))
    axes = orthonormal(np.vstack([*corrected, *(one.values * reach for one in kept)]))
    choice = replace(choice, n_components=len(axes) - len(templates))
    axes = np.roll(axes, -len(templates), axis=0)
    if training.patterns is not None:
        axes = orthonormal(np.vstack([axes, training.patterns * reach]))
    scores = scans.project(np.vstack([axes, disease * reach]), scans.mean)
    scores, disease = np.hsplit(scores, [len(axes)])
    # Along the axes, people vary so much that chance adds little. So a certain difference is kept there as it is.
    lacking = effects.contrasts.T @ (scores - (offsets @ axes.T)[training.labels])
    by_class = mean_weights(training.labels, len(offsets)) @ effects.contrasts * effects.certainty
    offsets += (by_class @ lacking).astype(np.float32) @ axes
    return Structure(mean, offsets, axes, choice, effects, scores, disease)


def cluster_offsets(training: TrainingSet, clusters: Array, class_offsets: Array, estimate: EffectEstimator) -> Array:
    """Each cluster's (clusters, voxels) departure from the cohort's mean: its class's, and its own from that."""
    members = np.eye(clusters.max() + 1)[clusters]
    label_of, reach = training.labels[members.argmax(0)], _reach(training)
    offsets = class_offsets[label_of]
    for label in np.flatnonzero(np.bincount(label_of) > 1):
        own = label_of == label
        coefficients = estimate(members[:, own][:, 1:], np.hstack([training.indicators, members[:, ~own]])).coefficients
        shares = members[training.labels == label][:, own].mean(0)
        offsets[own] += (np.eye(own.sum()) - shares)[:, 1:].astype(np.float32) @ coefficients * reach
    return offsets


def _denoised_mean(training: TrainingSet, reach: Array, estimate: EffectEstimator) -> Array:
    """The mean of signed maps, without its sampling noise.

    In uptake, anatomy outweighs that noise at nearly every place and scale, so there is next to nothing to drop.
    """
    scans = training.scans
    if training.nonnegative:
        return scans.mean
    noise = SamplingNoise(training, training.indicators)
    denoise = Denoiser(estimate.bands, noise.nulls, estimate.carrier, scans.threads)
    variance = noise.variance(np.full(len(training), 1 / len(training)))
    return np.where(reach, denoise(scans.mean, variance, MEAN_SHRINKAGE).values, scans.mean)


def _templates(training: TrainingSet, mean: Array, reach: Array, n_components: int) -> tuple[Array, Array]:
    """Axes for overall level and sharpness, made of the mean and its blurs; and each scan's scores on them."""
    scans = training.scans
    blurs = [Blur(training.human_geometry, mm).of_row(mean) for mm in BLURS_MM]
    templates = orthonormal(np.stack([mean * (reach > 0), *(blur * reach for blur in blurs)]))
    along = scans.project(templates, scans.mean)
    if len(templates) + n_components >= scans.n_voxels or np.square(along).sum() > 0.9999 * scans.gram.trace():
        return templates[:0], along[:, :0]  # They would leave nothing for the eigenbrains.
    return templates, along


def _within_budget(
    candidates: Generator[Denoised, None, None], n_people: int
) -> tuple[list[Denoised], ComponentChoice]:
    """The leading eigenbrains, and at least one, up to the last that is more than noise and within the budget."""
    seen, detail = [], [0.0]
    for one in candidates:
        seen.append(one)
        detail.append(detail[-1] + one.passed / n_people)
        if detail[-1] > DETAIL_BUDGET:
            candidates.close()
    tried = tuple(range(1, len(detail)))
    worth = (n for n, one in enumerate(seen, 1) if one.values @ one.values > LEAST_KEPT and detail[n] <= DETAIL_BUDGET)
    n = max(worth, default=1)
    return seen[:n], ComponentChoice(n, BY_BUDGET, "Individual detail", tried, tuple(detail[1:]), (0, DETAIL_BUDGET))


def _gram_beyond(scans: ScanMatrix, templates: Array, along: Array, standardize: bool) -> Array:
    """The Gram matrix of the scans without their parts `along` the templates."""
    if not standardize:
        return scans.gram - along @ along.T
    single = along.astype(np.float32)
    rest = scans.adjusted(lambda block, rows, voxels: block - single[rows] @ templates[:, voxels])
    return rest.standardized(scans.sd).gram


def _reach(training: TrainingSet) -> Array:
    """A weight that keeps smooth maps from spilling into voxels that are constant, or nearly empty."""
    sd, mean = training.scans.sd, training.scans.mean
    presence = sd / np.float32(np.sqrt(np.mean(np.square(sd, dtype=np.float64))) or 1)
    if training.nonnegative:
        presence += np.maximum(mean, 0) / np.float32(FAINT * np.abs(mean).mean())
    else:
        presence /= np.float32(QUIET)
    # A smooth function leaves no ring at the head's edge.
    return np.tanh(presence) * (sd > 0)


class SamplingNoise:
    """Estimated from what is left of the scans once the (scans, regressors) `design` is fitted to them."""

    def __init__(self, training: TrainingSet, design: Array) -> None:
        span = span_of(np.column_stack([np.ones(len(training)), design]))
        self._unexplained = unexplained_share(span)
        gram = residual(residual(training.scans.gram, span).T, span)
        self._own = np.where(training.people[:, None] == training.people, gram, 0)
        self.nulls = training.scans.combine(residual(sign_flips(training.people).T, span).T)

    def variance(self, weights: Array, leverage: float = 0.5) -> float:
        """The noise variance of the map `weights @ scans`, relative to that of the nulls.

        Scans that the fit leans on look closer to it than they are. A `leverage` of 0.5 undoes that; 1 errs high.
        """
        inflated = weights / self._unexplained**leverage
        return max(float(inflated @ self._own @ inflated), 0) / max(float(self._own.sum()), 1e-300)


def orthonormal(maps: Array) -> Array:
    """Gram-Schmidt on (maps, voxels), leaving out maps that add nothing to those before them.

    It works on combinations of the maps, so that voxels are visited only twice. Two combinations `a` and `b`, each
    (maps,), have the inner product `a @ gram @ b`. `basis` is (kept, maps), and holds the orthonormal ones so far.
    """
    maps = maps / np.maximum(np.abs(maps).max(1, keepdims=True), np.float32(1e-30))
    gram = sum(part @ part.T for part in (block.astype(np.float64) for block in np.array_split(maps, 64, axis=1)))
    basis = np.zeros((0, len(maps)))
    for one in np.eye(len(maps)):
        overlaps = basis @ gram @ one
        rest = one - overlaps @ basis
        if (energy := rest @ gram @ rest) > ROUNDING * (one @ gram @ one):
            basis = np.vstack([basis, rest / np.sqrt(energy)])
    return basis.astype(np.float32) @ maps
