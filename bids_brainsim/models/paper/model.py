"""The models of Martinez-Murcia et al. (2017): eigenbrains, and a density of scores for each class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.paper import selection
from bids_brainsim.models.paper.densities import DENSITIES, Density, KernelDensity
from bids_brainsim.models.paper.selection import ComponentChoice
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.batches import padded_product
from bids_brainsim.numerics.ica import ica_mixing
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.pca import Components


@dataclass(frozen=True, eq=False)
class PaperModel:
    mean: Array
    eigenbrains: Array
    densities: tuple[Density, ...]

    def draw(self, labels: Array, streams: Sequence[np.random.Generator], shifts: Array | None) -> Array:
        normals = [stream.standard_normal((1, len(self.eigenbrains))) for stream in streams]
        scores = np.vstack([self.densities[label].transform(z) for label, z in zip(labels, normals, strict=True)])
        images = padded_product(scores, self.eigenbrains)
        images += self.mean
        return images if shifts is None else np.add(images, shifts, out=images)


class ScoreModel:
    """A paper model in the space of its scores, which needs the Gram matrix but no voxels."""

    def __init__(self, training: TrainingSet, config: ModelConfig) -> None:
        self.training, self.config = training, config
        most = config.most_components(len(training))
        if config.n_components == "auto":
            most = min(most, selection.LADDER[-1])
        self.components = Components.of(training.scans.gram, most)
        scores = self.components.scores
        self._by_class = [scores[training.labels == label] for label in range(len(training.classes))]
        self._density = DENSITIES[config.model]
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
            return ComponentChoice(most, "as requested")
        if len(self.training.classes) == 1:
            return selection.by_likelihood(self.training, most)

        def synthetic_gram(n_components: int, labels: Array) -> Array:
            scores = self.draw(n_components, labels, np.random.default_rng(n_components))
            return scores @ scores.T

        return selection.by_accuracy(self.training, most, synthetic_gram)


def fit_paper_model(training: TrainingSet, config: ModelConfig) -> tuple[PaperModel, ComponentChoice]:
    scans = training.scans
    model = ScoreModel(
        replace(training, scans=scans.standardized(scans.sd)) if config.standardize else training, config
    )
    choice = model.choose()
    components = model.components.first(choice.n_components)
    # The weights apply to the scans as they are, so standardized components come back in the scans' own units.
    weights = components.weights
    if config.decomposition == "pca":
        return PaperModel(scans.mean, scans.combine(weights), model.densities(choice.n_components)), choice
    # The densities are by class, so it is within the classes that sources must be uncorrelated.
    class_means = mean_weights(training.labels, len(training.classes)) @ components.scores
    mixing = ica_mixing(components.scores - class_means[training.labels])
    sources = np.linalg.solve(mixing.T, components.scores.T).T
    densities = tuple(DENSITIES[config.model].fit(sources[own > 0]) for own in training.indicators.T)
    return PaperModel(scans.mean, scans.combine(mixing @ weights), densities), choice
