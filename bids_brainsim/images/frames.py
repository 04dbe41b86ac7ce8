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
            "Correct FrameTimesStart and FrameDuration, both in seconds."
        )
    return starts, ends


def frame_weights(name: str, starts: Array, ends: Array, window: Window | None) -> tuple[float, ...]:
    """Each frame's share of the time within `window`."""
    first, last = window or (starts[0], ends[-1])
    seconds = np.maximum(np.minimum(ends, last) - np.maximum(starts, first), 0)
    if min(ends[-1], last) - max(starts[0], first) < COVERAGE * (last - first) or not seconds.any():
        raise DataError(
            f"{name} runs from {starts[0]:g} to {ends[-1]:g} s, which does not cover --frames {first:g} {last:g}. "
            "Choose seconds that every scan covers."
        )
    return tuple((seconds / seconds.sum()).tolist())


def require_one_window(windows: Mapping[str, Window]) -> None:
    """Averages over different times after injection are different quantities."""
    names, edges = list(windows), np.array(list(windows.values())).reshape(-1, 2)
    if len(names) < 2:
        return
    usual = edges[np.argsort(edges.sum(1))[len(edges) // 2]]
    shift = np.abs(edges - usual).max(1)
    if shift.max() > max(SLACK_SECONDS, (1 - COVERAGE) * (usual[1] - usual[0])):
        odd = edges[shift.argmax()]
        raise DataError(
            f"Frame timing differs between scans: {names[shift.argmax()]} runs from {odd[0]:g} to {odd[1]:g} s, "
            f"others from {usual[0]:g} to {usual[1]:g} s. Pass --frames START END with seconds that all cover."
        )
