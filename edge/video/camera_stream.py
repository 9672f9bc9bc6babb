"""One live camera. Its packets are received continuously, and decoded only while its frames are in use."""

import math
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from edge.imaging.image_io import Size
from edge.imaging.preprocessing import Preprocessor
from edge.imaging.scaling import FrameScaler
from edge.video.codecs import CodecFactory
from edge.video.connection import AvailableFrames, Connection
from edge.video.latency_monitor import LatencyMonitor
from edge.video.packets import HISTORY_S, Packet, PacketSource
from edge.video.reconnect import END_OF_STREAM_REASON, LoginBackoff, ReconnectingReader

# A connection is reopened after being continuously late, or without an undamaged keyframe, for this long.
LATENCY_TIMEOUT_S = 3.0
DAMAGE_TIMEOUT_S = 35.0

# Above these limits an idle camera decodes too, so that selecting it cannot stall a tick.
MAX_IDLE_BACKLOG_PACKET_COUNT = 60  # since the last keyframe; applies without a deadline
MAX_BACKLOG_DEADLINE_FRACTION = 0.2  # of the deadline, for the estimated time to decode the backlog

PREFETCH_TIMEOUT_S = 0.5  # a prefetch request expires this long after its timestamp, unless it is replaced earlier


class CameraStream:
    """Receives, buffers and decodes one camera's stream on three threads: two that connect, and one that prefetches.

    Args:
        on_change: Called from the reader threads after each packet and each connection attempt.
        deadline_s: For triggered operation, in which frames are requested intermittently and in any order: the
            maximum age of a requested frame. None for continuous operation.
        login_backoff: See `ReconnectingReader`.

    Attributes:
        threads: The worker threads, which the owner starts and joins.
        min_timestamp_s: Set by the owner: no frame captured before this monotonic time will be requested.
        reference_delay_s: Set by the owner: the result of `compute_reference_delay` for all cameras.
        received_count: Number of packets received over all connections.
    """

    def __init__(
        self,
        camera_id: str,
        source: PacketSource,
        preprocessor: Preprocessor,
        create_codec: CodecFactory,
        on_change: Callable[[], None],
        deadline_s: float | None,
        login_backoff: LoginBackoff | None = None,
    ) -> None:
        self.min_timestamp_s = -math.inf
        self.reference_delay_s = 0.0
        self.received_count = 0
        self._preprocessor = preprocessor
        self._create_codec = create_codec
        self._on_change = on_change
        self._deadline_s = deadline_s
        self._prefetch_timestamp_s = -math.inf
        self._prefetch_expiry_s = -math.inf
        self._previous_decoded_count = 0  # of earlier connections
        self._latency_monitor = LatencyMonitor()
        self._connection: Connection | None = None
        self._scaler = FrameScaler()
        self._stop_event = threading.Event()
        self._decode_event = threading.Event()  # wakes the decoder thread
        self._reader = ReconnectingReader(source, self._consume_packets, on_change, self._stop_event, login_backoff)
        thread_targets = {
            "reader": self._reader.run_short_timeout_loop,
            "long-timeout reader": self._reader.run_long_timeout_loop,
            "decoder": self._run_decode_loop,
        }
        self.threads = [
            threading.Thread(target=target, name=f"camera {camera_id} {name}", daemon=True)
            for name, target in thread_targets.items()
        ]

    @property
    def failure_reason(self) -> str | None:
        """Why the last connection ended; None once a new connection has delivered a packet."""
        return self._reader.failure_reason

    @property
    def reported_delay_s(self) -> float:
        """The `ClockState.reported_delay_s` of the connection; -inf if there is none, or if the stream is late."""
        if self._connection is None or self._latency_monitor.is_late:
            return -math.inf
        return self._connection.clock.get_state().reported_delay_s

    @property
    def decoded_count(self) -> int:
        """Number of frames decoded over all connections."""
        return self._previous_decoded_count + (self._connection.decoder.decoded_count if self._connection else 0)

    def request_prefetch(self, timestamp_s: float) -> None:
        """Decode in the background toward the frame at `timestamp_s`, which will probably be requested next."""
        self._prefetch_timestamp_s = timestamp_s
        self._prefetch_expiry_s = max(timestamp_s, time.monotonic()) + PREFETCH_TIMEOUT_S
        self._decode_event.set()

    def cancel_prefetch(self) -> None:
        """Cancel the last `request_prefetch`."""
        self._prefetch_timestamp_s = -math.inf
        self._prefetch_expiry_s = -math.inf

    def stop(self) -> None:
        """Signal the threads to exit, without waiting for them."""
        self._stop_event.set()
        self._decode_event.set()

    def get_available_frames(self, now_s: float, are_clocks_synchronized: bool = False) -> AvailableFrames | str:
        """Return the frames that are usable at the monotonic time `now_s`, or the fault reason if there are none.

        `are_clocks_synchronized` is passed to `LatencyMonitor.check_latency`.
        """
        result = self._check_connection(now_s, are_clocks_synchronized)
        if isinstance(result, str):
            return self.failure_reason or result
        return result

    def get_image(self, frames: AvailableFrames, frame_index: int, target_size: Size) -> np.ndarray | None:
        """Decode and preprocess the frame at `frame_index` of `frames`. Return None if it is unusable."""
        frame = frames.connection.decoder.decode_frame(float(frames.pts_s[frame_index]))
        if frame is None or self._preprocessor.describe_mismatch(frame.native_size):
            return None
        return self._preprocessor(lambda size: self._scaler(frame.pixels, size), frame.native_size, target_size)

    def _check_connection(self, now_s: float, are_clocks_synchronized: bool) -> AvailableFrames | str:
        connection = self._connection
        if connection is None:
            return "connecting"
        connection.clock.set_reference_delay(self.reference_delay_s)
        decoder = connection.decoder
        pts_s = np.array(connection.packet_buffer.get_decodable_pts(decoder.codec.reorder_depth))
        clock_state = connection.clock.get_state()  # read after `pts_s`, so that it accounts for all of those packets
        if connection.packet_buffer.is_damaged:
            return "packets were lost or damaged; waiting for a keyframe"
        if decoder.native_size is None or len(pts_s) == 0 or not clock_state.is_stable:
            return "waiting for a keyframe and a stable clock offset"
        if mismatch := self._preprocessor.describe_mismatch(decoder.native_size):
            return mismatch
        if connection.is_late(clock_state, pts_s[-1], now_s):
            return "frames have stopped or are late"
        if self._latency_monitor.check_latency(clock_state, are_clocks_synchronized):
            return (
                "frames are late according to RTCP sender reports; "
                "check the network link, and synchronize the camera's clock by NTP"
            )
        return AvailableFrames(connection, pts_s, pts_s + clock_state.offset_s)

    def _consume_packets(self, packets: Iterator[Packet]) -> str:
        """Buffer `packets` until they end or the connection should be reopened, and return the reason."""
        connection = None
        late_since_s = math.inf
        last_undamaged_s = time.monotonic()
        try:
            for packet in packets:
                arrival_s = time.monotonic()
                connection = self._receive_packet(packet, arrival_s, connection)
                clock_state = connection.clock.get_state()
                late_since_s = min(late_since_s, arrival_s)
                if not connection.is_late(clock_state, packet.pts_s, arrival_s):
                    late_since_s = math.inf
                    self._latency_monitor.record_on_time_packet(clock_state)
                elif arrival_s - late_since_s > LATENCY_TIMEOUT_S:
                    self._latency_monitor.record_latency_timeout()
                    return f"frames were late for more than {LATENCY_TIMEOUT_S:g} s"
                if not connection.packet_buffer.is_damaged:
                    last_undamaged_s = arrival_s
                elif arrival_s - last_undamaged_s > DAMAGE_TIMEOUT_S:
                    return f"no undamaged keyframe for more than {DAMAGE_TIMEOUT_S:g} s"
                if self._stop_event.is_set():
                    break
        finally:
            # At the end of a stream, the parser emits its last packet even if that packet is incomplete.
            if connection and packet.format.has_parser_delay:
                connection.packet_buffer.mark_damaged(connection.packet_buffer.end_index)
        return END_OF_STREAM_REASON

    def _receive_packet(self, packet: Packet, arrival_s: float, connection: Connection | None) -> Connection:
        """Add `packet` to `connection`, or to a new one if the clock or the codec must be replaced. Return that one."""
        if (
            connection is None
            or connection.clock.is_backward_jump(packet)
            or (packet.is_keyframe and arrival_s > connection.decoder.codec.recreate_at_s)
        ):
            connection = Connection(self._create_codec(packet.format), self._deadline_s)
            self._previous_decoded_count = self.decoded_count
        self.received_count += 1
        connection.clock.update(packet, arrival_s, time.time())
        connection.packet_buffer.add_packet(packet)
        self._connection = connection
        self._decode_event.set()
        self._on_change()
        return connection

    def _run_decode_loop(self) -> None:
        connection = None
        while not self._stop_event.is_set():
            self._decode_event.wait()
            self._decode_event.clear()
            previous_connection = connection
            connection = self._connection
            if previous_connection and previous_connection is not connection:
                previous_connection.decoder.close()
            while connection and not self._stop_event.is_set() and self._should_decode(connection):
                if not self._prefetch_packet(connection):
                    break
        if connection:
            connection.decoder.close()

    def _prefetch_packet(self, connection: Connection) -> bool:
        clock_state = connection.clock.get_state()
        retained_s = HISTORY_S if self._deadline_s is None else 0  # triggers typically request the newest frame
        min_pts_s = max(self.min_timestamp_s - clock_state.offset_s, clock_state.newest_pts_s - retained_s)
        seek_pts_s = connection.compute_seek_pts(clock_state, self._prefetch_timestamp_s)
        return connection.decoder.prefetch_packet(min_pts_s, seek_pts_s)

    def _should_decode(self, connection: Connection) -> bool:
        """Return True if a prefetch is active, no frame of a valid size has been decoded, or the backlog is long."""
        decoder = connection.decoder
        if decoder.native_size is None or self._preprocessor.describe_mismatch(decoder.native_size):
            return True
        if time.monotonic() < self._prefetch_expiry_s:
            clock_state = connection.clock.get_state()
            # If a keyframe is due before the prefetched frame, decoding the packets before it would be wasted.
            if connection.compute_time_since_next_keyframe(clock_state, self._prefetch_timestamp_s) == math.inf:
                return True
        if self._deadline_s is None:
            return connection.packet_buffer.packets_since_keyframe > MAX_IDLE_BACKLOG_PACKET_COUNT
        # Compares the backlog times the mean decode time per frame with the limit, without dividing by zero.
        max_backlog_time_s = MAX_BACKLOG_DEADLINE_FRACTION * self._deadline_s
        backlog_count = decoder.count_backlog_packets()
        return backlog_count * decoder.codec.decode_time_s > max_backlog_time_s * decoder.decoded_count
