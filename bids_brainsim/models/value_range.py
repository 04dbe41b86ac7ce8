"""Telling images of uptake from signed maps, in a way that a few stray values cannot sway."""

from typing import NamedTuple

import numpy as np

from bids_brainsim.numerics.matrix import ScanMatrix

# Enough scans to tell what kind all are.
N_EXAMINED = 40
# Splines and filtered back-projection make a few percent of a scan's absolute sum negative; a contrast map has half.
MOST_NEGATIVE = 0.1
# The lowest value is the one that this share of the scans reach, so that no one scan sets it.
LOW_SHARE = 0.1


class ValueRange(NamedTuple):
    """`nonnegative` images show an amount, such as uptake, and go no lower than `lowest`: 0, or a little under."""

    nonnegative: bool
    lowest: float

    @classmethod
    def of(cls, scans: ScanMatrix) -> "ValueRange":
        def look(scan: np.ndarray) -> tuple[float, float]:
            lowest = min(float(scan.min()), 0)
            return lowest, lowest and float(-scan[scan < 0].sum() / np.abs(scan).sum())

        minima, negative = np.array(list(examined(scans).map_rows(look))).T
        return cls(
            bool(np.median(negative) < MOST_NEGATIVE), float(f"{np.quantile(minima, LOW_SHARE, method='higher'):.2g}")
        )


def examined(scans: ScanMatrix) -> ScanMatrix:
    """Up to N_EXAMINED of the scans. They are picked at random, as classes may take turns."""
    return scans.subset(np.sort(np.random.default_rng(0).permutation(len(scans))[:N_EXAMINED]))
