"""From scans as they were read to a matrix of whole scans that belong together. Every kind of input comes this way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, listing
from bids_brainsim.io.nifti.intensity import factor_of
from bids_brainsim.io.nifti.packed import PackedVolume, stack
from bids_brainsim.io.nifti.survey import Coverage
from bids_brainsim.io.tables.visits import rows_by
from bids_brainsim.models.training import FEWEST_PEOPLE, Screening, TrainingSet
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.numerics.statistics import count_people
from bids_brainsim.parallel import thread_each, thread_map
from bids_brainsim.progress import log
from bids_brainsim.screening.filling import Filler
from bids_brainsim.screening.holes import find_holes, has_rare_places
from bids_brainsim.screening.labels import label_kind
from bids_brainsim.screening.sample import Sample
from bids_brainsim.screening.verdicts import Kept, Verdicts


@dataclass(frozen=True, eq=False)
class Intensities:
    """How scans were normalized: by `method`, which is None if unknown, and with the flat `reference` region."""

    method: str | None = None
    reference: Array | None = None


@dataclass(frozen=True, eq=False)
class Repair:
    """A scan's `hole` was filled, where it had `original` values, and the scan was then divided by `factor`."""

    hole: Array
    original: PackedVolume
    factor: float

    def undo_filling(self, row: Array) -> None:
        hole = np.unpackbits(self.hole, count=len(row)).view(bool)
        row[hole] = self.original.unpack(int(hole.sum())) / np.float32(self.factor)


def refuse_labels(scan: Array, values: Array, place: Geometry | None, name: str) -> None:
    """`values` are those of the flat `scan` that are not zero."""
    if kind := label_kind(scan, values, place):
        raise DataError(f"{name} is a {kind}, and only continuous images can be modelled. Give the scans themselves.")


class Tidier:
    """Finds the holes and the mask of the scans that are `kept`, and builds their matrix.

    The arguments describe all the scans, of which `read(row)` gives the columns of `sample.place`. The attributes
    describe those that stay.
    """

    def __init__(
        self,
        sample: Sample,
        read: Callable[[int], Array],
        verdicts: Verdicts,
        kept: Kept,
        coverage: Coverage,
        threads: int,
        warn: bool = True,
    ) -> None:
        self.place, self.located, self.kept, self.coverage = sample.place, sample.located, kept, coverage
        self.threads, self.n_strays = threads, len(verdicts.strays)
        self.read = lambda row: read(int(kept.rows[row]))
        self.repairs: dict[int, Repair] = {}
        for row in np.setdiff1d(np.arange(len(verdicts.labels)), kept.rows).tolist():
            coverage.remove(verdicts.labels[row], read(row) != 0)
        sample, counts = sample.subset(kept.rows), self._people_at(lambda row: self.read(row) != 0)
        self.holes = find_holes(sample, verdicts.lacking[kept.rows], self.read, counts >= FEWEST_PEOPLE, threads)
        self.unmodelled = (counts > 0) & (counts < FEWEST_PEOPLE) & has_rare_places(sample, counts >= FEWEST_PEOPLE)
        self._discount_holes()
        names = [Path(verdicts.names[kept.rows[row]]).name for row in self.holes]
        # The terminal names the first few, and the internal report all.
        self.notes = kept.notes + [f"{name} lacks a part, which is learned from the others." for name in names]
        for note in kept.notes if warn else ():
            log.warning("%s", note)
        if warn and names:
            log.warning("Scans that lack a part, which is learned from the others: %s.", listing(names))

    @property
    def is_whole(self) -> bool:
        return not self.holes and not self.unmodelled.any()

    def mask(self, given: Array | None) -> Array:
        """The voxels to model: those `given`, or else the usual ones; but none that too few people have."""
        mask = (self.coverage.mask() if given is None else given) & ~self.unmodelled
        if not mask.any():
            raise DataError(
                f"No voxel of the mask was measured in {FEWEST_PEOPLE} people. Check the scans and the mask."
            )
        return mask

    def training(
        self,
        take: Callable[[int, Array], PackedVolume],
        mask: Array,
        intensities: Intensities,
        spill: Path | None = None,
    ) -> TrainingSet:
        """The matrix, filled and normalized again. After `take(row, mask)`, `read(row)` need only hold the rest."""
        method = "none" if self.is_whole else intensities.method or self._evident_normalization()
        # A factor depends on the whole scan, so holes are filled beyond a user's mask too.
        wide = mask if method == "none" else mask | self.mask(None)
        keep = wide if wide is mask or np.array_equal(wide, mask) else np.zeros_like(mask)
        bits = np.packbits(wide)
        training = self._stacked(
            lambda row: take(row, wide) if keep is wide else PackedVolume(bits, self.read(row)[wide]), wide, spill
        )
        if not self.is_whole:
            self._fill(training, wide, mask, method, intensities.reference)
        if keep is not wide:
            scans, bits = training.scans, np.packbits(mask)
            training = self._stacked(lambda row: PackedVolume(bits, scans.take([row])[0][mask[wide]]), mask, spill)
        region = intensities.reference[mask] if intensities.reference is not None else None
        return self.described(replace(training, reference=region), mask)

    def described(self, training: TrainingSet, mask: Array) -> TrainingSet:
        """With the record of what was done."""
        times_missing, n_filled = np.zeros(training.scans.n_voxels, np.int32), 0
        for row in self.holes:
            times_missing += (hole := self._hole(row)[mask])
            n_filled += bool(hole.any())
        screening = Screening(self.n_strays, self.kept.n_merged, n_filled)
        return replace(training, screening=screening, times_missing=times_missing if n_filled else None)

    def geometry(self, mask: Array) -> Geometry:
        return Geometry(self.place.volume(mask), self.place.spacing)

    def _stacked(self, volume: Callable[[int], PackedVolume], mask: Array, spill: Path | None) -> TrainingSet:
        scans = stack(volume, len(self.kept.rows), mask, self.threads, spill)
        return TrainingSet.of(scans, self.kept.labels, self.kept.people, self.geometry(mask))

    def _hole(self, row: int) -> Array:
        n_voxels = len(self.unmodelled)
        return (
            np.unpackbits(self.holes[row], count=n_voxels).view(bool) if row in self.holes else np.zeros(n_voxels, bool)
        )

    def _people_at(self, has: Callable[[int], Array]) -> Array:
        """How many people have each voxel in some scan, where the coverage counts the scans that do."""
        counts = self.coverage.total().astype(np.int32)
        for rows in (rows for rows in rows_by(self.kept.people).values() if len(rows) > 1):
            counts -= np.maximum(sum(has(row).astype(np.int32) for row in rows) - 1, 0)
        return counts

    def _discount_holes(self) -> None:
        """A scan has no say on the mask where it has a hole, and a place needs enough people without one."""
        if not self.holes:
            return
        people = np.array(self.kept.people)
        for row in self.holes:
            self.coverage.abstain(self.kept.labels[row], self.read(row) != 0, self._hole(row))
        n_lacking = np.zeros(len(self.unmodelled), np.int32)
        for person in set(people[list(self.holes)].tolist()):
            n_lacking += np.logical_and.reduce([self._hole(row) for row in np.flatnonzero(people == person).tolist()])
        n_measured = self._people_at(lambda row: (self.read(row) != 0) & ~self._hole(row))
        few = (count_people(people) - n_lacking < FEWEST_PEOPLE) | (n_measured < FEWEST_PEOPLE)
        self.unmodelled |= few & (n_lacking > 0)

    def _evident_normalization(self) -> str:
        """The normalization that scans of unknown origin obey, if any."""
        rows = sorted({*range(FEWEST_PEOPLE), *list(self.holes)[:FEWEST_PEOPLE]})
        obeyed = (
            one for one in ("max", "mean") if all(abs(self._factor(self.read(row), one) - 1) < 1e-4 for row in rows)
        )
        return next(obeyed, "none")

    def _factor(self, scan: Array, method: str, reference: Array | None = None) -> float:
        """On the whole grid, of which an array's columns may be a part."""
        return factor_of(self.place.volume(scan).ravel(), method, reference)

    def _fill(self, training: TrainingSet, wide: Array, mask: Array, method: str, reference: Array | None) -> None:
        scans = training.scans
        holes = {row: np.packbits(hole) for row in self.holes if (hole := self._hole(row)[wide]).any()}
        filler = Filler(training, holes, self.located)

        def fill(row: int) -> Repair:
            hole = self._hole(row)[mask]
            original = scans.take([row])[0]
            whole = filler.filled(row) if row in holes else original
            scans.put(row, whole)
            flat = np.where(self.unmodelled, np.float32(0), self.read(row))
            flat[wide] = whole
            factor = self._factor(flat, method, reference)
            return Repair(np.packbits(hole), PackedVolume.of(original[mask[wide]][hole]), factor if factor > 0 else 1.0)

        rows = range(len(scans)) if self.unmodelled.any() else list(self.holes)
        self.repairs = dict(zip(rows, thread_map(fill, rows, self.threads), strict=True))
        # Only now, as the scans were each other's donors.
        thread_each(
            lambda row: scans.put(row, scans.take([row])[0] / np.float32(self.repairs[row].factor)), rows, self.threads
        )
