"""Recognizing masks and atlases, whose values are names and not amounts."""

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.screening.sample import FEWEST_VOXELS

MOST_PAIRS = 2048
# No measurement has this few values, each in at least as many voxels.
FEW_LEVELS = 8
# Values under this share of the largest count as background, and values this close as equal.
FAINT, RESOLUTION = 0.02, 1e-5
# In an atlas this share of neighbours are equal, and the others differ by JUMP levels. A rounded scan with as many
# equal neighbours is smooth, so its others differ by one level.
FLAT, JUMP = 0.3, 3
# A resampled mask keeps this share of its voxels at full height, and nearly all others lie on an edge one voxel thick.
PLATEAU, ON_EDGE = 0.2, 0.9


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
    height = np.median(pairs[pairs > top / 2]) if pairs.max() > top / 2 else top
    if place and (np.abs(pairs[strong] - height) < FAINT * height).mean() >= PLATEAU:
        volume = place.volume(scan) / height
        between = (volume > 0.25) & (volume < 0.75)
        on_edge = (ndimage.minimum_filter(volume, 3) < 2 * FAINT) & (ndimage.maximum_filter(volume, 3) > 0.75)
        if top < 1.3 * height and on_edge[between].sum() >= ON_EDGE * between.sum() > 0:
            return "binary mask"
    return None
