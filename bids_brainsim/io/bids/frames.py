"""Averaging the frames of a dynamic scan. Times are in seconds after the injection."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError

# Scanners round frame times, so edges may disagree by this many seconds.
SLACK_SECONDS = 1.0
# A scan must cover this share of the window that is averaged.
COVERAGE = 0.95
# Static scans of one protocol start tens of minutes apart, as at 45 to 75 minutes for FDG. Beyond this ratio between
# their times after injection, they are of different protocols, as at 50 and at 90 minutes.
STATIC_RATIO = 1.5

Window = tuple[float, float]


def averaging(
    name: str, n_frames: int, sidecar: Mapping[str, Any], wanted: Window | None
) -> tuple[tuple[float, ...], Window | None]:
    """The weight of each frame, and the seconds averaged. A 3D image need not say which those were."""
    try:
        starts, ends = frame_times(name, n_frames, sidecar)
    except DataError:
        if n_frames > 1 or (wanted and isinstance(sidecar.get("FrameDuration"), list)):
            raise
        return (1.0,), None
    return frame_weights(name, starts, ends, wanted), wanted or (starts[0], ends[-1])


def seconds_in(sidecar: Mapping[str, Any], key: str) -> float | None:
    """The field, if it is one number."""
    try:
        seconds = np.array(sidecar[key], float).item()
    except (KeyError, TypeError, ValueError):
        return None
    return float(seconds) if isfinite(seconds) else None


def injection_start(sidecar: Mapping[str, Any]) -> float | None:
    """On the sidecar's own clock, which starts at `TimeZero`."""
    return seconds_in(sidecar, "InjectionStart")


def stated_span(sidecar: Mapping[str, Any]) -> Window | None:
    """From the first frame's start to the last one's end, on the sidecar's own clock."""
    try:
        starts, durations = _frame_lists(sidecar)
        return float(starts[0]), float(starts[-1] + durations[-1])
    except (LookupError, TypeError, ValueError):
        return None


def _frame_lists(sidecar: Mapping[str, Any]) -> list[Array]:
    return [np.array(sidecar[key], float, ndmin=1) for key in ("FrameTimesStart", "FrameDuration")]


def frame_times(name: str, n_frames: int, sidecar: Mapping[str, Any]) -> tuple[Array, Array]:
    """The checked start and end of each frame. Without `InjectionStart`, the clock starts at the injection."""
    try:
        starts, durations = _frame_lists(sidecar)
    except (KeyError, TypeError, ValueError):
        raise DataError(
            f"{name} has {n_frames} frames, but its sidecar lacks FrameTimesStart or FrameDuration. "
            "Give both as lists of seconds."
        ) from None
    if not starts.shape == durations.shape == (n_frames,):
        raise DataError(
            f"{name} has {n_frames} frames, but its sidecar has {starts.size} FrameTimesStart and "
            f"{durations.size} FrameDuration values. Correct the sidecar."
        )
    ends = starts + durations
    ordered = (np.diff(starts) > 0).all() and (starts[1:] >= ends[:-1] - SLACK_SECONDS).all()
    if not (np.isfinite(ends).all() and (durations > 0).all() and ordered):
        raise DataError(
            f"{name} has frames that overlap, run backwards or last no time. "
            "Correct FrameTimesStart and FrameDuration, both numbers of seconds."
        )
    injection = injection_start(sidecar)
    if injection is None and "InjectionStart" in sidecar:
        raise DataError(f"{name} has the InjectionStart {sidecar['InjectionStart']!r}. Give seconds from TimeZero.")
    # No frame precedes its scan, so frames from 0 in a scan that starts later count from the scan's start.
    origin = max(seconds_in(sidecar, "ScanStart") or 0, 0) if starts[0] == 0 else 0
    shift = origin - (injection or 0)
    return starts + shift, ends + shift


def frame_weights(name: str, starts: Array, ends: Array, window: Window | None) -> tuple[float, ...]:
    """Each frame's share of the time within `window`."""
    first, last = window or (starts[0], ends[-1])
    seconds = np.maximum(np.minimum(ends, last) - np.maximum(starts, first), 0)
    spanned = min(ends[-1], last) - max(starts[0], first) >= COVERAGE * (last - first)
    # A scan may pause, but a window that is mostly pause is not the time that was asked for.
    if window and not (spanned and 2 * seconds.sum() > last - first):
        raise DataError(
            f"{name} runs from {starts[0]:g} to {ends[-1]:g} s after injection, and its frames do not cover "
            f"--frames {first:g} {last:g}. Choose seconds that every scan covers."
        )
    if len(starts) == 1 and 2 * seconds[0] <= ends[0] - starts[0]:
        raise DataError(
            f"{name} is one frame from {starts[0]:g} to {ends[0]:g} s after injection, which cannot be cut to "
            f"--frames {first:g} {last:g}. Widen --frames, or leave the scan out."
        )
    return tuple((seconds / seconds.sum()).tolist())


def odd_windows(windows: Mapping[str, Window]) -> dict[str, str]:
    """What is wrong with each scan that is averaged over other times than most, and so is another quantity."""
    if not windows:
        return {}
    first, last = _usual(windows)
    slack = max(SLACK_SECONDS, (1 - COVERAGE) * (last - first))
    return {
        name: f"{name} runs from {start:g} to {end:g} s after injection, but other scans' frames from {first:g} to "
        f"{last:g} s. Pass --frames START END with seconds that all cover."
        for name, (start, end) in windows.items()
        if max(abs(start - first), abs(end - last)) > slack
    }


def odd_static_windows(windows: Mapping[str, Window]) -> dict[str, str]:
    """The same for a cohort of 3D scans, whose times cannot be chosen and so need agree only roughly."""
    if not windows:
        return {}
    first, last = _usual(windows)
    return {
        name: f"{name} was taken {start:g} to {end:g} s after injection, but other scans {first:g} to {last:g} s "
        "after it, so it shows another quantity. Leave it out, or correct InjectionStart and FrameTimesStart."
        for name, (start, end) in windows.items()
        if abs(start + end - first - last) > (STATIC_RATIO - 1) * min(abs(start + end), abs(first + last))
    }


def _usual(windows: Mapping[str, Window]) -> Window:
    """The median by midpoint."""
    return sorted(windows.values(), key=sum)[len(windows) // 2]
