"""Keys for kept results. They cover content, options and code, so a change never meets a stale result."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import scipy

from bids_brainsim.version import __version__


def key_of(*parts: object) -> str:
    """A digest of arrays, and of values that their `repr` describes whole."""
    digest = hashlib.sha256(_code_digest())
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()[:32]


def content_digest(path: Path) -> str:
    """Size and date are not enough: copying tools preserve both."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _code_digest() -> bytes:
    digest = hashlib.sha256(f"{__version__} {np.__version__} {scipy.__version__}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()
