"""The part of a cohort that people share: its mean, the class differences, and a few axes of variation."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.effects import SamplingNoise, carrier_of, shrunk_effects
from bids_brainsim.models.interface import ComponentChoice
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.dct import Blur
from bids_brainsim.numerics.denoising import Bands, Denoised, Denoiser
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.pca import ROUNDING, Components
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
# This trace of the coarsest band stays, so that an eigenbrain of pure noise still has a direction.
LEAST_GAIN = 0.02
# The mean and these blurs of it span differences in overall level and in scanners' resolution.
BLURS_MM = (3, 8)
# Voxels under this share of the mean image's maximum are nearly empty.
FAINT = 0.01


@dataclass(frozen=True, eq=False)
class Structure:
    """`offsets` is (classes, voxels). `axes` are orthonormal, and the first `choice.n_components` are eigenbrains."""

    mean: Array
    offsets: Array
    axes: Array
    choice: ComponentChoice


def fit_structure(training: TrainingSet, config: ModelConfig, bands: Bands) -> Structure:
    reach = _reach(training)
    offsets = _class_offsets(training, bands) * reach
    auto = config.n_components == "auto"
    most = (
        int(np.clip(training.n_people // PEOPLE_PER_COMPONENT, 1, MOST_COMPONENTS))
        if auto
        else config.most_components(len(training))
    )
    scans, n = training.scans, len(training)
    templates, along = _templates(training, reach, most)
    components = Components.of(_gram_beyond(scans, templates, along, config.standardize), most)
    noise = SamplingNoise(training, np.column_stack([components.scores[:, : n // 3], training.indicators, along]))
    denoise, raw = Denoiser(bands, noise.nulls, carrier_of(training), scans.threads), scans.combine(components.weights)

    def eigenbrain(number: int) -> Denoised:
        values = raw[number] - templates @ raw[number] @ templates
        size = max(float(np.linalg.norm(values)), 1e-30)
        return denoise(
            values / size, noise.variance(components.weights[number] / size, leverage=1), SHRINKAGE, least=LEAST_GAIN
        )

    candidates = thread_map(eigenbrain, range(len(raw)), scans.threads)
    kept, choice = _within_budget(candidates, training.n_people) if auto else (list(candidates), ComponentChoice(0))
    eigenbrains = orthonormal(np.stack([one.values * reach for one in kept]))
    # Where values are never negative the mean is the carrier, so there is nothing to smooth it against.
    mean = scans.mean
    if not training.nonnegative:
        mean = np.where(reach, denoise(mean, noise.variance(np.full(n, 1 / n)), 1).values, mean)
    axes = orthonormal(np.vstack([eigenbrains, templates]))
    return Structure(mean, offsets, axes, replace(choice, n_components=len(eigenbrains)))


def _templates(training: TrainingSet, reach: Array, n_components: int) -> tuple[Array, Array]:
    """Axes for overall level and sharpness, made of the mean and its blurs; and each scan's scores on them."""
    scans = training.scans
    blurs = [Blur(training.geometry, mm).of_row(scans.mean) for mm in BLURS_MM]
    templates = orthonormal(np.stack([scans.mean, *blurs]) * reach)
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
    mean, varies = training.scans.mean, (training.scans.sd > 0).astype(np.float32)
    if not training.nonnegative:
        return varies
    return varies * np.clip(mean / np.float32(FAINT * mean.max()), 0, 1)


def _class_offsets(training: TrainingSet, bands: Bands) -> Array:
    design = training.indicators[:, 1:]
    effects = shrunk_effects(training, design, np.empty((len(training), 0)), bands, for_classes=True)
    return (np.eye(len(training.classes))[:, 1:] - design.mean(0)).astype(np.float32) @ effects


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
