"""Estimate the tick interval, and how long each camera goes without a frame. Coverage deadlines depend on both."""

import math
from collections import deque

import numpy as np

INTERVAL_WINDOW = 8  # ticks
GAP_DECAY_TICKS = 0.25  # subtracted from a camera's longest gap on every tick for which it has a frame
MAX_LEAD_TIME_S = 0.7


class TickRateEstimator:
    """Tracks recent tick intervals, starting from `expected_tick_s`.

    Attributes:
        start_timestamp_s: The timestamp of the first tick, or of the first one after time last went backward.
    """

    def __init__(self, camera_count: int, expected_tick_s: float) -> None:
        self.start_timestamp_s = math.inf
        self._last_timestamp_s = math.inf
        self._intervals_s = deque([expected_tick_s] * 2, maxlen=INTERVAL_WINDOW)
        self._current_gap_ticks = np.zeros(camera_count)  # consecutive ticks without a frame
        self._longest_gap_ticks = np.zeros(camera_count)

    @property
    def tick_s(self) -> float:
        """The second longest recent interval. The longest is ignored, since one stall does not predict another."""
        return sorted(self._intervals_s)[-2]

    @property
    def lead_times_s(self) -> np.ndarray:
        """(cameras,): how long before its deadline each camera must be used, since it may have no frame then."""
        return np.ceil(self._longest_gap_ticks) * self.tick_s

    def update(self, timestamp_s: float, has_frame: np.ndarray) -> None:
        """Record a tick. `has_frame` is a (cameras,) boolean array."""
        if timestamp_s < self._last_timestamp_s:
            self.start_timestamp_s = timestamp_s
        elif timestamp_s > self._last_timestamp_s:
            self._intervals_s.append(timestamp_s - self._last_timestamp_s)
        self._last_timestamp_s = timestamp_s
        self._current_gap_ticks = np.where(has_frame, 0, self._current_gap_ticks + 1)
        longest_gap_ticks = np.maximum(self._longest_gap_ticks - GAP_DECAY_TICKS * has_frame, self._current_gap_ticks)
        max_gap_ticks = (MAX_LEAD_TIME_S + 1e-6) // self.tick_s
        self._longest_gap_ticks = np.minimum(longest_gap_ticks, max_gap_ticks)
