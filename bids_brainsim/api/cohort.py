"""Cohorts in Python: real ones from a BIDS dataset, and synthetic ones."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import UsageError, listing
from bids_brainsim.io.bids.preparation import checked_mask, prepare, survey
from bids_brainsim.io.bids.query import Query
from bids_brainsim.io.bids.selection import select
from bids_brainsim.io.nifti.packed import PackedVolume
from bids_brainsim.io.tables.reading import column_key
from bids_brainsim.models.covariates.columns import CovariateTable, split_type
from bids_brainsim.resources import available_cpus

_PATHS = ("bids_filter_file", "labels", "reference_mask", "mask")
_LISTS = ("participant_label", "session_label", "classes", "covariates")


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Nibabel images or the rows of an array, their class labels, the person of each if real, and any covariates."""

    images: Any
    labels: Array
    groups: Array | None = None
    covariates: dict[str, Array] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        names, counts = np.unique(self.labels, return_counts=True)
        return f"Cohort({dict(zip(names.tolist(), counts.tolist(), strict=True))})"


def load_cohort(bids_dir: str | os.PathLike[str], **options: Any) -> Cohort:
    """Read, check and normalize a dataset as the command line does.

    `options` are the command line's input options with underscores, such as `label_column="diagnosis"`,
    `classes=["AD", "NOR"]` or `frames=(1800, 3600)`. With `mask`, voxels outside it are set to zero.
    """
    known = [field.name for field in fields(Query)]
    if unknown := sorted(set(options) - set(known)):
        raise UsageError(f"load_cohort has no option {listing(unknown)}. It takes {listing(known[1:], 20)}.")
    options = {name: value for name, value in options.items() if value is not None}
    options |= {name: Path(options[name]) for name in _PATHS if name in options}
    options |= {name: _texts(options[name]) for name in _LISTS if name in options}
    selection = select(Query(Path(bids_dir), **options))
    volumes: dict[int, PackedVolume] = {}

    def volume(row: int) -> PackedVolume:
        return volumes.setdefault(row, prepare(selection.readable[row], selection))

    rows = range(len(selection.readable))
    mask = checked_mask(selection, [survey(selection, rows, volume, available_cpus())])
    if selection.mask is not None:
        for row in rows:
            volumes[row] = PackedVolume.of(volumes[row].unpack(len(mask)) * mask)
    return Cohort(
        [volumes[row].image(selection.grid) for row in rows],
        np.array([item.scan.label for item in selection.readable]),
        np.array([item.scan.subject for item in selection.readable]),
        _named(selection.covariates, options["covariates"]) if selection.covariates else None,
    )


def _named(table: CovariateTable, asked: Sequence[str]) -> dict[str, Array]:
    """A type that the user declared stays on the name, so that `fit` reads the column the same way."""
    types = {column_key(name): f":{declared}" for name, declared in map(split_type, asked) if declared}
    return {name + types.get(column_key(name), ""): values for name, values in table.shown().items()}


def _texts(value: str | Sequence[object]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(map(str, value))
