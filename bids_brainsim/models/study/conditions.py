"""A person's scores under several conditions. A block, for one, narrows people's spread where it acts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.covariates.marginals import correlation_root
from bids_brainsim.models.study.wander import unexplained
from bids_brainsim.models.training import FEWEST_PEOPLE, TrainingSet
from bids_brainsim.numerics.pca import symmetric_root
from bids_brainsim.numerics.state import stored
from bids_brainsim.numerics.statistics import count_people

# In no direction has a condition less than this share of the pooled variance, as it would with few people.
LEAST_VARIANCE = 0.02


@dataclass(frozen=True, eq=False)
class Conditions:
    """A class's one of the `roots` turns standard scores into its own. `links` are the correlations between the
    standard scores of a person's two visits, by their classes. A class's `whitening` standardizes the model's draws.
    """

    roots: Array = stored("roots", "classes axes axes")
    links: Array = stored("links", "classes classes axes axes")
    whitening: Array = stored("whitening", "classes axes axes")

    @classmethod
    def fit(cls, model: CalibratedModel, within: Array, scores: Array, training: TrainingSet, design: Array) -> Self:
        """`within` has the covariance of each cluster's draws, and the `design` explains the (scans, axes) `scores`."""
        covariates = training.covariates.filled(training.indicators) if training.covariates else ()
        departures, freedom = unexplained(scores, np.hstack([design, *covariates]))
        departures /= np.sqrt(np.maximum(training.indicators @ _class_means(freedom, training), 1e-6))[:, None]
        roots = np.stack([_root(departures[own], departures) for own in training.indicators.T > 0])
        standard = np.einsum("sa,sab->sb", departures, np.linalg.pinv(roots, rcond=1e-7)[training.labels])
        apart = subgroup_scores(model)
        drawn = np.tensordot(model.weights, within + apart[:, :, None] * apart[:, None], 1)
        return cls(roots, _links(standard, training), np.linalg.pinv([symmetric_root(one) for one in drawn]))

    def draw(self, own: Array, home: int, labels: Array, rng: np.random.Generator) -> Array:
        """(visits, axes) departures from the means of the classes `labels`, for a person whom the model drew with the
        departure `own` in the class `home`.
        """
        n_visits, n_axes = len(labels), len(own)
        blocks = self.links[np.ix_(labels, labels)]
        blocks[np.diag_indices(n_visits)] = np.eye(n_axes)
        # These are independent and standard too, and their mean is the person's.
        normals = rng.standard_normal((n_visits, n_axes))
        normals += own @ self.whitening[home] / np.sqrt(n_visits) - normals.mean(0)
        standard = normals.ravel() @ correlation_root(blocks.swapaxes(1, 2).reshape(normals.size, -1))
        return np.einsum("va,vab->vb", standard.reshape(normals.shape), self.roots[labels])


def subgroup_scores(model: CalibratedModel) -> Array:
    """(clusters, axes): how far each cluster lies from its class's mean."""
    scores = model.offsets @ model.axes.T
    return scores - (model.weights @ scores)[model.weights.argmax(0)]


def _class_means(values: Array, training: TrainingSet) -> Array:
    return np.bincount(training.labels, values) / training.class_sizes


def _root(own: Array, everyone: Array) -> Array:
    """Of the covariance of a class's `own` departures. It is the pooled root, stretched, so classes' roots align."""
    pooled = symmetric_root(everyone.T @ everyone / len(everyone))
    white = own @ np.linalg.pinv(pooled, rcond=1e-7, hermitian=True)
    variances, directions = np.linalg.eigh(white.T @ white / len(own))
    return (directions * np.sqrt(np.maximum(variances, LEAST_VARIANCE))) @ directions.T @ pooled


def _links(standard: Array, training: TrainingSet) -> Array:
    """A pair of classes that too few people have is linked as the usual pair is."""
    people, labels, n_classes = training.people, training.labels, len(training.classes)
    first, second = np.nonzero((people[:, None] == people) & ~np.eye(len(people), dtype=bool))
    links = np.empty((n_classes, n_classes, standard.shape[1], standard.shape[1]))
    for one, other in np.ndindex(n_classes, n_classes):
        pairs = (labels[first] == one) & (labels[second] == other)
        pairs |= count_people(people[first[pairs]]) < FEWEST_PEOPLE
        links[one, other] = standard[first[pairs]].T @ standard[second[pairs]] / pairs.sum()
    return links
