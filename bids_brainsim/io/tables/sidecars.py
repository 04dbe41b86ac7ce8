"""What the JSON sidecars of tables declare about their columns."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from bids_brainsim.io.files import read_json
from bids_brainsim.io.tables.reading import clean, column_key
from bids_brainsim.models.covariates.columns import Source

# The output repeats a description only if it is a short phrase, with no path, address, id or date in it.
MOST_CHARACTERS = 80
_PRIVATE = re.compile(
    r"(?i)(^|[\s(~.:])/\w|\\|://|@|\bsub-|\d{5}|\d+[-/.]\d+[-/.]\d{4}|\d{4}-\d\d|\.[ct]sv|\.nii|\.xls"
)


def declarations(tables: Iterable[Path], people: Collection[str]) -> dict[str, Source]:
    """The `Levels` and `Units` of each column, by its key. `people` are the ids that no text may hold."""
    paths: dict[Path, None] = {}
    for table in tables:
        # A person's table of sessions inherits the dataset's sidecar.
        inherited = [table.parent.parent / "sessions.json"] if table.name.endswith("_sessions.tsv") else []
        paths |= dict.fromkeys([*inherited, table.with_suffix(".json")])
    entries: dict[str, dict[str, Any]] = {}
    for path in filter(os.path.lexists, paths):
        for name, entry in read_json(path).items():
            if isinstance(entry, dict):
                entries.setdefault(column_key(name), {}).update(entry)
    # Short numbers are ids only by chance.
    ids = {person.casefold() for person in people if len(person) > 2}
    return {key: _source(entry, ids) for key, entry in entries.items()}


def _source(entry: dict[str, Any], ids: set[str]) -> Source:
    def safe(text: object) -> str:
        text = clean(text) if isinstance(text, str) else ""
        private = len(text) > MOST_CHARACTERS or _PRIVATE.search(text) or ids & set(re.findall(r"\w+", text.casefold()))
        return "" if private else text

    levels = entry["Levels"] if isinstance(entry.get("Levels"), dict) else {}
    texts = (text.get("Description") if isinstance(text, dict) else text for text in levels.values())
    return Source(tuple(map(clean, levels)), tuple(map(safe, texts)), safe(entry.get("Units")))
