"""What a reference cohort of real scans teaches an observer about how scans look."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.dct import DCT
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.pca import Components
from bids_brainsim.numerics.statistics import tails

# Few features, as the detector learns from tens of scans: frequency bands, and leading principal components.
N_BANDS = 6
N_SCORES = 10
# Six bands then reach from the finest detail to waves about 16 times as long.
BANDS_PER_OCTAVE = 1.25
# Voxels that hardly vary, at the edge of the field of view, would decide everything without a floor to their SD.
RELATIVE_SD_FLOOR = 0.02


class Reference:
    """The (voxels,) mean and SD, leading eigenbrains and power spectrum of real scans that were not modelled."""

    def __init__(self, scans: ScanMatrix, geometry: Geometry) -> None:
        self.scans, self.mean = scans, scans.mean
        self.unit = float(np.sqrt(np.mean(np.square(scans.sd, dtype=np.float64))))
        self.sd = np.maximum(scans.sd, np.float32(RELATIVE_SD_FLOOR * self.unit))
        self.dct = DCT(geometry)
        self.eigenbrains = scans.combine(Components.of(scans.gram, N_SCORES).weights)
        octaves = -np.log2(np.maximum(self.dct.radial, 1e-9) * 2 * geometry.spacing.min())
        self._band = np.clip(octaves * BANDS_PER_OCTAVE, 0, N_BANDS - 1).astype(np.intp).ravel()

    def features(self, scan: Array) -> Array:
        """Texture (energy by spatial frequency), tails (skewness and kurtosis) and leading scores."""
        deviation = (scan - self.mean) / np.float32(self.unit)
        power = np.square(self.dct.of_row(deviation)).ravel()
        energy = np.log(np.bincount(self._band, power, N_BANDS) + 1e-12)
        return np.concatenate(
            [energy, np.diff(energy), tails((scan - self.mean) / self.sd), self.eigenbrains @ deviation]
        )

    def matched_filter(self, difference: Array) -> Array:
        """The weights that best detect `difference` amid the variation of real scans.

        (voxels,) -> (voxels,): the inverse covariance, taken as voxel SDs around one stationary power spectrum.
        """
        return self.dct.to_row(self.dct.of_row(difference / self.sd) / self._power) / self.sd

    @cached_property
    def _power(self) -> Array:
        spectra = self.scans.map_rows(lambda scan: np.square(self.dct.of_row((scan - self.mean) / self.sd)))
        power = ndimage.gaussian_filter(sum(spectra), 2)
        return power + 1e-9 * power.max()
