"""The decoding state of one connection to a camera, and a snapshot of the frames that it can deliver."""

import math
from dataclasses import dataclass

import numpy as np

from edge.video.clock import ClockState, StreamClock
from edge.video.codecs import Codec
from edge.video.frame_rates import FrameTiming, estimate_frame_interval
from edge.video.latency_monitor import MAX_LATENCY_S
from edge.video.lazy_decoder import LazyDecoder
from edge.video.packets import HISTORY_S, PacketBuffer

BASE_LATENCY_FRAME_COUNT = 2  # the age, in frame intervals, that the newest frame of a healthy stream can reach


class Connection:
    """The clock, packet buffer and decoder for one continuous sequence of timestamps.

    With `deadline_s`, packets are retained that much longer, and frames may be requested in any order. The methods
    take a `ClockState`, so that a caller can base several decisions on one snapshot of `clock`.
    """

    def __init__(self, codec: Codec, deadline_s: float | None) -> None:
        self.clock = StreamClock()
        self.packet_buffer = PacketBuffer(HISTORY_S + (deadline_s or 0))
        self.decoder = LazyDecoder(codec, self.packet_buffer, is_seekable=deadline_s is not None)

    def is_late(self, clock_state: ClockState, pts_s: float, now_s: float) -> bool:
        """Return True if the newest decodable frame, with the timestamp `pts_s`, is too old to use at `now_s`."""
        expected_frame_count = BASE_LATENCY_FRAME_COUNT + self.decoder.codec.reorder_depth
        expected_latency_s = expected_frame_count * clock_state.frame_interval_s
        return now_s - pts_s - clock_state.offset_s > MAX_LATENCY_S + expected_latency_s

    def compute_seek_pts(self, clock_state: ClockState, timestamp_s: float) -> float:
        """Return a lower bound on the stream timestamp of the frame that a tick at `timestamp_s` will request."""
        return timestamp_s - clock_state.offset_s - clock_state.frame_interval_s

    def compute_time_since_next_keyframe(self, clock_state: ClockState, timestamp_s: float) -> float:
        """Return the time from the predicted next keyframe to the future `timestamp_s`.

        Return infinity if no keyframe is predicted between the newest packet and the frame for `timestamp_s`.
        """
        keyframe_pts_s = self.packet_buffer.next_keyframe_pts_s
        received_until_pts_s = clock_state.newest_pts_s + clock_state.frame_interval_s / 2
        if received_until_pts_s < keyframe_pts_s <= self.compute_seek_pts(clock_state, timestamp_s):
            return timestamp_s - clock_state.offset_s - keyframe_pts_s
        return math.inf


@dataclass(frozen=True)
class AvailableFrames:
    """The frames that a healthy camera can currently decode.

    Attributes:
        pts_s: Their ascending timestamps on the stream's clock.
        capture_times_s: Their capture times on the monotonic clock.
    """

    connection: Connection
    pts_s: np.ndarray
    capture_times_s: np.ndarray

    def estimate_timing(self) -> FrameTiming | None:
        """Return the stream's current timing, or None if there are too few frames."""
        interval_s = estimate_frame_interval(self.pts_s)
        if interval_s is None:
            return None
        has_parser_delay = self.connection.clock.get_state().has_parser_delay
        return FrameTiming(interval_s, has_parser_delay + self.connection.decoder.codec.reorder_depth)

    def compute_backlog_s(self, frame_index: int) -> float:
        """Return the duration of video that must be decoded to output the frame at `frame_index`."""
        return self._count_backlog_packets(frame_index) * self.connection.clock.get_state().frame_interval_s

    def predict_backlog_s(self, timestamp_s: float) -> float:
        """Return the duration of video to decode for a future frame, from the current state or the next keyframe."""
        clock_state = self.connection.clock.get_state()
        current_backlog_s = self._count_backlog_packets(len(self.pts_s) - 1) * clock_state.frame_interval_s
        continued_backlog_s = current_backlog_s + max(timestamp_s - float(self.capture_times_s[-1]), 0)
        since_keyframe_s = self.connection.compute_time_since_next_keyframe(clock_state, timestamp_s)
        return min(continued_backlog_s, since_keyframe_s + clock_state.frame_interval_s)

    def _count_backlog_packets(self, frame_index: int) -> int:
        later_frame_count = len(self.pts_s) - 1 - frame_index
        packet_count = self.connection.decoder.count_backlog_packets(float(self.pts_s[frame_index]))
        return max(packet_count - later_frame_count, 0)
