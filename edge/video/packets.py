"""Compressed video packets, and the buffer from which an idle camera resumes decoding without a new keyframe."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass

HISTORY_S = 1.0  # default limit on the age of a requested frame, relative to the newest frame
MAX_PACKETS_PER_S = 1000  # buffer capacity per second of history
MIN_RECENT_FRAME_COUNT = 8  # timestamps retained even if they are older than the history


@dataclass(frozen=True)
class StreamFormat:
    """Codec parameters of a stream.

    Attributes:
        codec: FFmpeg's codec name, such as "h264".
        extradata: Out-of-band headers, such as the H.264 parameter sets.
        raw_format: Width, height and pixel format, for codecs whose packets do not carry them.
        has_parser_delay: True if the parser emits a packet only when the next packet starts to arrive.
    """

    codec: str
    extradata: bytes | None = None
    raw_format: tuple[int, int, str] | None = None
    has_parser_delay: bool = False


@dataclass(frozen=True)
class Packet:
    """One compressed frame.

    Attributes:
        pts_s: Presentation timestamp, on the stream's clock.
        sender_unix_s: Capture time on the camera's wall clock, from RTCP sender reports.
        is_damaged: True if part of the packet may have been lost in transit.
        is_clock_trusted: True if the rig file declares that the camera's wall clock is synchronized.
    """

    format: StreamFormat
    data: bytes
    pts_s: float
    is_keyframe: bool
    sender_unix_s: float | None = None
    is_damaged: bool = False
    is_clock_trusted: bool = False


# Opens one connection and yields its packets. The argument is the timeout for opening it, in seconds.
PacketSource = Callable[[float], Generator[Packet, None, None]]


class PacketBuffer:
    """Thread-safe buffer of the packets that are required to decode any frame of the last `history_s`.

    Packets are addressed by a packet index that increases in order of arrival.

    Attributes:
        is_damaged: True from a damaged packet until the next undamaged keyframe.
        packets_since_keyframe: Number of packets received after the last keyframe.
        next_keyframe_pts_s: Predicted timestamp of the next keyframe, assuming a constant keyframe interval.
            NaN until two keyframes have arrived.
    """

    def __init__(self, history_s: float = HISTORY_S) -> None:
        self.is_damaged = False
        self.packets_since_keyframe = 0
        self.next_keyframe_pts_s = math.nan
        self._history_s = history_s
        self._capacity = round(MAX_PACKETS_PER_S * history_s)
        self._lock = threading.Lock()
        self._packets: deque[Packet] = deque()
        self._keyframes: deque[tuple[int, float]] = deque()  # (packet index, pts_s)
        self._recent_pts_s: deque[float] = deque(maxlen=self._capacity)
        self._first_index = 0
        self._is_waiting_for_keyframe = True
        self._last_keyframe_pts_s = math.nan

    @property
    def end_index(self) -> int:
        """The index that the next packet will receive."""
        with self._lock:
            return self._first_index + len(self._packets)

    def add_packet(self, packet: Packet) -> None:
        """Append `packet`, unless it cannot be decoded, and evict the packets that are no longer required."""
        with self._lock:
            if packet.is_damaged or len(self._packets) >= self._capacity:
                self._skip_to_keyframe(self._first_index + len(self._packets))
            self.packets_since_keyframe += 1
            if packet.is_keyframe and not packet.is_damaged:
                self._register_keyframe(packet.pts_s)
            if self._is_waiting_for_keyframe:
                return
            self._packets.append(packet)
            self._recent_pts_s.append(packet.pts_s)
            self._evict_history(packet.pts_s - self._history_s)

    def get_packet(self, packet_index: int) -> Packet | None:
        """Return the packet at `packet_index`, or None if it is not in the buffer."""
        with self._lock:
            offset = packet_index - self._first_index
            return self._packets[offset] if 0 <= offset < len(self._packets) else None

    def find_start_index(self, pts_s: float) -> int:
        """Return the index of the last keyframe at or before `pts_s`, or of the oldest packet if there is none."""
        with self._lock:
            indices = (index for index, keyframe_pts_s in self._keyframes if keyframe_pts_s <= pts_s)
            return max(indices, default=self._first_index)

    def get_decodable_pts(self, reorder_depth: int = 0) -> list[float]:
        """Return the ascending timestamps of the recent frames, without the newest `reorder_depth`.

        A decoder outputs those newest frames only after it has received later packets.
        """
        with self._lock:
            return sorted(self._recent_pts_s)[: max(len(self._recent_pts_s) - reorder_depth, 0)]

    def release_before(self, packet_index: int) -> None:
        """Drop the packets before `packet_index`, which the decoder has consumed."""
        with self._lock:
            self._drop_before(packet_index)

    def mark_damaged(self, packet_index: int) -> None:
        """Drop every packet before the first keyframe that follows the damaged packet at `packet_index`."""
        with self._lock:
            self._skip_to_keyframe(packet_index + 1)

    def _register_keyframe(self, pts_s: float) -> None:
        self._is_waiting_for_keyframe = False
        self.is_damaged = False
        self.packets_since_keyframe = 0
        self._keyframes.append((self._first_index + len(self._packets), pts_s))
        self.next_keyframe_pts_s = 2 * pts_s - self._last_keyframe_pts_s
        self._last_keyframe_pts_s = pts_s

    def _evict_history(self, cutoff_pts_s: float) -> None:
        """Drop the timestamps before `cutoff_pts_s`, and the packets before the last keyframe at or before it."""
        while self._recent_pts_s[0] < cutoff_pts_s and len(self._recent_pts_s) > MIN_RECENT_FRAME_COUNT:
            self._recent_pts_s.popleft()
        while len(self._keyframes) > 1 and self._keyframes[1][1] <= cutoff_pts_s:
            self._keyframes.popleft()
        if self._keyframes and self._keyframes[0][1] <= cutoff_pts_s:
            self._drop_before(self._keyframes[0][0])

    def _skip_to_keyframe(self, min_index: int) -> None:
        """Drop the packets before the first keyframe at or after `min_index`; all packets if there is none."""
        keyframe_index = next((index for index, _ in self._keyframes if index >= min_index), None)
        self.is_damaged = keyframe_index is None
        self._is_waiting_for_keyframe = self.is_damaged
        if keyframe_index is None:
            self._drop_before(self._first_index + len(self._packets))
            self._first_index += 1  # the gap in the indices makes the decoder flush its codec
        else:
            self._drop_before(keyframe_index)
        self._recent_pts_s = deque((packet.pts_s for packet in self._packets), maxlen=self._capacity)

    def _drop_before(self, packet_index: int) -> None:
        while self._first_index < packet_index and self._packets:
            self._packets.popleft()
            self._first_index += 1
        while self._keyframes and self._keyframes[0][0] < self._first_index:
            self._keyframes.popleft()
