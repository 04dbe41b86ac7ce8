"""Brainlife's loose files as a --labels table with an image column."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bids_brainsim.errors import UsageError
from bids_brainsim.io.bids import records
from bids_brainsim.io.bids.finding import Scan, pairs_of
from bids_brainsim.io.bids.records import IMAGE, SESSION, SUBJECT
from bids_brainsim.io.bids.sidecars import SIDECAR_COLUMN
from bids_brainsim.io.tables import ids

_OWN_COLUMNS = (SUBJECT, SESSION, IMAGE, SIDECAR_COLUMN)


def write_listing(
    folder: Path, images: Sequence[Path], descriptions: Sequence[Mapping[str, Any]], labels: Path | None
) -> Path:
    """A table of the images, with what `labels` says of each. `descriptions` is empty, or has an item for each."""
    if descriptions and len(descriptions) != len(images):
        raise UsageError(f"There are {len(images)} images, but _inputs describes {len(descriptions)}. List each once.")
    described = list(zip(images, descriptions or [{}] * len(images), strict=True))
    scans = [_scan(*pair) for pair in described]
    sidecars = {image: _write_sidecar(folder / f"meta-{n + 1}.json", meta) for n, (image, meta) in enumerate(described)}
    columns: dict[str, str] = {}
    if labels:
        tables = records.read_tables(labels)
        columns = {key: name for table in tables for key, name in table.columns.items()}
        columns = {key: name for key, name in columns.items() if key not in _OWN_COLUMNS}
        scans = records.joined(scans, tables, list(columns))
    listing = folder / "images.tsv"
    with listing.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow([*_OWN_COLUMNS, *columns.values()])
        writer.writerows(
            [scan.subject, scan.session, scan.path, sidecars[scan.path], *map(scan.cells.get, columns)]
            for scan in scans
        )
    return listing


def _write_sidecar(path: Path, description: Mapping[str, Any]) -> Path:
    """Brainlife keeps an image's sidecar in its description, together with the entities of its name."""
    tracer = description.get("trc") or description.get("tracer")
    path.write_text(json.dumps({"TracerName": tracer, **description}))
    return path


def _scan(image: Path, description: Mapping[str, Any]) -> Scan:
    named = pairs_of(image.name)
    subject, session = description.get("subject") or named.get("sub"), description.get("session") or named.get("ses")
    if not subject:
        raise UsageError(f"Nothing says whose scan {image} is. Give it a subject in _inputs, or a sub- name.")
    return Scan(image, ids.bare(str(subject), "sub"), ids.bare(str(session), "ses") if session else None, {})
