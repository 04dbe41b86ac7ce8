"""The names, tables and sidecars that make phantom images a BIDS derivative dataset."""

from collections.abc import Sequence
from pathlib import Path

from bids_brainsim.demo.people import SITES
from bids_brainsim.demo.tracer import Tracer
from bids_brainsim.io.derivatives.dataset import BIDS_VERSION
from bids_brainsim.io.text import write_json, write_tsv
from bids_brainsim.version import __version__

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
