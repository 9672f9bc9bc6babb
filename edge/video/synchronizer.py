"""Approximate time synchronization: selects each tick's timestamp, and each camera's nearest frame."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge.video.frame_rates import estimate_frame_interval

MAX_SKEW_S = 0.1  # a camera with no frame this close to the tick's timestamp is omitted from the tick
MAX_LAG_S = 0.6  # a camera this far behind the newest frame is not waited for
LAG_INTERVAL_COUNT = 2  # unless that is fewer than this many of its frame intervals
STALL_TIMEOUT_S = 0.1  # maximum wait for a camera that has no new frame
MAX_OMISSION_S = 0.7  # a camera that has been omitted for this long determines the next tick's timestamp
MIN_STEP_S = 0.005  # minimum timestamp increase that counts as a new frame

# Frames count as simultaneous within this fraction of a frame interval, and within MAX_SPAN_S.
SPAN_FRACTION = 0.8
MAX_SPAN_S = 0.1

HALF_INTERVAL_TOLERANCE = 1.2  # a slow stream's nearest frame may be this many half frame intervals away


@dataclass(frozen=True)
class FrameAlignment:
    """A tick's timestamp, and for each usable camera the index of its nearest frame."""

    timestamp_s: float
    frame_indices: dict[str, int]


class FrameSynchronizer:
    """Selects the newest timestamp that the cameras have in common, so a slow consumer skips frames and never lags."""

    def __init__(self) -> None:
        self._last_timestamp_s = -math.inf
        self._last_latency_s = 0.0  # age of that timestamp when it was selected
        self._last_selected_s: dict[str, float] = {}  # capture time of each camera's frame in the last tick
        self._last_newest_s: dict[str, float] = {}  # capture time of each camera's newest frame at the last tick
        self._last_included_s: dict[str, float] = {}  # timestamp of each camera's last tick, or of its first omission
        self._stalled_since_s = math.inf

    def align_frames(self, capture_times_s: Mapping[str, np.ndarray], now_s: float) -> FrameAlignment | None:
        """Select the next tick's frames.

        Args:
            capture_times_s: Ascending capture times of the available frames, by camera id. No array may be empty.
            now_s: The current time on the same clock.

        Returns:
            None if no new tick is ready; call again later.
        """
        timestamp_s = self._find_omitted_camera_frame(capture_times_s)
        if timestamp_s is None:
            timestamp_s = self._select_timestamp(capture_times_s, now_s)
        if timestamp_s is None:
            return None
        frame_indices = {}
        for camera_id, times_s in capture_times_s.items():
            nearest_index = int(np.abs(times_s - timestamp_s).argmin())
            if abs(times_s[nearest_index] - timestamp_s) <= MAX_SKEW_S:
                frame_indices[camera_id] = nearest_index
        self._last_selected_s = {
            camera_id: capture_times_s[camera_id][frame_index] for camera_id, frame_index in frame_indices.items()
        }
        self._last_newest_s = {camera_id: times_s[-1] for camera_id, times_s in capture_times_s.items()}
        self._last_included_s = {
            camera_id: timestamp_s if camera_id in frame_indices else self._last_included_s.get(camera_id, timestamp_s)
            for camera_id in capture_times_s
        }
        self._last_timestamp_s = timestamp_s
        self._last_latency_s = now_s - timestamp_s
        self._stalled_since_s = math.inf
        return FrameAlignment(timestamp_s, frame_indices)

    def _find_omitted_camera_frame(self, capture_times_s: Mapping[str, np.ndarray]) -> float | None:
        """Return the capture time of a new frame of the camera that has been omitted longest, over `MAX_OMISSION_S`.

        Otherwise the frames of a slow camera can fall between the ticks indefinitely.
        """
        newest_s = max((times_s[-1] for times_s in capture_times_s.values()), default=0)
        candidates = []  # (time of the last inclusion, capture time)
        for camera_id, times_s in capture_times_s.items():
            last_included_s = self._last_included_s.get(camera_id, math.inf)
            if self._last_timestamp_s - last_included_s < MAX_OMISSION_S:
                continue
            is_recent = times_s[-1] >= newest_s - _compute_max_lag(times_s)
            if is_recent and times_s[-1] > self._last_timestamp_s + MIN_STEP_S:
                candidates.append((last_included_s, float(times_s[-1])))
        return min(candidates)[1] if candidates else None

    def _select_timestamp(self, capture_times_s: Mapping[str, np.ndarray], now_s: float) -> float | None:
        newest_s = max((times_s[-1] for times_s in capture_times_s.values()), default=0)
        ready_times_s = []  # newest capture time of each camera that has a new frame
        has_stalled_camera = False
        span_s = MAX_SPAN_S
        for camera_id, times_s in capture_times_s.items():
            if times_s[-1] < newest_s - _compute_max_lag(times_s):
                continue
            # The margin of half an interval prevents a clock correction from being counted as a new frame.
            half_interval_s = _compute_half_interval(times_s)
            lower_bound_s = times_s[-1] - half_interval_s
            if lower_bound_s > max(self._last_timestamp_s, self._last_selected_s.get(camera_id, -math.inf)):
                ready_times_s.append(float(times_s[-1]))
                span_s = min(span_s, 2 * SPAN_FRACTION * half_interval_s)
            elif lower_bound_s > self._last_newest_s.get(camera_id, -math.inf):
                return None  # the camera is delivering, with more latency than the last tick had: let it catch up
            else:
                has_stalled_camera = True
        if not ready_times_s:
            return None
        if not has_stalled_camera:
            # The newest frames of unsynchronized cameras are as close together as any others, so use their midpoint.
            span_start_s = min(ready_times_s)
            span_end_s = max(time_s for time_s in ready_times_s if time_s <= span_start_s + span_s)
            return (span_start_s + span_end_s) / 2
        self._stalled_since_s = min(self._stalled_since_s, now_s)
        if now_s - self._stalled_since_s < STALL_TIMEOUT_S:
            return None
        # Keep the latency constant, so that the stalled camera does not have to catch up when it resumes.
        return min(*ready_times_s, max(now_s - self._last_latency_s, newest_s - MAX_LAG_S))


def find_nearest_frame(capture_times_s: np.ndarray, timestamp_s: float) -> int | None:
    """Return the index of the frame nearest to `timestamp_s` in the ascending `capture_times_s`.

    Return None if no frame is close enough, or if a nearer frame may still arrive.
    """
    half_interval_s = float(np.median(np.diff(capture_times_s))) / 2 if len(capture_times_s) > 1 else 0
    nearest_index = int(np.abs(capture_times_s - timestamp_s).argmin())
    tolerance_s = max(MAX_SKEW_S, HALF_INTERVAL_TOLERANCE * half_interval_s)
    is_close = abs(capture_times_s[nearest_index] - timestamp_s) <= tolerance_s
    is_final = capture_times_s[-1] + half_interval_s >= timestamp_s
    return nearest_index if is_close and is_final else None


def _compute_max_lag(capture_times_s: np.ndarray) -> float:
    """Return how far behind the newest frame a camera is still waited for: further if its frame rate is low."""
    return max(MAX_LAG_S, LAG_INTERVAL_COUNT * (estimate_frame_interval(capture_times_s) or 0))


def _compute_half_interval(capture_times_s: np.ndarray) -> float:
    """Return half of the interval between the last two frames, and no less than `MIN_STEP_S`."""
    if len(capture_times_s) < 2:
        return MIN_STEP_S
    return max(float(capture_times_s[-1] - capture_times_s[-2]) / 2, MIN_STEP_S)
