"""The table of a dataset's lesions, and the names of their masks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bids_brainsim.io.files import write_json, write_tsv

TABLE = "docs/truth/lesions.tsv"
MASK_ENDING = "_desc-lesion_mask"
_CENTRE = {"Description": "The centre of the mask, in the images' space", "Units": "mm"}
COLUMNS = {
    "participant_id": {"Description": "The synthetic subject"},
    "session_id": {"Description": "The visit. A person's lesion is the same at each"},
    "tracer": {"Description": "The tracer. A person's lesion lies in the same place for each"},
    "percent": {"Description": "The change in uptake before the blur", "Units": "%"},
    "diameter_mm": {"Description": "The diameter of a ball with the mask's volume", "Units": "mm"},
    "volume_ml": {"Description": "The volume of the mask", "Units": "mL"},
    "x": _CENTRE,
    "y": _CENTRE,
    "z": _CENTRE,
    "blur_fwhm_mm": {"Description": "The blur, as estimated from the model's images", "Units": "mm"},
    "mask": {"Description": "The lesion before the blur, as a path in the dataset"},
}


def mask_sidecar(image_sidecar: Path) -> Path:
    return image_sidecar.with_name(f"{image_sidecar.name.rpartition('_desc-')[0]}{MASK_ENDING}.json")


def write_lesions(root: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Sessions and tracers get a column only if the dataset has them."""
    names = [name for name in COLUMNS if name not in ("session_id", "tracer") or any(row[name] for row in rows)]
    (root / TABLE).parent.mkdir(parents=True, exist_ok=True)
    write_tsv(root / TABLE, names, ([row[name] for name in names] for row in rows))
    write_json((root / TABLE).with_suffix(".json"), {name: COLUMNS[name] for name in names})
