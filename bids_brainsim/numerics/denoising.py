"""Empirical-Bayes shrinkage of a map, band by band and place by place, to what noise cannot explain."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.dct import DCT, Blur, along_axes
from bids_brainsim.numerics.geometry import Geometry, nearest_samples
from bids_brainsim.parallel import thread_map

# The wavelengths, in millimetres, of the first band and of the last, which also holds everything finer.
LONGEST, SHORTEST = 128.0, 4.0
# Local power is averaged under a Gaussian of this share of the band's wavelength, and of at least these millimetres.
WINDOW, NARROWEST = 0.28, 5.0
# On fine grids a band is held at this many points a wavelength, but at most these millimetres apart.
POINTS, COARSEST = 6, 2.0
# Maps of pure noise. Their power is also averaged over space, so few are enough.
N_NULLS = 10
# Scans that the fit passes through say little about noise, and must not be blown up.
LEAST_UNEXPLAINED = 0.05


class Band:
    """One band, on a grid that spans the same box as the `whole` and is no finer than the band needs."""

    def __init__(self, whole: DCT, number: int, last: int) -> None:
        wavelength, box = LONGEST / 2**number, whole.box
        step = min(wavelength / POINTS, COARSEST) if number < last else 0
        grid = box.coarsened(step)
        self._enlarging = [
            fine[: len(own)].T @ own for fine, own in zip(whole.matrices, DCT(grid).matrices, strict=True)
        ]
        self._shape, self._is_whole = grid.mask.shape, grid.mask.shape == box.mask.shape
        self.mask = self.sampled(box.mask)
        self._dct = DCT(grid, wavelength / 2 if number < last else 0)
        octave = np.minimum(np.log2(np.maximum(self._dct.radial * LONGEST, 1)), last)
        self._response = np.maximum(1 - np.abs(octave - number), 0)
        self.window = Blur(grid, max(WINDOW * wavelength, NARROWEST))
        self.next_window = Blur(grid, max(WINDOW * wavelength / (2 if number < last else 1), NARROWEST))

    def of(self, coefficients: Array) -> Array:
        """This band's volume, from the whole map's coefficients. It has the energy that it has on the whole grid."""
        return self._dct.to_volume(self._dct.within(coefficients) * self._response)

    def sampled(self, volume: Array) -> Array:
        """A volume of the whole grid, at this band's points."""
        return volume if self._is_whole else nearest_samples(volume, self._shape)

    def enlarged(self, volume: Array) -> Array:
        """A volume of this band, on the whole grid."""
        return volume if self._is_whole else along_axes(volume, self._enlarging)


class Bands:
    """Octave bands of spatial frequency, which add up to the map."""

    def __init__(self, geometry: Geometry) -> None:
        self._dct = DCT(geometry)
        self.box = self._dct.box
        last = max(round(np.log2(LONGEST / max(2 * geometry.spacing.min(), SHORTEST))), 0)
        self.each = [Band(self._dct, number, last) for number in range(last + 1)]

    def split(self, values: Array) -> Iterator[Array]:
        coefficients = self._dct.of_row(values)
        return (band.of(coefficients) for band in self.each)


class Denoised(NamedTuple):
    """`passed` is the share of the map's sampling noise, which is individual detail, that is still in it."""

    values: Array
    passed: float


class _Noise(NamedTuple):
    """One band's noise: a weight that whitens it, its local mean when whitened, and its share of all the noise."""

    weight: Array
    expected: Array
    share: Array


class Denoiser:
    """`nulls` are maps of pure sampling noise. Maps are smoothed relative to `carrier`, whose edges they keep."""

    def __init__(self, bands: Bands, nulls: Array, carrier: Array, threads: int) -> None:
        self.bands = bands
        self._unit = carrier * np.float32(np.abs(nulls[0] / carrier).mean() or 1)
        powers = [np.zeros(band.mask.shape, np.float32) for band in bands.each]
        for volumes in thread_map(lambda null: list(bands.split(null / self._unit)), nulls, threads):
            for power, volume in zip(powers, volumes, strict=True):
                power += np.square(volume, out=volume)
        importance = bands.box.volume(np.square(carrier / carrier.max()))
        shares = [power * band.sampled(importance) for band, power in zip(bands.each, powers, strict=True)]
        total = sum(float(share.sum()) for share in shares) or 1

        def noise(band: Band, power: Array, share: Array) -> _Noise:
            power /= len(nulls)
            weight = band.mask / np.maximum(band.next_window.of_volume(power), np.float32(0.02 * power.mean() + 1e-12))
            expected = np.maximum(band.window.of_volume(power * weight), 0.05 * bool(power.any()))
            return _Noise(weight, expected, np.divide(share, total, out=share))

        self._noise = list(thread_map(lambda own: noise(*own), zip(bands.each, powers, shares, strict=True), threads))

    def __call__(self, values: Array, variance: float, shrinkage: float, least: float = 0) -> Denoised:
        """Shrink a map whose noise has `variance` times that of the nulls, by the gain 1 - shrinkage * noise / power.

        `least` keeps a trace of the coarse bands.
        """
        total, passed = np.zeros(self.bands.box.mask.shape, np.float32), 0.0
        for number, volume in enumerate(self.bands.split(values / self._unit)):
            band, noise = self.bands.each[number], self._noise[number]
            whitened = volume * volume * noise.weight
            gain = np.maximum(band.window.of_volume(whitened), np.float32(1e-20))
            np.divide(noise.expected, gain, out=gain)
            gain *= np.float32(-min(shrinkage * variance, 1e15))  # A map of no size has noise beyond float32.
            gain += 1
            np.maximum(gain, np.float32(least / 8**number), out=gain)
            # A gain with a kink would draw thin lines, which no scanner does.
            gain = band.next_window.of_volume(gain)
            passed += _dot(gain, noise.share)
            total += band.enlarged(np.multiply(gain, volume, out=volume))
        return Denoised(total[self.bands.box.mask] * self._unit, passed)


def sign_flips(people: Array) -> Array:
    """(nulls, scans) weights that turn residuals into pure noise. A person's scans flip together."""
    _, person = np.unique(people, return_inverse=True)
    return np.random.default_rng(0).choice([-1.0, 1.0], (N_NULLS, person.max() + 1))[:, person]


def _dot(one: Array, other: Array) -> float:
    return float(one.ravel() @ other.ravel())


def unexplained_share(span: Array) -> Array:
    """One less each scan's leverage, in a fit of the orthonormal (scans, regressors) `span`."""
    return np.maximum(1 - np.square(span).sum(1), LEAST_UNEXPLAINED)
