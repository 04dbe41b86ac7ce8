"""Membership inference from a released mean image, by an observer who has a reference cohort (after Homer, 2008).

A mean holds 1/n of each member's own detail. So its departure from the reference's mean, its *lean*, correlates with
members' scans and not with others'. That shows once all that people share is whitened away.
"""

import math

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.audit.reference import RELATIVE_SD_FLOOR
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.dct import DCT
from bids_brainsim.numerics.folds import assign_folds
from bids_brainsim.numerics.matrix import ScanMatrix, energy_about, mean_weights, recentre

# Finer waves are beyond a scanner's resolution. At 2 mm they are 7/8 of the work, and add more noise than evidence.
SHORTEST_MM = 8.0
# The SDs of the Gaussians that steady the voxels' variances, in voxels, and the spectrum, in cosines.
VARIANCE_BLUR, SPECTRUM_BLUR = 0.7, 1.5
# A sharp edge would spill coarse waves into fine ones. So the mask is blurred by these voxels and raised to this power.
TAPER_BLUR, TAPER_POWER = 1.5, 4
# The reference's covariance gets a ridge of this share of a scan's energy.
RIDGE = 0.3
# A lean points away from each reference scan that it was made of, and most from the noisy ones, which would mislead
# the regression. This much of that is undone: in simulations, FDG did best with all of it and DaT with half or less.
OWN_PART = 2 / 3
# Each outsider is scored with the other folds as the reference, so the observer has 7/8 of the unseen people.
N_FOLDS = 8
# The most reference scans whose covariance is used, which bounds the time. The mean uses all.
MOST_FOR_COVARIANCE = 400
# A person's exposure is averaged over this many halvings of the cohort.
N_HALVINGS = 2


class MeanAttack:
    """Holds the `real` scans as whitened cosines: (scans, cosines).

    The whitening is learned from members and outsiders alike, so it favours neither.
    """

    def __init__(self, real: TrainingSet) -> None:
        scans, self.real = real.where_measured(real.scans), real
        self._dct = DCT(real.human_geometry, SHORTEST_MM)
        self._origin, self._weights = scans.mean, self._voxel_weights(scans.sd)
        matrix = scans.mapped(lambda scan: self._cosines(scan - self._origin))
        power = self._smoothed(np.square(matrix.sd))
        self._gain = 1 / np.sqrt(power + np.float32(1e-10 * power.max() + 1e-30))
        self._scans = matrix.adjusted(lambda block, _, cosines: np.multiply(block, self._gain[cosines], out=block))
        self._anatomy = self._cosines(self._origin) * self._gain
        # Whitened scans have unit variance, so their mean has 1 / n of noise on top of the anatomy's power.
        self._anatomy_power = np.maximum(self._smoothed(np.square(self._anatomy)) - np.float32(1 / len(scans)), 0)

    def whitened(self, means: Array) -> Array:
        """Released (maps, voxels) as (maps, cosines), about the real scans' mean."""
        measured = self.real.where_measured(ScanMatrix(means))
        return np.stack(list(measured.map_rows(lambda mean: self._cosines(mean - self._origin) * self._gain)))

    def means_of(self, rows: Array, groups: Array) -> Array:
        """The whitened (groups, cosines) means of some real scans. `groups` is each real scan's number."""
        return self._scans.combine(_averaging(rows, groups))

    def scores(self, released: Array, groups: Array, members: Array, outsiders: Array, unseen: Array) -> Array:
        """How far the released mean of each scan's group leans towards it: for the members, then the outsiders.

        Parameters
        ----------
        released : ndarray of shape (groups, cosines)
            Whitened means.
        groups : ndarray of shape (scans,)
            Which of them belongs to each real scan.
        members, outsiders, unseen : ndarray
            Rows. The reference is drawn from `unseen`, and never holds the person who is being scored.
        """
        real = self.real
        fold = assign_folds(real.labels[outsiders], real.people[outsiders], N_FOLDS, np.random.default_rng(0))
        references = [np.setdiff1d(unseen, outsiders[fold == number]) for number in range(fold.max() + 1)]
        weights = np.stack([_averaging(rows, groups) for rows in references])
        leans, shares = self._leans(released, weights)
        # (scans, folds, groups): each scan's inner product with each lean, and its own weight in that lean.
        products = self._scans.project(leans, np.zeros_like(self._gain)).reshape(len(real), *shares.shape)
        own_weights = weights.transpose(2, 0, 1) * shares
        of_members, of_outsiders = np.zeros(len(members)), np.zeros(len(outsiders))
        by_group = mean_weights(groups[members], len(released))
        for number, reference in enumerate(references):
            rows = np.r_[members, outsiders[fold == number]]
            found = self._unexplained(products[:, number], own_weights[:, number], rows, reference)
            found = found[np.arange(len(rows)), groups[rows]]
            # Each lean has an offset of its own. The members are in every fold, so they serve as the common zero.
            found -= (by_group @ found[: len(members)])[groups[rows]]
            of_members += found[: len(members)] / len(references)
            of_outsiders[fold == number] = found[len(members) :]
        return np.r_[of_members, of_outsiders]

    def exposure(self, rng: np.random.Generator) -> Array:
        """Each scan's score when the mean of its half of the cohort is released, in SDs above the other half's."""
        real = self.real
        total, groups = np.zeros(len(real)), np.zeros(len(real), int)
        for _ in range(N_HALVINGS):
            first = assign_folds(real.labels, real.people, 2, rng) == 0
            for half in (first, ~first):
                members, others = np.flatnonzero(half), np.flatnonzero(~half)
                scores = self.scores(self.means_of(members, groups), groups, members, others, others)
                own, usual = np.split(scores, [len(members)])
                total[members] += (own - usual.mean()) / (usual.std() or 1)
        return total / N_HALVINGS

    def _leans(self, released: Array, weights: Array) -> tuple[Array, Array]:
        """Each released mean, less the estimate of the true one that the (folds, groups, scans) `weights` give.

        Returns the (folds * groups, cosines) leans, and the (folds, groups) share of its estimate that each keeps.
        """
        flat = weights.reshape(-1, weights.shape[2])
        leans, shares = self._scans.combine(flat), np.empty(len(flat))
        for number, size in enumerate(np.count_nonzero(flat, axis=1).tolist()):
            # Wiener's filter: where anatomy has less power than the estimate's noise, zero is the better estimate.
            dropped, mean = 1 / (1 + size * self._anatomy_power), leans[number]
            leans[number] = released[number % len(released)] - mean + (mean + self._anatomy) * dropped
            shares[number] = 1 - dropped.mean()
        return leans, shares.reshape(weights.shape[:2])

    def _unexplained(self, products: Array, own_weights: Array, rows: Array, reference: Array) -> Array:
        """(rows, leans): the (scans, leans) `products`, less what the reference's variation explains, per unit length.

        That is a ridge regression, from the (known, known) and (rows, known) inner products.
        """
        gram, known = self._scans.gram, reference[:: math.ceil(len(reference) / MOST_FOR_COVARIANCE)]
        within, cross = recentre(gram, known, known), recentre(gram, rows, known)
        targets = products[known] + OWN_PART * own_weights[known] * within.diagonal()[:, None]
        ridge = (RIDGE * gram.diagonal().mean() + 1e-30) * np.eye(len(known))
        explained = products[known].mean(0) + cross @ np.linalg.solve(within + ridge, targets - targets.mean(0))
        return (products[rows] - explained) / np.sqrt(np.maximum(energy_about(gram, rows, known), 1e-30))[:, None]

    def _voxel_weights(self, sd: Array) -> Array:
        """(voxels,): one over the smoothed SD, fading towards the edge of what varies."""
        box, unit = self._dct.box, np.float32(sd.max() or 1)

        def blurred(values: Array, sigma: float) -> Array:
            return ndimage.gaussian_filter(box.volume(values), sigma)[box.mask]

        varies, variance = (sd > 0).astype(np.float32), np.square(sd / unit)
        smooth = blurred(variance, VARIANCE_BLUR) / np.maximum(blurred(varies, VARIANCE_BLUR), np.float32(1e-3))
        floor = np.float32(RELATIVE_SD_FLOOR**2 * variance.mean() + 1e-12)
        return varies * blurred(varies, TAPER_BLUR) ** TAPER_POWER / np.sqrt(np.maximum(smooth, floor)) / unit

    def _cosines(self, row: Array) -> Array:
        return self._dct.of_row(row * self._weights).ravel()

    def _smoothed(self, power: Array) -> Array:
        return ndimage.gaussian_filter(power.reshape(self._dct.shape), SPECTRUM_BLUR).ravel()


def _averaging(rows: Array, groups: Array) -> Array:
    """The (groups, scans) weights that average `rows` by group. A group that has none of them gets all."""
    weights = np.zeros((groups.max() + 1, len(groups)))
    weights[:, rows] = mean_weights(groups[rows], len(weights))
    weights[np.ix_(~weights.any(1), rows)] = 1 / len(rows)
    return weights
