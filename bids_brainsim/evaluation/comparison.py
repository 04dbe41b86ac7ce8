"""Real and synthetic scans side by side, with the inner products of all of them."""

from dataclasses import dataclass

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.model.population import fit_population
from bids_brainsim.model.recipe import Recipe
from bids_brainsim.model.sampling import Allocate, Sampler
from bids_brainsim.model.scans import Scans
from bids_brainsim.model.training import Training


@dataclass(frozen=True, eq=False)
class Pool:
    """Scans known by their inner products about one origin: the real ones first, then `n_synthetic` others."""

    gram: Array
    labels: Array
    people: Array
    n_synthetic: int

    @classmethod
    def of(cls, real: Training, cross: Array, within: Array, labels: Array) -> "Pool":
        """From the (synthetic, real) and (synthetic, synthetic) products. Each synthetic scan is a new person."""
        gram = np.block([[real.scans.gram, cross.T], [cross, within]])
        people = np.concatenate([real.people, real.people.max() + 1 + np.arange(len(labels))])
        return cls(gram, np.concatenate([real.labels, labels]), people, len(labels))

    @classmethod
    def from_voxels(cls, real: Training, synthetic: Scans, labels: Array) -> "Pool":
        origin, everyone = real.scans.mean, np.arange(len(real))

        def products(block: Array, voxels: slice) -> Array:
            block -= origin[voxels]
            others = real.scans.take(everyone, voxels)
            others -= origin[voxels]
            return np.hstack([block @ others.T, block @ block.T])

        cross, within = np.hsplit(synthetic.summed(products), [len(real)])
        return cls.of(real, cross, within, labels)

    @property
    def synthetic(self) -> Array:
        return np.arange(len(self.labels) - self.n_synthetic, len(self.labels))

    def distances(self, rows: Array, others: Array) -> Array:
        energy = self.gram.diagonal()
        return np.sqrt(np.maximum(energy[rows, None] + energy[others] - 2 * self.gram[np.ix_(rows, others)], 0))


@dataclass(frozen=True, eq=False)
class Comparison:
    """A generator's images, and the real rows by role.

    The generator saw the `members`. The `outsiders` and the `reference` are two groups of people that it did not.
    """

    real: Training
    synthetic: Scans
    pool: Pool
    members: Array
    outsiders: Array
    reference: Array

    @property
    def unseen(self) -> Array:
        return np.concatenate([self.outsiders, self.reference])

    def scans(self, rows: Array) -> Scans:
        """The voxels of some of the pool's rows: all real, or all synthetic."""
        source, first = (self.real.scans, 0) if rows[0] < len(self.real) else (self.synthetic, len(self.real))
        return Scans(source.matrix, source.threads, source.rows[rows - first])


@dataclass(frozen=True)
class Generator:
    """Refits the run's recipe to some of the real scans, and draws from the result."""

    recipe: Recipe
    allocate: Allocate

    def draw(self, training: Training, counts: Array, rng: np.random.Generator) -> tuple[Scans, Array, int]:
        """Synthetic scans, their labels, and the L used."""
        population = fit_population(training, self.recipe.within(len(training)))
        sampler, threads = Sampler(population, int(rng.integers(2**31))), training.scans.threads
        matrix = sampler.matrix(dict(zip(training.classes, counts.tolist(), strict=True)), threads, self.allocate)
        return Scans(matrix, threads), np.repeat(np.arange(len(counts)), counts), population.n_components
