"""Where steps keep their results. Only a work folder outlives the process, even one that is killed."""

import os
import pickle
import tempfile
import threading
from pathlib import Path
from typing import Any, Protocol

from bids_brainsim.files import atomic_write
from bids_brainsim.images.matrix import write_at


class Store(Protocol):
    def put(self, key: str, value: Any) -> None: ...

    def get(self, key: str) -> Any:
        """The value, or None if there is none."""

    def take(self, key: str) -> Any:
        """The value, for the last time."""


class MemoryStore:
    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def put(self, key: str, value: Any) -> None:
        self._values[key] = value

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def take(self, key: str) -> Any:
        return self._values.pop(key)


class SpoolStore:
    """One temporary file that has no name."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self._end = 0
        self._lock = threading.Lock()

    def put(self, key: str, value: Any) -> None:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            start, self._end = self._end, self._end + len(data)
        write_at(self._file.fileno(), data, start)
        self._places[key] = len(data), start

    def get(self, key: str) -> Any:
        return pickle.loads(os.pread(self._file.fileno(), *self._places[key])) if key in self._places else None

    take = get


class FolderStore:
    """A file for each value, written atomically, so that many jobs can share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def put(self, key: str, value: Any) -> None:
        with atomic_write(self.folder / key) as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

    def get(self, key: str) -> Any:
        try:
            with (self.folder / key).open("rb") as file:
                return pickle.load(file)
        except (FileNotFoundError, EOFError, pickle.UnpicklingError):
            return None

    take = get
