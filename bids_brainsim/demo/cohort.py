"""Whole phantom cohorts, in memory or as a BIDS dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bids_brainsim.arrays import Array
from bids_brainsim.demo.anatomy import load_anatomy
from bids_brainsim.demo.dat import Dat
from bids_brainsim.demo.fdg import Fdg
from bids_brainsim.demo.tracer import SITES, Tracer, draw_person
from bids_brainsim.errors import UsageError, listing
from bids_brainsim.io.derivatives.dataset import BIDS_VERSION
from bids_brainsim.io.files import write_json, write_tsv
from bids_brainsim.io.nifti.writing import write_volume
from bids_brainsim.parallel import thread_map
from bids_brainsim.progress import track
from bids_brainsim.version import __version__

TRACERS: dict[str, type[Tracer]] = {"fdg": Fdg, "dat": Dat}
FINEST_VOXEL_MM = 1
COARSEST_VOXEL_MM = 8

Row = dict[str, str | int]

SPACE = "MNI152NLin2009aSym"
TEMPLATE_URL = "http://www.bic.mni.mcgill.ca/ServicesAtlases/ICBM152NLin2009"
README = """\
Phantom {title} cohort

Made by bids-brainsim-demo {version} with seed {seed}. Every image, age and score is simulated: no person was scanned.
The phantoms are for trying and testing software, and are no evidence about any disease.

The anatomy comes from the ICBM152 2009a nonlinear symmetric template of the McConnell Brain Imaging Centre, Montreal
Neurological Institute, as bundled with nilearn: {url}
"""


@dataclass(frozen=True, eq=False)
class PhantomCohort:
    volumes: Array  # (subjects, x, y, z), float32, in Bq/mL
    labels: Array
    affine: Array
    table: list[Row]  # the rows of participants.tsv


def draw_cohort(tracer: str, per_class: int, voxel_size: float, seed: int) -> PhantomCohort:
    """The phantoms that `write_cohort` writes for the same arguments."""
    model = _prepare(tracer, per_class, voxel_size, seed)
    grid = model.anatomy.space.grid
    volumes = np.empty((per_class * len(model.groups), *grid.shape), dtype=np.float32)
    table = []
    for index, (row, volume) in enumerate(thread_map(partial(_draw_subject, model, seed), range(len(volumes)), 1)):
        volumes[index] = volume
        table.append(row)
    return PhantomCohort(volumes, np.array([row["group"] for row in table]), grid.affine, table)


def write_cohort(
    folder: Path, tracer: str = "fdg", per_class: int = 40, voxel_size: float = 3.0, seed: int = 0, threads: int = 1
) -> None:
    """Write a BIDS derivative dataset, one image at a time. The bytes do not depend on `threads`."""
    model = _prepare(tracer, per_class, voxel_size, seed)

    def write_subject(index: int) -> Row:
        row, volume = _draw_subject(model, seed, index)
        stem = folder / image_stem(str(row["participant_id"]), model)
        stem.parent.mkdir(parents=True, exist_ok=True)
        write_volume(stem.with_suffix(".nii.gz"), volume, model.anatomy.space.grid)
        write_json(stem.with_suffix(".json"), sidecar(model))
        return row

    total = per_class * len(model.groups)
    rows = list(track(thread_map(write_subject, range(total), threads), "Writing phantoms", total))
    describe_dataset(folder, model, rows, seed)


def _prepare(tracer: str, per_class: int, voxel_size: float, seed: int) -> Tracer:
    if tracer not in TRACERS:
        raise UsageError(f"There is no phantom for the tracer {tracer!r}. Choose from {listing(TRACERS)}.")
    if per_class < 1:
        raise UsageError(f"A class needs at least one phantom, not {per_class}.")
    if not FINEST_VOXEL_MM <= voxel_size <= COARSEST_VOXEL_MM:
        raise UsageError(f"The voxel size must be {FINEST_VOXEL_MM} to {COARSEST_VOXEL_MM} mm, not {voxel_size:g}.")
    if seed < 0:
        raise UsageError(f"The seed must be 0 or more, not {seed}.")
    with threadpool_limits(1, "blas"):  # rounding must not depend on the number of cores
        return TRACERS[tracer](load_anatomy(float(voxel_size)))


def _draw_subject(model: Tracer, seed: int, index: int) -> tuple[Row, Array]:
    """Classes take turns and each subject has its own stream, so a larger cohort begins with the smaller one."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index,)))
    group = model.groups[index % len(model.groups)]
    person = draw_person(group, rng)
    row: Row = {
        "participant_id": f"sub-phantom{index + 1:03d}",
        "group": group.name,
        "age": person.age,
        "sex": person.sex,
        "site": person.site,
        model.score_name: model.score(person, rng),
    }
    return row, model.image(person, rng)


def image_stem(participant_id: str, tracer: Tracer) -> str:
    """The path of an image and its sidecar within the dataset, without the extension."""
    return f"{participant_id}/pet/{participant_id}_trc-{tracer.label}_space-{SPACE}_desc-preproc_pet"


def sidecar(tracer: Tracer) -> dict[str, object]:
    return {
        "Description": f"Phantom {tracer.title} image; no person was scanned.",
        **tracer.metadata,
        "Units": "Bq/mL",
        "SkullStripped": False,
        "SpatialReference": TEMPLATE_URL,
    }


def describe_dataset(folder: Path, tracer: Tracer, rows: Sequence[Row], seed: int) -> None:
    columns = _columns(tracer)
    names = ["participant_id", *columns]
    write_tsv(folder / "participants.tsv", names, ([row[name] for name in names] for row in rows))
    write_json(folder / "participants.json", {"Description": "Invented participants, one for each phantom", **columns})
    readme = README.format(title=tracer.title, version=__version__, seed=seed, url=TEMPLATE_URL)
    (folder / "README").write_text(readme, encoding="utf-8")
    write_json(
        folder / "dataset_description.json",
        {
            "Name": f"Phantom {tracer.title} cohort",
            "BIDSVersion": BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "bids-brainsim-demo", "Version": __version__, "Description": f"Seed {seed}"}],
            "SourceDatasets": [{"URL": TEMPLATE_URL}],
        },
    )


def _columns(tracer: Tracer) -> dict[str, dict[str, object]]:
    return {
        "group": {"Description": "Diagnosis", "Levels": {group.name: group.description for group in tracer.groups}},
        "age": {"Description": "Age", "Units": "year"},
        "sex": {"Description": "Sex", "Levels": {"F": "Female", "M": "Male"}},
        "site": {"Description": "Scanner; they differ in blur", "Levels": {site: f"Site {site}" for site in SITES}},
        tracer.score_name: {"Description": tracer.score_description},
    }
