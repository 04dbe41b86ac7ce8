"""People's visits: their labels, their times and their order. Times are in years, with NaN for an unknown one."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.io.tables import ids

YEAR = np.timedelta64(31_557_600, "s")


def rows_by(keys: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    """The rows that have each key, in order of first appearance."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return dict(rows)


def years_of(dates: Array) -> Array:
    """Of datetime64 or timedelta64 values."""
    spans = dates.astype("M8[s]") - np.datetime64(0, "s") if dates.dtype.kind == "M" else dates.astype("m8[s]")
    return np.asarray(spans / YEAR)


def since_first(times: Array, people: Sequence[str]) -> Array:
    """Counted from each person's earliest, so that no date remains."""
    counted = times.copy()
    for rows in rows_by(people).values():
        counted[rows] -= np.fmin.reduce(times[rows])
    return counted


def session_labels(people: Sequence[str], tracers: Sequence[str], sessions: Sequence[str], times: Array) -> list[str]:
    """Each scan's session, in one spelling. Those that are "" get the lowest numbers that their person lacks."""
    labels = _spelled_alike(people, tracers, [re.sub(r"^(\d+)\.0$", r"\1", label) for label in sessions])
    for rows in rows_by(people).values():
        taken = {ids.loose(labels[row]) for row in rows}
        free = (str(number) for number in count(1) if str(number) not in taken)
        for visit in _visits([row for row in rows if not labels[row]], tracers, times):
            label = next(free)
            for row in visit:
                labels[row] = label
    return labels


def _spelled_alike(people: Sequence[str], tracers: Sequence[str], sessions: Sequence[str]) -> list[str]:
    """`1` and `01` become the commoner of the two, unless someone has a scan of one tracer under each."""
    usual = {ids.loose(label): label for label, _ in reversed(Counter(sessions).most_common())}
    spellings = Counter((*own, ids.loose(label)) for *own, label in set(zip(people, tracers, sessions, strict=True)))
    distinct = {key[-1] for key, n_spellings in spellings.items() if n_spellings > 1}
    return [label if ids.loose(label) in distinct else usual[ids.loose(label)] for label in sessions]


def _visits(rows: list[int], tracers: Sequence[str], times: Array) -> list[list[int]]:
    """One person's scans, as visits in order. The tracer with the most scans has one at each.

    Other tracers' scans join the nearest in time or, without times, the visits in turn.
    """
    if not rows:
        return []
    timed = not np.isnan(times[rows]).any()
    rows = sorted(rows, key=times.__getitem__) if timed else rows
    series = [[rows[place] for place in own] for own in rows_by(tracers[row] for row in rows).values()]
    longest, *others = sorted(series, key=len, reverse=True)
    visits = [[row] for row in longest]
    for own in others:
        places: Iterable[int] = range(len(own))
        if timed:
            from scipy.optimize import linear_sum_assignment

            places = linear_sum_assignment(np.square(times[own][:, None] - times[longest]))[1]
        for row, place in zip(own, places, strict=True):
            visits[place].append(row)
    return visits


def visit_ranks(people: Sequence[str], sessions: Sequence[str], times: Array) -> Array:
    """The place of each scan's visit among its person's, from 0: by time if all have one, and otherwise by label."""
    ranks = np.zeros(len(people), int)
    for rows in rows_by(people).values():
        labels = sorted({sessions[row] for row in rows}, key=lambda label: (ids.visit_order(label), label))
        starts = {label: np.fmin.reduce([times[row] for row in rows if sessions[row] == label]) for label in labels}
        if not np.isnan(list(starts.values())).any():
            labels.sort(key=starts.__getitem__)
        ranks[rows] = [labels.index(sessions[row]) for row in rows]
    return ranks
