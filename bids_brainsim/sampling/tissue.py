"""What a lesion must know of any model's images: where their tissue is, and how much their scanner blurs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.training import scale_to_human
from bids_brainsim.numerics.dct import DCT, Blur
from bids_brainsim.numerics.geometry import FWHM_PER_SD, Geometry
from bids_brainsim.numerics.statistics import GLOBAL_CUTOFF

# Hot structures above this quantile of the head have no say in where tissue ends. Nor does it end above the second
# share of its own median, as it would in scans that hold nothing else.
HOTTEST, HIGHEST_CUT = 0.95, 0.7
# Lengths are in the millimetres of a human brain. Spectra are taken under a window that fades over this SD, in shells
# of this frequency, between these wavelengths, and until they have fallen by the last factor.
WINDOW_MM, SHELL, WAVELENGTHS_MM, DEEPEST_FALL = 8.0, 1 / 200, (45.0, 7.0), 1e-4
# Before any blur, the spectra of anatomy and of the differences between scans fall as these powers of frequency.
ANATOMY_POWER, DIFFERENCE_POWER = 2.5, 1.5
N_DIFFERENCES = 2


@dataclass(frozen=True, eq=False)
class Tissue:
    """`inside` marks the voxels of the brain, which is `scale` times smaller than a human's. `fwhm` is in mm."""

    inside: Array
    scale: float
    fwhm: float

    @classmethod
    def of(cls, model: CohortModel) -> Self:
        """From the model alone, so that a saved one gives the same."""
        geometry = model.geometry
        inside = _brain(model.mean, geometry) if model.nonnegative else np.ones(len(model.mean), bool)
        scale = scale_to_human(geometry, inside.astype(np.float32))
        spectrum = _Spectrum(geometry.scaled(scale), inside)
        pairs = (model.draw(np.zeros(2, int), np.random.default_rng(n).spawn(2), None) for n in range(N_DIFFERENCES))
        # Either shows too little blur where the other rules: noise in a featureless mean, or anatomy under much noise.
        blurs = [spectrum.blur([one - other for one, other in pairs], DIFFERENCE_POWER)]
        blurs += [spectrum.blur([model.mean], ANATOMY_POWER)] if model.nonnegative else []
        return cls(inside, scale, round(max(FWHM_PER_SD * max(blurs) / scale, geometry.spacing.min()), 2))


def _brain(mean: Array, geometry: Geometry) -> Array:
    """The largest piece of what is on the bright side of Ridler and Calvard's threshold."""
    head = mean[mean >= GLOBAL_CUTOFF * mean.mean()]
    head = np.minimum(head, np.quantile(head, HOTTEST))
    cut = head.mean()
    while (dark := head < cut).any() and not np.isclose(cut, better := (head[dark].mean() + head[~dark].mean()) / 2):
        cut = better
    pieces = ndimage.label(
        geometry.volume(mean >= min(cut, HIGHEST_CUT * np.median(head[head >= min(cut, head.max())])))
    )[0]
    return pieces[geometry.mask] == 1 + np.bincount(pieces.ravel())[1:].argmax()


class _Spectrum:
    """Of the brain's inside, as the edge of a mask is sharper than any scanner."""

    def __init__(self, geometry: Geometry, inside: Array) -> None:
        self._dct = dct = DCT(geometry, WAVELENGTHS_MM[1])
        filled = ndimage.binary_fill_holes(dct.box.volume(inside)).astype(np.float32)
        self._window = np.clip(2 * Blur(geometry, WINDOW_MM).of_volume(filled)[dct.box.mask] - 1, 1e-6, 1) ** 2
        self._shells = (dct.radial / SHELL).astype(int).ravel()
        self._highest = min(1 / WAVELENGTHS_MM[1], 0.45 / geometry.spacing.max())

    def blur(self, rows: list[Array], power: float) -> float:
        """The SD of the Gaussian blur that turns a spectrum that falls with this `power` into that of the `rows`."""
        windowed = ((row - np.average(row, weights=self._window)) * self._window for row in rows)
        squares = sum(np.square(self._dct.of_row(row), dtype=np.float64).ravel() for row in windowed)
        spectrum = np.bincount(self._shells, squares) / np.maximum(np.bincount(self._shells), 1)
        frequencies = (np.arange(len(spectrum)) + 0.5) * SHELL
        used = np.flatnonzero((frequencies > 1 / WAVELENGTHS_MM[0]) & (frequencies < self._highest) & (spectrum > 0))
        used = used[np.minimum.accumulate(spectrum[used]) > DEEPEST_FALL * spectrum[used[:1]]]
        if len(used) < 3:
            return 0.0
        slope = np.polyfit(frequencies[used] ** 2, np.log(spectrum[used] * frequencies[used] ** power), 1)[0]
        return float(np.sqrt(max(-slope, 0)) / (2 * np.pi))
