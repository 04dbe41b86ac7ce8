"""The calibrated model: shared structure, a person's traits, and random texture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.limits import Limits
from bids_brainsim.models.calibrated.structure import BY_BUDGET, DETAIL_BUDGET, MOST_COMPONENTS, fit_structure
from bids_brainsim.models.calibrated.texture import Texture
from bids_brainsim.models.calibrated.texture_fit import fit_texture
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.interface import ComponentChoice, ImageModel
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.batches import empty_batch, padded_product
from bids_brainsim.numerics.copula import Copula, fit_copulas
from bids_brainsim.numerics.denoising import Bands
from bids_brainsim.numerics.folds import at_most
from bids_brainsim.numerics.ica import ica_mixing
from bids_brainsim.numerics.matrix import ScanMatrix, mean_weights
from bids_brainsim.numerics.state import stored
from bids_brainsim.parallel import thread_map

# Distributions and spectra settle on this many voxel values, within this range of scans, however large the cohort.
AMPLE_VALUES, AMPLE_SCANS = 10**8, (200, 1000)
# Trial draws that measure how much variance the bounds take.
N_TRIALS = 6
# The maps that fitting holds at once, for each voxel of the grid.
VOXEL_BYTES = 250


@dataclass(frozen=True, eq=False)
class CalibratedModel(ImageModel):
    """Each class's copula gives a score on each of the `axes`, then the texture's traits.

    The first L scores are those of sources that the (L, L) `mixing` turns into scores; under PCA it is the identity.
    """

    mean: Array = stored("mean", "voxels")
    offsets: Array = stored("offsets", "classes voxels")
    axes: Array = stored("axes", "axes voxels")
    mixing: Array = stored("mixing", "components components")
    copulas: tuple[Copula, ...] = stored("copulas", "classes")
    texture: Texture = stored("texture")
    limits: Limits = stored("limits")

    methods = (
        "Class differences were kept only where a permutation test supported them, and both they and the eigenbrains "
        "were denoised by empirical Bayes. The scores of each class were modelled by smooth marginal densities and a "
        "Gaussian copula. The remaining variance was added as random misregistration and noise with the cohort's "
        "voxelwise variance, skewness and spatial spectrum."
    )
    rules: ClassVar = {
        BY_BUDGET: f"L was the highest at which the denoised eigenbrains held at most {DETAIL_BUDGET:.0%} of any "
        "typical person's own variation, and at least 1."
    }
    most_components = MOST_COMPONENTS

    def dimensions(self) -> dict[str, int]:
        return {"axes": max(len(self.axes), len(self.mixing)), "variables": len(self.axes) + self.texture.n_traits}

    @classmethod
    def fit(cls, training: TrainingSet, config: ModelConfig, observed: TrainingSet) -> tuple[Self, ComponentChoice]:
        bands = Bands(training.geometry)
        structure = fit_structure(training, config, bands)
        enough = int(np.clip(AMPLE_VALUES // training.scans.n_voxels, *AMPLE_SCANS))
        some = training.subset(at_most(training.labels, training.people, enough, np.random.default_rng(0)))
        scores, residuals = _split(some, structure.axes)
        texture, traits = fit_texture(replace(some, scans=residuals), structure.mean, structure.axes, bands)
        leading = scores[:, : structure.choice.n_components]
        mixing = ica_mixing(leading) if config.decomposition == "ica" else np.eye(leading.shape[1])
        leading[:] = np.linalg.solve(mixing.T, leading.T).T
        copulas = fit_copulas(np.hstack([scores, traits @ _steps(texture)]), some.labels, len(some.classes))
        shared = (structure.mean, structure.offsets, structure.axes, mixing)
        model = cls(*shared, copulas, texture, Limits.of(observed))
        return model._keeping_variance(training.scans.threads) if training.nonnegative else model, structure.choice

    @classmethod
    def working_bytes(cls, n_grid_voxels: int) -> int:
        return VOXEL_BYTES * n_grid_voxels

    def dropped(self) -> list[str]:
        if len(self.offsets) == 1 or self.offsets.any():
            return []
        return ["The classes do not differ beyond chance in these scans, so their synthetic means are the same."]

    @property
    def eigenbrains(self) -> Array:
        return self.mixing.astype(np.float32) @ self.axes[: len(self.mixing)]

    def draw(self, labels: Array, streams: Sequence[np.random.Generator], shifts: Array | None) -> Array:
        images = self.deviations(labels, streams)
        for row, label in enumerate(labels):
            expected = self.mean + self.offsets[label]
            if shifts is not None:
                expected += shifts[row]
            self.limits.impose(images[row], expected, self.texture.geometry.mask.size)
        return images

    def deviations(self, labels: Array, streams: Sequence[np.random.Generator]) -> Array:
        """A batch's departures from their class means."""
        n_axes = len(self.axes)
        normals = [stream.standard_normal((1, n_axes + self.texture.n_traits)) for stream in streams]
        drawn = [self.copulas[label].transform(z)[0] for label, z in zip(labels, normals, strict=True)]
        for own in drawn:
            own[: len(self.mixing)] = own[: len(self.mixing)] @ self.mixing
        from_steps = np.linalg.inv(_steps(self.texture))
        traits = [own[n_axes:] @ from_steps for own in drawn]
        textures = empty_batch(len(self.mean))
        for row, stream in enumerate(streams):
            textures[row] = self.texture.rough(traits[row], stream)
        # The real residuals have no part along the axes, so the texture's goes.
        along = (textures @ self.axes.T)[: len(streams)]
        textures = textures[: len(streams)]
        textures -= padded_product(along, self.axes)
        for texture, own in zip(textures, traits, strict=True):
            texture[:] = self.texture.finish(texture, own)
        textures += padded_product(np.array(drawn)[:, :n_axes], self.axes)
        return textures

    def _keeping_variance(self, threads: int) -> Self:
        labels = np.arange(N_TRIALS) % len(self.copulas)

        def trial(number: int) -> Array:
            return self.deviations(labels[[number]], [np.random.default_rng(number)])[0].copy()

        # Drawn as every image is, so that what the texture caches is rounded as it would be after loading.
        deviations = np.stack(list(thread_map(trial, range(N_TRIALS), threads)))
        return replace(self, limits=self.limits.keeping_variance(deviations, self.mean + self.offsets[labels]))


def _steps(texture: Texture) -> Array:
    """The (traits, traits) matrix that turns band levels into their mean and their successive differences.

    Levels rise and fall together, so those are what the copula models. The other traits stay as they are.
    """
    n_traits, n_levels = texture.n_traits, texture.bands.n_levels
    steps = np.eye(n_traits) - np.diag(np.arange(1, n_traits) < n_levels, 1)
    steps[:n_levels, 0] = 1 / n_levels
    return steps


def _split(training: TrainingSet, axes: Array) -> tuple[Array, ScanMatrix]:
    """Each scan's departure from its class's mean, as scores on the axes and the residual that they leave."""
    scans, averaging = training.scans, mean_weights(training.labels, len(training.classes))
    scores = scans.project(axes, scans.mean)
    scores -= (averaging @ scores)[training.labels]
    maps = np.vstack([axes, scans.combine(averaging)])
    loadings = np.hstack([scores, training.indicators]).astype(np.float32)

    def residual(block: Array, rows: Array, voxels: slice) -> Array:
        block -= scans.mean[voxels]
        block -= loadings[rows] @ maps[:, voxels]
        return block

    return scores, scans.adjusted(residual)
