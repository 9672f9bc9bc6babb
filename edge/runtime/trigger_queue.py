"""Parses triggers, the MQTT messages that each request one classification, and queues them until they are due."""

import heapq
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel, FiniteFloat, StrictInt, StrictStr, ValidationError

from edge.config.rig import MAX_TRIGGER_DELAY_S, ClassificationRig, TriggerConfig

logger = logging.getLogger(__name__)

MAX_PAYLOAD_BYTES = 4096
MAX_ID_LENGTH = 256
BAD_TRIGGER_REASON = "bad trigger"
BAD_TIME_REASON = "bad time"
LATE_REASON = "late"


@dataclass(frozen=True, order=True)
class TriggerRequest:
    """A parsed trigger. Requests are ordered by `timestamp_s`.

    Attributes:
        timestamp_s: The capture time of the frames to classify, on the monotonic clock.
        id: The sender's identifier, which the response repeats.
        fault_reason: Why the trigger cannot be served, or None.
    """

    timestamp_s: float
    id: int | str | None = field(compare=False)
    fault_reason: str | None = field(default=None, compare=False)


class _IdPayload(BaseModel):
    id: StrictInt | StrictStr | None = None


class _TimedPayload(_IdPayload):
    time: FiniteFloat | None = None


def parse_trigger(
    payload: bytes, delay_s: float, now_s: float, now_unix_s: float, is_delayed: bool = False
) -> TriggerRequest:
    """Parse a trigger. An invalid one produces a request that has a `fault_reason` and is due immediately.

    Args:
        payload: The JSON object `{"id": ..., "time": <Unix time>}`, with both keys optional, or an id as plain text.
        delay_s: The offset to add to the trigger's time, which defaults to its arrival time.
        now_s: The arrival time on the monotonic clock.
        now_unix_s: The arrival time as Unix time.
        is_delayed: Whether the broker had queued the trigger. Without a `time`, it is then late: the frames at its
            arrival time would show another object.
    """

    def create_untimed_request(trigger_id: int | str | None) -> TriggerRequest:
        if is_delayed:
            return TriggerRequest(now_s, trigger_id, LATE_REASON)
        return TriggerRequest(now_s + delay_s, trigger_id)

    text = payload[:MAX_PAYLOAD_BYTES].decode("utf-8-sig", errors="replace").strip()
    malformed_request = TriggerRequest(now_s, text[:MAX_ID_LENGTH], BAD_TRIGGER_REASON)
    if len(payload) > MAX_PAYLOAD_BYTES:
        return malformed_request
    if not text.startswith("{"):
        return create_untimed_request(text) if len(text) <= MAX_ID_LENGTH else malformed_request

    # The id is validated on its own first, so that the response to an invalid time can include it.
    try:
        trigger_id = _IdPayload.model_validate_json(text).id
    except ValidationError:
        return malformed_request
    try:
        requested_unix_s = _TimedPayload.model_validate_json(text).time
    except ValidationError:
        return TriggerRequest(now_s, trigger_id, BAD_TIME_REASON)

    if requested_unix_s is None:
        return create_untimed_request(trigger_id)
    if requested_unix_s - now_unix_s > MAX_TRIGGER_DELAY_S:
        return TriggerRequest(now_s, trigger_id, BAD_TIME_REASON)
    offset_s = max(requested_unix_s, 0) - now_unix_s
    return TriggerRequest(now_s + delay_s + offset_s, trigger_id)


class TriggerQueue:
    """A priority queue of requests. The MQTT network thread calls `receive`, and the tick thread takes requests."""

    def __init__(self, rig: ClassificationRig, config: TriggerConfig) -> None:
        self.topic = config.topic or f"fewview/{rig.name}/trigger"
        self.config = config
        self._requests: list[TriggerRequest] = []  # A min-heap.
        self._condition = threading.Condition()
        self._reject_request: Callable[[TriggerRequest], None] | None = None

    def receive(self, payload: bytes, is_retained: bool, is_delayed: bool) -> None:
        """Queue a trigger. Ignore retained messages, which are stale, and empty ones, which clear a retained one."""
        if is_retained:
            logger.warning("A retained trigger on %s is ignored. Send triggers without the retain flag.", self.topic)
            return
        if not payload:
            return
        request = parse_trigger(payload, self.config.delay_s, time.monotonic(), time.time(), is_delayed)
        with self._condition:
            if self._reject_request:
                self._reject_request(request)
            else:
                heapq.heappush(self._requests, request)
            self._condition.notify()

    def pop_due_request(self, timeout_s: float) -> TriggerRequest | None:
        """Remove and return the earliest request if it is due, after waiting up to `timeout_s`; otherwise None."""
        with self._condition:
            wait_s = timeout_s
            if self._requests:
                wait_s = min(self._requests[0].timestamp_s - time.monotonic(), timeout_s)
            if wait_s > 0:
                self._condition.wait(wait_s)
            if self._requests and self._requests[0].timestamp_s <= time.monotonic():
                return heapq.heappop(self._requests)
            return None

    def close(self, reject_request: Callable[[TriggerRequest], None]) -> None:
        """Call `reject_request` for every queued request, and from now on for every request that arrives."""
        with self._condition:
            self._reject_request = reject_request
            while self._requests:
                reject_request(heapq.heappop(self._requests))
