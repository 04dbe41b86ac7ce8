"""A person's scores over time: what they keep from visit to visit, and how they wander about that."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.study.wander import Wander, what_is_left
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.pca import symmetric_root
from bids_brainsim.numerics.state import stored


@dataclass(frozen=True, eq=False)
class Course:
    """A visit's scores are its person's, times their cluster's (axes, axes) `keeping`, plus their `wander`."""

    keeping: Array = stored("keeping", "clusters axes axes")
    wander: Wander = stored("wander")

    @classmethod
    def of(
        cls, model: CalibratedModel, within: Array, wander: Wander, training: TrainingSet, arms: Array, elapsed: Array
    ) -> Self:
        """So that a visit's scores have the covariance `within` of its cluster. Each scan has an arm and a time."""
        keeping = np.empty_like(within)
        for cluster, label in enumerate(model.weights.argmax(0)):
            own, total = training.labels == label, within[cluster]
            moving = wander.covariance(int(np.bincount(arms[own]).argmax()), np.mean(elapsed[own] ** 2))
            keeping[cluster] = np.linalg.pinv(symmetric_root(total)) @ symmetric_root(what_is_left(total, moving))
        return cls(keeping, wander)
