"""The calibrated model: shared structure, a person's traits, and random texture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.clusters import find_clusters
from bids_brainsim.models.calibrated.limits import Bounds, Scaling
from bids_brainsim.models.calibrated.outliers import without_outliers
from bids_brainsim.models.calibrated.resolution import Resolution
from bids_brainsim.models.calibrated.structure import (
    BY_BUDGET,
    DETAIL_BUDGET,
    MOST_COMPONENTS,
    Structure,
    cluster_offsets,
    fit_structure,
)
from bids_brainsim.models.calibrated.texture import Texture
from bids_brainsim.models.calibrated.texture_fit import fit_texture
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.contrasts import UNCLEAR_Z
from bids_brainsim.models.effects import EffectEstimator
from bids_brainsim.models.interface import ComponentChoice, ImageModel
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.copula import Copula, fit_copulas
from bids_brainsim.numerics.folds import at_most
from bids_brainsim.numerics.ica import ica_mixing
from bids_brainsim.numerics.matrix import ScanMatrix, mean_weights
from bids_brainsim.numerics.state import stored
from bids_brainsim.parallel import thread_map

# Distributions and spectra settle on this many voxel values, within this range of scans, however large the cohort.
AMPLE_VALUES, AMPLE_SCANS = 2 * 10**7, (150, 1000)
# Trial draws that measure how much variance the bounds take.
N_TRIALS = 6
# The maps that fitting holds at once, for each voxel of the grid.
VOXEL_BYTES = 250


class Latent(NamedTuple):
    """All that is random in one image: its cluster, its variables, and its (voxels,) texture before the band levels."""

    cluster: int
    variables: Array
    rough: Array


@dataclass(frozen=True, eq=False)
class CalibratedModel(ImageModel):
    """A class has one or more clusters, with the `weights` of its row. A cluster's centre and copula give a score on
    each of the `axes`, then the traits of the texture and of the resolution.

    The first L scores are those of sources that the (L, L) `mixing` turns into scores; under PCA it is the identity.
    `class_evidence` is the z score of the clearest class difference, and `class_share` how much of the differences'
    energy the `offsets` hold. `n_outlying` people had a patch toned down.
    """

    mean: Array = stored("mean", "voxels")
    offsets: Array = stored("offsets", "clusters voxels")
    axes: Array = stored("axes", "axes voxels")
    mixing: Array = stored("mixing", "components components")
    weights: Array = stored("weights", "classes clusters")
    centres: Array = stored("centres", "clusters variables")
    copulas: tuple[Copula, ...] = stored("copulas", "clusters")
    texture: Texture = stored("texture")
    resolution: Resolution | None = stored("resolution")
    bounds: Bounds = stored("bounds")
    scaling: Scaling = stored("scaling")
    class_evidence: float | None = stored("class_evidence")
    class_share: float | None = stored("class_share")
    n_outlying: int = stored("n_outlying")

    methods = (
        "Class differences were kept at the places and scales where they stood out from sampling noise, and the "
        "eigenbrains were denoised by empirical Bayes. The scores of each class, or of each distinct subgroup in it, "
        "were modelled by smooth marginal densities and a Gaussian copula. The remaining variance was added as random "
        "misregistration and noise with the cohort's voxelwise variance, skewness and spatial spectrum."
    )
    rules: ClassVar = {
        BY_BUDGET: f"L was the highest at which the denoised eigenbrains held at most {DETAIL_BUDGET:.0%} of any "
        "typical person's own variation, and at least 1."
    }
    uses_working_grid = True
    most_components = MOST_COMPONENTS

    def dimensions(self) -> dict[str, int]:
        n_traits = self.texture.n_traits + (len(self.resolution.curves) if self.resolution else 0)
        return {"axes": max(len(self.axes), len(self.mixing)), "variables": len(self.axes) + n_traits}

    @classmethod
    def fit(cls, training: TrainingSet, config: ModelConfig, observed: TrainingSet) -> tuple[Self, ComponentChoice]:
        bounds = Bounds.of(observed)
        training, n_outlying = without_outliers(training)
        estimator = EffectEstimator(training)
        structure = fit_structure(training, config, estimator)
        clusters = find_clusters(training, structure.scores, structure.disease)
        structure = replace(structure, offsets=cluster_offsets(training, clusters, structure.offsets, estimator))
        n_clusters = len(structure.offsets)
        enough = int(np.clip(AMPLE_VALUES // training.scans.n_voxels, *AMPLE_SCANS))
        rows = at_most(clusters, training.people, enough, np.random.default_rng(0))
        # From here on, each cluster counts as a class.
        some = replace(training.subset(rows), classes=tuple(map(str, range(n_clusters))), labels=clusters[rows])
        scores, residuals = _split(some, structure.scores[rows], structure, bounds)
        texture, traits, finest = fit_texture(
            replace(some, scans=residuals), structure.mean, structure.axes, estimator.bands, training.scale
        )
        resolution = None
        if finest:
            place = (training.geometry, training.scale, texture.unit, finest)
            resolution, fine_traits = Resolution.fit(some.scans, training.scans.mean, *place)
            traits = np.hstack([traits, fine_traits])
            resolution = resolution.standing_for(training.finer) if training.finer else resolution
        leading = scores[:, : structure.choice.n_components]
        mixing = ica_mixing(leading) if config.decomposition == "ica" else np.eye(leading.shape[1])
        leading[:] = np.linalg.solve(mixing.T, leading.T).T
        values = np.hstack([scores, traits @ _steps(texture, traits.shape[1])])
        effects = structure.class_effects
        model = cls(
            structure.mean,
            structure.offsets,
            structure.axes,
            mixing,
            weights=mean_weights(training.labels, len(training.classes)) @ np.eye(n_clusters)[clusters],
            centres=mean_weights(some.labels, n_clusters) @ values,
            copulas=fit_copulas(values, some.labels, n_clusters),
            texture=texture,
            resolution=resolution,
            bounds=bounds,
            scaling=Scaling.of(observed, bounds),
            class_evidence=round(float(effects.evidence.max()), 1) if len(effects.evidence) else None,
            class_share=round(effects.share, 2) if len(effects.evidence) else None,
            n_outlying=n_outlying,
        )
        return model.keeping_variance(training.scans.threads) if bounds.nonnegative else model, structure.choice

    @classmethod
    def working_bytes(cls, n_grid_voxels: int) -> int:
        return VOXEL_BYTES * n_grid_voxels

    def dropped(self) -> list[str]:
        sentences = []
        if len(self.weights) > 1 and not self.offsets.any():
            sentences.append(
                "The classes do not differ beyond chance in these scans, so their synthetic means are the same."
            )
        elif self.class_evidence is not None and self.class_evidence < UNCLEAR_Z:
            sentences.append(
                "The classes do not clearly differ in these scans. The synthetic classes keep a reduced copy of the "
                "differences that there are, which may be chance."
            )
        if self.n_outlying:
            people = "One person" if self.n_outlying == 1 else f"Each of {self.n_outlying} people"
            sentences.append(f"{people} had a patch far outside everyone else's range, which was toned down.")
        return sentences

    def shrunk(self) -> list[str]:
        if self.class_share is None:
            return []
        return [
            f"Class differences were kept where they stand out from chance: {min(self.class_share, 1):.0%} of the "
            "squared difference between the real class means. The rest could not be told from sampling noise."
        ]

    @property
    def eigenbrains(self) -> Array:
        return self.mixing.astype(np.float32) @ self.axes[: len(self.mixing)]

    def draw(self, labels: Array, streams: Sequence[np.random.Generator], shifts: Array | None) -> Array:
        latents = map(self._latent, labels, streams)
        return np.stack(list(map(self.render, latents, repeat(None) if shifts is None else shifts)))

    def variables(self, cluster: int, normals: Array | None) -> Array:
        """Scores on the axes, then steps of the traits, from (draws, variables) normals. None gives the centre."""
        values = self.centres[[cluster]] + (0 if normals is None else self.copulas[cluster].transform(normals))
        values[:, : len(self.mixing)] = values[:, : len(self.mixing)] @ self.mixing
        return values

    def traits(self, variables: Array) -> Array:
        """Those of the texture, and then the resolution's levels."""
        return variables[..., len(self.axes) :] @ self._from_steps

    @cached_property
    def _from_steps(self) -> Array:
        return np.linalg.inv(_steps(self.texture, self.centres.shape[1] - len(self.axes)))

    def rough(self, variables: Array, stream: np.random.Generator) -> Array:
        """A new texture for a subject with these variables."""
        return self.texture.rough(self.traits(variables)[: self.texture.n_traits], stream)

    def render(self, latent: Latent, shift: Array | None) -> Array:
        """The (voxels,) image. `shift` is what covariates or time add to its class's mean."""
        bounds, (expected, deviation, finest) = self.bounds, self._parts(latent, shift)
        self.scaling.balance(deviation, expected)
        image = bounds.bounded(expected, deviation)
        if self.resolution:
            image = self.resolution.impose(image, self.mean, finest, bounds.lowest if bounds.nonnegative else None)
        if bounds.highest is not None:
            np.minimum(image, bounds.highest, out=image)
        self.scaling.impose(image, self.texture.grid.mask.size)
        return image

    def _parts(self, latent: Latent, shift: Array | None) -> tuple[Array, Array, Array]:
        """The expected image, the deviation from it, and the resolution's levels."""
        traits, finest = np.split(self.traits(latent.variables), [self.texture.n_traits])
        shared = latent.variables[: len(self.axes)].astype(np.float32) @ self.axes
        # The real residuals have no part along the axes, so the texture's goes.
        texture = self.texture.finish(latent.rough - self.axes @ latent.rough @ self.axes, traits)
        class_mean, added = self.mean + self.offsets[latent.cluster], 0 if shift is None else shift
        if not self.bounds.proportional:
            return class_mean + added, texture + shared, finest
        expected = self.bounds.expected(class_mean, shared + added)
        return expected, texture * self.bounds.spread(expected, self.mean), finest

    def _latent(self, label: int, stream: np.random.Generator) -> Latent:
        clusters = np.flatnonzero(self.weights[label])
        cluster = int(stream.choice(clusters, p=self.weights[label, clusters]) if len(clusters) > 1 else clusters[0])
        variables = self.variables(cluster, stream.standard_normal((1, self.centres.shape[1])))[0]
        return Latent(cluster, variables, self.rough(variables, stream))

    def keeping_variance(self, threads: int) -> Self:
        def trial(number: int) -> tuple[Array, Array]:
            return self._parts(self._latent(number % len(self.weights), np.random.default_rng(number)), None)[:2]

        # Drawn as every image is, so that what the texture caches is rounded as it would be after loading.
        return replace(self, bounds=self.bounds.keeping_variance(list(thread_map(trial, range(N_TRIALS), threads))))


def _steps(texture: Texture, n_traits: int) -> Array:
    """The (traits, traits) matrix that turns band levels into their mean and their successive differences.

    Levels rise and fall together, so those are what the copula models. The resolution's levels follow on from the
    texture's. The two traits of the tails, which lie between them, stay as they are.
    """
    n_levels, steps = texture.bands.n_levels, np.eye(n_traits)
    levels = np.r_[:n_levels, texture.n_traits : n_traits]
    steps[levels[:-1], levels[1:]] = -1
    steps[:n_levels, 0] = 1 / n_levels
    return steps


def _split(training: TrainingSet, scores: Array, structure: Structure, bounds: Bounds) -> tuple[Array, ScanMatrix]:
    """Each scan's departure from its class's mean, as scores on the axes and the residual that they leave."""
    scans, averaging = training.scans, mean_weights(training.labels, len(training.classes))
    scores = scores - (averaging @ scores)[training.labels]
    class_means, loadings = scans.mean + scans.combine(averaging), scores.astype(np.float32)

    def residual(block: Array, rows: Array, voxels: slice) -> Array:
        shared, labels, mean = loadings[rows] @ structure.axes[:, voxels], training.labels[rows], structure.mean[voxels]
        block -= class_means[labels, voxels]
        block -= shared
        if bounds.proportional:
            shared += structure.offsets[labels, voxels]
            block /= bounds.spread(shared + mean, mean)
        return block

    return scores, scans.adjusted(residual)
