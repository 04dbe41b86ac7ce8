"""Finding scans that cannot belong to their cohort, and not those of people who are merely very ill."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from bids_brainsim.arrays import Array
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.screening.patterns import UNLIKE, Template, foreign_patterns
from bids_brainsim.screening.sample import BRIGHT, Sample, reading

# With fewer scans nothing is usual.
FEWEST_SCANS = 5
# A scan with less of the brain than this would be mostly invented.
LEAST_MEASURED = 0.35
# A scale is foreign if it is off by this factor, and by more than the others' spread gives with this chance.
LEAST_FACTOR, CHANCE = 2.0, 1e-3
# No dose, weight or disease gives this factor between classes, or five times it between scans.
CLASS_FACTOR = 8.0
# Blocking 95% of a target leaves a twentieth of the binding. Units differ by 37 or more.
DRUG_FACTOR = 25.0
OTHER_SCALE = "is on another scale"


def conditions(column: Array, people: Array) -> list[Array]:
    """The rows of each class or session that enough people were scanned in, besides being scanned in another."""
    own = [column == value for value in np.unique(column)]
    return [np.flatnonzero(rows) for rows in own if len(np.intersect1d(people[rows], people[~rows])) >= FEWEST_PEOPLE]


def strays(
    sample: Sample, lacking: Array, labels: Array, read: Callable[[int], Array], alike: Sequence[Array] = ()
) -> dict[int, str]:
    """Why each such scan cannot belong, as words that follow its name. `lacking` voxels are not looked at.

    A blocking drug or a challenge changes pattern and scale. So a scan stays if it is only unlike the cohort as the
    others of its condition are, whose rows are in `alike`.
    """
    found = _strays(sample, lacking, labels, read)
    for rows in alike:
        if not (odd := [row for row in rows.tolist() if found.get(row, "").startswith((UNLIKE, OTHER_SCALE))]):
            continue
        if abs(np.log(np.median(sample.levels[rows]) / np.median(np.delete(sample.levels, rows)))) > np.log(
            DRUG_FACTOR
        ):
            continue
        if len(rows) >= FEWEST_SCANS:
            odd_there = rows[list(_strays(sample.subset(rows), lacking[rows], labels[rows], reading(read, rows)))]
        else:
            odd_there = rows[:0] if 2 * len(odd) > len(rows) else rows
        found = {row: reason for row, reason in found.items() if row not in odd or row in odd_there}
    return found


def _strays(sample: Sample, lacking: Array, labels: Array, read: Callable[[int], Array]) -> dict[int, str]:
    if len(labels) < FEWEST_SCANS or not sample.is_ample:
        return {}
    tissue = sample.support if sample.signed else sample.usual.mean >= BRIGHT
    if not tissue.any():
        return {}
    measured = 1 - (lacking & tissue).sum(1) / tissue.sum()
    measured[~sample.values.any(1)] = 0
    classes = [rows for label in np.unique(labels) if len(rows := np.flatnonzero(labels == label)) >= FEWEST_SCANS]
    template = Template(sample, lacking, np.arange(len(labels)))
    found = _foreign_scales(sample, lacking, template.values, classes)
    found |= {} if sample.signed else foreign_patterns(sample, lacking, template, classes, read)
    for row in np.flatnonzero(measured < LEAST_MEASURED).tolist():
        found[row] = f"is blank in {1 - measured[row]:.0%} of the brain. Check its registration and field of view"
    return dict(sorted(found.items()))


def _foreign_scales(sample: Sample, lacking: Array, template: Array, classes: list[Array]) -> dict[int, str]:
    """A scan's low, middle and highest values must all be off, as a disease or a normalization moves only some."""
    tissue = sample.support if sample.signed else template >= BRIGHT
    sizes = np.array([_log_sizes(sample, template, row, tissue & ~lacking[row]) for row in range(len(lacking))])
    everyone = np.arange(len(sizes))
    factor, foreign = _scale_outliers(sizes, everyone)
    for rows in classes:
        if abs(np.median(factor[rows])) < np.log(CLASS_FACTOR):
            foreign[rows] &= _scale_outliers(sizes, rows)[1]
    return {
        row: f"{OTHER_SCALE} (about {np.exp(factor[row]):.3g} times the usual values). Check its units"
        for row in np.flatnonzero(foreign).tolist()
    }


def _log_sizes(sample: Sample, template: Array, row: int, voxels: Array) -> Array:
    """Logarithms of a scan's middle, low and high ratios to the template, and of its peak."""
    voxels = voxels & (sample.values[row] != 0)
    if not voxels.any():
        return np.log(np.full(4, sample.levels[row]))
    values = np.abs(sample.values[row, voxels])
    ratios = np.sort(values if sample.signed else values / template[voxels])
    return np.log(
        [*ratios[(len(ratios) * np.array([0.5, 0.1, 0.9])).astype(int)], np.sort(values)[-len(values) // 15 :].mean()]
    )


def _scale_outliers(sizes: Array, rows: Array) -> tuple[Array, Array]:
    """Each scan's log factor, and whether it is foreign. The usual scale is that of the closest half."""
    sizes, half = sizes[rows], (len(rows) + 1) // 2
    order = np.argsort(sizes[:, 0])
    start = (sizes[order[half - 1 :], 0] - sizes[order[: len(rows) - half + 1], 0]).argmin()
    offsets = sizes - np.median(sizes[order[start : start + half]], axis=0)
    factor = offsets[:, 0]
    far = np.maximum(offsets.min(1), -offsets.max(1)) > np.log(LEAST_FACTOR)
    # Far scans rejoin while the rest's spread explains them, by Student's prediction interval.
    while far.any() and (n := len(rest := factor[~far])) > 2:
        limit = -special.stdtrit(n - 1, CHANCE / len(rows) / 2) * rest.std(ddof=1) * np.sqrt(1 + 1 / n)
        limit = min(limit, max(np.log(5 * CLASS_FACTOR), 4 * rest.std(ddof=1)))
        if not (explained := far & (np.abs(factor - rest.mean()) <= limit)).any():
            break
        far &= ~explained
    return factor, far
