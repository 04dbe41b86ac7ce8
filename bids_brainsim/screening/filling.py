"""Filling each scan's holes with a draw from what the scans that have the place imply for it.

The draw is a kernel ridge regression on those donors (kriging, from their likeness elsewhere and their class), plus a
random combination of the donors' leave-one-out errors, which keeps variance and texture. It is then bent to meet the
scan at the hole's edge. Its random numbers are fixed: the fit does not depend on the seed.

A donor lends one scan, from the like visit, and has the same weight at all of a person's visits. So a person's fills
correlate as real scans do.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import FEWEST_PEOPLE, TrainingSet
from bids_brainsim.sampling.guard import spread_sample
from bids_brainsim.screening.sample import positions_of

# More donors would cost time and add little. With fewer than FEWEST_DONORS, those that lack part of the hole serve too.
FEWEST_DONORS, MOST_DONORS = 8, 48
MOST_OVERLAP = 0.1
# Tried by leaving one donor out, as multiples of a donor's mean energy: the ridge, and the weight of a shared class.
RIDGES, CLASS_WEIGHTS = (0.1, 0.5, 2, 10, 100), (0, 0.3, 3, 100)
# With this many donors of a scan's own class, its random part comes from them alone, as their noise may differ.
OWN_CLASS = 5
# How many voxels of the edge each voxel of a hole is bent towards.
NEIGHBOURS = 9


class Filler:
    """`holes` has the packed bits of each incomplete scan, over the modelled voxels. No value in a hole is read."""

    def __init__(self, training: TrainingSet, holes: Mapping[int, Array], located: bool) -> None:
        self.training, self.holes, self.located = training, holes, located
        self.turns = np.array([np.sum(training.people[:row] == one) for row, one in enumerate(training.people)])
        voxels = spread_sample(training.scans.n_voxels)
        self.has = np.stack([~self.hole(row)[voxels] for row in range(len(training))])
        values = training.scans.at(voxels) * self.has
        # Each scan's root mean square, relative to that of the others over the same voxels.
        self.gains, squares = np.ones(len(values)), np.square(values, dtype=np.float64)
        for _ in range(3):
            usual = self.gains**-2 @ squares / np.maximum(self.has.sum(0), 1)
            self.gains = np.sqrt(np.maximum(squares.sum(1) / (self.has @ usual), 1e-24))
        values /= self.gains[:, None]
        self.features = (values - values.sum(0) / np.maximum(self.has.sum(0), 1, dtype=np.float32)) * self.has

    def hole(self, row: int) -> Array:
        n_voxels = self.training.scans.n_voxels
        return (
            np.unpackbits(self.holes[row], count=n_voxels).view(bool) if row in self.holes else np.zeros(n_voxels, bool)
        )

    def filled(self, row: int) -> Array:
        """The whole scan."""
        scan, hole, people = self.training.scans.take([row])[0], self.hole(row), self.training.people
        rng = np.random.default_rng(people[row])
        inside = np.flatnonzero(hole)
        edge, spread, distance = self._edge(hole)
        voxels = np.concatenate([inside, edge])
        donors, has = self._donors(row, voxels, rng)
        values = np.stack([self.training.scans.take([one])[0, voxels] / np.float32(self.gains[one]) for one in donors])
        values *= has
        low, high, count = values.min(), values.max(), np.maximum(has.sum(0), 1, dtype=np.float32)
        mean = values.sum(0) / count
        values = _tamed((values - mean) * has) * np.sqrt(len(donors) / count)
        mean += (shift := values.mean(0))
        values -= shift
        weights, errors = self._regression(row, donors, values)
        own = self.training.labels[donors] == self.training.labels[row]
        mixture = rng.standard_normal(people.max() + 1)[people[donors]] * (own if own.sum() >= OWN_CLASS else 1)
        weights += mixture / np.linalg.norm(mixture) @ errors
        drawn = mean + weights.astype(np.float32) @ values
        if len(edge):
            misfit = scan[edge] / self.gains[row] - drawn[len(inside) :]
            drawn[: len(inside)] += _carry(errors.astype(np.float32) @ values, spread, distance) * (spread @ misfit)
        fill = drawn[: len(inside)].clip(low, high) * self.gains[row]
        # Bounds such as a probability's hold for the scan as it is, whatever its gain.
        scan[inside] = np.minimum(fill, max(scan[~hole].max(), fill.max() if self.gains[row] <= 1 else high))
        return scan

    def _donors(self, row: int, voxels: Array, rng: np.random.Generator) -> tuple[list[int], Array]:
        """The scans to learn from, and (donors, voxels) which of the voxels each has."""
        lacking, labels, people = ~self.has[row], self.training.labels, self.training.people
        overlap = np.maximum((~self.has[:, lacking]).sum(1) / max(lacking.sum(), 1), MOST_OVERLAP)
        best_first = np.lexsort([np.abs(self.turns - self.turns[row]), labels != labels[row], overlap])
        is_lent = np.isin(np.arange(len(people)), best_first[np.unique(people[best_first], return_index=True)[1]])
        # At random, with the scan's own class favoured.
        lots = (
            rng.random(people.max() + 1)[people] / np.where(labels == labels[row], 2, 1) * np.bincount(labels)[labels]
        )
        donors: list[int] = []
        has, count = [], np.zeros(len(voxels), np.int32)
        lent: dict[int, Array] = {}
        for other in np.lexsort([lots, overlap, ~is_lent]).tolist():
            wanted = is_lent[other] and len(donors) < (MOST_DONORS if overlap[other] <= MOST_OVERLAP else FEWEST_DONORS)
            if not wanted and count.min() >= FEWEST_PEOPLE:
                break
            own = ~self.hole(other)[voxels]
            new = own & ~lent.get(people[other], np.False_)
            useful = own.mean() > 0.5 if wanted else False
            if other != row and (useful or new[count < FEWEST_PEOPLE].any()):
                donors.append(other)
                has.append(own)
                lent[people[other]] = own | lent.get(people[other], np.False_)
                count += new
        return donors, np.stack(has)

    def _regression(self, row: int, donors: list[int], values: Array) -> tuple[Array, Array]:
        """Weights on the donors: (donors,) that predict the scan, and (donors, donors) that give each one's error.

        With the kernel K and A = inv(K + ridge), the prediction is k A Y. Leaving donor j out errs by (A Y)_j / A_jj.
        """
        features = self.features[[*donors, row]][:, self.has[row]]
        features -= features[:-1].mean(0)
        likeness = (features @ features.T).astype(np.float64)
        likeness /= likeness.diagonal()[:-1].mean() or 1
        labels = self.training.labels[[*donors, row]]
        energy, fits = (values @ values.T).astype(np.float64), []
        for ridge, weight in product(RIDGES, CLASS_WEIGHTS):
            # The large constant leaves the intercept free.
            kernel = likeness + weight * (labels[:, None] == labels) + 1e5
            inverse = np.linalg.inv(kernel[:-1, :-1] + ridge * np.eye(len(donors)))
            errors = inverse / inverse.diagonal()[:, None]
            fits.append((np.sum(errors @ energy * errors), kernel[-1, :-1] @ inverse, errors))
        return min(fits, key=lambda fit: fit[0])[1:]

    def _edge(self, hole: Array) -> tuple[Array, Any, Array]:
        """The measured voxels beside a hole, sparse (hole, edge) weights that spread them in, and their depths."""
        from scipy.sparse import csr_array
        from scipy.spatial import KDTree

        geometry = self.training.geometry
        edge = np.flatnonzero(ndimage.binary_dilation(geometry.volume(hole))[geometry.mask] & ~hole & self.located)
        if not len(edge):
            return edge, None, edge
        tree, count = KDTree(positions_of(geometry, edge)), min(NEIGHBOURS, len(edge))
        distances, nearest = tree.query(positions_of(geometry, np.flatnonzero(hole)), range(1, count + 1))
        # Beside the edge the nearest voxel decides, and deeper in its neighbours count as much.
        weights = ((distances[:, :1] / distances) ** 10).astype(np.float32)
        weights /= weights.sum(1, keepdims=True)
        spread = csr_array(
            (weights.ravel(), nearest.ravel(), np.arange(0, weights.size + 1, count)), (len(weights), len(edge))
        )
        return edge, spread, np.rint(distances[:, 0] / geometry.spacing.min()).astype(int)


def _tamed(deviations: Array) -> Array:
    """No donor lies over twice as far out as the next, so one person's hot spot is not handed to others."""
    if len(deviations) < FEWEST_DONORS:
        return deviations
    ranked = np.sort(deviations, axis=0)
    middle = ranked[len(ranked) // 2]
    reach = np.maximum(ranked[-2] - middle, middle - ranked[1])
    return deviations.clip(middle - 2 * reach, middle + 2 * reach)


def _carry(errors: Array, spread: Any, distance: Array) -> Array:
    """How much of a misfit at the edge carries to each voxel of the hole: the donors' own slope at that distance.

    `errors` is (donors, voxels of the hole and then of its edge).
    """
    inside, edge = errors[:, : len(distance)], (spread @ errors[:, len(distance) :].T).T
    products, squares = (np.bincount(distance, np.einsum("dv,dv->v", one, edge)) for one in (inside, edge))
    slopes = np.divide(products, squares, out=np.ones(len(squares)), where=squares > 0)
    return np.minimum.accumulate(slopes.clip(0, 1))[distance]
