"""A saved model: the population, with what is needed to write its images and the audit that it passed."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.dataset.kind import Kind
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.images.grid import Grid
from bids_brainsim.model.archive import read_archive, write_archive
from bids_brainsim.model.population import Population

NOT_AUDITED = "The model was saved without an audit."


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A model fitted to an array has no `grid`; `blank` then lists the array's columns that were never non-zero.

    `labels` are the classes as Python values, in the population's order. `kind` is known only to the command line.
    """

    population: Population
    labels: list[Any]
    grid: Grid | None
    blank: list[int] = field(default_factory=list)
    kind: Kind | None = None
    evaluation: Evaluation = field(default_factory=lambda: Evaluation(reason=NOT_AUDITED))

    def write(self, path: Path) -> None:
        grid = self.grid and {"shape": self.grid.shape, "affine": self.grid.affine.tolist(), "code": self.grid.code}
        kind = self.kind and {**asdict(self.kind), "entities": list(self.kind.entities.items())}
        context = {"labels": self.labels, "grid": grid, "blank": self.blank, "kind": kind}
        write_archive(path, self.population, context | {"evaluation": asdict(self.evaluation)})

    @classmethod
    def read(cls, path: Path) -> "SavedModel":
        population, header = read_archive(path)
        grid, kind = header["grid"], header["kind"]
        return cls(
            population,
            header["labels"],
            grid and Grid(tuple(grid["shape"]), np.array(grid["affine"]), grid["code"]),
            header["blank"],
            kind and Kind(**kind | {"entities": dict(kind["entities"])}),
            Evaluation.from_json(header["evaluation"]),
        )
