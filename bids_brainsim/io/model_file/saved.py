"""A saved model: the population, with what is needed to write its images and the audit that it passed."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.model_file.archive import read_archive, write_archive
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.models.fitted import CohortModel

NOT_AUDITED = "The model was saved without an audit."


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A model fitted to an array has no `grid`; `blank` then lists the array's columns that were never non-zero.

    `labels` are the classes as Python values, in the population's order. `kind` is known only to the command line.
    """

    cohort_model: CohortModel
    labels: list[Any]
    grid: Grid | None
    blank: list[int] = field(default_factory=list)
    kind: ImageType | None = None
    evaluation: Evaluation = field(default_factory=lambda: Evaluation(reason=NOT_AUDITED))

    def write(self, path: Path) -> None:
        grid = self.grid and {"shape": self.grid.shape, "affine": self.grid.affine.tolist(), "code": self.grid.code}
        kind = self.kind and {**asdict(self.kind), "entities": list(self.kind.entities.items())}
        context = {"labels": self.labels, "grid": grid, "blank": self.blank, "kind": kind}
        write_archive(path, self.cohort_model, context | {"evaluation": asdict(self.evaluation)})

    @classmethod
    def read(cls, path: Path) -> "SavedModel":
        cohort_model, header = read_archive(path)
        grid, kind = header["grid"], header["kind"]
        return cls(
            cohort_model,
            header["labels"],
            grid and Grid(tuple(grid["shape"]), np.array(grid["affine"]), grid["code"]),
            header["blank"],
            kind and ImageType(**kind | {"entities": dict(kind["entities"])}),
            Evaluation.from_json(header["evaluation"]),
        )
