"""Where prepared scans and results are kept, and under which keys. Only a work folder outlives the process."""

import fcntl
import hashlib
import os
import pickle
import platform
import shutil
import sys
import tempfile
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from isal import isal_zlib

from bids_brainsim.errors import InputOutputError
from bids_brainsim.io.files import atomic_write, cleaning_up, creating
from bids_brainsim.io.nifti.packed import write_at
from bids_brainsim.version import __version__

KEPT = "kept"
_CHECKSUM_BYTES = 4
# Those whose results or classes are kept.
LIBRARIES = ("numpy", "scipy", "scikit-learn", "KDEpy", "nibabel")


class Store(Protocol):
    """A dict will do."""

    def __setitem__(self, key: str, value: Any, /) -> None: ...

    def __getitem__(self, key: str, /) -> Any: ...


class SpoolStore:
    """One temporary file that has no name."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self._end = 0
        self._lock = threading.Lock()

    def __setitem__(self, key: str, value: Any) -> None:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            start, self._end = self._end, self._end + len(data)
        write_at(self._file.fileno(), data, start)
        self._places[key] = len(data), start

    def __getitem__(self, key: str) -> Any:
        return pickle.loads(os.pread(self._file.fileno(), *self._places[key]))


class FolderStore:
    """A file for each value, written atomically, so that many jobs can share the folder.

    Each file starts with a checksum, so one that a crash or a full disk damaged counts as missing. Unfinished files
    lie in `scratch`, on the same file system.
    """

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder, self._scratch = folder, scratch
        folder.mkdir(mode=0o700, exist_ok=True)  # It holds real images.

    def __setitem__(self, key: str, value: Any) -> None:
        with atomic_write(self.folder / key, self._scratch) as file:
            file.seek(_CHECKSUM_BYTES)
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
            checksum = _checksum(file)
            file.seek(0)
            file.write(checksum)

    def get(self, key: str) -> Any:
        try:
            with (self.folder / key).open("rb") as file:
                if file.read(_CHECKSUM_BYTES) != _checksum(file):
                    return None
                file.seek(_CHECKSUM_BYTES)
                return pickle.load(file)
        except FileNotFoundError:
            return None

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise InputOutputError(f"{self.folder / key} was removed or damaged while in use. Run again.")
        return value


@contextmanager
def work_store(work_dir: Path | None) -> Iterator[FolderStore | None]:
    """What the work folder keeps, if there is one."""
    if work_dir is None:
        yield None
        return
    with scratch_folder(work_dir) as scratch:
        yield FolderStore(work_dir / KEPT, scratch)


def _checksum(file: BinaryIO) -> bytes:
    file.seek(_CHECKSUM_BYTES)
    crc = 1  # From 0, a file of four zeros would pass.
    while block := file.read(2**20):
        crc = isal_zlib.crc32(block, crc)
    return crc.to_bytes(_CHECKSUM_BYTES)


def key_of(*parts: object) -> str:
    """A digest of arrays, of values that their `repr` describes whole, and of containers and dataclasses of those.

    It covers this code too, so that a change never meets a stale result.
    """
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


@contextmanager
def scratch_folder(work_dir: Path | None) -> Iterator[Path]:
    """A run's private folder. It goes when the run ends or, after SIGKILL, when the next run starts."""
    # Some cluster file systems do not show one host's locks to another, so each host sweeps only its own folders.
    prefix = f"bids-brainsim-{zlib.crc32(os.fsencode(platform.node())):08x}-"
    with creating(work_dir or "the temporary folder", "Pass a writable --work-dir."):
        parent = work_dir or Path(tempfile.gettempdir())
        parent.mkdir(parents=True, exist_ok=True)
        for other in parent.glob(f"{prefix}*"):
            _remove_if_abandoned(other)
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    with cleaning_up(lambda: shutil.rmtree(folder, ignore_errors=True)), (folder / "unlocked").open("wb") as lock:
        with suppress(OSError):  # Without locks, the folder is never taken for abandoned.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (folder / "unlocked").rename(folder / "lock")
        yield folder


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):
        if folder.lstat().st_uid == os.getuid():
            with (folder / "lock").open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder, ignore_errors=True)
