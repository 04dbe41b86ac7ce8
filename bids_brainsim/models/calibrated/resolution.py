"""The last step of a draw, as of a real scan: the blur that sets how little fine detail it has."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.numerics.dct import DCT, Shells
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.state import stored

# Frequencies that hold only this last share of the texture's energy are beyond the scans' resolution.
TAIL_SHARE = 0.02
# They are set only if the grid holds this many octaves of them: so at 2 mm, but seldom at 4.
FEWEST_OCTAVES = 0.6
# A grid with fewer voxels on a side has too few frequencies to tell.
FEWEST_VOXELS = 12
# The spectrum is set in this many shells. People differ in it by a curve through this many points.
N_SHELLS, N_TRAITS = 32, 4
# One cosine stands for at most this many of a finer grid's.
MOST_STOOD_FOR = 10


def finest_resolved(geometry: Geometry, power: Array, coarsened: bool) -> float | None:
    """The shortest wavelength that scans with this `power` on the cosines resolve; None if they use the whole grid.

    On a `coarsened` grid, the least room beyond that wavelength counts.
    """
    if min(power.shape) < FEWEST_VOXELS:
        return None
    energy, edges = np.histogram(DCT(geometry).radial.ravel(), 200, weights=power.ravel().astype(np.float64))
    wavelength = 1 / float(edges[1 + np.searchsorted(energy.cumsum(), (1 - TAIL_SHARE) * energy.sum())])
    spacing = geometry.spacing.min() if coarsened else geometry.spacing.max() * 2**FEWEST_OCTAVES
    return wavelength if wavelength >= 2 * spacing else None


@dataclass(frozen=True, eq=False)
class Resolution:
    """The spectrum of a whole image's deviation from the mean, at wavelengths under `wavelength` millimetres.

    Multiplying by maps and bounding values both make detail that is finer than any scanner's, which this takes out.
    `spectrum` is the cohort's mean log energy in each shell. A person's traits weigh the (traits, shells) `curves`,
    which are added to it. The first shell holds all that the scans resolve, and `strength` fades the filter in.
    """

    grid: Geometry = stored("/geometry")
    scale: float = stored("scale")
    unit: float = stored("unit")
    wavelength: float = stored("wavelength_mm")
    spectrum: Array = stored("spectrum", "shells")
    curves: Array = stored("curves", "fine_traits shells")
    strength: Array = stored("strength", "shells")
    # A shell's log energy rises by no more than this, so that an empty one is not filled with rounding error.
    most_added: float = stored("most_added", default=4.0)
    energy_floor: float = stored("energy_floor", default=1e-12)
    # Near zero, the filter's ripple may take no more than this share of a value.
    most_taken: float = stored("most_taken", default=0.5)

    @classmethod
    def fit(
        cls, scans: ScanMatrix, mean: Array, grid: Geometry, scale: float, unit: float, wavelength: float
    ) -> tuple["Resolution", Array]:
        """Also each scan's (scans, traits) departures from the mean spectrum."""
        shells = np.arange(N_SHELLS)
        # Triangles. Their peaks crowd at the coarse end, where the energy is.
        position = np.interp(shells, 1 + (N_SHELLS - 2) * np.linspace(0, 0.85, N_TRAITS) ** 1.3, range(N_TRAITS))
        curves = np.maximum(1 - np.abs(position - np.arange(N_TRAITS)[:, None]), 0)
        blank = cls(grid, scale, unit, wavelength, np.zeros(N_SHELLS), curves, np.minimum(shells / 3, 1))
        spectra = np.stack(list(scans.map_rows(lambda scan: blank._log_energies(blank._coefficients(scan, mean)))))
        traits = (spectra - spectra.mean(0))[:, 1:] @ np.linalg.pinv(curves[:, 1:])
        return replace(blank, spectrum=spectra.mean(0)), traits

    def standing_for(self, finer: Geometry) -> "Resolution":
        """With the energy that each shell has on a `finer` grid.

        A coarse grid holds its finest waves only along the diagonals, so those make up for the other directions.
        """
        own, highest = self._shells[1].index, self._shells[0].radial.max()
        radial = DCT(finer.scaled(self.scale), 1 / highest).radial
        held, whole = (
            np.bincount(index.ravel(), minlength=len(self.spectrum))
            for index in (own, self._shells_of(radial[radial <= highest]))
        )
        # The two boxes may differ a little in size, which the first shell shows.
        ratios = whole / np.maximum(held, 1) * (held[0] / whole[0])
        return replace(self, spectrum=self.spectrum + np.log(ratios.clip(1, MOST_STOOD_FOR)))

    def impose(self, image: Array, mean: Array, traits: Array, lowest: float | None) -> Array:
        dct, shells = self._shells
        coefficients = self._coefficients(image, mean)
        change = np.minimum(self.spectrum + traits @ self.curves - self._log_energies(coefficients), self.most_added)
        coefficients *= (np.exp(self.strength * change / 2) * self.unit).astype(np.float32).take(shells.index)
        filtered = dct.to_row(coefficients)
        filtered += mean
        return filtered if lowest is None else np.maximum(filtered, image - self.most_taken * (image - lowest))

    @cached_property
    def _shells(self) -> tuple[DCT, Shells]:
        """The cosines, and each one's shell."""
        dct = DCT(self.grid.scaled(self.scale))
        return dct, Shells(self._shells_of(dct.radial), len(self.spectrum))

    def _shells_of(self, frequencies: Array) -> Array:
        """Shells are even on a log scale, up to the highest of the frequencies."""
        octaves = np.log(np.maximum(frequencies * self.wavelength, 1))
        return np.ceil(octaves / octaves.max() * (len(self.spectrum) - 1)).astype(np.intp)

    def _coefficients(self, image: Array, mean: Array) -> Array:
        return self._shells[0].of_row((image - mean) / np.float32(self.unit))

    def _log_energies(self, coefficients: Array) -> Array:
        return np.log(self._shells[1].energies(coefficients) / coefficients.size + self.energy_floor)
