"""Determines whether a broker has accepted a message.

An MQTT 5 acknowledgment has a reason code. An MQTT 3.1.1 broker also acknowledges a message that its ACL denies, and
QoS 0 has no acknowledgment. The only evidence then is a read-back: the client receives its own message.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

READ_BACK_TIMEOUT_S = 2.0


class DeliveryState(Enum):
    """The outcome of publishing one message."""

    PENDING = auto()
    ACCEPTED = auto()
    REJECTED = auto()  # The acknowledgment has a failure code.
    UNCONFIRMED = auto()  # The message was not read back, so either writing or reading is denied.
    INTERRUPTED = auto()  # The connection closed first.


@dataclass(eq=False)
class Delivery:
    """A published message and its outcome. `failure_reason` is a predicate of "The broker at <address> ..."."""

    topic: str
    payload: str
    needs_read_back: bool = False
    state: DeliveryState = DeliveryState.PENDING
    failure_reason: str | None = None
    acknowledged_at_s: float = math.inf


class DeliveryTracker:
    """Updates the pending deliveries of one connection. Not thread-safe."""

    def __init__(self) -> None:
        self._pending: dict[int, Delivery] = {}  # By MQTT message id.
        self._completed: list[Delivery] = []

    @property
    def is_awaiting_read_back(self) -> bool:
        """Whether any pending delivery needs a read-back."""
        return any(delivery.needs_read_back for delivery in self._pending.values())

    def add_delivery(self, message_id: int, delivery: Delivery) -> None:
        """Track `delivery`, which was published with `message_id`."""
        self._pending[message_id] = delivery

    def record_acknowledgment(self, message_id: int, failure_code: str | None, now_s: float) -> None:
        """Record a PUBACK or, at QoS 0, the write to the socket. An untracked `message_id` is ignored."""
        delivery = self._pending.get(message_id)
        if delivery is None:
            return
        delivery.acknowledged_at_s = now_s
        if failure_code:
            delivery.failure_reason = (
                f"rejected a message on {delivery.topic} ({failure_code}); check that its ACL allows publishing there"
            )
            self._complete_delivery(message_id, DeliveryState.REJECTED)
        elif not delivery.needs_read_back:
            self._complete_delivery(message_id, DeliveryState.ACCEPTED)

    def record_message(self, topic: str, payload: bytes) -> None:
        """Accept the deliveries of which a received message is the read-back."""
        for message_id, delivery in list(self._pending.items()):
            if delivery.needs_read_back and delivery.topic == topic and delivery.payload.encode() == payload:
                self._complete_delivery(message_id, DeliveryState.ACCEPTED)

    def expire_deliveries(self, responsive_at_s: float) -> None:
        """Fail the deliveries whose read-back was overdue at `responsive_at_s`, when the broker was not stalled."""
        for message_id, delivery in list(self._pending.items()):
            if responsive_at_s - delivery.acknowledged_at_s > READ_BACK_TIMEOUT_S:
                delivery.failure_reason = (
                    f"did not return a message published on {delivery.topic}; check that its ACL allows both "
                    "publishing and subscribing there (if it can allow only publishing, set mqtt.read_back to false)"
                )
                self._complete_delivery(message_id, DeliveryState.UNCONFIRMED)

    def interrupt_deliveries(self) -> None:
        """Mark all pending deliveries as interrupted."""
        for message_id in list(self._pending):
            self._complete_delivery(message_id, DeliveryState.INTERRUPTED)

    def pop_completed_deliveries(self) -> list[Delivery]:
        """Return the deliveries that have completed since the previous call."""
        completed = self._completed
        self._completed = []
        return completed

    def _complete_delivery(self, message_id: int, state: DeliveryState) -> None:
        delivery = self._pending.pop(message_id)
        delivery.state = state
        self._completed.append(delivery)
