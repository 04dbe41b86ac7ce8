"""JSON sidecars, with BIDS inheritance."""

import os
import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

from bids_brainsim.io.bids.finding import pairs_of, stem_of
from bids_brainsim.io.text import read_json


class Sidecars:
    """Reads each folder and each file of the datasets at `roots` once.

    pybids' metadata index is of no use here: it aborts on one byte-order mark or dangling link, even of another image.
    """

    def __init__(self, roots: Collection[Path]) -> None:
        self.roots = set(roots)
        self._read = cache(read_json)
        self._listed = cache(_sidecars_by_suffix)

    def of(self, image: Path) -> dict[str, Any]:
        """What applies to `image`. Nearer and more specific files win."""
        stem = stem_of(image.name)
        own, suffix = pairs_of(stem).items(), stem.rpartition("_")[2]
        merged: dict[str, Any] = {}
        for folder in self._lineage(image.parent) or [image.parent]:
            for name, pairs in self._listed(folder).get(suffix, []):
                only_entities = len(pairs) == name.count("_")
                if name == f"{stem}.json" or (only_entities and pairs.items() <= own):
                    merged |= self._read(folder / name)
        return merged

    def _lineage(self, folder: Path) -> list[Path]:
        """The folders from the nearest root down to `folder`; none if it is outside the datasets."""
        if folder in self.roots:
            return [folder]
        above = self._lineage(folder.parent) if folder.name else []
        return above and [*above, folder]


def _sidecars_by_suffix(folder: Path) -> dict[str, list[tuple[str, dict[str, str]]]]:
    found: dict[str, list[tuple[str, dict[str, str]]]] = {}
    for name in sorted(os.listdir(folder) if folder.is_dir() else [], key=lambda name: (name.count("_"), name)):
        if name.endswith(".json") and not name.startswith("."):
            found.setdefault(stem_of(name).rpartition("_")[2], []).append((name, pairs_of(name)))
    return found


def tracer_key(name: object) -> str:
    """One spelling of a tracer: `[18F]FDG`, `18FFDG` and `fluorodeoxyglucose` all give `fdg`."""
    letters = re.sub(r"[^a-z0-9]", "", str(name).casefold())
    nuclide = "(?:18f|f18|11c|c11|123i|i123|99mtc|tc99m)"
    key = re.sub(f"^{nuclide}|{nuclide}$", "", letters) or letters
    return "fdg" if "deoxyglucose" in key or letters == "18fdg" else key
