"""Keys for kept results. They cover content, options and code, so a change never meets a stale result."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np

from bids_brainsim.version import __version__

# Those whose results or classes are kept.
LIBRARIES = ("numpy", "scipy", "scikit-learn", "KDEpy", "nibabel")


def key_of(*parts: object) -> str:
    """A digest of arrays, of values that their `repr` describes whole, and of containers and dataclasses of those."""
    digest = hashlib.sha256(_code_digest())
    for piece in _pieces(parts):
        digest.update(len(piece).to_bytes(8))
        digest.update(piece)
    return digest.hexdigest()[:32]


def _pieces(value: object) -> Iterator[bytes]:
    """Containers are opened, as their `repr` shortens and rounds the arrays in them."""
    if is_dataclass(value):
        value = type(value).__name__, [getattr(value, field.name) for field in fields(value)]
    elif isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, np.ndarray):
        yield f"array {value.dtype.str} {value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, list | tuple):
        yield f"sequence {len(value)}".encode()
        for item in value:
            yield from _pieces(item)
    else:
        yield repr(value).encode()


def content_digest(path: Path) -> str:
    """Size and date are not enough: copying tools preserve both."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _code_digest() -> bytes:
    digest = hashlib.sha256(repr([__version__, sys.version_info[:2], *map(metadata.version, LIBRARIES)]).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()
