"""The first guess at the mean image: the template's tissues, with the cohort's uptake, blur, size and position."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.optimize import lsq_linear

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.texture_fit import gradient
from bids_brainsim.models.private.curator import Noisy
from bids_brainsim.models.private.template import Template
from bids_brainsim.numerics.dct import DCT
from bids_brainsim.numerics.geometry import Geometry

# The variance of the blur, in square millimetres: what is usual, how much it differs by cohort, and its limits.
USUAL_BLUR, BLUR_SD, BLUR_LIMITS = 16.0, 15.0, (7.0, 64.0)
# At this distance from the centre, templates differ by about so many millimetres, and uptake by this log factor.
REACH_MM, MOVE_SD, TREND_SD = 60.0, 2.0, 0.15
# An affine move has 12 parameters, and a quadratic trend without its constant 9.
N_MOVE, N_TREND = 12, 9


@dataclass(frozen=True, eq=False)
class TissueMix:
    """The `parameters` are a weight for each tissue, the blur, an affine move, and a smooth trend in log uptake."""

    template: Template
    parameters: Array

    @classmethod
    def blank(cls, template: Template) -> Self:
        return cls(template, np.r_[np.zeros(len(template.tissues)), USUAL_BLUR, np.zeros(N_MOVE + N_TREND)])

    @cached_property
    def image(self) -> Array:
        return self._scanned(self._unblurred)

    @cached_property
    def tissues(self) -> Array:
        """(tissues, voxels): each as the scanner would show it."""
        return np.stack([self._scanned(tissue) for tissue in self.template.tissues])

    def jacobian(self) -> Array:
        """(parameters, voxels): how the image changes with each weight; and once there is an image, with the rest."""
        maps, image = list(self.tissues), self.image
        if image.any():
            maps.append(self._scanned(self._unblurred, more_blur=1) - image)
            slopes = gradient(image, self.template.human_geometry.cropped)
            maps += [slope * term for slope in slopes for term in (*self._terms[:3], 1)]
            maps += [image * term for term in self._terms]
        return np.stack(maps)

    def stepped(self, effects: Array, lacking: Noisy) -> Self:
        """A Gauss-Newton step, given the (measures, parameters) `effects` on what the image was measured to lack."""
        weights, n = self._parts[0], effects.shape[1]
        level = max(weights.max(), np.linalg.norm(lacking.values) / np.linalg.norm(effects[:, 0]))
        # For each kind of parameter: its usual value, its spread, and its limits.
        priors = [(0, 10 * level, 0, np.inf), (USUAL_BLUR, BLUR_SD, *BLUR_LIMITS)]
        priors += [(0, MOVE_SD, -np.inf, np.inf), (0, TREND_SD, -np.inf, np.inf)]
        usual, spread, lowest, highest = np.repeat(priors, list(map(len, self._parts)), axis=0)[:n].T
        # In units of the spread: least squares on the measures, and on the distance from what is usual.
        now = self.parameters[:n]
        design = np.vstack([effects * spread / lacking.sd, np.eye(n)])
        wanted = np.r_[lacking.values / lacking.sd, (usual - now) / spread]
        step = lsq_linear(design, wanted, ((lowest - now) / spread, (highest - now) / spread), "bvls").x
        return type(self)(self.template, np.r_[now + step * spread, self.parameters[n:]])

    @property
    def _parts(self) -> list[Array]:
        return np.split(self.parameters.astype(np.float32), np.cumsum([len(self.template.tissues), 1, N_MOVE]))

    @property
    def _unblurred(self) -> Array:
        return self._parts[0] @ self.template.tissues

    @cached_property
    def _terms(self) -> Array:
        """(N_TREND, voxels): each voxel's position from the centre of the box, and their products."""
        box = self.template.human_geometry.cropped
        positions = ((np.argwhere(box.mask) - _centre(box)) * box.spacing / REACH_MM).T.astype(np.float32)
        return np.vstack([positions, *(one * other for one, other in combinations_with_replacement(positions, 2))])

    def _scanned(self, row: Array, more_blur: float = 0) -> Array:
        dct, (_, (blur,), move, trend) = DCT(self.template.human_geometry), self._parts
        volume, spacing = dct.box.volume(row), dct.box.spacing
        if move.any():
            # From millimetres at REACH_MM to voxels for each voxel.
            linear, shift = np.hsplit(move.reshape(3, 4) / spacing[:, None], [3])
            linear *= spacing / REACH_MM
            offset = shift[:, 0] - linear @ _centre(dct.box)
            volume = ndimage.affine_transform(volume, np.eye(3) + linear, offset, order=1, mode="nearest")
        blurred = dct.to_row(dct.of_volume(volume) * dct.gaussian(float(np.sqrt(blur + more_blur))))
        return blurred * self.template.fade * np.exp(np.clip(trend @ self._terms, -1, 1))


def _centre(box: Geometry) -> Array:
    return (np.array(box.mask.shape) - 1) / 2
