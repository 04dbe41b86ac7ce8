"""Where prepared scans and results are kept. Only a work folder outlives the process, even one that is killed."""

import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from isal import isal_zlib

from bids_brainsim.errors import InputOutputError
from bids_brainsim.io.files import atomic_write
from bids_brainsim.io.nifti.matrix import write_at
from bids_brainsim.io.scratch import scratch_folder

KEPT = "kept"
_CHECKSUM_BYTES = 4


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
