"""Numbers that are not measurements: codes for "unknown", and lone values far from all others."""

import re

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import FEWEST_PEOPLE

MOST_DECIMALS = 8
# A column of at most this many different numbers, none above the second, is a short scale or a list of codes.
MOST_POINTS, HIGHEST_POINT = 8, 10
# As shares of the other values' range: a code this far beyond them is clear, and from the second it may be one.
CLEAR_GAP, DOUBTFUL_GAP = 0.5, 0.15
# A value is extreme if it lies this share of the others' range beyond them, plus the second over their number.
# In normal data that is about five SDs from the mean.
EXTREME_GAP, SMALL_SAMPLE_GAP = 0.5, 8
# A long upper tail is usual, so a high value must be extreme on a log scale too, unless it is this many ranges away.
ABSURD_GAP = 4
# A class that hardly varies is judged as if it spanned this share of the cohort's range, or this many steps.
LEAST_SPAN, LEAST_STEPS = 0.35, 4
_NINES = re.compile(r"9{2,}(\.9+)?")
# 888, 777, 998, 9997 and the like.
_LONG_CODE = re.compile(r"([5-9])\1{2,}|9{2,}[5-8]")
_SHORT_CODES = (66, 77, 88, 97, 98)
_SIGNED_NAME = re.compile(r"(?i)(^|[^a-z])(z|zscore|change|chg|diff|difference|delta|slope)([^a-z]|$)")


def steps_of(values: Array) -> tuple[int, int, int]:
    """The decimals that write all values, and their largest common step and its origin in units of the last decimal."""
    for decimals in range(MOST_DECIMALS + 1):
        if np.allclose(values.round(decimals), values, rtol=1e-14, atol=0):
            units = [round(value * 10**decimals) for value in np.unique(values)]
            step = int(np.gcd.reduce(np.array([unit - units[0] for unit in units], object))) or 1
            return decimals, step, units[0] % step
    # Computed values: four digits of the range.
    return max(4 - int(np.floor(np.log10(np.ptp(values) or 1))), 0), 1, 0


def spacing_of(values: Array) -> float:
    decimals, step, _ = steps_of(values)
    return step / 10**decimals


def unknown_codes(name: str, values: Array, identifiers: bool) -> tuple[list[float], list[float]]:
    """The values that clearly stand for "unknown", and those that may.

    A code looks like one and lies apart from the other values. Among `identifiers`, such as sites, only nines and
    negative numbers can be codes.
    """
    distinct = np.unique(values)
    suspects = [value for value in distinct if _looks_like_code(value)]
    rest = values[~np.isin(values, suspects)]
    if not len(rest):
        return [], []
    # -2 and -3 are seldom codes: they count down from zero, or mirror a short run of positive numbers.
    small_changes = {-1, -2, -3} <= set(distinct) or (bool({-2, -3} & set(distinct)) and rest.max() <= HIGHEST_POINT)
    verdicts: dict[float, bool | None] = {}
    # From the inside outwards, so that the ages 88 and 97 vouch for 99.
    for value in sorted(suspects, key=lambda value: abs(value - np.median(rest))):
        count = int((values == value).sum())
        if value < 0:
            signed = rest.min() < 0 or small_changes or bool(_SIGNED_NAME.search(name))
            verdicts[value] = _is_negative_code(value, count, rest, signed)
        else:
            verdicts[value] = _is_high_code(value, count, rest) if _is_nines(value) or not identifiers else False
        if verdicts[value] is False:
            rest = np.append(rest, [value] * count)
    return [one for one in verdicts if verdicts[one]], [one for one in verdicts if verdicts[one] is None]


def _is_nines(value: float) -> bool:
    return bool(_NINES.fullmatch(f"{abs(value):.15g}"))


def _looks_like_code(value: float) -> bool:
    long = _is_nines(value) or bool(_LONG_CODE.fullmatch(f"{abs(value):.15g}")) or abs(value) in _SHORT_CODES
    return long or value in (8, 9) or value in range(-9, 0)


def _is_negative_code(value: float, count: int, rest: Array, signed: bool) -> bool | None:
    if signed:
        gap = (rest.min() - value) / (np.ptp(rest) or 1)
        # Among fractions a whole number stands out, the more if it recurs. Among whole numbers it must lie far out.
        if value < -1 and np.median(rest % 1 > 0):
            return bool(gap > (DOUBTFUL_GAP if count > 1 else CLEAR_GAP))
        return bool(gap > (CLEAR_GAP if value < -9 else 1))
    if np.ptp(rest) == 0:
        return value not in (-1, -rest[0])
    if value < -1 or rest.min() > 1 or (rest % 1).any():
        return True
    # Whole numbers from -1 up: a count or a code that starts at 0 or 1, unless -1 is as usual as they are.
    points, counts = np.unique(rest, return_counts=True)
    if rest.max() <= 2 and rest.min() == 0 and count >= len(rest) / 4:
        return False
    return True if points[counts.argmax()] <= 1 or rest.min() == 1 or rest.max() >= 5 else None


def _is_high_code(value: float, count: int, rest: Array) -> bool | None:
    points, counts = np.unique(rest, return_counts=True)
    if value < HIGHEST_POINT:
        # 9 after the codes 1 to 6, or 8 after 1 to 3; but not the end of 0, 3, 6, 9.
        return bool(len(points) > 1 and np.diff(points).max() <= 1 and rest.max() <= (6 if value == 9 else 3))
    gap = (value - rest.max()) / (np.ptp(rest) or abs(rest[0]) or 1)
    if not _is_nines(value):
        return bool(gap > (1 if value < 100 else CLEAR_GAP))
    if gap > CLEAR_GAP or (gap > DOUBTFUL_GAP and count >= FEWEST_PEOPLE):
        return True
    # Within the range, 999 is still a code if it is off the others' steps, or piles up as nothing else does.
    off_step = len(points) > 4 and spacing_of(rest) >= 5 and (value - rest[0]) % spacing_of(rest) > 0
    if off_step or (value > 100 and count >= max(FEWEST_PEOPLE, 2 * counts[1:-1].max(initial=0))):
        return True
    return None if gap > DOUBTFUL_GAP and count > 1 else False


def extremes(values: Array, labels: Array, people: Array) -> Array:
    """Which values lie far from all others of the cohort, or of their class, and belong to one or two people."""
    found = np.isnan(values)
    least = LEAST_STEPS * spacing_of(values[~found])
    found[~found] = _apart(values[~found], people[~found], least)
    least = max(LEAST_STEPS * spacing_of(values[~found]), LEAST_SPAN * np.ptp(values[~found]))
    for label in np.unique(labels):
        rows = (labels == label) & ~found
        found[rows] = _apart(values[rows], people[rows], least)
    return found & ~np.isnan(values)


def _apart(values: Array, people: Array, least_span: float) -> Array:
    """Each end is judged without its people's other visits and the other end's farthest person, who could hide it."""
    found = np.zeros(len(values), bool)
    for sign in (1, -1):
        signed = sign * values
        for edge in np.unique(signed)[::-1]:
            beyond = signed >= edge
            others = ~np.isin(people, people[beyond])
            rest, n_others = np.sort(signed[others]), len(set(people[others]))
            if len(set(people[beyond])) >= FEWEST_PEOPLE or n_others <= FEWEST_PEOPLE:
                break
            inner = signed[others & (people != people[others][signed[others].argmin()])]
            span = max(min(np.ptp(rest), 2 * np.ptp(inner)), least_span)
            gap = (edge - rest[-1]) / span
            positive = rest[rest > 0]
            if sign == 1 and rest[0] >= 0 and len(positive) > 1 and gap < ABSURD_GAP:
                log_span = 2 * np.log(positive[-1] / np.median(positive))
                gap = min(gap, np.log(edge / positive[-1]) / max(log_span, 1e-9))
            if gap > EXTREME_GAP + SMALL_SAMPLE_GAP / n_others:
                found |= beyond
    return found
