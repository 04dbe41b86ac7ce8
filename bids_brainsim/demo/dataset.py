"""The files of a phantom cohort, laid out as a BIDS derivative dataset."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_brainsim.demo.people import SITES
from bids_brainsim.demo.study import Participant, Row, Study
from bids_brainsim.demo.tracer import Tracer
from bids_brainsim.io.bids.image_type import DEMO_APP, PHANTOM_MARK
from bids_brainsim.io.derivatives.dataset import BIDS_VERSION
from bids_brainsim.io.files import write_json, write_tsv
from bids_brainsim.io.nifti.writing import write_volume
from bids_brainsim.version import __version__

Columns = dict[str, dict[str, object]]

SPACE = "MNI152NLin2009aSym"
REFERENCE_MASK = f"tpl-{SPACE}/anat/tpl-{SPACE}_label-cerebellum_mask.nii.gz"
TEMPLATE_URL = "http://www.bic.mni.mcgill.ca/ServicesAtlases/ICBM152NLin2009"
README = """\
Phantom {title} cohort

Made by bids-brainsim-demo {version} with seed {seed}. Every image, age and score is simulated: no person was scanned.
The phantoms are for trying and testing software, and are no evidence about any disease.

The anatomy comes from the ICBM152 2009a nonlinear symmetric template of the McConnell Brain Imaging Centre, Montreal
Neurological Institute, as bundled with nilearn: {url}
"""


def write_participant(folder: Path, study: Study, participant: Participant) -> Row:
    """Write one person's images and sessions, and return their row at baseline."""
    for scan in participant.scans:
        stem = folder / image_stem(scan.row, scan.tracer)
        stem.parent.mkdir(parents=True, exist_ok=True)
        write_volume(stem.with_suffix(".nii.gz"), scan.volume(), scan.tracer.anatomy.space.grid)
        write_json(stem.with_suffix(".json"), sidecar(scan.tracer))
    baseline = participant.rows[0]
    if study.follow_ups:
        name = str(baseline["participant_id"])
        _write_table(folder / name / f"{name}_sessions.tsv", ["session_id", *_session_columns(study)], participant.rows)
    return baseline


def image_stem(row: Row, tracer: Tracer) -> str:
    """The path of an image and its sidecar within the dataset, without the extension."""
    levels = [str(row[name]) for name in ("participant_id", "session_id") if name in row]
    return f"{'/'.join(levels)}/pet/{'_'.join(levels)}_trc-{tracer.label}_space-{SPACE}_desc-preproc_pet"


def sidecar(tracer: Tracer) -> dict[str, object]:
    return {
        "Description": f"Phantom {tracer.title} image; {PHANTOM_MARK}",
        **tracer.metadata,
        "Units": tracer.units,
        "SkullStripped": False,
        "SpatialReference": TEMPLATE_URL,
    }


def describe_dataset(folder: Path, study: Study, rows: Sequence[Row]) -> None:
    """Write everything that lies outside the participants' folders."""
    by_session = _session_columns(study) if study.follow_ups else {}
    columns = {name: column for name, column in _columns(study).items() if name not in by_session}
    _write_table(folder / "participants.tsv", ["participant_id", *columns], rows)
    write_json(folder / "participants.json", {"Description": "Invented participants, one for each phantom", **columns})
    if by_session:
        write_json(folder / "sessions.json", {"Description": "Invented visits", **by_session})
    if study.amyloid:
        mask = folder / REFERENCE_MASK
        mask.parent.mkdir(parents=True, exist_ok=True)
        write_volume(mask, study.amyloid.cerebellum.astype(np.uint8), study.amyloid.anatomy.space.grid)
        description = "The cerebellum without its upper edge: the reference region of the amyloid phantoms."
        write_json(mask.with_suffix("").with_suffix(".json"), {"Description": description, "Type": "ROI"})
    title = " and ".join(tracer.title for tracer in study.tracers.values())
    readme = README.format(title=title, version=__version__, seed=study.seed, url=TEMPLATE_URL)
    (folder / "README").write_text(readme, encoding="utf-8")
    write_json(
        folder / "dataset_description.json",
        {
            "Name": f"Phantom {title} cohort",
            "BIDSVersion": BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": DEMO_APP, "Version": __version__, "Description": f"Seed {study.seed}"}],
            "SourceDatasets": [{"URL": TEMPLATE_URL}],
        },
    )


def _write_table(path: Path, names: Sequence[str], rows: Sequence[Row]) -> None:
    write_tsv(path, names, ([row[name] for name in names] for row in rows))


def _columns(study: Study) -> Columns:
    tracer = study.first
    columns: Columns = {
        "group": {"Description": "Diagnosis", "Levels": {group.name: group.description for group in tracer.groups}},
        "age": {"Description": "Age at baseline" if study.follow_ups else "Age", "Units": "year"},
        "sex": {"Description": "Sex", "Levels": {"F": "Female", "M": "Male"}},
        "site": {"Description": "Scanner; they differ in blur", "Levels": {site: f"Site {site}" for site in SITES}},
        tracer.score_name: {"Description": tracer.score_description},
    }
    if study.amyloid:
        levels = {"negative": "Little or no cortical amyloid", "positive": "Cortical amyloid"}
        columns["amyloid"] = {"Description": "Amyloid status", "Levels": levels}
    return columns


def _session_columns(study: Study) -> Columns:
    columns = _columns(study)
    return {
        "acq_time": {"Description": "Invented date and time of the visit"},
        "months": {"Description": "Time since baseline", "Units": "month"},
        **{name: columns[name] for name in ("group", study.first.score_name)},
    }
