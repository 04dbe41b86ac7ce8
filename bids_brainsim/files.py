"""Reading and writing files safely."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from bids_brainsim.errors import DamagedFileError, DataError, InputOutputError, MissingInputError

MAX_TEXT_BYTES = 100_000_000


def require_file(path: Path) -> None:
    """Tell a missing file from an unfetched, unreadable or empty one."""
    if path.is_symlink() and not path.exists():
        raise MissingInputError(f"{path} is a link to content that is not here. Fetch it, as with `datalad get`.")
    if not path.is_file():
        raise MissingInputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if not os.access(path, os.R_OK):
        raise MissingInputError(f"{path} cannot be read. Give this user permission to read it.")
    if path.stat().st_size == 0:
        raise DamagedFileError(f"{path} is empty. Copy or download it again.")


def read_small_file(path: Path) -> bytes:
    """The bytes of a table or a JSON file."""
    require_file(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file. Check the path.")
    return path.read_bytes()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is complete."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def nearest_existing(path: Path) -> Path:
    """`path`, or its closest ancestor that exists."""
    return next(place for place in (path, *path.parents) if place.exists())


def require_free_space(folder: Path, needed: int, purpose: str, remedy: str) -> None:
    free = shutil.disk_usage(nearest_existing(folder)).free
    if needed > free:
        raise InputOutputError(
            f"{folder} has {free / 1e6:,.0f} MB free, but {purpose} may take {needed / 1e6:,.0f} MB. {remedy}"
        )
