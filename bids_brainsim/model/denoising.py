"""Empirical-Bayes shrinkage of a map, band by band and place by place, to what noise cannot explain."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.model.cosines import Blur, Cosines
from bids_brainsim.model.training import Geometry
from bids_brainsim.parallel import thread_map

# Bands are an octave wide, from this wavelength in millimetres down to what the voxels resolve.
LONGEST = 128.0
# Local power is averaged under a Gaussian of this share of the band's wavelength, and of at least these millimetres.
WINDOW, NARROWEST = 0.28, 5.0
N_NULLS = 10


class Bands:
    """Splits a map into octave bands of spatial frequency that add up to it."""

    def __init__(self, geometry: Geometry) -> None:
        self.cosines = Cosines(geometry)
        self.box = self.cosines.box
        last = max(round(np.log2(LONGEST / (2 * geometry.spacing.min()))), 0)
        wavelengths = LONGEST / 2.0 ** np.arange(last + 1)
        self.windows = [Blur(geometry, max(WINDOW * wavelength, NARROWEST)) for wavelength in wavelengths]
        self._filters = []
        for band, wavelength in enumerate(wavelengths):
            cosines = Cosines(geometry, wavelength / 2) if band < last else self.cosines
            octave = np.minimum(np.log2(np.maximum(cosines.radial * LONGEST, 1)), last)
            self._filters.append((cosines, np.maximum(1 - np.abs(octave - band), 0)))

    def split(self, values: Array) -> Iterator[Array]:
        """Each band as a volume."""
        coefficients = self.cosines.of_row(values)
        return (cosines.to_volume(cosines.within(coefficients) * response) for cosines, response in self._filters)


class Denoised(NamedTuple):
    """`passed` is the share of the map's sampling noise, which is individual detail, that is still in it."""

    values: Array
    passed: float


class _Noise(NamedTuple):
    """One band's noise: a weight that whitens it, its local mean when whitened, and its share of all the noise."""

    weight: Array
    expected: Array
    total: float
    share: Array


class Denoiser:
    """`nulls` are maps of pure sampling noise. Maps are smoothed relative to `carrier`, whose edges they keep."""

    def __init__(self, bands: Bands, nulls: Array, carrier: Array, threads: int) -> None:
        self.bands = bands
        self._unit = carrier * np.float32(np.abs(nulls[0] / carrier).mean() or 1)
        powers = [np.zeros(bands.box.mask.shape, np.float32) for _ in bands.windows]
        for volumes in thread_map(lambda null: list(bands.split(null / self._unit)), nulls, threads):
            for power, volume in zip(powers, volumes, strict=True):
                power += np.square(volume, out=volume)
        importance = bands.box.volume(np.square(carrier / carrier.max()))
        importance /= sum(_dot(power, importance) for power in powers) or 1

        def noise(band: int) -> _Noise:
            power = powers[band] / len(nulls)
            local = bands.windows[min(band + 1, len(powers) - 1)].of_volume(power)
            weight = bands.box.mask / np.maximum(local, np.float32(0.02 * power.mean() + 1e-12))
            expected = np.maximum(bands.windows[band].of_volume(power * weight), 0.05 * bool(power.any()))
            return _Noise(weight, expected, _dot(power, weight), powers[band] * importance)

        self._noise = list(thread_map(noise, range(len(powers)), threads))

    def __call__(
        self, values: Array, variance: float, caution: float, least: float = 0, restore: float = 0
    ) -> Denoised:
        """Shrink a map whose noise has `variance` times that of the nulls, by the gain 1 - caution * noise / power.

        `least` keeps a trace of the coarse bands. Shrinking also removes signal: with `restore`, each band is scaled
        back, by at most that factor, to the energy that it has beyond its noise.
        """
        total, passed = np.zeros(self.bands.box.mask.shape, np.float32), 0.0
        for band, volume in enumerate(self.bands.split(values / self._unit)):
            noise = self._noise[band]
            whitened = volume * volume * noise.weight
            gain = np.maximum(self.bands.windows[band].of_volume(whitened), np.float32(1e-20))
            np.divide(noise.expected, gain, out=gain)
            gain *= np.float32(-caution * variance)
            gain += 1
            np.maximum(gain, np.float32(least / 8**band), out=gain)
            passed += _dot(gain, noise.share)
            if restore:
                signal = max(float(whitened.sum()) - variance * noise.total, 0)
                gain *= np.float32(min(np.sqrt(signal / (_dot(gain * gain, whitened) + 1e-20)), restore))
            total += np.multiply(gain, volume, out=volume)
        return Denoised(total[self.bands.box.mask] * self._unit, passed)


def sign_flips(people: Array) -> Array:
    """(nulls, scans) weights that turn residuals into pure noise. A person's scans flip together."""
    _, person = np.unique(people, return_inverse=True)
    return np.random.default_rng(0).choice([-1.0, 1.0], (N_NULLS, person.max() + 1))[:, person]


def _dot(one: Array, other: Array) -> float:
    return float(one.ravel() @ other.ravel())
