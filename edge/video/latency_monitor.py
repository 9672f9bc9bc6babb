"""Detection of excess stream latency across reconnections, which a new connection's timestamps cannot reveal."""

import math
import statistics
import threading
from collections import deque

from edge.video.clock import ClockState

MAX_LATENCY_S = 0.7  # of a usable frame, in addition to the latency that the stream's frame rate explains

# A stream that has been late has caught up once its excess latency is below MAX_RESIDUAL_LATENCY_S. That limit grows
# towards MAX_LATENCY_S at MAX_CLOCK_DRIFT_RATE, because drift of the camera's clock appears as latency too.
MAX_RESIDUAL_LATENCY_S = 0.1
MAX_CLOCK_DRIFT_RATE = 2e-4  # seconds per second
MIN_LATE_DURATION_S = 1.0  # a shorter excess delay may be a step of the host's clock, so that limit does not apply

# A delay above these limits is attributed to a wrong camera clock, not to latency.
MAX_PLAUSIBLE_DELAY_S = 5.0  # for any stream
MAX_PLAUSIBLE_SKEW_INCREASE_S = 120.0  # for a stream that has been observed to be late

# Spans several sender reports, because a timestamp jump invalidates the skew until the next report.
BASELINE_WINDOW = 1500  # packets
SENDER_REPORT_TIMEOUT_S = 15.0  # servers send a report every 5 or 10 s


class LatencyMonitor:
    """Thread-safe monitor that compares a stream's clock skew with its baseline from before it became late.

    It relies on RTCP sender reports, so it never flags a camera that sends none. The reader thread calls the
    `record_*` methods, and the tick thread calls `check_latency`.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._baseline_skew_s = math.nan  # set only from a latency timeout until the stream has caught up
        self._skews_s: deque[float] = deque(maxlen=BASELINE_WINDOW)
        self._is_late = False
        self._late_since_s = (
            math.inf
        )  # an arrival time; infinite unless a sender report has shown the stream to be late

    @property
    def is_late(self) -> bool:
        """The result of the last `check_latency`, or True after a later `record_latency_timeout`."""
        return self._is_late

    def record_on_time_packet(self, clock_state: ClockState) -> None:
        """Add the skew of a packet that arrived on time to the baseline window."""
        if math.isfinite(clock_state.skew_s):
            with self._lock:
                self._skews_s.append(clock_state.skew_s)

    def record_latency_timeout(self) -> None:
        """Fix the baseline at the median on-time skew. Call this when a connection is closed for being late."""
        with self._lock:
            if math.isnan(self._baseline_skew_s) and self._skews_s:
                self._baseline_skew_s = statistics.median(self._skews_s)
                self._is_late = True

    def check_latency(self, clock_state: ClockState, are_clocks_synchronized: bool) -> bool:
        """Return True if the stream is late, and clear the baseline once it has caught up.

        A stream that has been late from its start is indistinguishable from one whose clock is behind. It counts as
        late only if `are_clocks_synchronized`, that is, if a majority of the cameras' clocks agree with the host's.
        """
        with self._lock:
            if math.isinf(clock_state.skew_s):  # no sender report on this connection yet
                return self._is_late and clock_state.age_s < SENDER_REPORT_TIMEOUT_S
            late_duration_s = max(clock_state.last_arrival_s - self._late_since_s, 0)
            residual_limit_s = min(MAX_RESIDUAL_LATENCY_S + MAX_CLOCK_DRIFT_RATE * late_duration_s, MAX_LATENCY_S)
            max_delay_s = MAX_LATENCY_S
            if math.isnan(self._baseline_skew_s) and late_duration_s > MIN_LATE_DURATION_S:
                max_delay_s = min(clock_state.reference_delay_s + residual_limit_s, MAX_LATENCY_S)
            has_excess_delay = max_delay_s < clock_state.reported_delay_s < MAX_PLAUSIBLE_DELAY_S
            is_behind_majority = are_clocks_synchronized and has_excess_delay and not clock_state.uses_sender_reports

            skew_increase_s = clock_state.skew_s - self._baseline_skew_s
            is_above_baseline = residual_limit_s < skew_increase_s < MAX_PLAUSIBLE_SKEW_INCREASE_S
            if clock_state.uses_sender_reports or not is_above_baseline:
                self._baseline_skew_s = math.nan

            self._is_late = is_behind_majority or not math.isnan(self._baseline_skew_s)
            self._late_since_s = min(self._late_since_s, clock_state.last_arrival_s) if self._is_late else math.inf
            return self._is_late
