"""Regression of the scans on classes and covariates, from noisy sums."""

from collections.abc import Callable

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.private.curator import Record, Statistic
from bids_brainsim.models.private.maps import Denoising, SmoothMaps
from bids_brainsim.models.private.survey import CLIPPING_LEAVES, Survey


def class_codes(shares: Array) -> Array:
    """(classes, classes - 1) codes that have a mean of 0, a variance of 1 and no correlation, over people."""
    root = np.sqrt(shares)[:, None]
    return np.linalg.qr(np.hstack([root, np.eye(len(shares))]))[0][:, 1:] / root


class Regression:
    """On codes that are uncorrelated and of variance 1, a slope is the mean of the code times the image.

    All its questions share one radius, which is found near the `guess`.
    """

    def __init__(self, survey: Survey, maps: SmoothMaps, guess: float) -> None:
        self._survey, self._maps, self._guess = survey, maps, guess
        self._radius: float | None = None

    def slopes(
        self, image: Statistic, codes: Callable[[Record], Array], limits: Array, part: float, denoising: Denoising
    ) -> Array:
        """The (codes, voxels) slopes of a scan's `image`. Each code is cut off at its limit."""
        if self._radius is None:
            # With the code's sign, as a person's scans in opposite classes then cancel as they will in the sum.
            self._radius = self._survey.radius(
                lambda record: np.copysign(1, codes(record)[0]) * self._maps.measure(image(record)), self._guess
            )
        slopes = []
        for number, limit in enumerate(limits):

            def product(record: Record, number: int = number, limit: float = limit) -> Array:
                return np.clip(codes(record)[number], -limit, limit) * self._maps.measure(image(record))

            noisy = self._survey.mean(product, limit * self._radius, part / len(limits))
            slopes.append(self._maps.estimate(noisy, denoising))
        return np.stack(slopes) / np.float32(CLIPPING_LEAVES)
