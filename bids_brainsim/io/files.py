"""Reading and writing files safely: any file, JSON and TSV."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from bids_brainsim.errors import (
    NO_ROOM,
    CannotCreateError,
    DamagedFileError,
    DataError,
    InputOutputError,
    MissingInputError,
)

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
def atomic_write(path: Path, via: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is complete. Until then it lies beside it, or in `via`."""
    partial = (via or path.parent) / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("w+b") as file:
            yield file
        partial.replace(path)
    except BaseException as error:
        with suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise


@contextmanager
def creating(place: object, remedy: str) -> Iterator[None]:
    """Explain a failure to make the first files in `place`."""
    try:
        yield
    except OSError as error:
        kind = InputOutputError if error.errno in NO_ROOM else CannotCreateError
        cause = "it is not a folder" if error.errno == errno.EEXIST else error.strerror
        raise kind(f"Cannot write in {place} ({cause}). {remedy}") from None


@contextmanager
def cleaning_up(clean: Callable[[], object]) -> Iterator[None]:
    """Call `clean` on the way out, and once more if a signal cuts it short."""
    try:
        yield
    finally:
        try:
            clean()
        except BaseException:
            clean()
            raise


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Unlike `contextlib.chdir`, this copes with a current folder that is gone, or closed to this user."""
    before = os.sep
    with suppress(OSError):
        before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        with suppress(OSError):
            os.chdir(before)


def size_of(folder: Path) -> int:
    """The bytes in a folder that may be missing, or changing."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def nearest_existing(path: Path) -> Path:
    """`path`, or its closest ancestor that exists."""
    return next(place for place in (path, *path.parents) if place.exists())


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def require_free_space(folder: Path, needed: int, purpose: str, remedy: str, n_files: int = 0) -> None:
    status = os.statvfs(nearest_existing(folder))
    # A file system that does not keep count, as some network ones do not, reports a total of 0.
    if status.f_blocks and needed > (free := free_bytes(folder)):
        raise InputOutputError(
            f"{folder} has {free / 1e6:,.0f} MB free, but {purpose} may take {needed / 1e6:,.0f} MB. {remedy}"
        )
    if status.f_files and n_files > status.f_favail:
        raise InputOutputError(
            f"{folder} has room for {status.f_favail:,} more files, but {purpose} take {n_files:,}. {remedy}"
        )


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
