"""Principal components from the Gram matrix, as scans are far fewer than voxels."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError

# Eigenvalues below this share of the largest are float32 rounding.
ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Components:
    """Eigenvalues of a centred Gram matrix, largest first, and its eigenvectors as (scans, L)."""

    values: Array
    vectors: Array

    @classmethod
    def of(cls, gram: Array, most: int | None = None) -> "Components":
        n = len(gram)
        wanted = min(most or n, n - 1)
        if 5 * wanted < n:
            values, vectors = linalg.eigh(gram, subset_by_index=(n - wanted, n - 1))
        else:
            values, vectors = np.linalg.eigh(gram)
        values, vectors = values[::-1][:wanted], vectors[:, ::-1][:, :wanted]
        if not values[0] > 0:
            raise DataError("The scans do not differ within the mask, so there is nothing to model. Check the mask.")
        real = values > values[0] * ROUNDING
        values, vectors = values[real], vectors[:, real]
        # The sign of an eigenvector is arbitrary; fixing it makes draws agree between machines.
        signs = np.sign(vectors[np.abs(vectors).argmax(0), np.arange(len(values))])
        return cls(values, vectors * signs)

    def __len__(self) -> int:
        return len(self.values)

    def first(self, n: int) -> "Components":
        return Components(self.values[:n], self.vectors[:, :n])

    @property
    def scores(self) -> Array:
        """Each scan's coordinates: (scans, L)."""
        return self.vectors * np.sqrt(self.values)

    @property
    def weights(self) -> Array:
        """The unit eigenbrains as weighted sums of the centred scans: (L, scans)."""
        return (self.vectors / np.sqrt(self.values)).T


def symmetric_root(covariance: Array) -> Array:
    """The symmetric square root, which exists for singular matrices too and varies smoothly with its argument."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
