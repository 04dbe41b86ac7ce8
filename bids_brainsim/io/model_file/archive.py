"""The saved-model file: one .npz of arrays and versioned JSON. docs/saved-models.md describes it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.errors import DataError
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.files import atomic_write, require_file
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.models.calibrated.limits import Limits
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.calibrated.texture import Texture
from bids_brainsim.models.codec import STORED_AS, decode, digest_of, encode
from bids_brainsim.models.config import ModelConfig
from bids_brainsim.models.covariates.columns import Column
from bids_brainsim.models.covariates.conditioning import Conditioning
from bids_brainsim.models.covariates.distribution import CovariateDistribution
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.interface import ComponentChoice
from bids_brainsim.models.paper.densities import IndependentNormal, KernelDensity, MultivariateNormal
from bids_brainsim.models.paper.model import PaperModel
from bids_brainsim.models.registry import model_class
from bids_brainsim.numerics.copula import Copula
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.version import __version__

FORMAT, VERSION = "bids-brainsim model", 1
MAX_BYTES = 64 * 2**30
_HEADER = "header"
# These classes' names and fields are the format. Changing one takes a new VERSION, and a migration in `read_archive`.
_CLASSES = (
    CohortModel,
    ModelConfig,
    Geometry,
    ComponentChoice,
    PaperModel,
    IndependentNormal,
    KernelDensity,
    MultivariateNormal,
    CalibratedModel,
    Copula,
    Texture,
)
_TYPES = {
    STORED_AS.get(one.__name__, one.__name__): one
    for one in (*_CLASSES, Limits, Conditioning, CovariateDistribution, Column)
}


def write_archive(path: Path, cohort_model: CohortModel, context: Mapping[str, Any]) -> None:
    """`context` is further JSON, about the images that the population describes."""
    tree, arrays = encode(cohort_model)
    header = {"format": FORMAT, "version": VERSION, "software": __version__, "population": tree, **context}
    header["checksum"] = digest_of(header, arrays)
    entries: dict[str, Any] = {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    with atomic_write(path) as file:
        np.savez(file, **entries)


def read_archive(path: Path) -> tuple[CohortModel, dict[str, Any]]:
    """The population, and the header with its context."""
    require_file(path)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            if sum(entry.file_size for entry in archive.zip.infolist()) > MAX_BYTES:
                raise DataError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**30} GB. Check the path.")
            header = json.loads(bytes(archive[_HEADER]))
            if header["format"] != FORMAT:
                raise ValueError("another format")
            if header["version"] > VERSION:
                raise DataError(
                    f"{path} is in format version {header['version']}, and this release reads up to {VERSION}. "
                    "Upgrade bids-brainsim."
                )
            arrays = {name: archive[name] for name in archive.files if name != _HEADER}
        if header.pop("checksum") != digest_of(header, arrays):
            raise ValueError("its checksum does not match")
        model = model_class(header["population"]["recipe"]["model"])
        return decode(header["population"], arrays, _TYPES | {"PaperModel": model}), header
    except DataError:
        raise
    except Exception as error:  # The zip and NumPy readers raise a dozen kinds on damaged bytes.
        raise DataError(
            f"{path} is damaged, or is not a model saved by bids-brainsim ({error}). Copy it again."
        ) from None


NOT_AUDITED = "The model was saved without an audit."


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A model fitted to an array has no `grid`; `blank` then lists the array's columns that were never non-zero.

    `labels` are the classes as Python values, in the model's order. `image_type` is known only to the command line.
    """

    cohort_model: CohortModel
    labels: list[Any]
    grid: Grid | None
    blank: list[int] = field(default_factory=list)
    image_type: ImageType | None = None
    evaluation: Evaluation = field(default_factory=lambda: Evaluation(reason=NOT_AUDITED))

    def write(self, path: Path) -> None:
        grid = self.grid and {"shape": self.grid.shape, "affine": self.grid.affine.tolist(), "code": self.grid.code}
        image_type = self.image_type and {**asdict(self.image_type), "entities": list(self.image_type.entities.items())}
        context = {"labels": self.labels, "grid": grid, "blank": self.blank, "kind": image_type}
        write_archive(path, self.cohort_model, context | {"evaluation": asdict(self.evaluation)})

    @classmethod
    def read(cls, path: Path) -> "SavedModel":
        cohort_model, header = read_archive(path)
        grid, image_type = header["grid"], header["kind"]
        return cls(
            cohort_model,
            header["labels"],
            grid and Grid(tuple(grid["shape"]), np.array(grid["affine"]), grid["code"]),
            header["blank"],
            image_type and ImageType(**image_type | {"entities": dict(image_type["entities"])}),
            Evaluation.from_json(header["evaluation"]),
        )
