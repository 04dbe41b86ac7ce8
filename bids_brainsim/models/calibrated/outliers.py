"""Toning down what one person alone has, such as a hot spot, before anything is learned from the scans."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.dct import Blur
from bids_brainsim.numerics.matrix import mean_weights

# A value is an outlier if it is further from the other people than Student's t is once in this many values, and
# would hold over a third of the cohort's variance.
RARITY = 2e-6
# Scans have heavier tails than that, so it takes this many SDs in any case.
LEAST_SDS = 7.0
# A patch matters only if it holds this share of the energy by which a scan usually differs from the mean.
LEAST_ENERGY = 0.02
# It must also lie this many SDs beyond the next person's. What two people share may be a subgroup.
LEAST_GAP = 3.0
# And it must lie this many times as far out as the patches that this share of the people have.
BEYOND_USUAL, USUAL_SHARE = 2.0, 0.2
# No SD counts as less than this share of the typical one, as ratios are wild where there is next to no signal.
SD_FLOOR = 0.5
# Around an outlier, the person keeps at most this many SDs of deviation.
KEPT_SDS = 1.5
# How far around: the blur of the outlying voxels, in millimetres, and the blurred value that counts in full.
HALO_MM, FULL_AT = 6.0, 0.1


def without_outliers(training: TrainingSet) -> tuple[TrainingSet, int]:
    """The scans with each outlying patch drawn in towards the other people, and how many people had one."""
    scans, person = training.scans, np.unique(training.people, return_inverse=True)[1]
    n = int(person.max()) + 1
    averaging = mean_weights(person, n).astype(np.float32)
    floor = np.float32(SD_FLOOR * np.sqrt(np.mean(np.square(scans.sd, dtype=np.float64))))
    limit = max(float(stdtrit(n - 2, 1 - RARITY)), np.sqrt(n / 2), LEAST_SDS)
    # Nearer the cohort's mean than this, no value can be an outlier. That spares most voxels the sorting.
    suspect = 0.9 * (n - 1) / n * limit * np.maximum(floor, scans.sd / np.float32(np.sqrt(1 + limit**2 / n)))

    def outliers_in(block: Array, voxels: slice) -> Array:
        """For each voxel, how many SDs out its outlier lies, or 0; and that person's number."""
        found, mean = np.zeros((2, block.shape[1]), np.float32), scans.mean[voxels]
        for sign, extreme in ((1, block.max(0) - mean), (-1, mean - block.min(0))):
            if len(columns := np.flatnonzero(extreme > suspect[voxels])):
                values = sign * (averaging @ block[:, columns])
                ordered = np.partition(values, -2, axis=0)
                sd = np.maximum(ordered[:-1].std(0, ddof=1), floor)
                z = (ordered[-1] - ordered[:-1].mean(0)) / sd
                alone = (z > limit) & (ordered[-1] - ordered[-2] > LEAST_GAP * sd)
                found[:, columns[alone]] = z[alone], values.argmax(0)[alone]
        return found

    z, whose = scans.per_voxel(outliers_in, 2)
    furthest = np.zeros(n)
    np.maximum.at(furthest, whose[z > 0].astype(int), z[z > 0])
    # Where many people have a patch of their own, that is what the scans are like.
    outliers = (whose + 1) * (z > BEYOND_USUAL * np.quantile(furthest, 1 - USUAL_SHARE, method="lower"))
    energies = np.bincount(outliers.astype(int), np.square(scans.sd * (outliers > 0), dtype=np.float64) * n, n + 1)
    outliers *= (energies > LEAST_ENERGY * np.square(scans.sd, dtype=np.float64).sum())[outliers.astype(int)]
    if not outliers.any():
        return training, 0
    blur, patches = Blur(training.human_geometry, HALO_MM), {}
    for number in np.unique(outliers[outliers > 0]).astype(int) - 1:
        own, rows = outliers == number + 1, np.flatnonzero(person == number)
        halo = blur.of_row(own.astype(np.float32))
        weight = np.tanh(2 * halo / min(FULL_AT, halo.max()))
        voxels = np.flatnonzero(weight > 0.01)
        # The mean and SD of the other people's scans, from those of all.
        deviations, n_others = scans.take(rows)[:, voxels] - scans.mean[voxels], len(person) - len(rows)
        shift = -deviations.sum(0) / n_others
        variance = (len(person) * scans.sd[voxels] ** 2 - np.square(deviations).sum(0)) / n_others - shift**2
        most, deviations = KEPT_SDS * np.sqrt(np.maximum(variance, floor**2)), deviations - shift
        for row, deviation in zip(rows, deviations, strict=True):
            patches[row] = voxels, weight[voxels] * (deviation - most * np.tanh(deviation / most))

    def drawn_in(block: Array, rows: Array, columns: slice) -> Array:
        start, stop, _ = columns.indices(scans.n_voxels)
        for position in np.flatnonzero(np.isin(rows, list(patches))):
            voxels, excess = patches[rows[position]]
            part = slice(*np.searchsorted(voxels, (start, stop)))
            block[position, voxels[part] - start] -= excess[part]
        return block

    return replace(training, scans=scans.adjusted(drawn_in)), len(set(person[list(patches)]))
