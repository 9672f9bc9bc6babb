"""The MQTT output: publishes results, state and events under fewview/<rig>/."""

import logging
import time
from collections import deque
from collections.abc import Collection, Mapping
from typing import Protocol

import paho.mqtt.client as paho

from edge.config.mqtt import MqttConfig
from edge.errors import FewviewError
from edge.outputs.base import Output
from edge.outputs.discovery_publisher import DiscoveryPublisher
from edge.outputs.event_store import EventStore
from edge.outputs.home_assistant import Discovery
from edge.outputs.messages import CameraHealth, Envelope, LineTotals, Message, get_rig_status
from edge.outputs.mqtt_client import CONNECT_TIMEOUT_S, Capabilities, LoginConfig, create_client_id, create_tls_context
from edge.outputs.mqtt_connection import MqttConnection, Subscription
from edge.outputs.mqtt_delivery import Delivery
from edge.outputs.outbox import MAX_BURST_COUNT, MemoryQueue, OutboxPublisher
from edge.outputs.retained_state import RIG_TOPIC_FILTERS, STATUS_TOPIC, ObsoleteTopicCleaner, RetainedState
from edge.outputs.totals_guard import LINE_TOPIC_PREFIX, TotalsGuard

logger = logging.getLogger(__name__)

EVENT_TOPIC_FILTERS = ("zones/+/events", "lines/+/events")
MAX_QUEUED_RESULT_COUNT = 3
LOSSLESS_TIMEOUT_S = 5.0  # How long a replay waits for the broker to make progress.
DRAIN_TIMEOUT_S = 0.2  # How long a live run waits for event acknowledgments at shutdown.
STATE_RETRY_INTERVAL_S = 5.0
QUEUE_POLL_INTERVAL_S = 0.001
DRAIN_POLL_INTERVAL_S = 0.005
RECENT_TRIGGER_COUNT = 100  # Exceeds the number of unacknowledged messages that a broker may redeliver.


class TriggerReceiver(Protocol):
    """A consumer of the messages on a trigger topic."""

    topic: str

    def receive(self, payload: bytes, is_retained: bool, is_delayed: bool) -> None:
        """Handle one message, on the MQTT network thread. `is_delayed` means that the broker had queued it."""


class MqttOutput(Output):
    """Publishes to an MQTT broker. A context manager: entering connects, and leaving publishes `offline`.

    Args:
        broker: The address, credentials and TLS settings.
        rig_name: The second level of every topic.
        is_replay: Whether to publish under fewview/<rig>/replay/, wait for a slow broker, and raise `FewviewError` if
            it stops or denies a message. Otherwise publishing never blocks: a result that cannot be sent immediately
            would be stale, so it is dropped.
        triggers: The consumer of a trigger topic to subscribe to, in a persistent session.
        event_store: The line totals, and the queue of zone and line events to publish.
        discovery: The Home Assistant entities to announce.
        state_topics: The rig's topics that match `RIG_TOPIC_FILTERS`. If given, other retained matches are cleared.
        capabilities: The broker's capabilities, if they need not be detected.
    """

    def __init__(
        self,
        broker: MqttConfig,
        rig_name: str,
        is_replay: bool = False,
        triggers: TriggerReceiver | None = None,
        event_store: EventStore | None = None,
        discovery: Discovery | None = None,
        state_topics: Collection[str] | None = None,
        capabilities: Capabilities | None = None,
    ) -> None:
        self._topic_prefix = f"fewview/{rig_name}/replay/" if is_replay else f"fewview/{rig_name}/"
        self._status_topic = self._topic_prefix + STATUS_TOPIC
        self._is_replay = is_replay
        self._triggers = triggers
        self._recent_triggers: deque[tuple[int, bytes]] = deque(maxlen=RECENT_TRIGGER_COUNT)
        self._queued_results: deque[paho.MQTTMessageInfo] = deque()
        self._next_state_retry_s = 0.0
        self._failed_topics: set[str] = set()

        is_persistent = triggers is not None
        client_id = broker.client_id or create_client_id(rig_name if is_persistent else None)
        if is_replay and broker.client_id:
            client_id += "-replay"  # The same id would disconnect the live run.
        login = LoginConfig(broker, create_tls_context(broker.tls), client_id, self._status_topic, is_persistent)
        self._connection = MqttConnection(login, self._on_connected, not is_replay, capabilities)
        self._state = RetainedState(self._connection, self._topic_prefix)
        self._discovery = DiscoveryPublisher(self._connection, discovery, self._state) if discovery else None
        self._totals_guard = TotalsGuard(event_store, self._state.update) if event_store and not is_replay else None

        self._responses = MemoryQueue()
        self._outboxes = [OutboxPublisher(self._publish_tracked, self._responses)]
        if event_store:
            self._outboxes.append(OutboxPublisher(self._publish_tracked, event_store))

        self._cleaners = []
        if discovery:
            self._cleaners.append(
                ObsoleteTopicCleaner(self._connection, [discovery.config_topic_filter], discovery.configs)
            )
        if state_topics is not None:
            topic_filters = [self._topic_prefix + topic_filter for topic_filter in RIG_TOPIC_FILTERS]
            current_topics = {self._topic_prefix + topic for topic in state_topics}
            self._cleaners.append(ObsoleteTopicCleaner(self._connection, topic_filters, current_topics))
        self._add_subscriptions(has_events=event_store is not None)

    def __enter__(self) -> "MqttOutput":
        is_connected = self._connection.start(LOSSLESS_TIMEOUT_S if self._is_replay else CONNECT_TIMEOUT_S)
        if self._is_replay and not is_connected:
            reason = self._connection.failure_reason or "is not responding"
            self._connection.close()
            raise FewviewError(f"The broker at {self._connection.address} {reason}. Use --output to run without one.")
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        self._connection.stop_receiving()
        try:
            if self._is_replay and exception_type is None:
                self._wait_for_outboxes(max_pending_count=0)
            elif not self._is_replay:
                self._drain_outboxes()
        finally:
            stopped_payload = CameraHealth(state="offline", reason="fewview has stopped").to_json()
            self._state.update({topic: stopped_payload for topic in self._state.topics if topic.startswith("cameras/")})
            self._connection.close()
        for outbox in self._outboxes:  # Deletes the events that were acknowledged during the disconnection.
            outbox.flush(is_connected=False, now_s=time.monotonic())

    def publish(self, message: Envelope, reliable: bool = False) -> None:
        if reliable:
            self._responses.add_event(message.topic, message.to_json())
            return
        deadline_s = time.monotonic() + LOSSLESS_TIMEOUT_S
        while not self._can_queue_result():
            if not self._is_replay:
                return
            if time.monotonic() > deadline_s:
                raise self._create_timeout_error()
            time.sleep(QUEUE_POLL_INTERVAL_S)
        if message_info := self._connection.publish(self._topic_prefix + message.topic, message.to_json()):
            self._queued_results.append(message_info)

    def publish_camera_status(self, fault_reasons: Mapping[str, str | None]) -> None:
        payloads = {
            f"cameras/{camera_id}": CameraHealth(state="offline" if reason else "online", reason=reason).to_json()
            for camera_id, reason in fault_reasons.items()
        }
        payloads[STATUS_TOPIC] = get_rig_status(fault_reasons)
        self._state.update(payloads)

    def publish_state(self, topic: str, message: Message) -> None:
        if self._totals_guard and isinstance(message, LineTotals):
            self._totals_guard.update(topic, message)
        else:
            self._state.update({topic: message.to_json()})

    def flush(self) -> None:
        self._flush_queues()
        if self._is_replay:
            self._wait_for_outboxes(max_pending_count=MAX_BURST_COUNT)

    def _add_subscriptions(self, has_events: bool) -> None:
        add_subscription = self._connection.add_subscription
        if self._triggers:
            add_subscription(Subscription(self._triggers.topic, self._on_trigger_message, qos=1, is_optional=False))
        add_subscription(Subscription(self._status_topic, self._on_status_message, is_read_back_source=True))
        if self._totals_guard:
            add_subscription(Subscription(f"{self._topic_prefix}{LINE_TOPIC_PREFIX}+", self._on_totals_message))
        for topic_filter in EVENT_TOPIC_FILTERS if has_events else ():
            add_subscription(Subscription(self._topic_prefix + topic_filter, None, is_read_back_source=True))

    def _publish_tracked(self, topic: str, payload: str) -> Delivery:
        return self._connection.publish_tracked(self._topic_prefix + topic, payload)

    def _flush_queues(self) -> None:
        is_connected = self._connection.is_connected
        self._connection.poll()
        if self._is_replay and (reasons := list(self._connection.topic_failure_reasons.values())):
            raise FewviewError(f"The broker at {self._connection.address} {reasons[0]}.")
        now_s = time.monotonic()
        if self._totals_guard:
            self._totals_guard.flush(is_connected)
        for outbox in self._outboxes:
            outbox.flush(is_connected, now_s)
        if is_connected:
            self._clear_obsolete_topics()
            self._retry_denied_state(now_s)

    def _retry_denied_state(self, now_s: float) -> None:
        """Republish the retained topics while the status is denied, and when any denial ends, since QoS 0 hides it."""
        failed_topics = set(self._connection.topic_failure_reasons)
        has_denial_ended = bool(self._failed_topics - failed_topics)
        self._failed_topics = failed_topics
        if has_denial_ended or (self._status_topic in failed_topics and now_s >= self._next_state_retry_s):
            self._next_state_retry_s = now_s + STATE_RETRY_INTERVAL_S
            self._publish_retained_topics()

    def _can_queue_result(self) -> bool:
        if not self._connection.is_connected:
            return False
        while self._queued_results and _has_left_queue(self._queued_results[0]):
            self._queued_results.popleft()
        if len(self._queued_results) >= MAX_QUEUED_RESULT_COUNT:
            return False
        return self._is_replay or self._connection.check_responsive()

    def _count_pending_messages(self) -> int:
        return sum(outbox.pending_count for outbox in self._outboxes)

    def _wait_for_outboxes(self, max_pending_count: int) -> None:
        """Block until at most `max_pending_count` messages are queued. Every accepted message restarts the timeout."""
        deadline_s = time.monotonic() + LOSSLESS_TIMEOUT_S
        while (previous_count := self._count_pending_messages()) > max_pending_count:
            if time.monotonic() > deadline_s:
                raise self._create_timeout_error()
            time.sleep(DRAIN_POLL_INTERVAL_S)
            self._flush_queues()
            if self._count_pending_messages() < previous_count:
                deadline_s = time.monotonic() + LOSSLESS_TIMEOUT_S

    def _drain_outboxes(self) -> None:
        """Publish what is queued or withheld, for up to `DRAIN_TIMEOUT_S` while connected."""
        deadline_s = time.monotonic() + DRAIN_TIMEOUT_S
        while self._connection.is_connected and time.monotonic() < deadline_s:
            self._flush_queues()
            if not self._count_pending_messages():
                return
            time.sleep(DRAIN_POLL_INTERVAL_S)

    def _clear_obsolete_topics(self) -> None:
        for cleaner in self._cleaners:
            cleaner.clear_topics()

    def _publish_retained_topics(self) -> None:
        if self._discovery:
            self._discovery.publish_configs()
        self._state.publish_all()

    def _create_timeout_error(self) -> FewviewError:
        return FewviewError(
            f"The broker at {self._connection.address} has accepted no message for {LOSSLESS_TIMEOUT_S:g} s."
        )

    def _on_connected(self) -> None:
        logger.info("Publishing to %s# on %s.", self._topic_prefix, self._connection.address)
        self._queued_results.clear()  # Those of a closed connection never leave its queue.
        self._clear_obsolete_topics()
        self._publish_retained_topics()

    def _on_status_message(self, message: paho.MQTTMessage) -> None:
        """Restore the status if the previous process's last will overwrites it, as happens after a fast reboot."""
        if message.payload == b"offline":
            self._state.publish_all()

    def _on_totals_message(self, message: paho.MQTTMessage) -> None:
        if self._totals_guard and message.retain:
            self._totals_guard.receive_retained(message.topic.removeprefix(self._topic_prefix), bytes(message.payload))

    def _on_trigger_message(self, message: paho.MQTTMessage) -> None:
        """Forward a trigger, unless the broker is redelivering it because the acknowledgment was lost."""
        payload = bytes(message.payload)
        if self._triggers and not (message.dup and (message.mid, payload) in self._recent_triggers):
            self._recent_triggers.append((message.mid, payload))
            self._triggers.receive(payload, bool(message.retain), self._connection.is_receiving_backlog)


def _has_left_queue(message_info: paho.MQTTMessageInfo) -> bool:
    """Return whether paho has written the message to the socket, or has failed to."""
    return message_info.rc != paho.MQTT_ERR_SUCCESS or message_info.is_published()
