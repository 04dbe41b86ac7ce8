"""Which scans stay in a cohort, and whose they are."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, listing
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.screening.holes import suspected
from bids_brainsim.screening.rescans import duplicates, rescans
from bids_brainsim.screening.sample import Sample, reading
from bids_brainsim.screening.strays import conditions, strays

# Beyond this number and this share of strays, it is no longer clear which scans are the cohort.
FEW_STRAYS, STRAY_SHARE = 2, 0.2


@dataclass(frozen=True, eq=False)
class Verdicts:
    """`strays` has a sentence on each scan that cannot belong. `copies` and `rescans` are (later, earlier) rows.

    Rescans are under different ids. `lacking` is (scans, sampled voxels): roughly what each scan did not measure.
    """

    names: Sequence[str]
    labels: Sequence[str]
    people: Sequence[str]
    strays: dict[int, str]
    copies: list[tuple[int, int]]
    rescans: list[tuple[int, int]]
    lacking: Array

    @classmethod
    def of(
        cls,
        sample: Sample,
        read: Callable[[int], Array],
        names: Sequence[str],
        labels: Sequence[str],
        people: Sequence[str],
        sessions: Sequence[str] | None = None,
    ) -> "Verdicts":
        """`read(row)` gives a whole scan, and is called only for doubtful ones."""
        copies, classes, ids = duplicates(sample.values), np.asarray(labels), np.asarray(people)
        rows = np.setdiff1d(np.arange(len(names)), [later for later, _ in copies]).astype(int)
        distinct = sample.subset(rows)
        lacking = suspected(distinct)
        columns = [classes] if sessions is None else [classes, np.asarray(sessions)]
        alike = [own for column in columns for own in conditions(column[rows], ids[rows])]
        found = strays(distinct, lacking, classes[rows], reading(read, rows), alike)
        reasons = {int(rows[row]): reason for row, reason in found.items()}
        if found:
            rows = np.delete(rows, list(found))
            distinct = sample.subset(rows)
            lacking = suspected(distinct) if len(rows) else lacking[:0]
        close = rescans(distinct, lacking, classes[rows], ids[rows], reading(read, rows))
        pairs = [(int(rows[later]), int(rows[earlier])) for later, earlier in close]
        lacked = np.zeros(sample.values.shape, bool)
        lacked[rows] = lacking
        for later, earlier in copies:
            lacked[later] = lacked[earlier]
            reasons |= {later: reasons[earlier]} if earlier in reasons else {}
        sentences = {row: f"{names[row]} {reasons[row]}." for row in sorted(reasons)}
        return cls(names, labels, people, sentences, copies, pairs, lacked)

    @property
    def many_strays(self) -> bool:
        return len(self.strays) > max(FEW_STRAYS, STRAY_SHARE * len(self.names))

    def require_few_strays(self) -> None:
        if self.many_strays:
            raise DataError(
                f"{len(self.strays)} of {len(self.names)} scans do not belong with the others, which is too many to "
                "leave out. Mend them, or select one kind:\n" + "\n".join(f"  {one}" for one in self.strays.values())
            )

    def small_classes(self, person_of: Mapping[str, str], fewest: int) -> list[str]:
        """Those with too few people among the scans that are not strays."""
        scans = ((self.labels[row], person_of[self.people[row]]) for row in self._belong)
        return small_classes(self.labels, scans, fewest)

    def kept(self, person_of: Mapping[str, str], fewest: int, slots: Sequence[str] | None) -> "Kept":
        """The scans that stay under the ids of `person_of`, if every class still has the `fewest` people."""
        labels, names, rows = self.labels, self.names, self._belong
        merged = [person_of[person] for person in self.people]
        n_merged = len({self.people[row] for row in rows}) - len({merged[row] for row in rows})
        notes = [f"{sentence} It is left out." for sentence in self.strays.values()]
        links = {frozenset((self.people[one], self.people[other])): (one, other) for one, other in self.rescans[::-1]}
        notes += [
            f"{names[later]} and {names[earlier]} differ only by noise, so they count as one person."
            for later, earlier in sorted(links.values())
        ]
        if slots is not None:
            first = {(merged[row], slots[row]): row for row in reversed(rows)}
            told = {row for pair in links.values() for row in pair}
            notes += [
                f"{names[row]} is left out, as the same person already has {names[other]}."
                for row in rows
                if (other := first[merged[row], slots[row]]) != row and row not in told
            ]
            rows = sorted(first.values())
        kept = Kept(np.array(rows), [labels[row] for row in rows], [merged[row] for row in rows], notes, n_merged)
        if (notes or n_merged) and (small := small_classes(labels, zip(kept.labels, kept.people, strict=True), fewest)):
            raise DataError(
                f"Fewer than {fewest} people remain in class {listing(small)}. Mend these scans, or leave the class "
                "out:\n" + "\n".join(f"  {note}" for note in notes)
            )
        return kept

    @property
    def _belong(self) -> list[int]:
        return [row for row in range(len(self.labels)) if row not in self.strays]


@dataclass(frozen=True, eq=False)
class Kept:
    """The rows that stay, with their classes and people; what to tell the user; and how many ids were merged."""

    rows: Array
    labels: list[str]
    people: list[str]
    notes: list[str]
    n_merged: int


def kept_scans(tracers: Sequence[Verdicts], fewest: int, slots: Sequence[Sequence[str] | None]) -> list[Kept]:
    """What stays of each tracer. Ids that one tracer shows to be one person are one in all.

    A tracer's `slots`, if any, are its scans' classes or sessions. A person keeps only the first scan in each.
    """
    for verdicts in tracers:
        verdicts.require_few_strays()
    person_of = _merged(tracers, with_copies=True)
    # A resampled training set may repeat few scans, and its maker knows that.
    if any(verdicts.small_classes(person_of, fewest) for verdicts in tracers):
        person_of = _merged(tracers, with_copies=False)
    return [verdicts.kept(person_of, fewest, own) for verdicts, own in zip(tracers, slots, strict=True)]


def _merged(tracers: Sequence[Verdicts], with_copies: bool) -> dict[str, str]:
    """Each id's person: the first of the ids that rescans link it to."""
    given = list(dict.fromkeys(person for verdicts in tracers for person in verdicts.people))
    ids, place = np.array(given), {person: number for number, person in enumerate(given)}
    for verdicts in tracers:
        for pair in verdicts.rescans + (verdicts.copies if with_copies else []):
            same = np.isin(ids, [ids[place[verdicts.people[row]]] for row in pair])
            ids[same] = ids[same.argmax()]
    return dict(zip(given, ids.tolist(), strict=True))


def small_classes(classes: Iterable[str], scans: Iterable[tuple[str, str]], fewest: int) -> list[str]:
    """Each class that has too few people among the (class, person) `scans`, with their number."""
    sizes = Counter(label for label, _ in set(scans))
    return [f"{name!r} ({sizes[name]})" for name in sorted(set(classes)) if sizes[name] < max(fewest, FEWEST_PEOPLE)]
