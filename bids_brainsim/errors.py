"""Errors that users can act on, each with its BEP027 exit code."""

import errno
from collections.abc import Iterable, Sequence

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class BrainSimError(ValueError):
    """A problem whose message names the cause and the remedy."""

    exit_code = 1


class InvalidDatasetError(BrainSimError):
    """BIDS_DIR is not a usable dataset."""

    exit_code = 16


class UnknownLevelError(BrainSimError):
    """The analysis level is neither participant nor group."""

    exit_code = 17


class NoMatchError(BrainSimError):
    """The filters matched no scan."""

    exit_code = 18


class UsageError(BrainSimError):
    """An option is wrong, or one is needed to settle a choice."""

    exit_code = 64


class DataError(BrainSimError):
    """An image, table or model is unusable, or the privacy audit refused the result."""

    exit_code = 65


class DamagedFileError(DataError):
    """A file does not hold what its name says."""


class MissingInputError(BrainSimError):
    """An input is missing or unreadable."""

    exit_code = 66


class CannotCreateError(BrainSimError):
    """The output cannot be created."""

    exit_code = 73


class InputOutputError(BrainSimError):
    """Reading or writing failed, as on a full disk."""

    exit_code = 74


def explained(error: Exception) -> BrainSimError:
    """Any failure, as a message with a remedy and an exit code."""
    if isinstance(error, BrainSimError):
        return error
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return BrainSimError("Out of memory. Pass --mem-mb with what this job really has, or a lower --nprocs.")
    if isinstance(error, OSError):
        cause = f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "")
        if error.errno in NO_ROOM:
            return InputOutputError(f"{cause}. Make room for OUTPUT_DIR and the work folder, then run again.")
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return CannotCreateError(f"{cause}. Check the permissions, or choose another folder.")
        return InputOutputError(f"{cause}. Check the disk and the path, then run again.")
    return BrainSimError(f"Unexpected {type(error).__name__}: {error}. Please report it, with the output of -v.")


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first items, separated by commas, and how many more there are."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def refuse_unusable(problems: Sequence[str]) -> None:
    """Report every unusable scan in one error."""
    if len(problems) == 1:
        raise DataError(problems[0])
    if problems:
        raise DataError(f"{len(problems)} scans are unusable:\n" + "\n".join(f"  {problem}" for problem in problems))
