"""Transactional outbox: publishes queued messages at a limited rate, and deletes each when the broker accepts it."""

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from edge.outputs.mqtt_delivery import Delivery, DeliveryState

# Mosquitto queues 1,000 messages for a slow subscriber and drops the rest, so a backlog must not be sent at once.
MAX_RATE_HZ = 120
MAX_BURST_COUNT = 500
MAX_IN_FLIGHT_COUNT = 200
MIN_RETRY_DELAY_S = 1.0
MAX_RETRY_DELAY_S = 60.0
MAX_MEMORY_QUEUE_COUNT = 100_000


class EventQueue(Protocol):
    """Messages that await delivery, with increasing row ids."""

    @property
    def pending_count(self) -> int:
        """The number of queued messages."""

    def get_pending_events(self, after_row_id: int, max_count: int) -> list[tuple[int, str, str]]:
        """Return (row id, topic, payload) of up to `max_count` messages after `after_row_id`, oldest first."""

    def delete_events(self, row_ids: Sequence[int]) -> None:
        """Remove the messages with `row_ids`."""


class MemoryQueue:
    """A thread-safe `EventQueue` of the newest `MAX_MEMORY_QUEUE_COUNT` messages."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[int, str, str]] = {}
        self._row_ids = itertools.count(1)
        self._lock = threading.Lock()

    @property
    def pending_count(self) -> int:
        """The number of queued messages."""
        return len(self._rows)

    def add_event(self, topic: str, payload: str) -> None:
        """Append a message."""
        with self._lock:
            row_id = next(self._row_ids)
            self._rows[row_id] = (row_id, topic, payload)
            self._rows.pop(row_id - MAX_MEMORY_QUEUE_COUNT, None)

    def get_pending_events(self, after_row_id: int, max_count: int) -> list[tuple[int, str, str]]:
        """Return (row id, topic, payload) of up to `max_count` messages after `after_row_id`, oldest first."""
        with self._lock:
            return list(itertools.islice((row for row in self._rows.values() if row[0] > after_row_id), max_count))

    def delete_events(self, row_ids: Sequence[int]) -> None:
        """Remove the messages with `row_ids`."""
        with self._lock:
            for row_id in row_ids:
                self._rows.pop(row_id, None)


@dataclass
class _FailedTopic:
    """A topic whose messages are not accepted. Only the first that failed is retried, with exponential backoff."""

    row_id: int
    payload: str
    is_rejected: bool  # Otherwise it is unconfirmed: subscribers may be receiving it, so new messages are still sent.
    retry_at_s: float
    retry_delay_s: float = MIN_RETRY_DELAY_S


class OutboxPublisher:
    """Publishes the messages of `event_queue` in order, limited by a token bucket.

    A failed topic does not delay the others. Its messages stay queued, and are sent when one of them is accepted.

    Args:
        publish: Publishes a topic and a payload, and returns the delivery.
        event_queue: The messages. Only the caller of `flush` reads and deletes them.
    """

    def __init__(self, publish: Callable[[str, str], Delivery], event_queue: EventQueue) -> None:
        self._publish = publish
        self._queue = event_queue
        self._in_flight: dict[int, tuple[str, Delivery]] = {}  # The topic and the delivery, by row id.
        self._failed_topics: dict[str, _FailedTopic] = {}
        self._last_row_id = 0
        self._token_count = float(MAX_BURST_COUNT)
        self._refilled_at_s = 0.0

    @property
    def pending_count(self) -> int:
        """The number of messages that the broker has not accepted."""
        return self._queue.pending_count

    def flush(self, is_connected: bool, now_s: float) -> None:
        """Delete the accepted messages and, if `is_connected`, publish more. `now_s` is monotonic."""
        self._collect_deliveries(now_s)
        self._token_count = min(self._token_count + MAX_RATE_HZ * (now_s - self._refilled_at_s), MAX_BURST_COUNT)
        self._refilled_at_s = now_s
        if is_connected and self.pending_count:
            self._retry_failed_topics(now_s)
            self._publish_pending_events()

    def _collect_deliveries(self, now_s: float) -> None:
        accepted_row_ids = []
        for row_id, (topic, delivery) in list(self._in_flight.items()):
            state = delivery.state
            if state is DeliveryState.PENDING:
                continue
            del self._in_flight[row_id]
            if state is DeliveryState.ACCEPTED:
                accepted_row_ids.append(row_id)
                if self._failed_topics.pop(topic, None):
                    self._last_row_id = 0
            elif state is DeliveryState.INTERRUPTED:
                self._last_row_id = min(self._last_row_id, row_id - 1)
            elif topic not in self._failed_topics:
                is_rejected = state is DeliveryState.REJECTED
                retry_at_s = now_s + MIN_RETRY_DELAY_S
                self._failed_topics[topic] = _FailedTopic(row_id, delivery.payload, is_rejected, retry_at_s)
        if accepted_row_ids:
            self._queue.delete_events(accepted_row_ids)

    def _retry_failed_topics(self, now_s: float) -> None:
        for topic, failure in self._failed_topics.items():
            if now_s >= failure.retry_at_s and failure.row_id not in self._in_flight:
                failure.retry_delay_s = min(2 * failure.retry_delay_s, MAX_RETRY_DELAY_S)
                failure.retry_at_s = now_s + failure.retry_delay_s
                self._publish_event(failure.row_id, topic, failure.payload)

    def _publish_pending_events(self) -> None:
        for row_id, topic, payload in self._queue.get_pending_events(self._last_row_id, MAX_IN_FLIGHT_COUNT):
            if self._token_count < 1 or len(self._in_flight) >= MAX_IN_FLIGHT_COUNT:
                return
            self._last_row_id = row_id
            failure = self._failed_topics.get(topic)
            if row_id not in self._in_flight and not (failure and failure.is_rejected):
                self._publish_event(row_id, topic, payload)

    def _publish_event(self, row_id: int, topic: str, payload: str) -> None:
        self._token_count -= 1
        self._in_flight[row_id] = (topic, self._publish(topic, payload))
