"""Which scans stay in a cohort, and whose they are."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, listing
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.screening.holes import suspected
from bids_brainsim.screening.rescans import duplicates, rescans
from bids_brainsim.screening.sample import Sample
from bids_brainsim.screening.strays import strays

# Beyond this number and this share of strays, it is no longer clear which scans are the cohort.
FEW_STRAYS, STRAY_SHARE = 2, 0.2


@dataclass(frozen=True, eq=False)
class Verdicts:
    """`strays` has a sentence on each scan that cannot belong. `copies` and `rescans` are (later, earlier) rows.

    `lacking` is (scans, sampled voxels): roughly what each scan did not measure.
    """

    names: Sequence[str]
    labels: Sequence[str]
    strays: dict[int, str]
    copies: list[tuple[int, int]]
    rescans: list[tuple[int, int]]
    lacking: Array

    @classmethod
    def of(
        cls, sample: Sample, read: Callable[[int], Array], names: Sequence[str], labels: Sequence[str]
    ) -> "Verdicts":
        """`read(row)` gives a whole scan, and is called only for doubtful ones."""
        copies, classes = duplicates(sample.values), np.asarray(labels)
        rows = np.setdiff1d(np.arange(len(names)), [later for later, _ in copies]).astype(int)
        distinct = sample.subset(rows)
        lacking = suspected(distinct)
        found = strays(distinct, lacking, classes[rows], lambda row: read(int(rows[row])))
        reasons = {int(rows[row]): reason for row, reason in found.items()}
        if found:
            rows = np.delete(rows, list(found))
            distinct = sample.subset(rows)
            lacking = suspected(distinct) if len(rows) else lacking[:0]
        close = rescans(distinct, lacking, classes[rows], lambda row: read(int(rows[row])))
        pairs = [(int(rows[later]), int(rows[earlier])) for later, earlier in close]
        lacked = np.zeros(sample.values.shape, bool)
        lacked[rows] = lacking
        for later, earlier in copies:
            lacked[later] = lacked[earlier]
            reasons |= {later: reasons[earlier]} if earlier in reasons else {}
        return cls(
            names, labels, {row: f"{names[row]} {reasons[row]}." for row in sorted(reasons)}, copies, pairs, lacked
        )

    @property
    def many_strays(self) -> bool:
        return len(self.strays) > max(FEW_STRAYS, STRAY_SHARE * len(self.names))

    def _require_few_strays(self) -> None:
        if self.many_strays:
            raise DataError(
                f"{len(self.strays)} of {len(self.names)} scans do not belong with the others, which is too many to "
                "leave out. Mend them, or select one kind:\n" + "\n".join(f"  {one}" for one in self.strays.values())
            )

    def kept(self, people: Sequence[str], fewest: int, once: bool) -> "Kept":
        """The scans that stay, if every class still has `fewest` people. With `once`, one of each person and class."""
        self._require_few_strays()
        labels = self.labels
        rows = [row for row in range(len(labels)) if row not in self.strays]
        merged = _merged(people, self.copies + self.rescans)
        # A resampled training set may repeat few scans, and its maker knows that.
        if _small_classes(labels, merged, rows, fewest):
            merged = _merged(people, self.rescans)
        notes = [f"{sentence} It is left out." for sentence in self.strays.values()]
        notes += [
            f"{self.names[later]} and {self.names[earlier]} differ only by noise, so they count as one person."
            for later, earlier in self.rescans
            if people[later] != people[earlier]
        ]
        if notes and (small := _small_classes(labels, merged, rows, fewest)):
            raise DataError(
                f"Fewer than {fewest} people remain in class {listing(small)}. Mend these scans, or leave the class "
                "out:\n" + "\n".join(f"  {note}" for note in notes)
            )
        n_merged = len({people[row] for row in rows}) - len({merged[row] for row in rows})
        if once:
            rows = sorted({(merged[row], labels[row]): row for row in reversed(rows)}.values())
        return Kept(np.array(rows), [labels[row] for row in rows], [merged[row] for row in rows], notes, n_merged)


@dataclass(frozen=True, eq=False)
class Kept:
    """The rows that stay, with their classes and people; what to tell the user; and how many ids were merged."""

    rows: Array
    labels: list[str]
    people: list[str]
    notes: list[str]
    n_merged: int


def _merged(people: Sequence[str], pairs: list[tuple[int, int]]) -> list[str]:
    """Each scan's person, under the first of the ids that `pairs` of rows link."""
    ids = np.array(people)
    for pair in pairs:
        same = np.isin(ids, ids[list(pair)])
        ids[same] = ids[same.argmax()]
    return ids.tolist()


def _small_classes(labels: Sequence[str], people: Sequence[str], rows: list[int], fewest: int) -> list[str]:
    sizes = Counter(label for label, _ in {(labels[row], people[row]) for row in rows})
    return [f"{name!r} ({sizes[name]})" for name in sorted(set(labels)) if sizes[name] < max(fewest, FEWEST_PEOPLE)]
