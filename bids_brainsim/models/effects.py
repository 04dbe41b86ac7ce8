"""The effects of classes and covariates on every voxel: kept where the cohort shows them, and nowhere else."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

from bids_brainsim.arrays import Array
from bids_brainsim.models.contrasts import ranked_contrasts
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.coarse import CoarseGrid, Midline
from bids_brainsim.numerics.denoising import LEAST_UNEXPLAINED, N_NULLS, Bands, Denoiser, unexplained_share
from bids_brainsim.numerics.statistics import residual, span_of

# Lengths are in the millimetres of a human brain. Smooth maps are held at points this far apart.
STEP_MM = 6.0
# For a nucleus and for a lobe: the SD of the blur in which an effect is looked for, that of the finer blur which is
# then kept, and the z squared from which it is kept. There are more small places, so chance reaches higher in them.
SCALES = ((4.0, 3.0, 4.0), (9.0, 6.0, 1.4))
# Disease is mostly alike in both hemispheres. The part that is not needs this many times the z squared, and an
# effect on one side alone, which is half of each, this many.
ANTISYMMETRIC, ONE_SIDED = 3.0, 4.0
# The z squared is averaged under this share of the blur, so that gains are as smooth as the maps.
WINDOW = 0.7
# The z squared from which a change in the whole image's level is kept.
LEVEL_THRESHOLD = 2.0
# What the smooth estimate leaves is kept where it has this many times the power of noise, as sharp edges do.
DETAIL_SHRINKAGE = 3.0
# Blurring and shrinking flatten an effect. Least squares restores its size, by at most this factor, and at any place
# by at most this multiple of what it lacks there.
MOST_RESTORED, MOST_REFILLED = 1.6, 1.5
# Over this range of z scores, an effect goes from what chance gives to certain. The classes' main difference is what a
# study is about, so it needs less.
CERTAIN_FROM, MAIN_CERTAIN_FROM = (1.5, 3.5), (1.0, 2.5)
# The clearest place is looked for in four ways, and the best of four z scores is this high by chance.
MANY_LOOKS = 0.7
# In few people even a large difference is often uncertain, so this many over their number is kept regardless, up to
# the second share. Covariates, which are often listed on speculation, get no such benefit of the doubt.
UNDERPOWERED, MOST_BENEFIT = 11, 0.92
# Where people are their own controls, chance is small beside how they differ, and hardly shows. So a change is kept
# wherever its own place shows it, without a search of the whole brain. That sets in over this range of the share of
# variance that pairing removes, and multiplies the thresholds of the SCALES by the last.
PAIRED_FROM, PAIRED_THRESHOLDS = (0.25, 0.45), 0.5
# Maps of pure noise: a power of two, and half as many for scans of over MANY_VOXELS, to spare memory.
N_FLIPS, MANY_VOXELS = 32, 10**6
# Where there is no uptake, variation is still this share of that in grey matter.
BACKGROUND = 0.15


class Effects(NamedTuple):
    """A design's (columns, voxels) `coefficients`, which mix the (contrasts, voxels) `maps`, strongest first.

    The (scans, contrasts) `contrasts` are orthonormal, and each has a z score as `evidence`, and a `certainty` from 0
    to 1. `share` is how much of the observed effects' energy was kept.
    """

    coefficients: Array
    maps: Array
    contrasts: Array
    evidence: Array
    certainty: Array
    share: float


def carrier_of(training: TrainingSet) -> Array:
    """What variation is roughly proportional to: uptake where images show that, and otherwise nothing."""
    mean = training.scans.mean
    if not training.nonnegative:
        return np.ones_like(mean)
    return np.maximum(mean, 0) / np.float32(np.quantile(mean, 0.95) or mean.max()) + np.float32(BACKGROUND)


class EffectEstimator:
    """Effects are smoothed as factors of the mean image, whose anatomy they thus keep."""

    def __init__(self, training: TrainingSet) -> None:
        self._training, self.carrier = training, carrier_of(training)
        self.bands, self._grid = Bands(training.human_geometry), CoarseGrid(training.human_geometry, STEP_MM)
        # Least squares for a local factor weighs each voxel's value by the uptake there.
        self._uptake = self.carrier - np.float32(BACKGROUND * training.nonnegative)
        self.midline = Midline(self._grid, self._uptake)
        self._weights = np.maximum(self._grid.reduce(self._uptake**2), 0)
        self._totals: dict[float, Array] = {}

    def __call__(self, design: Array, nuisance: Array, of_classes: bool = False, certain: bool = False) -> Effects:
        """The effects of the (scans, columns) `design`, given `nuisance`. `certain` ones have passed another test."""
        training, scans = self._training, self._training.scans
        known = span_of(np.column_stack([np.ones(len(scans)), nuisance]))
        free = residual(design, known)
        design = free * (np.linalg.norm(free, axis=0) > 1e-8 * np.linalg.norm(design, axis=0))
        contrasts, evidence = ranked_contrasts(training, design, known)
        fitted, certainty = np.hstack([known, contrasts]), np.zeros(len(evidence))
        maps, kept, energy = np.zeros((len(evidence), scans.n_voxels), np.float32), 0.0, 1e-300
        for number, weights in enumerate(contrasts.T):
            stack = scans.combine(np.vstack([weights, self._null_weights(weights, fitted)]))
            # In units of the noise, so that single precision suits any intensities.
            unit = np.float32(np.abs(stack[1]).mean() or np.abs(stack[0]).mean() or 1)
            stack /= unit
            noise = float(np.square(stack[1 : 1 + N_NULLS], dtype=np.float64).sum(1).mean()) * float(unit) ** 2
            benefit, pairing = self._leniency(weights, noise) if of_classes else (0, 0)
            # The strongest of several contrasts is partly so by chance, and the others are less likely to be real.
            benefit /= (number + 1) * np.sqrt(len(evidence))
            factors, levels, local_evidence = self._factors(stack[0], stack[1:], PAIRED_THRESHOLDS**pairing)
            evidence[number] = max(evidence[number], local_evidence)
            limits = MAIN_CERTAIN_FROM if of_classes and not number else CERTAIN_FROM
            certainty[number] = certain or np.interp(evidence[number], limits, (0, 1))
            trust = max(certainty[number], pairing)
            if weight := trust + (1 - trust) * benefit:
                estimate = self._estimate(stack, factors, levels, trust) * np.float32(weight)
                maps[number] = estimate * unit
                kept += float(estimate @ stack[0]) * float(unit) ** 2
            energy += float(stack[0] @ stack[0]) * float(unit) ** 2
        # (columns, scans) @ (scans, contrasts) says how much of each contrast's map a column's coefficient holds.
        coefficients = (np.linalg.pinv(design) @ contrasts).astype(np.float32) @ maps
        return Effects(coefficients, maps, contrasts, evidence, certainty, kept / energy)

    def views(self, values: Array, blurs: Sequence[tuple[float, bool]]) -> list[Array]:
        """A map's overall level, then its local factors for each SD of blur, whole or only their symmetric part."""
        level = values @ self._uptake / (self._uptake @ self._uptake)
        volume = self._grid.reduce(values * self._uptake) - level * self._weights
        views, places = [np.array([level])], self._places
        for sigma, symmetric in blurs:
            local = self._local(volume, sigma)
            views.append(((local + self.midline.mirrored(local)) / 2 if symmetric else local)[places])
        return views

    def smoothed_near(self, values: Array, marked: Array) -> Array:
        """A map's smooth part around the `marked` places of a view, fading to zero elsewhere."""
        marks, sigma = np.zeros_like(self._weights), SCALES[1][1]
        marks[self._places] = marked
        near = self._grid.blur(marks, SCALES[1][0])
        window = np.clip(2 * near / (near.max() or 1), 0, 1)
        return self._grid.enlarge(self._local(self._grid.reduce(values * self._uptake), sigma) * window) * self._uptake

    @cached_property
    def _places(self) -> Array:
        """Views are smooth, so every other point along each axis is enough."""
        sparse = np.zeros(self._weights.shape, bool)
        sparse[::2, ::2, ::2] = True
        return sparse & (self._weights >= 0.1 * self._weights[sparse].max())

    def _null_weights(self, weights: Array, fitted: Array) -> Array:
        """The wild bootstrap: (flips, scans) weights that give the same contrast of residuals with random signs.

        A person's scans flip together. Hadamard's signs give the exact variance for as many people as there are flips.
        """
        n_flips = N_FLIPS // (1 + (self._training.scans.n_voxels > MANY_VOXELS))
        person, rng = np.unique(self._training.people, return_inverse=True)[1], np.random.default_rng(0)
        order, signs = rng.permutation(person.max() + 1), rng.choice([-1, 1], person.max() + 1)
        flips = (hadamard(n_flips)[:, order % n_flips] * signs)[:, person]
        left = unexplained_share(fitted)
        if self._is_within_people(weights):
            # Within people, fitting a person's own mean takes nothing from their part of the contrast.
            left = np.maximum(1 - np.bincount(person, weights**2), LEAST_UNEXPLAINED)[person]
        return residual((flips * weights / np.sqrt(left)).T, fitted).T

    def _is_within_people(self, weights: Array) -> bool:
        return bool(np.abs(np.bincount(self._training.people, weights)).max() < 1e-8)

    def _leniency(self, weights: Array, noise: float) -> tuple[float, float]:
        """For a unit contrast with this energy of `noise`, two shares: the benefit of the doubt that it gets, and how
        fully it counts as a change in people who are their own controls.
        """
        noise_share = noise / self._training.scans.gram.diagonal().mean()
        # A unit contrast between two classes of n is their difference times the root of n / 2. So this many unpaired
        # people a class would measure it as precisely.
        n_people = 2 / (noise_share * np.ptp(weights) ** 2 + 1e-300)
        pairing = np.interp(1 - noise_share, PAIRED_FROM, (0, 1)) * self._is_within_people(weights)
        return float(min(UNDERPOWERED / n_people, MOST_BENEFIT)), float(pairing)

    def _factors(self, observed: Array, nulls: Array, strictness: float) -> tuple[Array, Array, float]:
        """An observed map's local factors; its overall level and each null's; and its clearest place's z score."""
        uptake = self._uptake
        levels = np.r_[observed @ uptake, nulls @ uptake] / (uptake @ uptake)
        volumes = [
            self._grid.reduce(row * uptake) - level * self._weights
            for row, level in zip([observed, *nulls], levels, strict=True)
        ]
        factors, evidence = self._smooth_factors(volumes, strictness)
        return factors, levels, evidence

    def _estimate(self, stack: Array, factors: Array, levels: Array, certainty: float) -> Array:
        """The first map of the `stack`, from its smooth factors, its level and its clearest details."""
        observed, uptake = stack[0], self._uptake
        estimate = self._grid.enlarge(factors) * uptake
        missed = observed - levels[0] * uptake - estimate
        restoring = np.clip(1 + estimate @ missed / (estimate @ estimate + 1e-20), 1, MOST_RESTORED) ** certainty
        # The clearest places have lost least, and must not be raised far past what the scans show there.
        room = np.abs(self._local(self._grid.reduce(missed * uptake), SCALES[0][0])) * np.float32(MOST_REFILLED)
        estimate += self._grid.enlarge(np.clip(factors * np.float32(restoring - 1), -room, room)) * uptake
        estimate += uptake * np.float32(
            levels[0] * _gain(levels[0] ** 2 / (np.mean(levels[1:] ** 2) + 1e-20), LEVEL_THRESHOLD)
        )
        denoise = Denoiser(self.bands, stack[1 : 1 + N_NULLS], self.carrier, self._training.scans.threads)
        return estimate + denoise(observed - estimate, 1, DETAIL_SHRINKAGE).values

    def _smooth_factors(self, volumes: list[Array], strictness: float) -> tuple[Array, float]:
        """The first volume's local factors, each place at the finest scale that shows an effect there; the rest are
        nulls. Also the z score of the clearest place, against the nulls' clearest places.
        """
        mirrored = self.midline.mirrored
        factors, reached, evidence = np.zeros_like(volumes[0]), [0.0, 0.0], 0.0
        for looked_in, kept, usual_threshold in SCALES:
            threshold = strictness * usual_threshold
            whole = np.stack([self._local(volume, looked_in) for volume in volumes])
            symmetric = (whole + np.stack([mirrored(volume) for volume in whole])) / 2
            z2_whole, z2_symmetric, z2_rest = (
                self._z_squared(part, looked_in) for part in (whole, symmetric, whole - symmetric)
            )
            one_sided = _gain(np.maximum(z2_whole, mirrored(z2_whole)), ONE_SIDED * threshold)
            values = self._local(volumes[0], kept)
            even = (values + mirrored(values)) / 2
            halves = (
                (even, _gain(z2_symmetric, threshold)),
                (values - even, _gain(z2_rest, ANTISYMMETRIC * threshold)),
            )
            for half, (part, gain) in enumerate(halves):
                gain = np.maximum(np.maximum(gain, one_sided), reached[half])
                factors += (gain - reached[half]) * part
                reached[half] = gain
            evidence = max(evidence, self._clearest(whole, looked_in), self._clearest(symmetric, looked_in))
        return factors, evidence - MANY_LOOKS

    def _clearest(self, maps: Array, sigma: float) -> float:
        """The z score of the first map's clearest place, against those of the others, which are nulls."""
        # Each null is part of the variance that it is measured by, so the observed map must be just as much.
        squares, own = np.square(maps), 1 / max(min(self._training.n_people - 2, len(maps)), 2)
        variance = self._steadied(np.float32(own) * squares[0] + np.float32(1 - own) * squares[1:].mean(0), sigma)
        inside = self._weights > 0.1 * self._weights.max()
        peaks = [self._averaged(square / variance, WINDOW * sigma)[inside].max() for square in squares]
        peak, *by_chance = np.log(np.maximum(peaks, 1e-12))
        return float((peak - np.mean(by_chance)) / (np.std(by_chance) + 1e-6))

    def _z_squared(self, maps: Array, sigma: float) -> Array:
        """Of the first map, by the variance of the others, and averaged over each place's neighbourhood."""
        squares = np.square(maps)
        return self._averaged(squares[0] / self._steadied(squares[1:].mean(0), sigma), WINDOW * sigma)

    def _steadied(self, variance: Array, sigma: float) -> Array:
        """Half is the neighbourhood's, as few people measure a place's own badly."""
        return (variance + np.maximum(self._averaged(variance, sigma), 0)) / 2 + np.float32(1e-12)

    def _averaged(self, volume: Array, sigma: float) -> Array:
        return self._local(volume * self._weights, sigma)

    def _local(self, volume: Array, sigma: float) -> Array:
        """Blurred, over the blurred weights. It fades to zero where those do."""
        if sigma not in self._totals:
            self._totals[sigma] = np.maximum(self._grid.blur(self._weights, sigma), 0) + np.float32(0.003)
        return self._grid.blur(volume, sigma) / self._totals[sigma]


def _gain(z_squared: Array, threshold: float) -> Array:
    """0 up to the threshold, and nearly 1 from three times it, so that a clear effect keeps its size."""
    return 1 - np.square(threshold / np.maximum(z_squared, threshold))
