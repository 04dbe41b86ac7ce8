"""Averaging the frames of a dynamic scan."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError

# Scanners round frame times, so edges may disagree by this many seconds.
SLACK_SECONDS = 1.0
# A scan must cover this share of the window that is averaged.
COVERAGE = 0.95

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


def frame_times(name: str, n_frames: int, sidecar: Mapping[str, Any]) -> tuple[Array, Array]:
    """The checked start and end of each frame, in seconds."""
    try:
        starts, durations = (np.array(sidecar[key], float, ndmin=1) for key in ("FrameTimesStart", "FrameDuration"))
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
    return starts, ends


def frame_weights(name: str, starts: Array, ends: Array, window: Window | None) -> tuple[float, ...]:
    """Each frame's share of the time within `window`."""
    first, last = window or (starts[0], ends[-1])
    seconds = np.maximum(np.minimum(ends, last) - np.maximum(starts, first), 0)
    spanned = min(ends[-1], last) - max(starts[0], first) >= COVERAGE * (last - first)
    # A scan may pause, but a window that is mostly pause is not the time that was asked for.
    if window and not (spanned and 2 * seconds.sum() > last - first):
        raise DataError(
            f"{name} runs from {starts[0]:g} to {ends[-1]:g} s, and its frames do not cover --frames {first:g} "
            f"{last:g}. Choose seconds that every scan covers."
        )
    if len(starts) == 1 and 2 * seconds[0] <= ends[0] - starts[0]:
        raise DataError(
            f"{name} is one frame from {starts[0]:g} to {ends[0]:g} s, which cannot be cut to --frames {first:g} "
            f"{last:g}. Widen --frames, or leave the scan out."
        )
    return tuple((seconds / seconds.sum()).tolist())


def odd_windows(windows: Mapping[str, Window]) -> dict[str, str]:
    """What is wrong with each scan that is averaged over other times than most, and so is another quantity."""
    if not windows:
        return {}
    first, last = sorted(windows.values(), key=sum)[len(windows) // 2]
    slack = max(SLACK_SECONDS, (1 - COVERAGE) * (last - first))
    return {
        name: f"{name} runs from {start:g} to {end:g} s, but other scans' frames from {first:g} to {last:g} s. "
        "Pass --frames START END with seconds that all cover."
        for name, (start, end) in windows.items()
        if max(abs(start - first), abs(end - last)) > slack
    }
