"""The effects of classes and covariates on every voxel, shrunk so that sampling noise does not become signal."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.denoising import Bands, Denoiser, sign_flips
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.numerics.statistics import residual, shuffled_within, span_of

# An effect is kept where its power is over this many times that of noise, and then scaled back by at most this factor.
SHRINKAGE, MOST_RESTORED = 1.5, 2.0
# A class difference counts as at least this share signal, which bounds how far it is enlarged.
LEAST_SIGNAL = 0.4
# Noise does not vanish where uptake does: it is as if this share of a bright voxel were added everywhere.
BACKGROUND = 0.15
# The fit counts as leaving at least this share of a scan, which bounds the correction for leverage.
LEAST_UNEXPLAINED = 0.05
# Enough for the mean and SD of the statistic under chance.
N_PERMUTATIONS = 200
# A contrast is trusted not at all up to the first z score, and fully from the second.
TRUSTED_FROM = (1.5, 3.5)


def shrunk_effects(
    training: TrainingSet, design: Array, nuisance: Array, bands: Bands, for_classes: bool = False
) -> Array:
    """The (columns, voxels) coefficients of `design`, given `nuisance`. They are exactly 0 without evidence.

    A noisy estimate points partly the wrong way, so it separates classes less well than a true effect of its size.
    `for_classes` makes up for that: the size is then halfway, geometrically, from the unbiased to the observed.
    """
    scans = training.scans
    known = span_of(np.column_stack([np.ones(len(scans)), nuisance]))
    free = residual(design, known)
    design = free * (np.linalg.norm(free, axis=0) > 1e-8 * np.linalg.norm(design, axis=0))
    contrasts, trust = trusted_contrasts(training, design, known)
    if not len(trust):
        return np.zeros((design.shape[1], scans.n_voxels), np.float32)
    noise = SamplingNoise(training, np.column_stack([design, nuisance]))
    observed, variances = scans.combine(contrasts.T), [noise.variance(weights) for weights in contrasts.T]
    carrier = carrier_of(training)
    mirror = _mirror(bands.box, carrier)
    maps = np.zeros_like(observed)
    # Effects are often alike in both hemispheres. Shrunk apart, the symmetric part has half the noise.
    for sign in (1, -1):
        denoise = Denoiser(bands, (noise.nulls + sign * noise.nulls[:, mirror]) / 2, carrier, scans.threads)
        for total, values, variance in zip(maps, observed, variances, strict=True):
            total += denoise((values + sign * values[mirror]) / 2, variance, SHRINKAGE, restore=MOST_RESTORED).values
    if for_classes:
        signal = 1 - np.array(variances) * noise.null_energy / np.square(observed, dtype=np.float64).sum(1)
        trust = trust * np.maximum(signal, LEAST_SIGNAL) ** -0.25
    # (columns, scans) @ (scans, contrasts) says how much of each contrast's map a column's coefficient holds.
    return (np.linalg.pinv(design) @ contrasts * trust).astype(np.float32) @ maps


def _mirror(box: Geometry, carrier: Array) -> Array:
    """Each voxel's counterpart across the most symmetric axis, or itself where that is outside the mask."""
    volume, own = box.volume(carrier), np.arange(len(carrier))
    axis = min(range(3), key=lambda one: (volume.shape[one] == 1, np.abs(volume - np.flip(volume, one)).sum()))
    counterpart = np.flip(box.volume(own + 1), axis)[box.mask] - 1
    return np.where(counterpart < 0, own, counterpart)


def trusted_contrasts(training: TrainingSet, design: Array, nuisance: Array) -> tuple[Array, Array]:
    """The design's real contrasts as orthonormal (scans, contrasts) columns, strongest first, and the trust in each.

    `design` is already free of `nuisance`, whose columns are orthonormal.
    """
    person = np.unique(training.people, return_inverse=True)[1]
    by_person = mean_weights(person, person.max() + 1)
    untested = span_of(design)
    within_people = np.abs(by_person @ untested).max(initial=0) < 1e-8
    kernel = _kernel(training, span_of(by_person.T) if within_people else nuisance)
    # A person's likeness to themselves says nothing about what people share.
    others = person[:, None] != person
    rng = np.random.default_rng(0)
    found, trust = np.empty((len(person), 0)), [1.0]
    while untested.shape[1]:
        between = residual(residual(kernel, found).T, found) * others
        strengths, rotation = np.linalg.eigh(untested.T @ between @ untested)
        shuffled = np.stack([_permuted(untested, person, by_person, rng) for _ in range(N_PERMUTATIONS)])
        # design.T @ between @ design for every shuffled design: (permutations, contrasts, contrasts).
        products = np.tensordot(shuffled, between, (1, 0)) @ shuffled
        chance = np.linalg.eigvalsh(products)[:, -1]
        z = (strengths[-1] - chance.mean()) / max(chance.std(), 1e-12)
        if z <= TRUSTED_FROM[0]:
            break
        trust.append(min(float(np.interp(z, TRUSTED_FROM, (0, 1))), trust[-1]))
        untested = untested @ rotation
        found, untested = np.column_stack([found, untested[:, -1]]), untested[:, :-1]
    return found, np.array(trust[1:])


def _kernel(training: TrainingSet, nuisance: Array) -> Array:
    """Inner products in which every person counts alike, and the few largest directions do not drown the rest."""
    gram = residual(residual(training.scans.gram, nuisance).T, nuisance)
    same = training.people[:, None] == training.people
    size = np.sqrt(np.maximum(same @ gram.diagonal() / same.sum(1), 1e-12 * training.scans.gram.diagonal().mean()))
    gram = residual(residual(gram / np.outer(size, size), nuisance).T, nuisance)
    return np.linalg.solve(gram + np.eye(len(gram)), gram)


def _permuted(design: Array, person: Array, by_person: Array, rng: np.random.Generator) -> Array:
    """People's means move between people, and departures from them among each person's own scans."""
    if len(by_person) == len(person):
        return rng.permutation(design)
    means = by_person @ design
    order = shuffled_within(person, rng)
    return rng.permutation(means)[person] + (design - means[person])[order]


class SamplingNoise:
    """Estimated from what is left of the scans once the (scans, regressors) `design` is fitted to them."""

    def __init__(self, training: TrainingSet, design: Array) -> None:
        self._span = span_of(np.column_stack([np.ones(len(training)), design]))
        self._unexplained = np.maximum(1 - np.square(self._span).sum(1), LEAST_UNEXPLAINED)
        gram = residual(residual(training.scans.gram, self._span).T, self._span)
        self._own = np.where(training.people[:, None] == training.people, gram, 0)
        self.null_energy = max(float(self._own.sum()), 1e-300)
        self.nulls = training.scans.combine(residual(sign_flips(training.people).T, self._span).T)

    def variance(self, weights: Array, leverage: float = 0.5) -> float:
        """The noise variance of the map `weights @ scans`, relative to that of the nulls.

        Scans that the fit leans on look closer to it than they are. A `leverage` of 0.5 undoes that; 1 errs high.
        """
        inflated = weights / self._unexplained**leverage
        return max(float(inflated @ self._own @ inflated), 0) / self.null_energy


def carrier_of(training: TrainingSet) -> Array:
    """What variation is roughly proportional to: uptake where values are never negative, and otherwise nothing."""
    mean = training.scans.mean
    if not training.nonnegative:
        return np.ones_like(mean)
    return np.maximum(mean, 0) / np.float32(np.quantile(mean, 0.95) or mean.max()) + np.float32(BACKGROUND)
