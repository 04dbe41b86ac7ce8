"""One run's settings and storage, as its steps see them."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from bids_brainsim.errors import CannotCreateError
from bids_brainsim.progress import log
from bids_brainsim.workflow.settings import Settings
from bids_brainsim.workflow.stores import FolderStore, MemoryStore, Store

Result = TypeVar("Result")

_LIVE: WeakValueDictionary[Path, "Run"] = WeakValueDictionary()


class Run:
    """Nipype copies and pickles what it passes between nodes, so it is given only this handle and names of results.

    In this process a copy is the run itself. In another, it is a view of the same work folder.
    """

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings, self.scratch = settings, scratch
        work = settings.work_dir
        self.results: Store = FolderStore(scratch / "results") if work else MemoryStore()
        self.kept: Store = FolderStore(work / "kept") if work else MemoryStore()
        self.volumes: Store = self.kept
        self.failure: BaseException | None = None
        _LIVE[scratch] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach, (self.settings, self.scratch)

    def __repr__(self) -> str:
        return f"Run({self.scratch.name})"

    def hand_on(self, value: object) -> str:
        name = uuid.uuid4().hex
        self.results.put(name, value)
        return name

    def once(self, key: str, what: str, compute: Callable[[], Result]) -> Result:
        """The result kept under `key` by an earlier run, or a new one."""
        result: Result | None = self.kept.get(key)
        if result is None:
            self.kept.put(key, result := compute())
        else:
            log.info("Reusing the %s from the work folder.", what)
        return result


def _attach(settings: Settings, scratch: Path) -> Run:
    return _LIVE.get(scratch) or Run(settings, scratch)


@contextmanager
def started(settings: Settings) -> Iterator[Run]:
    """A run with a private scratch folder, which is removed afterwards."""
    try:
        if settings.work_dir:
            settings.work_dir.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(None, "bids-brainsim-", settings.work_dir, ignore_cleanup_errors=True)
    except OSError as error:
        place = settings.work_dir or "the temporary folder"
        raise CannotCreateError(f"Cannot write in {place} ({error.strerror}). Pass a writable --work-dir.") from None
    with folder as scratch:
        yield Run(settings, Path(scratch))
