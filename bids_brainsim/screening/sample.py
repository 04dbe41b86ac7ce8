"""The same few thousand voxels of every scan, from which a cohort is screened."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.numerics.geometry import Geometry

# Fewer voxels are a table of regions or features, of which none of the screening's assumptions holds.
FEWEST_VOXELS = 300
# Maps are signed if negative values hold this share of a usual scan's energy. Reconstruction noise holds far less.
NEGATIVE_ENERGY = 0.02
# A scan has a place if it reaches this share of the cohort's high values there.
HAS = 0.15
# In units of a scan's usual tissue value, zero never occurs by chance where the mean is BRIGHT; nor where it is DIM,
# if MOST scans have it, with an SD under STEADY times the mean.
BRIGHT, DIM, MOST, STEADY = 0.4, 0.08, 0.7, 0.35
MOST_IN_MEDIAN = 60


@dataclass(frozen=True, eq=False)
class Usual:
    """Each voxel's mean over the scans that have it, and whether every whole scan is `sure` to have signal there."""

    mean: Array
    sure: Array

    @classmethod
    def of(cls, scans: Callable[[], Iterable[Array]]) -> "Usual":
        """`scans()` gives each scan in units of its `tissue_level`. They are visited twice, and none is kept."""
        highest: list[Array | float] = [0.0] * FEWEST_PEOPLE
        for scan in scans():
            for rank, held in enumerate(highest):
                highest[rank], scan = np.maximum(held, scan), np.minimum(held, scan)
        least = np.where(np.greater(highest[-1], 0), HAS * highest[-1], np.inf)
        count, total, squares = np.zeros((3, len(least)), np.float32)
        for scan in scans():
            has = scan > least
            count += has
            total += (kept := scan * has)
            squares += kept * kept
        mean, square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
        steady = (count >= MOST * count.max()) & (square <= (1 + STEADY**2) * mean**2)
        return cls(mean, (mean >= BRIGHT) | ((mean >= DIM) & steady))


def tissue_level(scan: Array) -> float:
    """The median size of the values above the mean size, which neither a hot spot nor a missing part moves much."""
    size = np.abs(scan)
    above = size[size >= min(size.mean(), size.max())]
    return float(np.partition(above, len(above) // 2)[len(above) // 2]) or 1.0


def reading(read: Callable[[int], Array], rows: Array) -> Callable[[int], Array]:
    """`read` for a subset of the scans."""
    return lambda row: read(int(rows[row]))


def positions_of(place: Geometry, voxels: Array) -> Array:
    """(voxels, 3): where some of a geometry's columns lie, in millimetres."""
    index = voxels if place.mask.all() else np.flatnonzero(place.mask)[voxels]
    return (np.column_stack(np.unravel_index(index, place.mask.shape)) * place.spacing).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Sample:
    """`values` is (scans, voxels), at the columns `voxels` of `place`. Unless `located`, that layout is made up."""

    values: Array
    voxels: Array
    place: Geometry
    located: bool = True

    def subset(self, rows: Array) -> "Sample":
        return (
            self if len(rows) == len(self.values) else Sample(self.values[rows], self.voxels, self.place, self.located)
        )

    @cached_property
    def positions(self) -> Array:
        return positions_of(self.place, self.voxels)

    @cached_property
    def levels(self) -> Array:
        return np.array([tissue_level(scan) for scan in self.values], np.float32)

    def scaled(self, row: int) -> Array:
        return self.values[row] / self.levels[row]

    def median(self, lacking: Array, rows: Array) -> Array:
        """Each voxel's median over some of these scans, scaled, without those that are `lacking` it."""
        rows = np.random.default_rng(0).permutation(rows)[:MOST_IN_MEDIAN]
        ranked = np.sort(np.where(lacking[rows], np.inf, self.values[rows] / self.levels[rows, None]), axis=0)
        count = (~lacking[rows]).sum(0)
        middle = np.take_along_axis(ranked, np.stack([np.maximum(count - 1, 0) // 2, count // 2]), 0).mean(0)
        return np.where(count > 0, middle, 0)

    @cached_property
    def usual(self) -> Usual:
        """Without scans such as pure noise, a few of which would make the background look like a missing part."""
        everyone = np.arange(len(self.values))
        median = self.median(np.broadcast_to(False, self.values.shape), everyone)
        median -= median.mean()
        likeness = np.array([(scan := self.scaled(row)) @ median / (scan.std() or 1) for row in everyone.tolist()])
        rows = everyone[likeness >= np.quantile(likeness, 0.75) / 3].tolist()
        return Usual.of(lambda: map(self.scaled, rows or everyone.tolist()))

    @cached_property
    def support(self) -> Array:
        """The voxels at which enough scans have a value."""
        return np.count_nonzero(self.values, axis=0) >= FEWEST_PEOPLE

    @property
    def is_ample(self) -> bool:
        return bool(self.support.sum() >= FEWEST_VOXELS)

    @cached_property
    def signed(self) -> bool:
        energies = [(np.minimum(scan, 0) @ scan, scan @ scan) for scan in map(self.scaled, range(len(self.values)))]
        return bool(np.median([negative > NEGATIVE_ENERGY * whole for negative, whole in energies]) > 0.5)
