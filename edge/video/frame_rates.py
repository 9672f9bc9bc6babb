"""Detection of cameras whose frames arrive too long after the other cameras' to be part of the same tick."""

import itertools
import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

# Compared with the fastest camera. It admits H.264 at 3 fps beside any rate, and excludes 2 fps beside 7 or more.
MAX_EXCESS_FRAME_AGE_S = 0.68
# With triggers, a camera whose frames age by less than this multiple of the deadline is in time for some of them.
MAX_FRAME_AGE_DEADLINE_RATIO = 1.5
INTERVAL_WINDOW = 5  # frame intervals

LOW_FRAME_RATE_REASON = (
    "its frame rate is too low to align its frames with the other cameras'; "
    "set it to 10 fps or more, and disable any smart codec and B-frames"
)


class FrameTiming(NamedTuple):
    """A stream's frame interval, and the number of later frames that must arrive before a frame can be decoded."""

    interval_s: float
    delay_frame_count: int

    @property
    def max_frame_age_s(self) -> float:
        """The age of the newest decodable frame just before the next one becomes decodable."""
        return (self.delay_frame_count + 1) * self.interval_s


def estimate_frame_interval(capture_times_s: np.ndarray) -> float | None:
    """Return the median of the last `INTERVAL_WINDOW` frame intervals, or None if there are fewer than two."""
    recent_times_s = capture_times_s[-INTERVAL_WINDOW - 1 :].tolist()
    intervals_s = [end_s - start_s for start_s, end_s in itertools.pairwise(recent_times_s)]
    return statistics.median_high(intervals_s) if len(intervals_s) > 1 else None


def find_slow_cameras(timings: Mapping[str, FrameTiming], deadline_s: float | None) -> list[str]:
    """Return the ids of the cameras that are too slow to be used together with the fastest one.

    Args:
        timings: The timing of each usable camera, by camera id.
        deadline_s: The deadline of a trigger; None for continuous operation.
    """
    min_age_s = min((timing.max_frame_age_s for timing in timings.values()), default=0)
    age_limit_s = max(min_age_s + MAX_EXCESS_FRAME_AGE_S, MAX_FRAME_AGE_DEADLINE_RATIO * (deadline_s or 0))
    return [camera_id for camera_id, timing in timings.items() if timing.max_frame_age_s > age_limit_s]
