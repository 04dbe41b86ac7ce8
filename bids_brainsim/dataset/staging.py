"""OUTPUT_DIR: one run at a time, and a dataset that appears only when it is whole.

OUTPUT_DIR may be a mount point, so the dataset is built in a hidden folder inside it and then moved up. The
description is the first file to leave and the last to arrive, and the next run finishes a move that was cut short.
"""

import errno
import fcntl
import os
import re
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bids_brainsim.dataset.derivatives import APP
from bids_brainsim.dataset.text import read_json, write_json
from bids_brainsim.errors import CannotCreateError, listing

HIDDEN = f".{APP}"
DESCRIPTION = "dataset_description.json"
# A folder that holds only these counts as empty.
_IGNORED = {HIDDEN, ".git", ".datalad", ".gitattributes", ".DS_Store", "lost+found"}
_OWN_ENTRY = re.compile(r"sub-synth\d+|docs|code|README|participants\.(tsv|json)|\.bidsignore")
_OWN_FILE = re.compile(
    r"(sub-synth\d+)/\w+/\1_([\w-]+_)?desc-synthetic_[^_]+\.(json|nii\.gz)|code/settings\.json|(.*/)?\.DS_Store"
    r"|docs/(report\.html|evaluation\.json|methods\.md|truth/effect-\d+\.nii\.gz)"
)


def staging_folder(output: Path, key: str) -> Path:
    return output / HIDDEN / key


def begin(output: Path, key: str) -> None:
    """Make the staging folder of the run `key`, keeping the finished files of an earlier try."""
    staging = staging_folder(output, key)
    _remove_staged(output, but=staging)
    staging.mkdir(exist_ok=True)
    for leftover in [*staging.rglob(".*.partial"), staging / "docs", staging / "code"]:
        _remove(leftover)


def publish(output: Path, key: str, description: Mapping[str, Any], overwrite: bool) -> None:
    require_replaceable(output, overwrite)
    hidden = output / HIDDEN
    stops = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        # Whatever needs disk space happens before the earlier output is touched.
        write_json(hidden / "description", description)
        (hidden / "replaced").mkdir(exist_ok=True)
        staging_folder(output, key).rename(hidden / "complete")
        _finish_moving(output)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, stops)


def _finish_moving(output: Path) -> None:
    """Every step is one rename, and the folder's name says how far the move got."""
    hidden = output / HIDDEN
    if (hidden / "complete").exists():
        earlier = [name for name in os.listdir(output) if _OWN_ENTRY.fullmatch(name)]
        for name in ([DESCRIPTION] if os.path.lexists(output / DESCRIPTION) else []) + earlier:
            (output / name).rename(hidden / "replaced" / name)
        (hidden / "complete").rename(hidden / "arriving")
    if (hidden / "arriving").exists():
        for entry in list((hidden / "arriving").iterdir()):
            entry.rename(output / entry.name)
        if (hidden / "description").exists():
            (hidden / "description").rename(output / DESCRIPTION)
        (hidden / "arriving").rmdir()
    _remove(hidden / "replaced")


def require_replaceable(output: Path, overwrite: bool) -> None:
    entries = sorted(set(os.listdir(output)) - _IGNORED)
    if not entries:
        return
    if not _is_own(output):
        raise CannotCreateError(
            f"{output} is not empty, and only an output of {APP} is ever replaced. Choose another folder."
        )
    if not overwrite:
        raise CannotCreateError(f"{output} holds an earlier output. Pass --overwrite, or choose another folder.")
    inside = (path for name in entries if _OWN_ENTRY.fullmatch(name) for path in (output / name).rglob("*"))
    files = (path.relative_to(output).as_posix() for path in inside if not path.is_dir())
    if foreign := [file for file in files if not _OWN_FILE.fullmatch(file)]:
        raise CannotCreateError(
            f"--overwrite would delete files in {output} that {APP} did not write: {listing(foreign, 3)}. Move them."
        )


def _is_own(output: Path) -> bool:
    try:
        return bool(read_json(output / DESCRIPTION)["GeneratedBy"][0]["Name"] == APP)
    except (ValueError, LookupError, TypeError):
        return False


@contextmanager
def claimed(output: Path, overwrite: bool, resumable: bool) -> Iterator[None]:
    """Hold OUTPUT_DIR for one run. Unless the run is `resumable`, its unfinished work goes when it fails."""
    hidden, existed = output / HIDDEN, output.exists()
    try:
        if existed and not hidden.exists():
            require_replaceable(output, overwrite)
        hidden.mkdir(parents=True, exist_ok=True)
        lock = os.open(hidden / "lock", os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise CannotCreateError(f"Cannot write in {output} ({error.strerror}). Choose a writable folder.") from None
    try:
        _acquire(lock, output)
        try:
            _finish_moving(output)
            require_replaceable(output, overwrite)
            yield
        finally:
            if not resumable:
                _remove_staged(output)
            if os.listdir(hidden) == ["lock"]:
                (hidden / "lock").unlink()
                with suppress(OSError):
                    hidden.rmdir()
                    if not existed:
                        output.rmdir()
    finally:
        os.close(lock)


def _acquire(lock: int, output: Path) -> None:
    busy = CannotCreateError(f"Another run is writing to {output}. Wait for it, or choose another folder.")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise busy from None
        raise CannotCreateError(f"Cannot lock {output} ({error.strerror}). Use a file system with locks.") from None
    if os.fstat(lock).st_nlink == 0:  # Its holder finished, and removed it, since it was opened.
        raise busy


def _remove_staged(output: Path, but: Path | None = None) -> None:
    """Remove unfinished work, unless it is a complete dataset on its way up."""
    entries = list((output / HIDDEN).iterdir())
    if not {"complete", "arriving"} & {entry.name for entry in entries}:
        for entry in entries:
            if entry.name != "lock" and entry != but:
                _remove(entry)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
