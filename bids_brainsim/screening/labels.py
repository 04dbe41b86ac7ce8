"""Recognizing masks and atlases, whose values are names and not amounts."""

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.screening.sample import FEWEST_VOXELS

MOST_PAIRS = 1024
# No measurement has this few values, each in at least as many voxels.
FEW_LEVELS = 8
# Values under this share of the largest count as background, and values this close as equal.
FAINT, RESOLUTION = 0.02, 1e-5
# In an atlas this share of neighbours are equal, and the others differ by JUMP levels. A rounded scan with as many
# equal neighbours is smooth, so its others differ by one level.
FLAT, JUMP = 0.3, 3
# A resampled mask keeps PLATEAU of its voxels at full height, or twice that within RINGING of it after splines. In
# SLICES through its middle, SOLID of the voxels that do not touch the background are at full height.
PLATEAU, RINGING, SOLID = 0.1, 0.12, 0.85
SLICES = 9


def label_kind(scan: Array, values: Array, place: Geometry | None) -> str | None:
    """Which kind of mask or atlas the flat `scan` is, if any. `values` are those of its voxels that are not zero.

    Without `place`, a mask with a blurred edge is not looked for.
    """
    if len(values) < FEW_LEVELS or len(scan) < FEWEST_VOXELS:
        return None
    step = len(values) // MOST_PAIRS + 1
    pairs = np.stack([values[:-1:step], values[1::step]])
    top = np.abs(pairs).max()
    levels, ranks, counts = np.unique(np.rint(pairs / top / RESOLUTION), return_inverse=True, return_counts=True)
    if len(levels) <= min(FEW_LEVELS, len(values) / FEW_LEVELS):
        return "binary mask" if len(levels) + (len(values) < len(scan)) <= 2 else "label image"
    ranks, strong = ranks.reshape(2, -1), np.abs(pairs) > FAINT * top
    # The commonest value may be a constant background, or a probability of 1.
    jumps = np.abs(ranks[0] - ranks[1])[(strong & (ranks != counts.argmax())).all(0)]
    if (
        len(jumps) > FEW_LEVELS**2
        and (jumps == 0).mean() >= FLAT
        and (not jumps.any() or np.median(jumps[jumps > 0]) >= JUMP)
    ):
        return "label image"
    return "binary mask" if place and _is_resampled_mask(scan, pairs[strong], place) else None


def _is_resampled_mask(scan: Array, values: Array, place: Geometry) -> bool:
    """`values` are a sample of those that are not faint."""
    if values.max() < -values.min():
        return False
    high = np.sort(values[values > values.max() / 2])
    height = high[int(0.8 * len(high))]
    off = np.abs(values / height - 1)
    rings = values.min() < 0 and (off[values > 0] < RINGING).mean() >= 2 * PLATEAU
    if values.max() > (1 + 2 * RINGING) * height or not (rings or (off < FAINT / 10).mean() >= PLATEAU):
        return False
    volume = place.volume(scan)
    first = max(int(volume.sum((1, 2)).argmax()) - SLICES // 2, 0)
    slab, tolerance = volume[first : first + SLICES] / height, 2 * RINGING if rings else 2 * FAINT
    on_edge = (ndimage.minimum_filter(slab, 3) < 2 * FAINT)[1:-1]
    full = np.abs(slab[1:-1][~on_edge] - 1) < tolerance
    return bool(full.sum() >= SOLID * len(full) > 0)
