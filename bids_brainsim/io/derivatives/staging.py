"""OUTPUT_DIR: one run at a time, and a dataset that appears only when it is whole.

OUTPUT_DIR may be a mount point, so the dataset is built in a hidden folder inside it and then moved up. The
description is the first file to leave and the last to arrive. Until it arrives, the move can be undone: by the run
itself when it fails, or by the next one when it is killed.
"""

import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from bids_brainsim.errors import CannotCreateError, DataError, listing
from bids_brainsim.io.derivatives.dataset import APP
from bids_brainsim.io.files import cleaning_up, creating, read_json, size_of, write_json
from bids_brainsim.progress import log

HIDDEN = f".{APP}"
DESCRIPTION = "dataset_description.json"
_LOCK = "lock"
# The folder that takes the earlier output. Its name says how far the move got.
_LEAVING, _LEFT, _REPLACED = "leaving", "left", "replaced"
# A folder that holds only these counts as empty.
_IGNORED = {HIDDEN, ".git", ".datalad", ".gitattributes", ".DS_Store", "lost+found"}
_OWN_ENTRY = re.compile(r"sub-synth\d+|docs|code|README|participants\.(tsv|json)|sessions\.json|\.bidsignore")
_OWN_FILE = re.compile(
    r"(sub-synth\d+)/((ses-\w+/)?\w+/\1_([\w+-]+_)?desc-(synthetic_[^_]+|lesion_mask)\.(json|nii\.gz)|\1_sessions\.tsv)"
    r"|code/settings\.json|(.*/)?\.DS_Store"
    r"|docs/(report\.html|evaluation\.json|methods\.md|privacy\.md|truth/([^/]+\.nii\.gz|lesions\.(tsv|json)))"
    r"|README|participants\.(tsv|json)|sessions\.json|\.bidsignore"
)
_held: ContextVar[Path | None] = ContextVar("held", default=None)


@contextmanager
def claimed(output: Path, overwrite: bool, resumable: bool) -> Iterator[None]:
    """Hold OUTPUT_DIR for one run. Unless the run is `resumable`, its unfinished work goes when it fails.

    The steps of a run may claim it again: the outermost claim counts.
    """
    if _held.get() == output:
        yield
        return

    def tidy() -> None:
        _settle(output)
        if not resumable:
            _remove_staged(output)

    if os.path.isdir(output) and not os.path.lexists(output / HIDDEN):
        require_replaceable(output, overwrite)  # Before anything is written in what may be someone else's folder.
    with _locked(output):
        _settle(output)
        with cleaning_up(tidy):
            require_replaceable(output, overwrite)
            token = _held.set(output)
            try:
                yield
            except DataError:
                resumable = False  # Images that a check refused must not linger in a folder that is handed on.
                raise
            finally:
                _held.reset(token)


def staging_folder(output: Path, key: str) -> Path:
    return output / HIDDEN / key


def staged_bytes(output: Path) -> int:
    """The room taken by earlier tries, which `begin` either reuses or frees."""
    return size_of(output / HIDDEN)


def begin(output: Path, key: str) -> None:
    """Make the staging folder of the run `key`, keeping the finished subjects of an earlier try."""
    staging = staging_folder(output, key)
    _remove_staged(output, but=staging)
    staging.mkdir(exist_ok=True)
    others = [entry for entry in staging.iterdir() if not entry.name.startswith("sub-")]
    for leftover in [*staging.rglob(".*.partial"), *others]:
        _remove(leftover)


def publish(output: Path, key: str, description: Mapping[str, Any], overwrite: bool) -> None:
    """Move the staged dataset into a `claimed` folder."""
    require_replaceable(output, overwrite)
    hidden, staging = output / HIDDEN, staging_folder(output, key)
    write_json(hidden / "description", description)
    (hidden / _LEAVING).mkdir()
    for name in ([DESCRIPTION] if os.path.lexists(output / DESCRIPTION) else []) + _own_entries(output):
        (output / name).rename(hidden / _LEAVING / name)
    (hidden / _LEAVING).rename(hidden / _LEFT)
    for name in sorted(os.listdir(staging)):
        (staging / name).rename(output / name)
    staging.rmdir()
    (hidden / "description").rename(output / DESCRIPTION)


def _settle(output: Path) -> None:
    """Delete the earlier output if the new one arrived, and otherwise put it back. This too may be cut short."""
    hidden = output / HIDDEN
    if (hidden / _LEFT).exists() and os.path.lexists(output / DESCRIPTION):
        (hidden / _LEFT).rename(hidden / _REPLACED)
    if (hidden / _LEFT).exists():
        _require_only_own_files(output)
        for name in _own_entries(output):
            _remove(output / name)
        (hidden / _LEFT).rename(hidden / _LEAVING)
    if (hidden / _LEAVING).exists():
        for name in sorted(os.listdir(hidden / _LEAVING), key=lambda name: name == DESCRIPTION):
            (hidden / _LEAVING / name).rename(output / name)
        (hidden / _LEAVING).rmdir()
        log.info("Publishing was cut short, so %s is put back as it was.", output)
    _remove(hidden / _REPLACED)


def require_replaceable(output: Path, overwrite: bool) -> None:
    if not set(os.listdir(output)) - _IGNORED:
        return
    if not _is_own(output):
        raise CannotCreateError(
            f"{output} is not empty, and only an output of {APP} is ever replaced. Choose another folder."
        )
    if not overwrite:
        raise CannotCreateError(f"{output} holds an earlier output. Pass --overwrite, or choose another folder.")
    _require_only_own_files(output)
    if locked := [path for path in _own_paths(output) if path.is_dir() and not os.access(path, os.W_OK)]:
        raise CannotCreateError(f"{locked[0]} is read-only, so it cannot be replaced. Choose another folder.")


def _require_only_own_files(output: Path) -> None:
    files = (path.relative_to(output).as_posix() for path in _own_paths(output) if not path.is_dir())
    if foreign := [file for file in files if not _OWN_FILE.fullmatch(file)]:
        raise CannotCreateError(
            f"Replacing {output} would delete files that {APP} did not write: {listing(foreign, 3)}. Move them."
        )


def enclosing_output(path: Path) -> Path | None:
    """The published dataset that `path` lies in, if any."""
    return next(filter(_is_own, path.resolve().parents), None)


def _is_own(output: Path) -> bool:
    try:
        return bool(read_json(output / DESCRIPTION)["GeneratedBy"][0]["Name"] == APP)
    except (ValueError, LookupError, TypeError, OSError):
        return False


def _own_entries(output: Path) -> list[str]:
    return sorted(name for name in os.listdir(output) if _OWN_ENTRY.fullmatch(name))


def _own_paths(output: Path) -> Iterator[Path]:
    """Everything that replacing the output deletes, but for its description."""
    for name in _own_entries(output):
        yield output / name
        yield from (output / name).rglob("*")


@contextmanager
def _locked(output: Path) -> Iterator[None]:
    """Keep other runs out. Afterwards, the folders made for this go if they are empty."""
    hidden = output / HIDDEN
    made = [hidden, *(folder for folder in hidden.parents if not os.path.lexists(folder))]

    def remove_empty_folders() -> None:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()

    with cleaning_up(remove_empty_folders):
        with creating(output, "Choose a writable folder."):
            hidden.mkdir(parents=True, exist_ok=True)
            lock = (hidden / _LOCK).open("ab")
        with lock:
            _acquire(lock.fileno(), output)
            with cleaning_up(lambda: _remove(hidden / _LOCK)):
                yield


def _acquire(lock: int, output: Path) -> None:
    path = output / HIDDEN / _LOCK
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its holder may have finished, and removed it, since it was opened.
        if os.path.samestat(os.fstat(lock), path.stat()):
            return
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES, errno.ENOENT, errno.ESTALE):
            if error.errno in (errno.ENOSYS, errno.EOPNOTSUPP):
                _remove(path)
            raise CannotCreateError(f"Cannot lock {output} ({error.strerror}). Use a file system with locks.") from None
    raise CannotCreateError(f"Another run is writing to {output}. Wait for it, or choose another folder.")


def _remove_staged(output: Path, but: Path | None = None) -> None:
    for entry in list((output / HIDDEN).iterdir()):
        if entry.name != _LOCK and entry != but:
            # Half of a deleted folder must not be resumed: it may hold a sidecar without its image.
            _remove(output / HIDDEN / _REPLACED)
            with suppress(FileNotFoundError):
                _remove(entry.rename(output / HIDDEN / _REPLACED))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
