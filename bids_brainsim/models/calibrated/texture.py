"""What is left of a scan once the shared structure is removed, as random fields that hold no one's detail."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.dct import DCT, along_axes
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.state import stored


@dataclass(frozen=True)
class LevelBands:
    """The overlapping bands of frequency in which a scan's energy is measured and set."""

    # Frequencies are binned into shells, which are narrow enough for a filter to look smooth.
    n_shells: int = stored("n_shells", default=48)
    # About two bands an octave, between the size of a brain and the resolution of a scanner.
    n_levels: int = stored("n_levels", default=7)
    longest_mm: float = stored("longest_mm", default=100)
    shortest_mm: float = stored("shortest_mm", default=8)
    # Where the first and the last band peak, as shares of the range of shells.
    edges: tuple[float, ...] = stored("edges", "2", (0.08, 0.92))
    # Bands overlap, so the filter that gives them their levels is found by iteration.
    n_iterations: int = stored("n_iterations", default=8)
    # A band's log energy changes by no more than this, so that an empty band is not filled with rounding error.
    change_limits: tuple[float, ...] = stored("change_limits", "2", (-12, 6))
    energy_floor: float = stored("energy_floor", default=1e-14)

    def shells_of(self, dct: DCT) -> Array:
        """Each coefficient's shell of frequency. Shells are even on a log scale."""
        cycles = np.maximum(dct.radial * self.longest_mm, 1)
        return np.rint(np.log(cycles) / np.log(max(cycles.max(), 2)) * (self.n_shells - 1)).astype(np.intp)

    def position(self, shells: Array) -> Array:
        """Where shells lie among the bands, which peak at the whole numbers."""
        return np.interp(shells / (self.n_shells - 1), self.edges, (0, self.n_levels - 1))


# Those of new fits.
LEVEL_BANDS = LevelBands()


class Levels:
    """The log energies of a scan in the `bands`. All that is finer than they reach counts to the last."""

    def __init__(self, geometry: Geometry, bands: LevelBands) -> None:
        self._bands, self._dct = bands, DCT(geometry, bands.shortest_mm)
        self._shells, self._n_voxels = bands.shells_of(self._dct), self._dct.box.mask.size
        position = bands.position(np.arange(bands.n_shells))
        # (levels, shells): triangular windows, which sum to one in each shell.
        self._windows = np.maximum(1 - np.abs(position - np.arange(bands.n_levels)[:, None]), 0)

    def of(self, row: Array, coefficients: Array) -> Array:
        """Given the row's `coefficients` on these cosines, or on finer ones."""
        return self._levels(self._sums(row, self._dct.within(coefficients)))

    def imposed(self, row: Array, levels: Array) -> Array:
        """`row` under the smooth filter that gives it these levels."""
        coefficients = self._dct.of_row(row)
        sums, change = self._sums(row, coefficients), np.zeros(len(levels))
        lowest, highest = self._bands.change_limits
        for _ in range(self._bands.n_iterations):
            reached = self._levels(sums * np.exp(change @ self._windows))
            change = np.clip(change + levels - reached, lowest, highest)
        gains = np.exp(0.5 * change @ self._windows).astype(np.float32)
        # The whole row takes the last shell's gain, so only the coarse cosines need transforming.
        coefficients *= (gains - gains[-1]).take(self._shells)
        return self._dct.to_row(coefficients) + gains[-1] * row

    def _sums(self, row: Array, coefficients: Array) -> Array:
        sums = np.bincount(self._shells.ravel(), np.square(coefficients).ravel(), self._bands.n_shells)
        if coefficients.size < self._n_voxels:
            sums[-1] += max(np.square(row).sum(dtype=np.float64) - sums.sum(), 0)
        return sums

    def _levels(self, sums: Array) -> Array:
        return np.log(self._windows @ sums / self._n_voxels + self._bands.energy_floor)


def radial_trend(power: Array, dct: DCT) -> Array:
    """The mean of each coefficient's shell."""
    shells = LEVEL_BANDS.shells_of(dct)
    means = np.bincount(shells.ravel(), power.ravel()) / np.maximum(np.bincount(shells.ravel()), 1)
    return (means + 1e-20).astype(np.float32)[shells]


def smoothed(power: Array, dct: DCT, width: float) -> Array:
    """Averaged over `width` neighbours of the same parity, which keeps any mirror symmetry of the scans."""
    trend = radial_trend(power, dct)
    ratio = power / trend
    for corner in np.ndindex(2, 2, 2):
        part = ratio[tuple(slice(start, None, 2) for start in corner)]
        part[:] = ndimage.gaussian_filter(part, width)
    return ratio * trend


class Field:
    """A Gaussian random field of unit variance, with `amplitudes` on the cosines of `dct`.

    A sum of thousands of cosines is normal whatever their weights are, so these may be `uniform`, which is quicker.
    """

    def __init__(self, dct: DCT, amplitudes: Array, tiny: float, uniform: bool = False) -> None:
        self.dct, self._uniform = dct, uniform
        self.amplitudes = self.dct.within(amplitudes) / (amplitudes.max() or 1)
        # Cosines pile up at the faces of the box, and along a plane of symmetry.
        variance = along_axes(self.amplitudes**2, [np.square(matrix.T) for matrix in self.dct.matrices])
        self._per_sd = 1 / np.sqrt(variance[self.dct.box.mask] + np.float32(tiny))
        self._per_sd *= np.float32(12**0.5 if uniform else 1)

    def draw(self, rng: np.random.Generator) -> Array:
        shape = self.amplitudes.shape
        coefficients = rng.random(shape, np.float32) - 0.5 if self._uniform else rng.standard_normal(shape, np.float32)
        row = self.dct.to_row(np.multiply(coefficients, self.amplitudes, out=coefficients))
        return np.multiply(row, self._per_sd, out=row)


@dataclass(frozen=True, eq=False)
class Texture:
    """Noise plus misregistration, skewed and scaled voxel by voxel.

    `sd` is in multiples of `unit`. A filter spreads texture into voxels that hardly vary, so there `sd` has a floor,
    which the `taper` takes out again at the end. `slopes` is (3, voxels): what one SD of displacement along each axis
    does to a voxel, in its SDs. `length` is the displacement's correlation length. The noise has `amplitudes` on
    cosines down to `shortest` millimetres. `skew` is the signed sigma of each voxel's shifted log-normal. `centre`
    holds the mean levels, skew and patchiness, and `response` says how far the last two follow a person's traits.
    Those traits are the person's band levels, then their skewness and log kurtosis.
    """

    grid: Geometry = stored("/geometry")
    scale: float = stored("scale")
    unit: float = stored("unit")
    sd: Array = stored("sd", "voxels")
    taper: Array = stored("taper", "voxels")
    skew: Array = stored("skew", "voxels")
    slopes: Array = stored("slopes", "3 voxels")
    length: float = stored("displacement_mm")
    amplitudes: Array = stored("amplitudes", "kz ky kx")
    shortest: float = stored("shortest_mm")
    centre: Array = stored("centre", "traits")
    response: Array = stored("response", "2")
    bands: LevelBands = stored("bands", default=LEVEL_BANDS)
    # The correlation length of the patches in which noise is stronger or weaker, which gives it heavy tails.
    patch_mm: float = stored("patch_mm", default=12.0)
    # A smooth field has next to no power at wavelengths under this many correlation lengths.
    field_cutoff: float = stored("field_cutoff", default=1.3)
    # z + bend * z**2 rises with z for over three SDs up to this bend.
    max_bend: float = stored("max_bend", default=0.15)
    # These keep the log-normal's tail and the patches from making single hot voxels.
    max_exponent: float = stored("max_exponent", default=2)
    max_patchiness: float = stored("max_patchiness", default=1.5)
    uniform_noise: bool = stored("uniform_noise", default=True)
    # Added to divisors that may be zero.
    tiny: float = stored("tiny", default=1e-20)

    def dimensions(self) -> dict[str, int]:
        kz, ky, kx = DCT(self.geometry, self.shortest).shape
        return {"kz": kz, "ky": ky, "kx": kx, "traits": self.n_traits}

    @cached_property
    def geometry(self) -> Geometry:
        """At human size, which is `scale` times the true one. Every length here is in its millimetres."""
        return self.grid.scaled(self.scale)

    @property
    def n_traits(self) -> int:
        return self.bands.n_levels + 2

    @cached_property
    def _levels(self) -> Levels:
        return Levels(self.geometry, self.bands)

    @cached_property
    def _fields(self) -> list[Field]:
        """The noise, the displacement and the patches. The last two have Gaussian correlations."""
        fields = [Field(DCT(self.geometry, self.shortest), self.amplitudes, self.tiny, self.uniform_noise)]
        for length in (self.length, self.patch_mm):
            dct = DCT(self.geometry, self.field_cutoff * length)
            fields.append(Field(dct, dct.gaussian(length / np.sqrt(2)), self.tiny))
        return fields

    @cached_property
    def _maps(self) -> tuple[Array, Array, Array]:
        """The noise's share of each voxel's SD, and the scale and offset that standardize its log-normal."""
        offset = self.sd * np.sign(self.skew) / np.sqrt(np.expm1(self.skew**2))
        return np.sqrt(1 - np.square(self.slopes).sum(0)), offset * np.exp(-(self.skew**2) / 2), offset

    def rough(self, traits: Array, rng: np.random.Generator) -> Array:
        """One scan's texture, before its band levels are set. `traits` are departures from the cohort's mean."""
        noise, displacement, patches = self._fields
        noise_share, scale, offset = self._maps
        skew, patchiness = self.centre[-2:] + traits[-2:] * self.response
        z = noise.draw(rng)
        z *= noise_share
        for slope in self.slopes if self.slopes.any() else ():
            z += slope * displacement.draw(rng)
        z /= np.sqrt(z @ z / len(z)) + np.float32(self.tiny)
        # For normal z, z + bend * (z**2 - 1) has a mean of zero and a skewness of about 6 * bend.
        bend = np.float32(np.clip(skew / 6, -self.max_bend, self.max_bend))
        z *= 1 + bend * z
        z -= bend
        z *= self.skew
        np.exp(np.minimum(z, self.max_exponent, out=z), out=z)
        z *= scale
        z -= offset
        if patchiness > 0:
            # A log-normal factor whose log has variance v adds 4v to the log kurtosis.
            z *= np.exp(patches.draw(rng) * np.float32(np.sqrt(min(patchiness, self.max_patchiness) / 4)))
        return z

    def finish(self, rough: Array, traits: Array) -> Array:
        """A `rough` texture at the person's band levels, in the scans' units."""
        row = self._levels.imposed(rough, self.centre[:-2] + traits[:-2])
        row *= self.taper
        return np.multiply(row, np.float32(self.unit), out=row)
