"""JSON sidecars, with BIDS inheritance."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from bids_brainsim.io.bids.finding import pairs_of, stem_of
from bids_brainsim.io.text import read_json


class Sidecars:
    """Reads each folder and each file of one dataset once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._read = cache(read_json)
        self._listed = cache(_sidecars_by_suffix)

    def of(self, image: Path) -> dict[str, Any]:
        """What applies to `image`. Nearer and more specific files win."""
        stem = stem_of(image.name)
        own, suffix = pairs_of(stem).items(), stem.rpartition("_")[2]
        folders = [folder for folder in reversed(image.parents) if folder.is_relative_to(self.root)] or [image.parent]
        merged: dict[str, Any] = {}
        for folder in folders:
            for name, pairs in self._listed(folder).get(suffix, []):
                only_entities = len(pairs) == name.count("_")
                if name == f"{stem}.json" or (only_entities and pairs.items() <= own):
                    merged |= self._read(folder / name)
        return merged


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
