"""Maintains the connection to an MQTT broker: reconnection, subscriptions and failure logging."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import paho.mqtt.client as paho

from edge.errors import FewviewError
from edge.outputs.mqtt_client import CONNECT_TIMEOUT_S, Capabilities, LoginConfig, describe_connection_error
from edge.outputs.mqtt_delivery import Delivery, DeliveryState
from edge.outputs.mqtt_negotiation import detect_capabilities
from edge.outputs.mqtt_session import LoginError, MqttSession

logger = logging.getLogger(__name__)

MIN_RECONNECT_DELAY_S = 1
MAX_RECONNECT_DELAY_S = 5
MAX_BACKLOG_ROUND_TRIP_COUNT = 100  # Mosquitto sends its queue of up to 1,000 messages in windows of 20.
MAX_SUBSCRIPTION_FAILURE_COUNT = 2
STALL_REASON = "has stalled"


@dataclass(frozen=True)
class Subscription:
    """A subscription that is renewed on every connection.

    Attributes:
        topic_filter: The topics to receive.
        on_message: Called on the network thread. None subscribes only if the broker requires read-backs.
        qos: 1 for messages that a persistent session must queue.
        is_optional: Whether to omit it for a broker that refuses a subscription by closing the connection.
        is_read_back_source: Whether tracked messages are published on these topics.
    """

    topic_filter: str
    on_message: Callable[[paho.MQTTMessage], None] | None
    qos: int = 0
    is_optional: bool = True
    is_read_back_source: bool = False


class MqttConnection:
    """Connects and reconnects on its own thread. Messages published while it is disconnected are dropped.

    Args:
        login: The address, credentials and session settings.
        on_connected: Called after every login, once the retained and queued messages have been received.
        should_log_failures: Whether to log a warning for each new failure.
        capabilities: The broker's capabilities, if they are known in advance.

    Attributes:
        address: The broker's host and port, for messages.
        failure_reason: The current connection failure, as a predicate of "The broker at <address> ...", or None.
        topic_failure_reasons: Likewise, for each topic whose last tracked message was not accepted.
        is_receiving_backlog: Whether arriving messages may have been queued while the client was disconnected.
    """

    def __init__(
        self,
        login: LoginConfig,
        on_connected: Callable[[], None],
        should_log_failures: bool,
        capabilities: Capabilities | None = None,
    ) -> None:
        self.address = f"{login.broker.host}:{login.broker.port}"
        self.failure_reason: str | None = None
        self.topic_failure_reasons: dict[str, str] = {}
        self.is_receiving_backlog = False
        self._login = login
        self._on_connected = on_connected
        self._should_log_failures = should_log_failures
        self._capabilities = capabilities
        self._subscriptions: list[Subscription] = []
        self._subscription_failure_count = 0  # Consecutive connections that closed while subscribing.
        self._queued_message_count = 0  # Received at QoS 1.
        self._logged_limitations: set[str] = set()
        self._has_logged_in = False
        self._is_receiving = True
        self._session: MqttSession | None = None
        self._connected = threading.Event()
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._maintain_connection, name="MQTT connection", daemon=True)

    @property
    def is_connected(self) -> bool:
        """Whether the client is logged in to the broker, and `on_connected` has returned."""
        return self._connected.is_set()

    def add_subscription(self, subscription: Subscription) -> None:
        """Add `subscription`. Call this before `start`."""
        self._subscriptions.append(subscription)

    def start(self, timeout_s: float) -> bool:
        """Start the thread, and return whether it connected within `timeout_s`. If not, it keeps trying."""
        self._thread.start()
        return self._connected.wait(timeout_s)

    def stop_receiving(self) -> None:
        """Neither handle nor acknowledge further messages, so that a persistent session keeps them."""
        self._is_receiving = False

    def close(self) -> None:
        """Publish `offline` and disconnect. If the broker does not respond, it publishes the last will instead."""
        self._stop_requested.set()
        session = self._session
        if session is None:
            return
        if not self.is_connected:  # `on_connected` may still publish a status, which the last will then replaces.
            session.abort()
            return
        delivery = session.publish_tracked(self._login.status_topic, "offline", is_subscribed=False, retain=True)
        if session.wait_for_delivery(delivery, CONNECT_TIMEOUT_S):
            session.disconnect()
        else:
            session.abort()

    def publish(self, topic: str, payload: str | bytes, retain: bool = False) -> paho.MQTTMessageInfo | None:
        """Publish at QoS 0, or return None while disconnected."""
        session = self._session
        return session.publish(topic, payload, retain) if session else None

    def publish_tracked(self, topic: str, payload: str, retain: bool = False) -> Delivery:
        """Publish a message, and return its delivery, which `poll` updates."""
        session = self._session
        if session is None:
            return Delivery(topic, payload, state=DeliveryState.INTERRUPTED)
        is_subscribed = any(
            subscription.is_read_back_source and paho.topic_matches_sub(subscription.topic_filter, topic)
            for subscription in self._subscriptions
        )
        return session.publish_tracked(topic, payload, is_subscribed, retain)

    def poll(self) -> None:
        """Update the deliveries and log their failures. Raise `FewviewError` if an exception has ended the thread."""
        if not self._thread.is_alive() and not self._stop_requested.is_set():
            raise FewviewError("The MQTT network thread has terminated; its traceback is above.")
        session = self._session
        for delivery in session.poll_deliveries() if session else []:
            self._record_delivery(delivery)

    def check_responsive(self) -> bool:
        """Return False while the broker is disconnected or stalled."""
        session = self._session
        if session is None:
            return False
        if not session.check_responsive():
            self._record_failure(STALL_REASON)
            return False
        if self.failure_reason == STALL_REASON:
            logger.info("The broker at %s is responding again.", self.address)
            self.failure_reason = None
        return True

    def _maintain_connection(self) -> None:
        delay_s = MIN_RECONNECT_DELAY_S
        while not self._stop_requested.is_set():
            try:
                session = self._log_in()
            except OSError as error:
                self._record_failure(describe_connection_error(error))
            except LoginError as error:
                # After one login, the configuration is known to be correct, so the message must not point to it.
                is_outage = self._has_logged_in and error.reason_code is None
                self._record_failure("is not responding" if is_outage else str(error))
            else:
                self._run_session(session)
                if session.has_handler_failed:
                    return
                delay_s = MIN_RECONNECT_DELAY_S
            self._stop_requested.wait(delay_s)
            delay_s = min(2 * delay_s, MAX_RECONNECT_DELAY_S)

    def _log_in(self) -> MqttSession:
        self.is_receiving_backlog = True
        # Limitations are detected again on every connection, because the broker may have been reconfigured.
        if self._capabilities and not self._capabilities.describe_limitations():
            with suppress(LoginError):
                return MqttSession(self._login, self._capabilities, has_will=True, on_message=self._dispatch_message)
        self._capabilities = detect_capabilities(self._login)
        return MqttSession(self._login, self._capabilities, has_will=True, on_message=self._dispatch_message)

    def _run_session(self, session: MqttSession) -> None:
        """Subscribe, make `session` available for publishing, and return when it has closed."""
        self._has_logged_in = True
        for limitation in session.capabilities.describe_limitations():
            self._log_limitation(limitation)
        if self._subscribe(session) and self._receive_backlog(session):
            self.failure_reason = None
            self._session = session
            if not self._stop_requested.is_set():
                self._on_connected()
                self._connected.set()
                session.wait_until_closed()
        session.abort()
        self._connected.clear()
        self._session = None
        session.poll_deliveries()  # Marks the pending deliveries as interrupted.
        self._record_failure("has disconnected")

    def _subscribe(self, session: MqttSession) -> bool:
        """Send the subscriptions, and return whether the connection is still open."""
        needed = [entry for entry in self._subscriptions if entry.on_message or session.needs_read_back]
        should_omit_optional = self._subscription_failure_count >= MAX_SUBSCRIPTION_FAILURE_COUNT
        requested = [entry for entry in needed if not (entry.is_optional and should_omit_optional)]
        granted_filters = session.subscribe({entry.topic_filter: entry.qos for entry in requested})
        if session.is_closed:
            self._subscription_failure_count += 1
            return False
        self._subscription_failure_count = 0
        refused = [entry for entry in needed if entry.topic_filter not in granted_filters]
        if any(entry.is_read_back_source for entry in refused):
            session.record_read_back_rejection()
        if refused:
            topic_filters = ", ".join(sorted({entry.topic_filter for entry in refused}))
            self._log_limitation(f"rejected a subscription to {topic_filters}; check that its ACL allows subscribing")
        return True

    def _receive_backlog(self, session: MqttSession) -> bool:
        """Wait for the retained messages and the session's queue, and return whether the broker responded.

        The broker sends more of its queue as messages are acknowledged, so it is empty after a round trip without any.
        """
        self.is_receiving_backlog = session.is_resumed
        for _ in range(MAX_BACKLOG_ROUND_TRIP_COUNT):
            previous_count = self._queued_message_count
            if not session.wait_for_round_trip():
                return False
            if self._queued_message_count == previous_count:
                break
        self.is_receiving_backlog = False
        return True

    def _dispatch_message(self, message: paho.MQTTMessage) -> bool:
        if not self._is_receiving:
            return False
        self._queued_message_count += message.qos > 0
        for subscription in self._subscriptions:
            if subscription.on_message and paho.topic_matches_sub(subscription.topic_filter, message.topic):
                subscription.on_message(message)
        return True

    def _record_delivery(self, delivery: Delivery) -> None:
        if delivery.failure_reason:
            if delivery.topic not in self.topic_failure_reasons and self._should_log_failures:
                logger.warning("The broker at %s %s. Events stay queued.", self.address, delivery.failure_reason)
            self.topic_failure_reasons[delivery.topic] = delivery.failure_reason
        elif delivery.state is DeliveryState.ACCEPTED and delivery.topic in self.topic_failure_reasons:
            del self.topic_failure_reasons[delivery.topic]
            logger.info("The broker at %s accepts messages on %s again.", self.address, delivery.topic)

    def _record_failure(self, reason: str) -> None:
        if reason != self.failure_reason and self._should_log_failures and not self._stop_requested.is_set():
            logger.warning("The broker at %s %s. Retrying; results are dropped until then.", self.address, reason)
        self.failure_reason = reason

    def _log_limitation(self, limitation: str) -> None:
        if limitation not in self._logged_limitations:
            self._logged_limitations.add(limitation)
            logger.warning("The broker at %s %s.", self.address, limitation)
