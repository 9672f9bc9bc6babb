"""Estimation of the offset from a stream's timestamps to the host's monotonic clock."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from edge.video.packets import Packet

MAX_DRIFT_RATE = 2e-3  # seconds per second; covers a 29.97 fps stream that is timestamped as 30 fps

# The offset is stable once it has decreased by less than STABLE_TOLERANCE_S during STABLE_DURATION_S.
STABLE_DURATION_S = 0.25
STABLE_TOLERANCE_S = 0.02
STABILIZATION_TIMEOUT_S = 4.0  # timestamps that run faster than real time never stabilize

# B-frame reordering steps back by less than MAX_REORDER_S, or by fewer than MAX_REORDER_PACKET_COUNT packets.
MAX_REORDER_S = 2.0
MAX_REORDER_PACKET_COUNT = 5
# A stream that has been in order for IN_ORDER_DURATION_S has no B-frames, and steps back by MAX_JITTER_S at most.
IN_ORDER_DURATION_S = 2.0
MAX_JITTER_S = 0.1

# Sender reports are used only if the delay that they imply is in this range.
MIN_REPORTED_DELAY_S = -0.02
MAX_REPORTED_DELAY_S = 0.5
# A slow clock is indistinguishable from latency. A delay this far above the reference delay is attributed to the clock.
MAX_EXCESS_DELAY_S = 0.08
SENDER_OFFSET_WINDOW = 4  # packets

MAX_FRAME_INTERVAL_S = 2.0
FRAME_INTERVAL_DECAY = 0.95  # per packet


class ClockState(NamedTuple):
    """Immutable snapshot of a `StreamClock`.

    Attributes:
        offset_s: A frame's capture time on the monotonic clock, minus its timestamp.
        uses_sender_reports: True if `offset_s` comes from RTCP sender reports, False if from arrival times.
        reported_delay_s: Delay from capture, on the sender's wall clock, to the earliest arrival. -inf without reports.
        skew_s: `reported_delay_s` plus a constant; unaffected by steps of the host's wall clock. -inf without reports.
        reference_delay_s: The reference delay that `offset_s` is based on; see `compute_reference_delay`.
        is_clock_trusted: True if the rig file declares that the sender's clock is synchronized.
        frame_interval_s: Longest recent interval between frames.
        has_parser_delay: See `StreamFormat`.
        newest_pts_s: Highest timestamp received.
        last_arrival_s: Arrival time of the last packet, on the monotonic clock.
        age_s: Time from the first packet's arrival to the last packet's.
        is_stable: False while the server is still sending its initial burst of buffered packets.
    """

    offset_s: float
    uses_sender_reports: bool
    reported_delay_s: float
    skew_s: float
    reference_delay_s: float
    is_clock_trusted: bool
    frame_interval_s: float
    has_parser_delay: bool
    newest_pts_s: float
    last_arrival_s: float
    age_s: float
    is_stable: bool


def is_plausible_delay(reported_delay_s: float) -> bool:
    """Return True if a camera whose clock agrees with the host's could have `reported_delay_s`."""
    return MIN_REPORTED_DELAY_S <= reported_delay_s <= MAX_REPORTED_DELAY_S


def is_majority_plausible(reported_delays_s: Sequence[float]) -> bool:
    """Return True if more than half of the rig's cameras have a clock that may agree with the host's."""
    return sum(map(is_plausible_delay, reported_delays_s)) > len(reported_delays_s) / 2


def compute_reference_delay(reported_delays_s: Sequence[float]) -> float:
    """Return the latency to assume for cameras whose clocks are not used.

    It is the lowest plausible delay in the rig, or 0 unless most are plausible, since a few may be so by coincidence.
    """
    if not is_majority_plausible(reported_delays_s):
        return 0
    return max(min(filter(is_plausible_delay, reported_delays_s)), 0)


def should_use_sender_reports(reported_delay_s: float, reference_delay_s: float, is_clock_trusted: bool) -> bool:
    """Return True if `reported_delay_s` is plausible, and either trusted or close to `reference_delay_s`."""
    is_close = reported_delay_s <= reference_delay_s + MAX_EXCESS_DELAY_S
    return is_plausible_delay(reported_delay_s) and (is_clock_trusted or is_close)


class StreamClock:
    """Thread-safe estimator of one connection's clock offset.

    The offset comes from RTCP sender reports if `should_use_sender_reports`. Otherwise it is the running minimum of
    arrival time minus timestamp, since a packet can arrive late but never early, less the reference delay.

    The reader thread calls `update`. Other threads call `get_state`, whose fields all describe the same packet.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_delay_s = 0.0
        self._is_clock_trusted = False
        self._reported_delay_s = -math.inf
        self._skew_s = -math.inf
        self._frame_interval_s = 0.0
        self._has_parser_delay = False
        self._newest_pts_s = -math.inf
        self._arrival_offset_s = math.inf  # running minimum of arrival time minus timestamp
        self._sender_offsets_s: deque[float] = deque(maxlen=SENDER_OFFSET_WINDOW)  # sender time minus timestamp
        self._recent_pts_s: deque[float] = deque([-math.inf], maxlen=MAX_REORDER_PACKET_COUNT)
        self._first_arrival_s = math.nan
        self._last_arrival_s = math.nan
        self._is_in_order = True
        self._stable_since_s = math.inf
        self._stable_offset_s = math.inf

    def set_reference_delay(self, reference_delay_s: float) -> None:
        """Set the result of `compute_reference_delay` for the rig. It is 0 until this is called."""
        with self._lock:
            self._reference_delay_s = reference_delay_s

    def get_state(self) -> ClockState:
        """Return a consistent snapshot of the current estimates."""
        with self._lock:
            uses_sender_reports = should_use_sender_reports(
                self._reported_delay_s, self._reference_delay_s, self._is_clock_trusted
            )
            delay_s = self._reported_delay_s if uses_sender_reports else self._reference_delay_s
            return ClockState(
                offset_s=self._arrival_offset_s - delay_s,
                uses_sender_reports=uses_sender_reports,
                reported_delay_s=self._reported_delay_s,
                skew_s=self._skew_s,
                reference_delay_s=self._reference_delay_s,
                is_clock_trusted=self._is_clock_trusted,
                frame_interval_s=self._frame_interval_s,
                has_parser_delay=self._has_parser_delay,
                newest_pts_s=self._newest_pts_s,
                last_arrival_s=self._last_arrival_s,
                age_s=self._age_s,
                is_stable=self._is_stable,
            )

    def is_backward_jump(self, packet: Packet) -> bool:
        """Return True if `packet.pts_s` steps back further than reordering explains, and so requires a new clock."""
        with self._lock:
            has_no_b_frames = self._is_in_order and self._age_s > IN_ORDER_DURATION_S
            tolerance_s = MAX_JITTER_S if has_no_b_frames else MAX_REORDER_S
            return packet.pts_s < max(self._newest_pts_s - tolerance_s, min(self._recent_pts_s))

    def update(self, packet: Packet, arrival_s: float, arrival_unix_s: float) -> None:
        """Update the estimates with `packet`, which arrived at `arrival_s` (monotonic) and `arrival_unix_s` (wall)."""
        with self._lock:
            previous_arrival_s = self._last_arrival_s
            self._last_arrival_s = arrival_s
            pts_step_s = packet.pts_s - self._newest_pts_s
            self._newest_pts_s = max(self._newest_pts_s, packet.pts_s)
            self._recent_pts_s.append(packet.pts_s)
            self._has_parser_delay = packet.format.has_parser_delay
            self._is_in_order &= pts_step_s >= 0
            if math.isnan(previous_arrival_s):
                self._first_arrival_s = arrival_s
                return
            if packet.is_damaged:  # it may have started before a gap, and carry a timestamp from after the gap
                return
            decayed_interval_s = FRAME_INTERVAL_DECAY * self._frame_interval_s
            self._frame_interval_s = min(max(pts_step_s, decayed_interval_s), MAX_FRAME_INTERVAL_S)
            self._update_arrival_offset(packet, arrival_s, previous_arrival_s)
            self._update_reported_delay(packet, arrival_s, arrival_unix_s)

    @property
    def _age_s(self) -> float:
        return self._last_arrival_s - self._first_arrival_s

    @property
    def _is_stable(self) -> bool:
        stable_duration_s = self._last_arrival_s - self._stable_since_s
        return stable_duration_s >= STABLE_DURATION_S or self._age_s >= STABILIZATION_TIMEOUT_S

    def _update_arrival_offset(self, packet: Packet, arrival_s: float, previous_arrival_s: float) -> None:
        # With a parser delay, the previous packet was emitted when this packet started to arrive.
        start_s = previous_arrival_s if packet.format.has_parser_delay else arrival_s
        drifted_offset_s = self._arrival_offset_s + MAX_DRIFT_RATE * (arrival_s - previous_arrival_s)
        self._arrival_offset_s = min(drifted_offset_s, start_s - self._newest_pts_s)
        if self._arrival_offset_s < self._stable_offset_s - STABLE_TOLERANCE_S and not self._is_stable:
            self._stable_since_s = start_s
            self._stable_offset_s = self._arrival_offset_s

    def _update_reported_delay(self, packet: Packet, arrival_s: float, arrival_unix_s: float) -> None:
        if packet.sender_unix_s is not None:
            self._sender_offsets_s.append(packet.sender_unix_s - packet.pts_s)
        # FFmpeg sometimes gives a packet the sender time of the next packet, so use the minimum over a window.
        is_window_full = len(self._sender_offsets_s) == SENDER_OFFSET_WINDOW
        sender_offset_s = min(self._sender_offsets_s) if is_window_full else math.inf
        reported_offset_s = sender_offset_s - arrival_unix_s + arrival_s
        self._skew_s = self._arrival_offset_s - sender_offset_s
        self._reported_delay_s = self._arrival_offset_s - reported_offset_s
        self._is_clock_trusted = packet.is_clock_trusted
