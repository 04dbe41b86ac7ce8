"""The part of a cohort that people share: its mean, the class differences, and a few axes of variation."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.model.cosines import Blur
from bids_brainsim.model.denoising import Bands, Denoised, Denoiser
from bids_brainsim.model.effects import shrunk_effects
from bids_brainsim.model.noise import SamplingNoise, carrier_of
from bids_brainsim.model.pca import Components
from bids_brainsim.model.recipe import Recipe
from bids_brainsim.model.scans import Scans
from bids_brainsim.model.selection import Choice
from bids_brainsim.model.training import Training
from bids_brainsim.parallel import thread_map

MOST_COMPONENTS = 32
# The share of each person's own variation that all the eigenbrains together may hold.
DETAIL_BUDGET = 0.02
# An eigenbrain that keeps less of its energy than this was noise.
LEAST_KEPT = 0.05
CAUTION = 2.0
BLURS_MM = (3, 8)
FAINT = 0.01


@dataclass(frozen=True, eq=False)
class Structure:
    """`offsets` is (classes, voxels). `axes` are orthonormal, and the first `choice.n_components` are eigenbrains."""

    mean: Array
    offsets: Array
    axes: Array
    choice: Choice


def fit_structure(training: Training, recipe: Recipe, bands: Bands) -> Structure:
    scans, n = training.scans, len(training)
    # Scans differ in overall level and in sharpness. The mean and its blurs span both, and hold nothing more of anyone.
    blurs = [Blur(training.geometry, mm).of_row(scans.mean) for mm in BLURS_MM]
    reach = _reach(training)
    templates = orthonormal(np.stack([scans.mean, *blurs]) * reach)
    along = scans.project(templates, scans.mean)
    auto = recipe.n_components == "auto"
    most = int(np.clip(training.n_people // 4, 1, MOST_COMPONENTS)) if auto else recipe.most_components(n)
    if len(templates) + most >= scans.n_voxels or np.square(along).sum() > 0.9999 * scans.gram.trace():
        templates, along = templates[:0], along[:, :0]
    components = Components.of(_gram_beyond(scans, templates, along, recipe.standardize), most)
    noise = SamplingNoise(training, np.column_stack([components.scores[:, : n // 3], training.indicators, along]))
    denoise = Denoiser(bands, noise.nulls, carrier_of(training), scans.threads)
    raw = scans.combine(components.weights)
    raw -= raw @ templates.T @ templates
    sizes = np.maximum(np.linalg.norm(raw, axis=1, keepdims=True), np.float32(1e-30))
    raw /= sizes
    weights = components.weights / sizes

    def eigenbrain(number: int) -> Denoised:
        return denoise(raw[number], noise.variance(weights[number], leverage=1), CAUTION, least=0.02)

    denoised: list[Denoised] = []
    for one in thread_map(eigenbrain, range(len(raw)), scans.threads):
        denoised.append(one)
        if auto and sum(each.passed for each in denoised) > DETAIL_BUDGET * training.n_people:
            break
    detail = tuple(total / training.n_people for total in accumulate(one.passed for one in denoised))
    if auto:
        worth = [
            n for n, one in enumerate(denoised) if one.values @ one.values > LEAST_KEPT and detail[n] <= DETAIL_BUDGET
        ]
        denoised = denoised[: max(worth, default=0) + 1]
    eigenbrains = orthonormal(np.stack([one.values for one in denoised]) * reach)
    choice = Choice(len(eigenbrains), "as requested")
    if auto:
        tried = tuple(range(1, len(detail) + 1))
        choice = Choice(len(eigenbrains), "the detail budget", "Individual detail", tried, detail, (0, DETAIL_BUDGET))
    # Where values are never negative the mean is the carrier, so there is nothing to smooth it against.
    mean = scans.mean
    if not training.nonnegative:
        mean = np.where(reach, denoise(mean, noise.variance(np.full(n, 1 / n)), 1).values, mean)
    return Structure(
        mean, _class_offsets(training, bands) * reach, orthonormal(np.vstack([eigenbrains, templates])), choice
    )


def _gram_beyond(scans: Scans, templates: Array, along: Array, standardize: bool) -> Array:
    """The Gram matrix of the scans without their parts `along` the templates."""
    if not standardize:
        return scans.gram - along @ along.T
    single = along.astype(np.float32)
    rest = scans.adjusted(lambda block, rows, voxels: block - single[rows] @ templates[:, voxels])
    return rest.standardized(scans.sd).gram


def _reach(training: Training) -> Array:
    """A weight that keeps smooth maps from spilling into voxels that are constant, or nearly empty."""
    mean, varies = training.scans.mean, (training.scans.sd > 0).astype(np.float32)
    if not training.nonnegative:
        return varies
    return varies * np.clip(mean / np.float32(FAINT * mean.max()), 0, 1)


def _class_offsets(training: Training, bands: Bands) -> Array:
    design = training.indicators[:, 1:]
    effects = shrunk_effects(training, design, np.empty((len(training), 0)), bands, for_classes=True)
    return (np.eye(len(training.classes))[:, 1:] - design.mean(0)).astype(np.float32) @ effects


def orthonormal(maps: Array) -> Array:
    """Gram-Schmidt, leaving out maps that add nothing to those before them."""
    maps = maps / np.maximum(np.abs(maps).max(1, keepdims=True), np.float32(1e-30))
    gram = sum(part @ part.T for part in (block.astype(np.float64) for block in np.array_split(maps, 64, axis=1)))
    rows = np.zeros((0, len(maps)))
    for row in np.eye(len(maps)):
        rest = row - rows @ gram @ row @ rows
        if (size := rest @ gram @ rest) > 1e-7 * (row @ gram @ row):
            rows = np.vstack([rows, rest / np.sqrt(size)])
    return rows.astype(np.float32) @ maps
