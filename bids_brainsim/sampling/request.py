"""What to draw: how many subjects or exactly which, and any truth to plant in them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.models.covariates.columns import Column
from bids_brainsim.models.study.visits import Visits
from bids_brainsim.sampling.lesions import MAX_PERCENT, LesionPlan

MAX_SUBJECTS = 1_000_000


def require_classes(names: Iterable[str], classes: Collection[str]) -> None:
    if unknown := [name for name in names if name not in classes]:
        raise UsageError(f"There is no class {listing(map(repr, unknown))}. Choose from {listing(map(repr, classes))}.")


@dataclass(frozen=True, eq=False)
class Design:
    """The subjects that a user listed: each one's class, and (subjects, columns) covariates; and any visits of each."""

    names: Array
    values: Array
    visits: tuple[Visits, ...] = ()

    @classmethod
    def of(
        cls,
        cells: Mapping[str, Sequence[str]],
        places: Sequence[str],
        class_column: str,
        classes: Sequence[str],
        columns: Sequence[Column],
    ) -> "Design":
        """From a table's text by column name, with "" for a missing cell. `places` say where each row is.

        Tables, models and Python each have their own name for the class column, so any name will do.
        """
        if not 0 < len(places) <= MAX_SUBJECTS:
            raise UsageError(f"The design has {len(places):,} rows. List 1 to {MAX_SUBJECTS:,}.")
        others = [name for name in cells if name not in (column.name for column in columns)]
        if class_column not in others:
            class_column = next((name for name in others if set(cells[name]) & set(classes)), class_column)
        if len(classes) == 1:
            cells = {class_column: list(classes) * len(places), **cells}
        wanted = [Column(class_column, tuple(classes)), *columns]
        names = [column.name for column in wanted]
        if set(cells) != set(names):
            raise DataError(
                f"The design ({places[0]}) has the columns {listing(cells, 30)}. "
                f"It needs exactly the class and the model's covariates: {listing(names, 30)}. "
                "Add or remove columns, or fit with other --covariates."
            )
        labels = wanted[0].shown(wanted[0].parse(cells[class_column], places))
        values = [column.parse(cells[column.name], places, labels.tolist()) for column in columns]
        return cls(labels, np.reshape(values, (len(columns), len(places))).T)

    def counts(self, classes: Iterable[str]) -> dict[str, int]:
        return {name: int((self.names == name).sum()) for name in classes}


@dataclass(frozen=True, eq=False)
class PlantedEffect:
    """Images of class `name` change by `percent` where `weights`, one for each voxel, is 1."""

    name: str
    weights: Array
    percent: float

    def __post_init__(self) -> None:
        if not (isinstance(self.percent, Real) and -100 <= self.percent <= MAX_PERCENT):
            raise UsageError(f"An effect of {self.percent!r}% is impossible. Give a number from -100 to {MAX_PERCENT}.")
        if self.factors.min() < 0:
            raise UsageError(f"An effect of {self.percent:g}% falls below -100% where its map is negative. Lower it.")

    @cached_property
    def factors(self) -> Array:
        return 1 + self.weights * np.float32(self.percent / 100)

    def within(self, mask: Array) -> "PlantedEffect":
        """On the modelled voxels alone."""
        if not self.weights[mask].any():
            raise DataError(f"The effect map for class {self.name!r} misses every modelled voxel. Check its space.")
        return PlantedEffect(self.name, self.weights[mask], self.percent)


@dataclass(frozen=True, eq=False)
class Request:
    """With `null`, every class is drawn from one distribution: that of the class `null_from`, or the cohort's."""

    counts: Mapping[str, int] = field(default_factory=dict)
    design: Design | None = None
    null: bool = False
    effects: tuple[PlantedEffect, ...] = ()
    null_from: str | None = None
    lesions: LesionPlan | None = None

    @classmethod
    def of(
        cls,
        sizes: Mapping[str, int],
        wanted: int | Mapping[str, int] | None,
        design: Design | None,
        null: bool,
        effects: Sequence[PlantedEffect],
        null_from: str | None = None,
    ) -> "Request":
        """`sizes` are those of the real classes, which a class gets unless `wanted` or `design` says otherwise."""
        if design and wanted is not None:
            raise UsageError("A design already says how many subjects to draw. Leave out the number (-n).")
        named = wanted if isinstance(wanted, Mapping) else {} if wanted is None else dict.fromkeys(sizes, wanted)
        require_classes(
            [*named, *(effect.name for effect in effects), *([] if null_from is None else [null_from])], sizes
        )
        if not all(isinstance(count, Integral) and count >= 0 for count in named.values()):
            raise UsageError(f"Numbers of subjects must be whole and not negative: {listing(named.values())}.")
        counts = design.counts(sizes) if design else {**sizes, **named}
        if isinstance(wanted, Integral):
            counts = {name: count * bool(sizes[name]) for name, count in counts.items()}
        if empty := [
            repr(name) for name in counts if counts[name] and not sizes[name] and not (design and design.visits)
        ]:
            raise UsageError(
                f"No real person is counted under class {listing(empty)}: it is only one of their visits' classes. "
                f"Use {listing(repr(name) for name in sizes if sizes[name])}, or list the visits in a design."
            )
        counts = {name: count for name, count in counts.items() if count or sizes[name]}
        if not 0 < sum(counts.values()) <= MAX_SUBJECTS:
            raise UsageError(f"{sum(counts.values()):,} subjects were requested. Ask for 1 to {MAX_SUBJECTS:,} in all.")
        return cls(counts, design, null or null_from is not None, tuple(effects), null_from)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def positions(self) -> dict[str, Array]:
        """Where each class's draws stand among all subjects: as the design lists them, or else class after class."""
        if self.design:
            return {name: np.flatnonzero(self.design.names == name) for name in self.counts}
        ends = np.cumsum(list(self.counts.values()))
        return {name: np.arange(end - count, end) for (name, count), end in zip(self.counts.items(), ends, strict=True)}
