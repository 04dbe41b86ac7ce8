"""From tracer uptake to a reconstructed image."""

from dataclasses import dataclass

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.demo.people import SITES
from bids_brainsim.demo.space import Space

BLUR_BY_SITE = dict(zip(SITES, (0.9, 1.0, 1.1), strict=True))
# Dose, body weight and uptake time scale a whole image by a log-normal factor.
GLOBAL_SCALE_SD = 0.25


@dataclass(frozen=True)
class Scanner:
    """Counts and becquerels are those of a region whose uptake is 1."""

    resolution_fwhm: float
    filter_fwhm: float
    counts_per_ml: float
    becquerels_per_ml: float

    def scan(self, uptake: Array, space: Space, site: str, rng: np.random.Generator) -> Array:
        """Blur, count and filter. The filter comes last, which gives the noise the grain of a reconstruction."""
        scale = rng.lognormal(0, GLOBAL_SCALE_SD)
        counts_per_voxel = self.counts_per_ml * space.voxel_size**3 / 1000
        expected = scale * counts_per_voxel * space.blur(uptake, self.resolution_fwhm * BLUR_BY_SITE[site])
        counts = rng.poisson(expected).astype(np.float32)
        return space.blur(counts, self.filter_fwhm * BLUR_BY_SITE[site]) * (self.becquerels_per_ml / counts_per_voxel)
