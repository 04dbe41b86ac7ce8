"""The mean of an image's brightest voxels, by which the paper normalizes intensities."""

import numpy as np

from bids_brainsim.arrays import Array

SHARE = 0.03


def peak_mean(values: Array, n_voxels: int) -> float:
    """The mean of the top 3% of a grid of `n_voxels`, which holds `values` and otherwise zeros."""
    count = n_voxels - int(n_voxels * (1 - SHARE))
    cut = max(len(values) - count, 0)
    return float(np.partition(values, cut)[cut:].sum(dtype=np.float64)) / count
