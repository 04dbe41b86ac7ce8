"""JSON and TSV files."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bids_brainsim.errors import DataError
from bids_brainsim.io.files import atomic_write, read_small_file


def read_json(path: Path) -> dict[str, Any]:
    content = read_small_file(path)
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). Correct it and save it as UTF-8.") from None
    if not isinstance(parsed, dict):
        raise DataError(f"{path} must hold one JSON object, in braces.")
    return parsed


def write_json(path: Path, content: object) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n")


def write_tsv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = ("\t".join(str(value) for value in row) + "\n" for row in (columns, *rows))
    path.write_text("".join(lines), encoding="utf-8")
