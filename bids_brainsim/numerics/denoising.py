"""Empirical-Bayes shrinkage of a map, band by band and place by place, to what noise cannot explain."""

from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.bands import Band, Bands
from bids_brainsim.parallel import thread_map

N_NULLS = 10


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
            return _Noise(weight, expected, _dot(power, weight), np.divide(share, total, out=share))

        self._noise = list(thread_map(lambda own: noise(*own), zip(bands.each, powers, shares, strict=True), threads))

    def __call__(
        self, values: Array, variance: float, shrinkage: float, least: float = 0, restore: float = 0
    ) -> Denoised:
        """Shrink a map whose noise has `variance` times that of the nulls, by the gain 1 - caution * noise / power.

        `least` keeps a trace of the coarse bands. Shrinking also removes signal: with `restore`, each band is scaled
        back, by at most that factor, to the energy that it has beyond its noise.
        """
        total, passed = np.zeros(self.bands.box.mask.shape, np.float32), 0.0
        for number, volume in enumerate(self.bands.split(values / self._unit)):
            band, noise = self.bands.each[number], self._noise[number]
            whitened = volume * volume * noise.weight
            gain = np.maximum(band.window.of_volume(whitened), np.float32(1e-20))
            np.divide(noise.expected, gain, out=gain)
            gain *= np.float32(-shrinkage * variance)
            gain += 1
            np.maximum(gain, np.float32(least / 8**number), out=gain)
            passed += _dot(gain, noise.share)
            if restore:
                signal = max(float(whitened.sum()) - variance * noise.total, 0)
                gain *= np.float32(min(np.sqrt(signal / (_dot(gain * gain, whitened) + 1e-20)), restore))
            total += band.enlarged(np.multiply(gain, volume, out=volume))
        return Denoised(total[self.bands.box.mask] * self._unit, passed)


def sign_flips(people: Array) -> Array:
    """(nulls, scans) weights that turn residuals into pure noise. A person's scans flip together."""
    _, person = np.unique(people, return_inverse=True)
    return np.random.default_rng(0).choice([-1.0, 1.0], (N_NULLS, person.max() + 1))[:, person]


def _dot(one: Array, other: Array) -> float:
    return float(one.ravel() @ other.ravel())
