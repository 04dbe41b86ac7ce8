"""The models of Martinez-Murcia et al. (2017): eigenbrains, and a density of scores for each class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.interface import ComponentChoice, ImageModel, Reference
from bids_brainsim.models.paper import selection
from bids_brainsim.models.paper.densities import Density, IndependentNormal, KernelDensity, MultivariateNormal
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.batches import padded_product
from bids_brainsim.numerics.ica import ica_mixing
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.pca import Components
from bids_brainsim.numerics.state import stored

SHRINKAGE = Reference(
    "Ledoit and Wolf",
    2004,
    "A well-conditioned estimator for large-dimensional covariance matrices",
    "Journal of Multivariate Analysis 88, 365-411",
    "https://doi.org/10.1016/S0047-259X(03)00096-4",
)
BANDWIDTH = Reference(
    "Botev et al.",
    2010,
    "Kernel density estimation via diffusion",
    "Annals of Statistics 38, 2916-2957",
    "https://doi.org/10.1214/10-AOS799",
)


@dataclass(frozen=True, eq=False)
class PaperModel(ImageModel):
    """An image is the `mean` plus scores times the `components`. A subclass says which `density` the scores have."""

    mean: Array = stored("mean", "voxels")
    components: Array = stored("eigenbrains", "components voxels")
    densities: tuple[Density, ...] = stored("densities", "classes")

    density: ClassVar[type[Density]]
    rules = selection.RULES
    caution = (
        "The {model} model draws mixtures of the real scans, so its images alone can reveal who was in the cohort, "
        "and it keeps every chance class difference. Use it to reproduce the paper, not to share or benchmark."
    )
    # The paper's rule for L is noisy, and a refit that chose fewer would hide what the published model reveals.
    audit_holds_components = True

    @classmethod
    def fit(cls, training: TrainingSet, config: ModelConfig, observed: TrainingSet) -> tuple[Self, ComponentChoice]:
        scans = training.scans
        decomposed = replace(training, scans=scans.standardized(scans.sd)) if config.standardize else training
        model = ScoreModel(decomposed, config, cls.density)
        choice = model.choose()
        components = model.components.first(choice.n_components)
        # The weights apply to the scans as they are, so standardized components come back in the scans' own units.
        weights = components.weights
        if config.decomposition == "pca":
            return cls(scans.mean, scans.combine(weights), model.densities(choice.n_components)), choice
        # The densities are by class, so it is within the classes that sources must be uncorrelated.
        class_means = mean_weights(training.labels, len(training.classes)) @ components.scores
        mixing = ica_mixing(components.scores - class_means[training.labels])
        sources = np.linalg.solve(mixing.T, components.scores.T).T
        densities = tuple(cls.density.fit(sources[own > 0]) for own in training.indicators.T)
        return cls(scans.mean, scans.combine(mixing @ weights), densities), choice

    @classmethod
    def draw_weights(
        cls, training: TrainingSet, config: ModelConfig, labels: Array, rng: np.random.Generator
    ) -> Array | None:
        if config.decomposition != "pca" or config.standardize:
            return None
        model = ScoreModel(training, config, cls.density)
        n_components = model.choose().n_components
        weights = model.draw(n_components, labels, rng) @ model.components.first(n_components).weights
        # Those weigh the centred scans. Adding the mean image makes each row sum to one.
        return weights + (1 - weights.sum(1, keepdims=True)) / len(training)

    @property
    def eigenbrains(self) -> Array:
        return self.components

    def draw(self, labels: Array, streams: Sequence[np.random.Generator], shifts: Array | None) -> Array:
        normals = [stream.standard_normal((1, len(self.components))) for stream in streams]
        scores = np.vstack([self.densities[label].transform(z) for label, z in zip(labels, normals, strict=True)])
        images = padded_product(scores, self.components)
        images += self.mean
        return images if shifts is None else np.add(images, shifts, out=images)


class MultivariateNormalModel(PaperModel):
    densities: tuple[MultivariateNormal, ...]
    density = MultivariateNormal
    references = (SHRINKAGE,)
    methods = (
        "The scores of each class were modelled as a multivariate normal distribution with a shrunk covariance "
        f"({SHRINKAGE.citation})."
    )


class KernelDensityModel(PaperModel):
    densities: tuple[KernelDensity, ...]
    density = KernelDensity
    references = (BANDWIDTH,)
    methods = (
        "The scores of each class were modelled one component at a time, by a Gaussian kernel density with the "
        f"diffusion bandwidth ({BANDWIDTH.citation})."
    )


class IndependentNormalModel(PaperModel):
    densities: tuple[IndependentNormal, ...]
    density = IndependentNormal
    methods = "The scores of each class were modelled as an independent normal distribution for each component."


class ScoreModel:
    """A paper model in the space of its scores, which needs the Gram matrix but no voxels."""

    def __init__(self, training: TrainingSet, config: ModelConfig, density: type[Density]) -> None:
        self.training, self.config = training, config
        most = config.most_components(len(training))
        if config.n_components == "auto":
            most = min(most, selection.LADDER[-1])
        self.components = Components.of(training.scans.gram, most)
        scores = self.components.scores
        self._by_class = [scores[training.labels == label] for label in range(len(training.classes))]
        self._density = density
        self._kernels: list[KernelDensity] = []

    def densities(self, n_components: int) -> tuple[Density, ...]:
        if self._density is not KernelDensity:
            return tuple(self._density.fit(scores[:, :n_components]) for scores in self._by_class)
        # Bandwidths are slow to find and the same for any L, so they are found once.
        self._kernels = self._kernels or [KernelDensity.fit(scores) for scores in self._by_class]
        return tuple(KernelDensity(kernel.quantiles[:n_components]) for kernel in self._kernels)

    def draw(self, n_components: int, labels: Array, rng: np.random.Generator) -> Array:
        scores = rng.standard_normal((len(labels), n_components))
        for label, density in enumerate(self.densities(n_components)):
            scores[labels == label] = density.transform(scores[labels == label])
        return scores

    def choose(self) -> ComponentChoice:
        most = len(self.components)
        if self.config.n_components != "auto":
            return ComponentChoice(most)
        if len(self.training.classes) == 1:
            return selection.by_likelihood(self.training, most)

        def synthetic_gram(n_components: int, labels: Array) -> Array:
            scores = self.draw(n_components, labels, np.random.default_rng(n_components))
            return scores @ scores.T

        return selection.by_accuracy(self.training, most, synthetic_gram)
