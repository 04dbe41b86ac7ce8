"""Brainlife's loose files as a --labels table with an image column."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bids_brainsim.errors import UsageError
from bids_brainsim.io.bids import records
from bids_brainsim.io.bids.finding import Scan, pairs_of
from bids_brainsim.io.bids.records import IMAGE, SESSION, SUBJECT
from bids_brainsim.io.tables import ids


def write_listing(
    folder: Path, images: Sequence[Path], descriptions: Sequence[Mapping[str, Any]], labels: Path | None
) -> Path:
    """A table of the images, with what `labels` says of each. `descriptions` is empty, or has an item for each."""
    if descriptions and len(descriptions) != len(images):
        raise UsageError(f"There are {len(images)} images, but _inputs describes {len(descriptions)}. List each once.")
    scans = [_scan(*pair) for pair in zip(images, descriptions or [{}] * len(images), strict=True)]
    columns: dict[str, str] = {}
    if labels:
        tables = records.read_tables(labels)
        columns = {key: name for table in tables for key, name in table.columns.items()}
        columns = {key: name for key, name in columns.items() if key not in (SUBJECT, SESSION, IMAGE)}
        scans = records.joined(scans, tables, list(columns))
    listing = folder / "images.tsv"
    with listing.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow([SUBJECT, SESSION, IMAGE, *columns.values()])
        writer.writerows([scan.subject, scan.session, scan.path, *map(scan.cells.get, columns)] for scan in scans)
    return listing


def _scan(image: Path, description: Mapping[str, Any]) -> Scan:
    named = pairs_of(image.name)
    subject, session = description.get("subject") or named.get("sub"), description.get("session") or named.get("ses")
    if not subject:
        raise UsageError(f"Nothing says whose scan {image} is. Give it a subject in _inputs, or a sub- name.")
    return Scan(image, ids.bare(str(subject), "sub"), ids.bare(str(session), "ses") if session else None, {})
