"""Reconnection to a packet source, with exponential backoff."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from edge.video.packets import Packet, PacketSource
from edge.video.sources import SourceError, SourceFault, SourceTimeoutError

MIN_RETRY_DELAY_S = 0.25
MAX_RETRY_DELAY_S = 2.0

# Delays after consecutive rejected logins; the last one repeats. After about five failures, cameras block the client's
# address for 30 minutes, so the last delay is longer than that.
LOGIN_RETRY_DELAYS_S = (30.0, 300.0, 1860.0)

# Timeouts for a connection's first packet.
SHORT_OPEN_TIMEOUT_S = 3.0
LONG_OPEN_TIMEOUT_S = 60.0

END_OF_STREAM_REASON = "the stream ended"


class LoginBackoff:
    """The rejected logins of one camera since its last successful one.

    Attributes:
        next_attempt_s: The monotonic time before which no connection may be attempted.
        failure_reason: Describes the last rejection and its delay; None if there is none.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Clear the rejections."""
        self.next_attempt_s = -math.inf
        self.failure_reason: str | None = None
        self._rejection_count = 0

    def record_rejection(self, error: SourceError, now_s: float) -> str:
        """Delay the next attempt by the next of `LOGIN_RETRY_DELAYS_S`, and return the new `failure_reason`."""
        delay_s = LOGIN_RETRY_DELAYS_S[min(self._rejection_count, len(LOGIN_RETRY_DELAYS_S) - 1)]
        self._rejection_count += 1
        self.next_attempt_s = now_s + delay_s
        self.failure_reason = (
            f"the login was rejected ({error}); check the username and password. "
            f"To avoid a lockout by the camera, the next attempt is delayed by {delay_s:g} s"
        )
        return self.failure_reason


class ReconnectingReader:
    """Keeps one connection to `source` open until `stop_event` is set. Run each `run_*` method in its own thread.

    After a timeout, the camera may be hung, so that only a new connection succeeds, or slow to start, so that only a
    long timeout succeeds. One attempt with a long timeout therefore runs in parallel with the short attempts, and the
    first connection to deliver a packet is kept.

    Args:
        consume_packets: Reads a connection's packets until it should be closed, and returns the reason.
        on_change: Called after each connection attempt has ended.
        login_backoff: The backoff of an earlier reader of this camera, to continue it.

    Attributes:
        failure_reason: Why the last connection ended; None once a new connection has delivered a packet.
    """

    def __init__(
        self,
        source: PacketSource,
        consume_packets: Callable[[Iterator[Packet]], str],
        on_change: Callable[[], None],
        stop_event: threading.Event,
        login_backoff: LoginBackoff | None = None,
    ) -> None:
        self._login_backoff = login_backoff or LoginBackoff()
        self.failure_reason = self._login_backoff.failure_reason
        self._source = source
        self._consume_packets = consume_packets
        self._on_change = on_change
        self._stop_event = stop_event
        self._connection_lock = threading.Lock()  # held by the thread whose connection is being read
        self._timeout_event = threading.Event()

    def run_short_timeout_loop(self) -> None:
        """Connect repeatedly with `SHORT_OPEN_TIMEOUT_S`, doubling the delay after each short-lived attempt."""
        retry_delay_s = MIN_RETRY_DELAY_S
        while not self._stop_event.is_set():
            start_s = time.monotonic()
            self._read_connection(SHORT_OPEN_TIMEOUT_S)
            with self._connection_lock:  # blocks while the other loop's connection is being read
                duration_s = time.monotonic() - start_s
            if duration_s > MAX_RETRY_DELAY_S:
                retry_delay_s = MIN_RETRY_DELAY_S
            else:
                retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)
            self._stop_event.wait(retry_delay_s)

    def run_long_timeout_loop(self) -> None:
        """Connect with `LONG_OPEN_TIMEOUT_S` whenever an attempt has timed out and no connection is being read."""
        while not self._stop_event.wait(MIN_RETRY_DELAY_S):
            if self._timeout_event.is_set() and not self._connection_lock.locked():
                self._read_connection(LONG_OPEN_TIMEOUT_S)
                self._timeout_event.clear()

    def _read_connection(self, open_timeout_s: float) -> None:
        """Open one connection and read it to its end, unless the other thread's connection delivers a packet first."""
        if self._connection_lock.locked() or time.monotonic() < self._login_backoff.next_attempt_s:
            return
        try:
            with closing(self._source(open_timeout_s)) as packets:
                first_packet = next(packets, None)
                if first_packet is None or not self._connection_lock.acquire(blocking=False):
                    raise SourceTimeoutError(END_OF_STREAM_REASON)
                try:
                    self.failure_reason = None
                    self._login_backoff.reset()
                    self._timeout_event.clear()
                    failure_reason = self._consume_packets(itertools.chain([first_packet], packets))
                finally:
                    self._connection_lock.release()
        except SourceError as error:
            failure_reason = str(error)
            if error.fault is SourceFault.WRONG_LOGIN:
                failure_reason = self._login_backoff.record_rejection(error, time.monotonic())
            if isinstance(error, SourceTimeoutError) and not self._connection_lock.locked():
                self._timeout_event.set()
        if not self._connection_lock.locked():
            self.failure_reason = failure_reason
        self._on_change()
