"""The saved-model file: one .npz of arrays and versioned JSON. docs/saved-models.md describes it."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from bids_brainsim.errors import DataError
from bids_brainsim.evaluation.estimates import Metric
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.files import atomic_write, require_file
from bids_brainsim.io.model_file.migration import from_version_1
from bids_brainsim.io.model_file.restoring import require_suited, restore
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.study.model import Study
from bids_brainsim.numerics.state import State, digest_of, split_arrays, state_of
from bids_brainsim.version import __version__

FORMAT, VERSION = "bids-brainsim model", 2
MAX_BYTES = 64 * 2**30
NOT_AUDITED = "The model was saved without an audit."
_STUDY, _FURTHER = "study", "further_tracers"
# The header's keys for the fields of these classes, in the fields' order.
_IMAGE_TYPE = ("suffix", "datatype", "entities", "metadata", "normalization", "units", "class_column", "phantoms")
_METRIC = ("value", "low", "high", "real", "real_low", "real_high")


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A fitted model, with what is needed to write its images and the audit that it passed.

    Parameters
    ----------
    cohort_model : CohortModel
    labels : list
        The classes as Python values, in the order of `cohort_model.classes`.
    grid : Grid or None
        None for a model that was fitted to an array.
    blank : list of int
        That array's columns that were zero in every scan.
    image_type : ImageType or None
        What the images are, if they came from a BIDS dataset.
    evaluation : Evaluation
        Of this tracer alone.
    study : Study or None
        What joins scans into people, if they have visits or several tracers.
    further : tuple of SavedModel
        The study's other tracers.
    """

    cohort_model: CohortModel
    labels: list[Any]
    grid: Grid | None
    blank: list[int] = field(default_factory=list)
    image_type: ImageType | None = None
    evaluation: Evaluation = field(default_factory=lambda: Evaluation(reason=NOT_AUDITED))
    study: Study | None = None
    further: "tuple[SavedModel, ...]" = ()

    def write(self, path: Path) -> None:
        """Write the file whole or not at all, replacing any that is at `path`."""
        state = state_of(self.cohort_model) | (state_of(self.study, _STUDY) if self.study else {})
        for number, one in enumerate(self.further):
            state |= {f"{_FURTHER}.{number}.{key}": value for key, value in state_of(one.cohort_model).items()}
        values, arrays = split_arrays(state)
        header = {"format": FORMAT, "version": VERSION, "software": __version__, "state": values, **self._context()}
        header[_FURTHER] = [one._context() for one in self.further]
        header["checksum"] = digest_of(header, arrays)
        with atomic_write(path) as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Open a file of this format version or an earlier one. No code in it is run.

        Raises
        ------
        DataError
            If the file is damaged, inconsistent or of a later version.
        """
        require_file(path)
        try:
            header, state = _read(path)
            further = tuple(
                cls._in_context(restore(CohortModel, _take(state, f"{_FURTHER}.{number}")), context)
                for number, context in enumerate(header[_FURTHER])
            )
            study = restore(Study, own) if (own := _take(state, _STUDY)) else None
            first = cls._in_context(restore(CohortModel, state), header)
            require_suited(study, [one.cohort_model for one in (first, *further)])
            return replace(first, study=study, further=further)
        except DataError:
            raise
        except Exception as error:  # The zip and NumPy readers raise a dozen kinds on damaged bytes.
            raise DataError(
                f"{path} is damaged, or is not a model saved by bids-brainsim ({error}). Copy it again."
            ) from None

    def _context(self) -> dict[str, Any]:
        grid, audit, image_type = self.grid, self.evaluation, None
        if self.image_type:
            image_type = dict(zip(_IMAGE_TYPE, astuple(self.image_type), strict=True))
            image_type["entities"] = list(image_type["entities"].items())  # As pairs, since their order matters.
        figures, regional = (
            {name: dict(zip(_METRIC, astuple(one), strict=True)) for name, one in metrics.items()}
            for metrics in (audit.figures, audit.regional)
        )
        return {
            "labels": self.labels,
            "grid": grid and {"shape": grid.shape, "affine": grid.affine.tolist(), "code": grid.code},
            "blank": self.blank,
            "image_type": image_type,
            "evaluation": {
                "figures": figures,
                "reason": audit.reason,
                "design": audit.design,
                "experiments": audit.experiments,
                "regional": regional,
                "n_regions": audit.n_regions,
                "outdated": audit.outdated,
            },
        }

    @classmethod
    def _in_context(cls, cohort_model: CohortModel, header: Mapping[str, Any]) -> Self:
        labels, grid, blank, kind, audit = (
            header[key] for key in ("labels", "grid", "blank", "image_type", "evaluation")
        )
        grid = grid and Grid(tuple(grid["shape"]), np.array(grid["affine"], float), grid["code"])
        agrees = {
            "labels": len(labels) == len(cohort_model.classes),
            "grid.shape": not grid or grid.shape == cohort_model.geometry.mask.shape[::-1],
            "grid.affine": not grid or (grid.affine.shape == (4, 4) and np.isfinite(grid.affine).all()),
            "blank": len(set(blank)) == len(blank) and all(0 <= n < cohort_model.n_voxels + len(blank) for n in blank),
        }
        if not all(agrees.values()):
            raise ValueError(f"{min(agrees, key=agrees.__getitem__)} does not suit the model")
        if kind:
            kind = kind | {"entities": dict(kind["entities"])}
            kind = ImageType(*(kind[key] for key in _IMAGE_TYPE))
        figures, regional = (
            {name: Metric(*(one[key] for key in _METRIC)) for name, one in audit[part].items()}
            for part in ("figures", "regional")
        )
        evaluation = Evaluation(
            figures,
            audit["reason"],
            audit["design"],
            audit["experiments"],
            regional,
            audit["n_regions"],
            audit["outdated"],
            cohort_model.guarantee,
        )
        return cls(cohort_model, labels, grid, blank, kind, evaluation)


def _take(state: State, part: str) -> State:
    """Remove the keys below `part`, and give them as that part's own."""
    return {key.removeprefix(f"{part}."): state.pop(key) for key in list(state) if key.startswith(f"{part}.")}


def _read(path: Path) -> tuple[State, State]:
    """The header and the state, in today's version."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        assert archive.zip is not None
        if sum(entry.file_size for entry in archive.zip.infolist()) > MAX_BYTES:
            raise DataError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**30} GB. Check the path.")
        header = json.loads(bytes(archive["header"]))
        if header["format"] != FORMAT:
            raise ValueError("another format")
        if header["version"] > VERSION:
            raise DataError(
                f"{path} is in format version {header['version']}, and this release reads up to {VERSION}. "
                "Upgrade bids-brainsim."
            )
        arrays = {name: archive[name] for name in archive.files if name != "header"}
    if header.pop("checksum") != digest_of(header, arrays):
        raise ValueError("its checksum does not match")
    return from_version_1(header, arrays) if header["version"] == 1 else (header, header["state"] | arrays)
