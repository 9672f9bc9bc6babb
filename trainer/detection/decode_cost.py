"""A model of the decoding work that a recording's ticks would cause if its cameras were live streams."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge.imaging.image_io import Size
from edge.inference.detector import MAX_GAP_S
from edge.video.frame_set import FrameSet

FRAME_DURATION_S = 1 / 25
PHASE_TOLERANCE_S = 1e-6  # prevents rounding from placing a keyframe's own timestamp in the previous interval


class DecodeCostModel:
    """Simulates streams whose keyframes are `keyframe_s` apart, staggered evenly over the cameras.

    With `keyframe_s` equal to 0, every frame can be decoded independently.
    """

    def __init__(self, camera_ids: Sequence[str], keyframe_s: float) -> None:
        self._keyframe_s = keyframe_s
        self._keyframe_phases_s = {
            camera_id: keyframe_s * camera_index / len(camera_ids) for camera_index, camera_id in enumerate(camera_ids)
        }
        self._decoded_until_s = dict.fromkeys(camera_ids, -math.inf)
        self._previous_timestamp_s = -math.inf
        self._decoded_duration_s = 0.0
        self._received_duration_s = 0.0

    @property
    def decoded_fraction(self) -> float:
        """The fraction of the received video that had to be decoded."""
        return min(self._decoded_duration_s / max(self._received_duration_s, 1e-9), 1)

    def wrap_frame_set(self, frame_set: FrameSet) -> FrameSet:
        """Return a copy of `frame_set` that reports simulated backlogs, and records the cost of each image read."""
        timestamp_s = frame_set.timestamp_s
        elapsed_s = timestamp_s - self._previous_timestamp_s
        self._previous_timestamp_s = timestamp_s
        is_contiguous = elapsed_s <= MAX_GAP_S  # after a gap the decoders' state is unknown, so no cost is recorded
        if is_contiguous:
            self._received_duration_s += elapsed_s * len(frame_set.camera_ids)

        def get_backlog_s(camera_id: str) -> float:
            if not self._keyframe_s:
                return 0
            since_keyframe_s = (timestamp_s - self._keyframe_phases_s[camera_id] + PHASE_TOLERANCE_S) % self._keyframe_s
            return min(timestamp_s - self._decoded_until_s[camera_id], since_keyframe_s + FRAME_DURATION_S)

        def get_image(camera_id: str, size: Size) -> np.ndarray | None:
            if is_contiguous and self._decoded_until_s[camera_id] < timestamp_s:
                self._decoded_duration_s += get_backlog_s(camera_id) if self._keyframe_s else elapsed_s
            self._decoded_until_s[camera_id] = timestamp_s
            return frame_set.get_image(camera_id, size)

        return replace(frame_set, get_image=get_image, get_backlog_s=get_backlog_s)
