"""One run's settings and storage, as its steps see them."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from bids_brainsim.errors import UsageError
from bids_brainsim.io.files import creating, working_in
from bids_brainsim.progress import log
from bids_brainsim.workflow.scratch import scratch_folder
from bids_brainsim.workflow.settings import Settings
from bids_brainsim.workflow.stores import FolderStore, MemoryStore, NullStore, Store

Result = TypeVar("Result")

KEPT = "kept"

_LIVE: WeakValueDictionary[Path, "Run"] = WeakValueDictionary()


class Run:
    """Nipype copies and pickles what it passes between nodes, so it is given only this handle and names of results.

    In this process a copy is the run itself. In another, it is a view of the same work folder, which
    works with `job_threads` threads.
    """

    def __init__(self, settings: Settings, scratch: Path, job_threads: int = 1) -> None:
        self.settings, self.scratch, self._job_threads = settings, scratch, job_threads
        work = settings.work_dir
        self.results: Store = FolderStore(scratch / "results") if work else MemoryStore()
        self.kept: Store = FolderStore(work / KEPT, scratch) if work else MemoryStore()
        self.volumes: Store = self.kept if work or settings.analysis_level == "group" else NullStore()
        self.failure: BaseException | None = None
        _LIVE[scratch] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach, (replace(self.settings, nprocs=self._job_threads), self.scratch)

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
    return _LIVE.get(scratch) or Run(settings, scratch, settings.nprocs)


@contextmanager
def started(settings: Settings, job_threads: int = 1) -> Iterator[Run]:
    """A run, whose private scratch folder is the current folder while it lasts."""
    work = settings.work_dir
    if work and settings.output_dir.resolve().is_relative_to((work / KEPT).resolve()):
        raise UsageError(f"OUTPUT_DIR may not lie in {work / KEPT}, which holds real images. Choose another folder.")
    with ExitStack() as stack:
        with creating(work or "the temporary folder", "Pass a writable --work-dir."):
            parent = work or Path(tempfile.gettempdir())
            parent.mkdir(parents=True, exist_ok=True)
            run = Run(settings, stack.enter_context(scratch_folder(parent)), job_threads)
        stack.enter_context(working_in(run.scratch))
        yield run
