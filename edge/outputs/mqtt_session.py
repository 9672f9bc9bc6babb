"""One network connection to an MQTT broker, from the login until it closes."""

import math
import queue
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import paho.mqtt.client as paho

from edge.outputs.mqtt_client import (
    CONNECT_TIMEOUT_S,
    KEEPALIVE_S,
    Capabilities,
    LoginConfig,
    connect_client,
    create_client,
    describe_handshake_failure,
    describe_login_rejection,
)
from edge.outputs.mqtt_delivery import Delivery, DeliveryState, DeliveryTracker

LOGIN_TIMEOUT_S = 5.0
PROBE_INTERVAL_S = 0.2
PROBE_TIMEOUT_S = 0.7
DELIVERY_POLL_INTERVAL_S = 0.005

# Called on the network thread. Returns whether to acknowledge the message; the broker redelivers it otherwise.
MessageHandler = Callable[[paho.MQTTMessage], bool]


class LoginError(Exception):
    """A broker accepted the TCP connection, but not the login. The text is a predicate of "The broker at ...".

    Attributes:
        reason_code: The CONNACK's reason code, or None if there was no CONNACK.
        is_timeout: Whether the broker neither responded nor closed the connection.
    """

    def __init__(self, description: str, reason_code: Any = None, is_timeout: bool = False) -> None:
        super().__init__(description)
        self.reason_code = reason_code
        self.is_timeout = is_timeout


class MqttSession:
    """A paho client that connects once, so that no message is retransmitted implicitly. Thread-safe.

    The constructor logs in within `timeout_s`, and raises `OSError` or `LoginError` on failure.

    Attributes:
        capabilities: The given capabilities, updated from an MQTT 5 CONNACK.
        is_resumed: Whether the broker had stored a persistent session, whose queued messages it now sends.
        has_handler_failed: Whether `on_message` has raised an exception, which ends the connection.
    """

    def __init__(
        self,
        login: LoginConfig,
        capabilities: Capabilities,
        has_will: bool,
        on_message: MessageHandler | None = None,
        timeout_s: float = LOGIN_TIMEOUT_S,
    ) -> None:
        self.capabilities = capabilities
        self.is_resumed = False
        self.has_handler_failed = False
        self._login = login
        self._message_handler = on_message
        self._is_closed = False
        self._network_thread: threading.Thread | None = None
        self._response_received = threading.Condition()
        self._login_reason_code: Any = None
        self._subscription_reason_codes: dict[int, Any] = {}  # By MQTT message id.
        self._is_read_back_rejected = False
        self._probe_sent_at_s = -math.inf
        self._answered_probe_sent_at_s = -math.inf
        # paho calls back while it holds its own locks, so callbacks queue their updates instead of taking this one.
        self._tracker_lock = threading.Lock()
        self._tracker = DeliveryTracker()
        self._tracker_updates: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

        self._client = create_client(login, capabilities, has_will)
        self._client.on_connect = self._on_connect
        self._client.on_disconnect = self._on_disconnect
        self._client.on_subscribe = self._on_subscribe
        self._client.on_unsubscribe = self._on_probe_response
        self._client.on_publish = self._on_publish
        self._client.on_message = self._on_message
        self._log_in(timeout_s)

    @property
    def is_closed(self) -> bool:
        """Whether the connection has ended."""
        return self._is_closed

    @property
    def needs_read_back(self) -> bool:
        """Whether only a read-back can confirm a delivery. If the broker refuses that, its PUBACK has to suffice."""
        if not self._login.broker.read_back:
            return False
        return not self.capabilities.max_qos or not (self.capabilities.has_mqtt5 or self._is_read_back_rejected)

    def subscribe(self, qos_by_filter: Mapping[str, int]) -> list[str]:
        """Subscribe to each topic filter, and return those that the broker has granted."""
        message_ids = {
            topic_filter: self._client.subscribe(topic_filter, qos)[1] for topic_filter, qos in qos_by_filter.items()
        }
        reason_codes = self._subscription_reason_codes
        self._wait_for_response(lambda: reason_codes.keys() >= set(message_ids.values()), KEEPALIVE_S)
        return [
            topic_filter
            for topic_filter, message_id in message_ids.items()
            if message_id in reason_codes and not reason_codes[message_id].is_failure
        ]

    def record_read_back_rejection(self) -> None:
        """Record that a subscription that is required for read-backs is unavailable."""
        self._is_read_back_rejected = True

    def publish(self, topic: str, payload: str | bytes, retain: bool = False) -> paho.MQTTMessageInfo:
        """Publish at QoS 0. `retain` is ignored if the broker does not support it."""
        return self._client.publish(topic, payload, retain=retain and self.capabilities.has_retain)

    def publish_tracked(self, topic: str, payload: str, is_subscribed: bool, retain: bool = False) -> Delivery:
        """Publish at QoS 1 if it is supported, and return a delivery that `poll_deliveries` updates.

        A read-back is used only if `is_subscribed`, which means that a subscription matches `topic`.
        """
        delivery = Delivery(topic, payload, needs_read_back=is_subscribed and self.needs_read_back)
        retain = retain and self.capabilities.has_retain
        with self._tracker_lock:
            message_info = self._client.publish(topic, payload, self.capabilities.max_qos, retain)
            self._tracker.add_delivery(message_info.mid, delivery)
        if self._is_closed:
            self.poll_deliveries()
        return delivery

    def poll_deliveries(self) -> list[Delivery]:
        """Update the pending deliveries, and return those that have completed since the previous call."""
        with self._tracker_lock:
            # Read first, so that every response that preceded them is among the queued updates.
            is_closed = self._is_closed
            responsive_at_s = self._answered_probe_sent_at_s
            for _ in range(self._tracker_updates.qsize()):
                self._tracker_updates.get()()
            self._tracker.expire_deliveries(responsive_at_s)
            if is_closed:
                self._tracker.interrupt_deliveries()
            elif self._tracker.is_awaiting_read_back:
                self.check_responsive()
            return self._tracker.pop_completed_deliveries()

    def wait_for_delivery(self, delivery: Delivery, timeout_s: float) -> bool:
        """Poll until `delivery` has completed or `timeout_s` has passed, and return whether it was accepted."""
        deadline_s = time.monotonic() + timeout_s
        while delivery.state is DeliveryState.PENDING and time.monotonic() < deadline_s:
            time.sleep(DELIVERY_POLL_INTERVAL_S)
            self.poll_deliveries()
        return delivery.state is DeliveryState.ACCEPTED

    def check_responsive(self) -> bool:
        """Send a liveness probe if one is due, and return False while one is unanswered after `PROBE_TIMEOUT_S`.

        The socket of a stalled broker buffers minutes of results, which would be delivered stale. QoS 0 messages are
        not acknowledged, so the probe is an UNSUBSCRIBE from an unused topic, which is.
        """
        elapsed_s = time.monotonic() - self._probe_sent_at_s
        if not self._is_probe_answered():
            return elapsed_s <= PROBE_TIMEOUT_S
        if elapsed_s > PROBE_INTERVAL_S:
            self._send_probe()
        return True

    def wait_for_round_trip(self) -> bool:
        """Wait until the broker has processed all packets sent so far, and return whether it has."""
        self._send_probe()
        return self._wait_for_response(self._is_probe_answered, KEEPALIVE_S)

    def wait_until_closed(self, timeout_s: float | None = None) -> None:
        """Wait until the network thread has exited, or for `timeout_s`."""
        if self._network_thread:
            self._network_thread.join(timeout_s)
            if not self._network_thread.is_alive():
                self._on_disconnect()  # paho omits this callback after an exception.

    def disconnect(self) -> None:
        """Close the connection cleanly, which cancels the last will."""
        self._client.disconnect()
        self.wait_until_closed(CONNECT_TIMEOUT_S)

    def abort(self) -> None:
        """Close the connection without blocking. The broker publishes the last will."""
        connection = self._client.socket()
        if isinstance(connection, socket.socket):
            with suppress(OSError):
                # `SSLSocket.shutdown` would discard the TLS state while the network thread uses it.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _log_in(self, timeout_s: float) -> None:
        connect_client(self._client, self._login)
        self._client.loop_start()
        self._wait_for_response(lambda: self._login_reason_code is not None, timeout_s)
        reason_code = self._login_reason_code
        if reason_code is not None and not reason_code.is_failure:
            return
        is_timeout = reason_code is None and not self._is_closed
        self.abort()
        if reason_code is None:
            raise LoginError(describe_handshake_failure(self._login.broker), is_timeout=is_timeout)
        raise LoginError(describe_login_rejection(reason_code), reason_code)

    def _wait_for_response(self, has_responded: Callable[[], bool], timeout_s: float) -> bool:
        with self._response_received:
            self._response_received.wait_for(lambda: has_responded() or self._is_closed, timeout_s)
            return has_responded()

    def _notify_waiters(self) -> None:
        with self._response_received:
            self._response_received.notify_all()

    def _send_probe(self) -> None:
        self._probe_sent_at_s = time.monotonic()
        self._client.unsubscribe(self._login.status_topic.removesuffix("status") + "echo")

    def _is_probe_answered(self) -> bool:
        return self._answered_probe_sent_at_s == self._probe_sent_at_s

    def _on_connect(self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any) -> None:
        self._network_thread = threading.current_thread()
        self.is_resumed = flags.session_present
        if self.capabilities.has_mqtt5:
            default_maximum = Capabilities.receive_maximum
            self.capabilities = Capabilities(
                has_retain=bool(getattr(properties, "RetainAvailable", True)),
                max_qos=min(getattr(properties, "MaximumQoS", 1), 1),
                receive_maximum=min(getattr(properties, "ReceiveMaximum", default_maximum), default_maximum),
            )
        self._login_reason_code = reason_code
        self._notify_waiters()

    def _on_disconnect(self, *_: Any) -> None:
        self._is_closed = True
        # The callbacks form a reference cycle, which would keep paho's internal sockets open until it is collected.
        client = self._client
        client.on_connect = client.on_disconnect = client.on_publish = client.on_message = None
        client.on_subscribe = client.on_unsubscribe = None
        self._notify_waiters()

    def _on_subscribe(self, client: Any, userdata: Any, message_id: int, reason_codes: Any, properties: Any) -> None:
        self._subscription_reason_codes[message_id] = reason_codes[0]
        self._notify_waiters()

    def _on_probe_response(self, *_: Any) -> None:
        self._answered_probe_sent_at_s = self._probe_sent_at_s
        self._notify_waiters()

    def _on_publish(self, client: Any, userdata: Any, message_id: int, reason_code: Any, properties: Any) -> None:
        failure_code = str(reason_code) if reason_code.is_failure else None
        self._tracker_updates.put(
            partial(self._tracker.record_acknowledgment, message_id, failure_code, time.monotonic())
        )

    def _on_message(self, client: Any, userdata: Any, message: paho.MQTTMessage) -> None:
        if self.is_resumed and message.qos and not self._subscription_reason_codes:
            message.retain = False  # It precedes every SUBACK, so it was queued. amqtt flags those as retained.
        if self.needs_read_back and not message.retain:
            self._tracker_updates.put(partial(self._tracker.record_message, message.topic, bytes(message.payload)))
        try:
            if self._message_handler and self._message_handler(message):
                client.ack(message.mid, message.qos)
        except Exception:
            self.has_handler_failed = True
            self.abort()
            self._on_disconnect()
            raise
