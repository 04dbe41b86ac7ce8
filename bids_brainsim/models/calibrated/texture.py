"""What is left of a scan once the shared structure is removed, as random fields that hold no one's detail."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.spectra import N_LEVELS, Field, Levels
from bids_brainsim.numerics.geometry import Geometry

# A person's texture traits are their band levels, then their skewness and log kurtosis.
N_TRAITS = N_LEVELS + 2
PATCH_MM = 12.0


@dataclass(frozen=True, eq=False)
class Texture:
    """Noise plus misregistration, skewed and scaled voxel by voxel.

    `sd` is in multiples of `unit`. `slopes` is (3, voxels): what one SD of displacement along each axis does to a
    voxel, in its SDs. `length` is the displacement's correlation length. The noise has `amplitudes` on cosines down
    to `shortest` millimetres. `skew` is the signed sigma of each voxel's shifted log-normal. `centre` holds the mean
    levels, skew and patchiness, and `response` says how far the last two follow a person's traits.
    """

    geometry: Geometry
    unit: float
    sd: Array
    skew: Array
    slopes: Array
    length: float
    amplitudes: Array
    shortest: float
    centre: Array
    response: Array

    @cached_property
    def _levels(self) -> Levels:
        return Levels(self.geometry)

    @cached_property
    def _fields(self) -> tuple[Field, Field, Field]:
        noise = Field(self.geometry, self.shortest, self.amplitudes)
        return noise, Field.smooth(self.geometry, self.length), Field.smooth(self.geometry, PATCH_MM)

    @cached_property
    def _maps(self) -> tuple[Array, Array, Array]:
        """The noise's share of each voxel's SD, and the scale and offset that standardize its log-normal."""
        offset = self.sd * np.sign(self.skew) / np.sqrt(np.expm1(self.skew**2))
        return np.sqrt(1 - np.square(self.slopes).sum(0)), offset * np.exp(-(self.skew**2) / 2), offset

    @cached_property
    def _units(self) -> Array:
        """A filter spreads texture into voxels that hardly vary. This takes it out again."""
        return np.minimum(self.sd / np.float32(0.02), 1) * np.float32(self.unit)

    def rough(self, traits: Array, rng: np.random.Generator) -> Array:
        """One scan's texture, before its band levels are set. `traits` are departures from the cohort's mean."""
        noise, displacement, patches = self._fields
        noise_share, scale, offset = self._maps
        skew, patchiness = self.centre[N_LEVELS:] + traits[N_LEVELS:] * self.response
        z = noise.draw(rng)
        z *= noise_share
        for slope in self.slopes if self.slopes.any() else ():
            z += slope * displacement.draw(rng)
        z /= np.sqrt(z @ z / len(z)) + np.float32(1e-20)
        bend = np.float32(np.clip(skew / 6, -0.15, 0.15))
        z *= 1 + bend * z
        z -= bend
        z *= self.skew
        np.exp(np.minimum(z, 2, out=z), out=z)
        z *= scale
        z -= offset
        if patchiness > 0:
            z *= np.exp(patches.draw(rng) * np.float32(np.sqrt(min(patchiness, 1.5) / 4)))
        return z

    def finish(self, rough: Array, traits: Array) -> Array:
        row = self._levels.imposed(rough, self.centre[:N_LEVELS] + traits[:N_LEVELS])
        return np.multiply(row, self._units, out=row)
