"""Measuring and blending a model's textures, band by band of spatial frequency."""

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.calibrated.texture import Levels
from bids_brainsim.numerics.dct import DCT

# Where the taper is under this, a scan holds no texture to speak of.
LEAST_TAPER = 0.01


class TextureBands:
    """The bands in which the model sets a scan's levels. The last has all that is finer."""

    def __init__(self, model: CalibratedModel) -> None:
        self._model, texture = model, model.texture
        self._dct, self._levels = (
            DCT(texture.geometry, texture.bands.shortest_mm),
            Levels(texture.geometry, texture.bands),
        )
        self._shells = texture.bands.shells_of(self._dct)
        self._positions = texture.bands.position(np.arange(texture.bands.n_shells))

    def rough(self, departure: Array) -> Array:
        """A real departure from a mean image, as the rough texture that would draw it."""
        axes, texture = self._model.axes, self._model.texture
        return (departure - axes @ departure @ axes) / (
            np.float32(texture.unit) * np.maximum(texture.taper, LEAST_TAPER)
        )

    def energies(self, rough: Array) -> Array:
        return np.exp(self._levels.of(rough, self._dct.of_row(rough)))

    def blend(self, one: Array, other: Array, weights: Array, scales: Array | float = 1) -> Array:
        """Two independent textures as one, which correlates with the `other` by the (bands,) `weights`.

        The other has `scales` times the amplitude of the first.
        """
        bands = np.arange(len(weights))
        taken = np.interp(self._positions, bands, np.sign(weights) * np.square(weights))
        kept = np.sqrt(1 - np.abs(taken)).astype(np.float32)
        taken = (
            np.sign(taken) * np.sqrt(np.abs(taken)) / np.interp(self._positions, bands, scales * np.ones(len(bands)))
        )
        # Whole textures take the last shell's weights, so only the coarse cosines need transforming.
        pairs = (one, kept), (other, taken.astype(np.float32))
        coarse = sum(self._dct.of_row(row) * (own - own[-1]).take(self._shells) for row, own in pairs)
        return self._dct.to_row(np.asarray(coarse)) + sum(own[-1] * row for row, own in pairs)
