"""Which cameras are masked for their frame rate."""

import numpy as np
import pytest

from edge.video.frame_rates import FrameTiming, estimate_frame_interval, find_slow_cameras


@pytest.mark.parametrize(
    ("fast_fps", "slow_fps", "delay_frame_count", "deadline_s", "is_masked"),
    [
        (10, 1, 1, None, True),
        (10, 2, 1, None, True),
        (60, 3, 1, None, False),
        (1, 1, 1, None, False),
        (10, 2, 0, None, False),
        (25, 4, 3, None, True),
        (10, 1, 1, 1, True),
        (10, 1, 1, 2, False),
    ],
)
def test_camera_is_masked_only_if_much_slower_than_another(
    fast_fps, slow_fps, delay_frame_count, deadline_s, is_masked
):
    timings = {"A": FrameTiming(1 / fast_fps, delay_frame_count), "B": FrameTiming(1 / slow_fps, delay_frame_count)}
    assert find_slow_cameras(timings, deadline_s) == (["B"] if is_masked else [])


@pytest.mark.parametrize(
    ("capture_times_s", "expected_interval_s"),
    [([0, 0.1, 0.2, 0.3, 2.3], 0.1), ([0, 0.001, 1], 0.999), ([0, 1, 2, 3, 3.1, 3.2, 3.3], 0.1), ([0, 0.001], None)],
    ids=["gap", "first packet without a timestamp", "rate increase", "too few frames"],
)
def test_frame_interval_ignores_outliers_and_follows_changes(capture_times_s, expected_interval_s):
    assert estimate_frame_interval(np.array(capture_times_s)) == pytest.approx(expected_interval_s)
