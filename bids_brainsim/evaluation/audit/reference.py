"""What a reference cohort of real scans teaches an observer about how scans look."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.dct import DCT, Shells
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
    """The (voxels,) mean and SD, and the leading eigenbrains, of real scans that were not modelled."""

    def __init__(self, scans: ScanMatrix, geometry: Geometry) -> None:
        self.mean = scans.mean
        self.unit = float(np.sqrt(np.mean(np.square(scans.sd, dtype=np.float64))))
        self.sd = np.maximum(scans.sd, np.float32(RELATIVE_SD_FLOOR * self.unit))
        self.dct = DCT(geometry)
        self.eigenbrains = scans.combine(Components.of(scans.gram, N_SCORES).weights)
        octaves = -np.log2(np.maximum(self.dct.radial, 1e-9) * 2 * geometry.spacing.min())
        self._bands = Shells(np.clip(octaves * BANDS_PER_OCTAVE, 0, N_BANDS - 1).astype(np.uint8), N_BANDS)

    def features(self, scan: Array) -> Array:
        """Texture (energy by spatial frequency), tails (skewness and kurtosis) and leading scores."""
        deviation = scan - self.mean
        shape = tails(deviation / self.sd)
        deviation /= np.float32(self.unit)
        energy = np.log(self._bands.energies(self.dct.of_row(deviation)) + 1e-12)
        return np.concatenate([energy, np.diff(energy), shape, self.eigenbrains @ deviation])
