"""Dynamic scans are averaged by frame duration."""

import numpy as np
import pytest
from inputs_support import DECOYS, SCANS, assert_clean
from support import make_dataset, refusal, save, scan_path, synthesize

# With weights of 1 and 3, the last two frames average to the clean scans.
FRAMES = np.stack([SCANS * 2 - DECOYS, SCANS + 3 * DECOYS, SCANS - DECOYS], axis=-1)


def timing(starts, durations):
    return {"FrameTimesStart": starts, "FrameDuration": durations}


@pytest.fixture
def dynamic(tmp_path):
    return make_dataset(tmp_path / "in", images=FRAMES, sidecar=timing([0, 600, 900], [600, 300, 900]))


def test_all_frames_are_weighted_by_duration(tmp_path, output):
    root = make_dataset(tmp_path / "in", images=FRAMES[..., 1:], sidecar=timing([0, 100], [100, 300]))
    synthesize(root, output, "--normalization", "none")
    assert_clean(output, "none")


def test_a_window_serves_scans_of_any_framing(dynamic, output):
    save(scan_path(dynamic, 0), FRAMES[0, ..., 1:], sidecar=timing([0, 900], [900, 2000]))
    save(scan_path(dynamic, 1), SCANS[1], sidecar=timing([600], [1200]))
    save(scan_path(dynamic, 2), SCANS[2], sidecar={})
    message = refusal(dynamic, output, code=65)
    assert all(text in message for text in ("2 scans", "real001", "real002", "--frames START END"))
    log = synthesize(dynamic, output, "--frames", 600, 1800, "--normalization", "none").err
    assert "without frame times, used as they are: 1 (sub-real003" in log
    assert_clean(output, "none")


@pytest.mark.parametrize(
    ("n_frames", "sidecar", "message"),
    [
        (3, {}, "lacks FrameTimesStart"),
        (3, timing([0, 600], [600, 1200]), "has 2 FrameTimesStart"),
        (3, timing([0, 10, 15], [600, 300, 900]), "overlap"),
        (3, timing([0, None, 900], [600, 300, 900]), "numbers of seconds"),
        (3, timing([0, 300, 600], [300, 300, 300]), "do not cover"),
        (3, timing([0, 600, 1740], [600, 60, 600]), "do not cover"),
        (1, timing([0], [5400]), "cannot be cut"),
    ],
)
def test_bad_timing_is_refused(n_frames, sidecar, message, dynamic, output):
    save(scan_path(dynamic, 3), FRAMES[3, ..., :n_frames], sidecar=sidecar)
    error = refusal(dynamic, output, "--frames", 600, 1800, code=65)
    assert "sub-real004" in error
    assert message in error


def test_static_scans_need_no_common_timing(dataset, output):
    save(scan_path(dataset, 0), SCANS[0], sidecar=timing([0], [600]))
    save(scan_path(dataset, 1), SCANS[1], sidecar=timing([1800], [1200]))
    save(scan_path(dataset, 2), SCANS[2], sidecar=timing([0, 60], [60, 60]))
    synthesize(dataset, output)
    assert_clean(output)


def test_a_window_needs_frame_times(dataset, output):
    assert "none has them" in refusal(dataset, output, "--frames", 0, 60, code=64)
    assert "later end" in refusal(dataset, output, "--frames", 60, 0, code=64)
