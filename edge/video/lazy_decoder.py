"""On-demand decoding: packets are decoded only up to the requested frame."""

import math
import threading
from collections import deque

from edge.imaging.image_io import Size
from edge.video.codecs import MICROSECONDS_PER_S, Codec, DecodedFrame, to_microseconds
from edge.video.packets import PacketBuffer

MAX_QUEUED_FRAME_COUNT = 16


class LazyDecoder:
    """Thread-safe decoder that consumes `packet_buffer` on demand, starting from the last usable keyframe.

    Frames must be requested in ascending order, unless `is_seekable`: then decoded packets stay in the buffer, so
    that decoding can restart from an earlier keyframe.

    Attributes:
        native_size: Width and height of the last decoded frame; None before the first.
        decoded_count: Number of frames decoded.
    """

    def __init__(self, codec: Codec, packet_buffer: PacketBuffer, is_seekable: bool = False) -> None:
        self.codec = codec
        self.native_size: Size | None = None
        self.decoded_count = 0
        self._packet_buffer = packet_buffer
        self._is_seekable = is_seekable
        self._lock = threading.Lock()
        self._frames: deque[DecodedFrame] = deque(maxlen=MAX_QUEUED_FRAME_COUNT)
        self._next_packet_index = 0
        self._last_pts_us = -math.inf
        self._is_closed = False

    def count_backlog_packets(self, pts_s: float = math.inf) -> int:
        """Return the number of packets to decode to output the frame at `pts_s` and continue to the newest frame."""
        end_index = self._packet_buffer.end_index
        return end_index - max(self._next_packet_index, self._packet_buffer.find_start_index(pts_s))

    def decode_frame(self, pts_s: float) -> DecodedFrame | None:
        """Return the frame with the timestamp `pts_s`, or None if it is damaged or has been evicted."""
        pts_us = to_microseconds(pts_s)
        with self._lock:
            if self._is_seekable and self._has_discarded(pts_us):
                self._frames.clear()
                self._next_packet_index = -1  # below every index, so decoding restarts from a keyframe
                self._last_pts_us = -math.inf
            self._drop_frames_before(pts_us)
            while not self._frames and self._decode_next_packet(pts_s):
                self._drop_frames_before(pts_us)
            return self._frames[0] if self._frames and self._frames[0].pts_us == pts_us else None

    def prefetch_packet(self, min_pts_s: float, seek_pts_s: float = -math.inf) -> bool:
        """Decode one packet ahead of any request. Return False if there is none, or if the frame queue is full.

        Args:
            min_pts_s: No earlier frame will be requested, so earlier frames are dropped.
            seek_pts_s: The packets before the last keyframe at or before this timestamp are skipped.
        """
        with self._lock:
            self._drop_frames_before(min_pts_s * MICROSECONDS_PER_S)
            return len(self._frames) < MAX_QUEUED_FRAME_COUNT and self._decode_next_packet(max(min_pts_s, seek_pts_s))

    def close(self) -> None:
        """Close the codec. No further packet is decoded."""
        with self._lock:
            self._is_closed = True
            self.codec.close()

    def _has_discarded(self, pts_us: int) -> bool:
        """Return True if decoding has passed `pts_us` and that frame is not in the queue."""
        return pts_us <= self._last_pts_us and not any(frame.pts_us == pts_us for frame in self._frames)

    def _drop_frames_before(self, pts_us: float) -> None:
        """Drop queued frames. Call this early: FFmpeg's frame pool never shrinks below its peak size."""
        while self._frames and self._frames[0].pts_us < pts_us:
            self._frames.popleft()

    def _decode_next_packet(self, target_pts_s: float) -> bool:
        """Decode one packet, after skipping to the keyframe for `target_pts_s`. Return False if there is none."""
        start_index = self._packet_buffer.find_start_index(target_pts_s)
        if start_index > self._next_packet_index:
            self.codec.flush()
            self._next_packet_index = start_index
        packet = self._packet_buffer.get_packet(self._next_packet_index)
        if packet is None or self._is_closed:
            return False
        frames = self.codec.decode(packet)
        if frames is None:
            self._packet_buffer.mark_damaged(self._next_packet_index)
            self.codec.flush()
        elif frames:
            self._frames += frames
            self.decoded_count += len(frames)
            self.native_size = frames[-1].native_size
            self._last_pts_us = frames[-1].pts_us
        self._next_packet_index += 1
        if not self._is_seekable:
            self._packet_buffer.release_before(self._next_packet_index)
        return True
