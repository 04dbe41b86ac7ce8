"""Fitting the texture to the scans' residuals."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.resolution import finest_resolved
from bids_brainsim.models.calibrated.texture import LEVEL_BANDS, Levels, Texture, radial_trend, smoothed
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.dct import DCT, Blur
from bids_brainsim.numerics.denoising import Bands, Denoiser, sign_flips
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.statistics import tails
from bids_brainsim.parallel import thread_map

N_LEVELS = LEVEL_BANDS.n_levels
N_TRAITS = N_LEVELS + 2
# Misregistration explains at most this share of a voxel's variance, so that some noise is left.
MOST_WARP = 0.95
# Maps of SD and skewness keep their trend at this blur, and only what is finer is denoised.
TREND_MM = 16
# The spectrum is smoothed over this many cosines, divided by the root of the number of people, as its noise falls so.
SPECTRUM_SMOOTHING = 14
# Skewness and variance are heavy-tailed in few people: with this many, their maps are shrunk twice as hard.
DOUBLE_SHRINKAGE_PEOPLE = 40
# A log-normal's sigma: at 0 it cannot be standardized, and beyond the upper end single voxels decide its variance.
SIGMA_RANGE = (0.02, 0.9)
# The floor on a voxel's SD that keeps the nearly empty voxels around the head from deciding the tails.
TAIL_SD_FLOOR = 0.1
# Texture is drawn and filtered with at least this share of the usual SD everywhere.
QUIET_SD = 0.15
# Tuning takes this many rounds, each of this many simulated textures.
N_ROUNDS, N_SIMULATED = 3, 8
# A power of 0.5 would correct amplitudes exactly if cosines did not leak into their neighbours. This goes further.
AMPLITUDE_STEP = 0.65
# A round corrects a power by a ratio in this range, and the tails by this share, as few simulations are noisy.
POWER_RATIO_RANGE, TAIL_STEP = (0.2, 5), 0.8
# Patches magnify skewness, so the response to a person's skewness falls at this rate with the patchiness.
PATCH_SKEW_DAMPING = 1.5
# Noise at frequencies that hold less than this share of its energy is not drawn.
NEGLIGIBLE = 2e-4
# The blur that is undone has an SD of this share of the finest wavelength that the scans resolve. Undoing it multiplies
# no power by more than this.
SHARPENING, MOST_SHARPENED = 1 / 6, 100
# Noise is drawn up to this many times the highest frequency that the scans resolve. The last blur removes the rest.
MOST_DRAWN = 1.8
# Misregistration is a small, smooth, random displacement of the mean image. It is measured in up to N_PAIRS pairs
# of voxels at each of these lags, and its correlation length is the best of LENGTHS_MM.
LAGS_MM = (4, 8, 12, 16, 24, 32)
LENGTHS_MM = np.array([4, 5, 6.5, 8, 10, 13, 16, 20, 26, 32])
N_PAIRS = 8000


def fit_texture(
    residuals: TrainingSet, mean: Array, axes: Array, bands: Bands, scale: float
) -> tuple[Texture, Array, float | None]:
    """The texture, each scan's (scans, traits) departures from its centre, and the finest wavelength that they resolve.

    Residuals have no part along `axes`. A human brain is `scale` times as large as theirs.
    """
    scans, geometry, n = residuals.scans, residuals.geometry.scaled(scale), len(residuals)
    sizes = np.sqrt(scans.summed(lambda block, _: np.einsum("ij,ij->i", block, block)) / scans.n_voxels)
    unit = float(np.sqrt(np.mean(sizes**2))) or 1e-12 * float(np.abs(mean).max())
    sd, skew = _moment_maps(residuals, np.maximum(sizes, 0.05 * unit), bands)
    per_sd, floored = 1 / np.maximum(sd, np.float32(1e-3)), np.hypot(sd, np.float32(QUIET_SD))
    meter, pairs = _TextureMeter(geometry, sd), VoxelPairs(bands.box)

    def look(residual: Array) -> tuple[Array, Array, Array]:
        residual /= np.float32(unit)
        z = residual * per_sd
        return *meter.describe(z * floored, residual), pairs.products(z) / (z @ z / len(z) + np.float32(1e-20))

    power, products, traits = np.zeros(bands.box.mask.shape, np.float32), np.zeros(pairs.count), np.empty((n, N_TRAITS))
    for row, (own_power, own_traits, own_products) in enumerate(scans.map_rows(look)):
        power += own_power
        products += own_products
        traits[row] = own_traits
    slopes = gradient(mean / np.float32(unit), bands.box) * per_sd * (sd > 0)
    displacement, length = pairs.displacement(products / n, slopes, mean / np.float32(unit) * per_sd * (sd > 0))
    slopes *= np.float32(displacement)
    slopes *= np.sqrt(MOST_WARP / np.maximum(np.square(slopes).sum(0), np.float32(MOST_WARP)))
    # The fewer the people, the more their own detail shows in the spectrum, and the more it is smoothed.
    target = smoothed(power / n, meter.dct, max(SPECTRUM_SMOOTHING / np.sqrt(residuals.n_people), 1))
    if finest := finest_resolved(geometry, power, coarsened=residuals.finer is not None):
        # The noise is drawn as it was before the scanner's blur, which the band levels then apply to all the texture.
        target /= np.maximum(meter.dct.gaussian(SHARPENING * finest) ** 2, 1 / MOST_SHARPENED)
        target *= meter.dct.radial * finest < MOST_DRAWN
        target /= target.sum()
    levels = traits[:, :N_LEVELS].mean(0) + np.log(n / (n - len(residuals.classes)))
    first = Texture(
        residuals.geometry,
        scale,
        unit,
        floored,
        sd / floored,
        skew,
        slopes,
        length,
        np.sqrt(target),
        0.0,
        np.r_[levels, 0, 0],
        np.ones(2),
    )
    return _tuned(first, target, traits[:, N_LEVELS:], meter, axes, scans.threads), traits - traits.mean(0), finest


def _moment_maps(residuals: TrainingSet, sizes: Array, bands: Bands) -> tuple[Array, Array]:
    """Each voxel's SD and log-normal sigma, denoised. Every scan is first scaled to unit size."""
    scans, flips = residuals.scans, sign_flips(residuals.people)
    weights = (np.vstack([np.ones(len(sizes)), flips - flips.mean(1, keepdims=True)]) / len(sizes)).astype(np.float32)

    def moments(block: Array, _: slice) -> Array:
        """The variance and the skewness, each followed by its nulls."""
        block /= sizes.astype(np.float32)[:, None]
        squares = block * block
        second = weights @ squares
        variance = second[0] + np.float32(1e-6)
        squares -= 3 * variance
        return np.vstack(
            [second[:1], second[1:] / variance, weights @ np.multiply(block, squares, out=block) / variance**1.5]
        )

    second, third = np.split(scans.per_voxel(moments, 2 * len(weights)), 2)
    flat, shrinkage = np.ones_like(second[0]), 1 + DOUBLE_SHRINKAGE_PEOPLE / residuals.n_people
    log = np.log(second[0] + np.float32(1e-6))

    def denoised(values: Array, nulls: Array) -> Array:
        trend = Blur(bands.box, TREND_MM).of_row(values)
        return trend + Denoiser(bands, nulls, flat, scans.threads)(values - trend, 1, shrinkage).values

    variance = np.exp(denoised(log, second[1:]))
    variance *= (second[0] > 1e-9) / variance.mean()
    skewness = denoised(third[0], third[1:])
    # A log-normal whose coefficient of variation is c has skewness 3c + c^3.
    sigma = np.sqrt(np.log1p(np.square(2 * np.sinh(np.arcsinh(skewness / 2) / 3))))
    return np.sqrt(variance), np.copysign(np.clip(sigma, *SIGMA_RANGE), skewness)


class _TextureMeter:
    """Measures real and simulated textures alike."""

    def __init__(self, geometry: Geometry, sd: Array) -> None:
        self.dct, self._levels = DCT(geometry), Levels(geometry, LEVEL_BANDS)
        self._per_sd = 1 / np.maximum(sd, np.float32(TAIL_SD_FLOOR))

    def describe(self, row: Array, tapered: Array) -> tuple[Array, Array]:
        """The power spectrum, scaled to sum to one, and the traits, of a texture before and after its taper."""
        coefficients = self.dct.of_row(row)
        levels = self._levels.of(row, coefficients)
        return self.spectrum(coefficients), np.r_[levels, self.tails(tapered)]

    def spectrum(self, coefficients: Array) -> Array:
        power = np.square(coefficients, out=coefficients)
        return np.divide(power, power.sum() + np.float32(1e-20), out=power)

    def tails(self, row: Array) -> Array:
        skewness, kurtosis = tails(row * self._per_sd)
        return np.array([skewness, np.log(kurtosis + 1e-3)])


def _tuned(texture: Texture, target: Array, real: Array, meter: _TextureMeter, axes: Array, threads: int) -> Texture:
    """Masking, scaling and skewing all change a field, so its settings are corrected until simulations match."""
    trend = radial_trend(target, meter.dct)

    def blurred(power: Array) -> Array:
        return ndimage.gaussian_filter(power / trend, 2, truncate=2.5) + np.float32(1e-6)

    def simulate(number: int) -> tuple[Array, Array]:
        rough = texture.rough(np.zeros(N_TRAITS), np.random.default_rng(number))
        # The (axes, voxels) rows are orthonormal, so this removes the projection on them.
        rough -= axes @ rough @ axes
        return meter.spectrum(meter.dct.of_row(rough)), meter.tails(
            texture.finish(rough, np.zeros(N_TRAITS)) / np.float32(texture.unit)
        )

    wanted = blurred(target)
    for _ in range(N_ROUNDS):
        power, own = np.zeros_like(target), np.empty((N_SIMULATED, 2))
        for number, (own_power, own_tails) in enumerate(thread_map(simulate, range(N_SIMULATED), threads)):
            power += own_power
            own[number] = own_tails
        ratio = np.clip(wanted / blurred(power / N_SIMULATED), *POWER_RATIO_RANGE)
        centre = texture.centre + np.r_[np.zeros(N_LEVELS), TAIL_STEP * (real.mean(0) - own.mean(0))]
        texture = replace(texture, amplitudes=texture.amplitudes * ratio**AMPLITUDE_STEP, centre=centre)
    # Part of the spread in the tails is chance, which the fields supply by themselves.
    response = np.sqrt(np.maximum(1 - own.var(0, ddof=1) / (real.var(0) + 1e-12), 0))
    response[0] *= np.exp(-PATCH_SKEW_DAMPING * max(texture.centre[-1], 0))
    return replace(band_limited(texture), response=response)


def band_limited(texture: Texture) -> Texture:
    """Without the finest cosines, if the noise hardly uses them. Drawing is then several times faster."""
    power = np.square(texture.amplitudes, dtype=float)
    for shortest in (16.0, 12.0, 10.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0):
        dct = DCT(texture.geometry, shortest)
        if dct.within(power).sum() > (1 - NEGLIGIBLE) * power.sum():
            return replace(texture, amplitudes=dct.within(texture.amplitudes).copy(), shortest=shortest)
    return texture


def gradient(values: Array, box: Geometry) -> Array:
    """(3, voxels) central differences per millimetre; 0 across the mask's edge."""
    volume, inside = np.pad(box.volume(values), 1), np.pad(box.mask, 1)
    slopes = []
    for axis, spacing in enumerate(box.spacing):
        both = np.roll(inside, 1, axis) & np.roll(inside, -1, axis)
        slopes.append(((np.roll(volume, -1, axis) - np.roll(volume, 1, axis)) * both)[inside] / np.float32(2 * spacing))
    return np.stack(slopes)


class VoxelPairs:
    """Voxel pairs at several distances. A displacement moves the two sides of a ridge oppositely; noise does not."""

    def __init__(self, box: Geometry) -> None:
        rng, index = np.random.default_rng(0), box.volume(np.arange(1, box.mask.sum() + 1)) - 1
        self.distances, sets = [], [np.zeros((2, 0), int)]
        for axis, spacing in enumerate(box.spacing):
            along = np.moveaxis(index, axis, 0)
            for step in sorted({max(round(lag / spacing), 1) for lag in LAGS_MM}):
                one, other = along[:-step], along[step:]
                usable = np.flatnonzero((one >= 0) & (other >= 0))
                if len(usable) >= 100:
                    picked = np.unravel_index(np.sort(rng.choice(usable, min(N_PAIRS, len(usable)), False)), one.shape)
                    self.distances.append(step * spacing)
                    sets.append(np.stack([one[picked], other[picked]]))
        self._voxels, self._edges = np.hstack(sets), np.cumsum([one.shape[1] for one in sets])
        self.count = self._voxels.shape[1]

    def products(self, values: Array) -> Array:
        return values.take(self._voxels[0]) * values.take(self._voxels[1])

    def displacement(self, correlations: Array, slopes: Array, level: Array) -> tuple[float, float]:
        """The SD and correlation length, in millimetres, that best explain the pairs' mean `products`.

        `slopes` and `level` are the mean image's gradient and value, in units of each voxel's SD.
        """
        aligned = np.sum([self.products(slope) for slope in slopes], axis=0, dtype=float)
        rivals = [np.ones(len(aligned)), self.products(level), self.products(np.linalg.norm(slopes, axis=0))]
        # At each lag, regress the products on the aligned gradients, given the rivals: slope = covariance / weight.
        weights, covariances = [], []
        for lag in map(slice, self._edges, self._edges[1:]):
            others = np.column_stack([rival[lag] for rival in rivals])
            own = aligned[lag] - others @ np.linalg.lstsq(others, aligned[lag], rcond=None)[0]
            weights.append(own @ own)
            covariances.append(own @ correlations[lag])
        # (lengths, lags) Gaussian curves, each scaled to those slopes by weighted least squares.
        curves = np.exp(-0.5 * (np.array(self.distances) / LENGTHS_MM[:, None]) ** 2)
        fitted, size = np.maximum(curves @ covariances, 0), curves**2 @ weights + 1e-100
        best = np.argmax(fitted**2 / size)
        return float(np.sqrt(fitted[best] / size[best])), float(LENGTHS_MM[best])
