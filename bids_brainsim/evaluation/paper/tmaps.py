"""Voxelwise two-sample t-tests, with the family-wise error held at 0.05 by Bonferroni's correction."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.matrix import ScanMatrix, centre

ALPHA = 0.05


class TMap(NamedTuple):
    t: Array
    threshold: float

    @property
    def significant(self) -> Array:
        return np.abs(self.t) > self.threshold


def t_map(one: ScanMatrix, other: ScanMatrix) -> TMap:
    """Positive where `one` is higher. The test is two-sided."""
    from nilearn.glm import OLSModel

    n = len(one) + len(other)
    model = OLSModel(np.column_stack([np.arange(n) < len(one), np.ones(n)]))

    def test(block: Array, voxels: slice) -> Array:
        values = centre(np.vstack([block, other.take(np.arange(len(other)), voxels)])).astype(np.float64)
        with np.errstate(all="ignore"):
            return np.nan_to_num(model.fit(values).t(column=0)).astype(np.float32)

    return TMap(one.per_voxel(test, 1)[0], float(stats.t.isf(ALPHA / 2 / one.n_voxels, n - 2)))


def dice(one: TMap, other: TMap) -> float | None:
    """The overlap of significant voxels of the same sign; None if neither map has any."""
    total = one.significant.sum() + other.significant.sum()
    shared = one.significant & other.significant & (one.t * other.t > 0)
    return round(float(2 * shared.sum() / total), 4) if total else None
