"""Intensity normalization: one factor per image, so that ratios within it survive."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.numerics.statistics import global_mean, peak_mean

# What an image's values mean after each normalization.
UNITS = {
    "max": "ratio to the mean of the top 3% of voxels",
    "mean": "ratio to the global mean",
    "reference": "SUVR",
}
# Sums of squares of larger values overflow single precision.
LARGEST = 1e14


def normalized(values: Array, method: str, reference: Array | None, name: str) -> Array:
    """Flat `values` divided by their factor. `reference` is the flat mask of the reference region."""
    if values.min() == values.max():
        raise DataError(f"{name} is blank: every voxel has the same value, or none. Replace it or leave it out.")
    if method == "none":
        if max(values.max(), -values.min()) > LARGEST:
            raise DataError(f"{name} has values beyond {LARGEST:g}, which is past the limit. Rescale it.")
        return values
    factor = factor_of(values, method, reference)
    if not factor > 0:
        raise DataError(
            f"{name} cannot be normalized by '{method}', as its factor is {factor:.3g}. "
            "Check the image and any reference mask; signed maps need --normalization none."
        )
    return values / np.float32(factor)


def factor_of(values: Array, method: str, reference: Array | None) -> float:
    """What a normalization divides flat `values` by."""
    if method == "none":
        return 1.0
    if method == "max":
        return peak_mean(values, len(values))
    if method == "mean":
        return global_mean(values, len(values))
    # A reference region is often cut by the field of view. Voxels without a value would lower its mean.
    chosen = values[reference]
    chosen = chosen[chosen != 0]
    return float(chosen.mean(dtype=np.float64)) if chosen.size else 0.0
