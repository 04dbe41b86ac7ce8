"""A run's private folder. It goes when the run ends or, after SIGKILL, when the next run starts."""

import fcntl
import os
import platform
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bids_brainsim.io.files import cleaning_up, creating


@contextmanager
def scratch_folder(work_dir: Path | None) -> Iterator[Path]:
    """In the work folder, or else in the temporary one."""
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
