"""The effects of classes and covariates on every voxel, shrunk so that sampling noise does not become signal."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.effects.contrasts import trusted_contrasts
from bids_brainsim.models.effects.noise import SamplingNoise, carrier_of
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.bands import Bands
from bids_brainsim.numerics.denoising import Denoiser
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.statistics import residual, span_of

SHRINKAGE = 1.5
MOST_RESTORED = 2.0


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
        trust = trust * np.maximum(signal, 0.4) ** -0.25
    return (np.linalg.pinv(design) @ contrasts * trust).astype(np.float32) @ maps


def _mirror(box: Geometry, carrier: Array) -> Array:
    """Each voxel's counterpart across the most symmetric axis, or itself where that is outside the mask."""
    volume, own = box.volume(carrier), np.arange(len(carrier))
    axis = min(range(3), key=lambda one: (volume.shape[one] == 1, np.abs(volume - np.flip(volume, one)).sum()))
    counterpart = np.flip(box.volume(own + 1), axis)[box.mask] - 1
    return np.where(counterpart < 0, own, counterpart)
