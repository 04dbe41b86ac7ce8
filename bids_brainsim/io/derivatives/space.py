"""What the sidecars say of the images' space: their template, and whether only the brain is non-zero."""

import re

import nibabel as nib
import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.nifti.grid import Grid

_IN_TEMPLATEFLOW = re.compile(
    r"MNI152(Lin|NLin(6|2009[abc])(Sym|Asym))|MNI305|MNIColin27|MNIInfant|MNIPediatricAsym|NKI|OASIS30ANTs|UNCInfant"
)
_ADULT_MNI = re.compile(r"(?i)mni(152.*|305|colin27)?|ixi549space")
# An ellipsoid in millimetres that just holds the brain of the ICBM 152 template. That brain takes 1.9 litres, and a
# generous mask of it a little more. The head takes well over 3.
BRAIN_CENTRE, BRAIN_RADII = (0, -20, 5), (82, 102, 88)
MOST_BRAIN_LITRES, LEAST_HEAD_LITRES = 2.3, 3.0
# The share of a brain mask that may lie beyond the ellipsoid, as a long brainstem does.
MOST_OUTSIDE = 0.01


def spatial_reference(kind: ImageType, image: str) -> str:
    """The template's public address. Of an unknown template, the dataset's own `image` is the only safe example."""
    template = kind.entities.get("space", "").partition("+")[0]
    known = f"https://github.com/templateflow/tpl-{template}" if _IN_TEMPLATEFLOW.fullmatch(template) else None
    return kind.metadata.get("SpatialReference") or known or f"bids::{image}"


def is_adult_mni(space: str) -> bool:
    return bool(_ADULT_MNI.fullmatch(space))


def is_skull_stripped(kind: ImageType, modelled: Array, grid: Grid) -> bool:
    """Whether non-brain voxels are zero. `modelled` marks the voxels that are not, as (x, y, z).

    The source's word counts unless those voxels contradict it. Without it, they tell only in an adult MNI space.
    """
    in_mni = is_adult_mni(kind.entities.get("space", ""))
    litres = modelled.sum() * grid.voxel_sizes.prod() / 1e6
    if modelled.all() or (in_mni and litres > LEAST_HEAD_LITRES):
        return False
    if "SkullStripped" in kind.metadata:
        return bool(kind.metadata["SkullStripped"])
    if not in_mni or litres > MOST_BRAIN_LITRES:
        return False
    positions = (nib.affines.apply_affine(grid.affine, np.argwhere(modelled)) - BRAIN_CENTRE) / BRAIN_RADII
    return bool(np.mean(np.linalg.norm(positions, axis=1) > 1) <= MOST_OUTSIDE)
