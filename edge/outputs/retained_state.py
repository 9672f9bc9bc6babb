"""Publishes retained MQTT topics, restores them after a reconnection, and clears obsolete ones."""

import logging
import threading
from collections.abc import Collection, Mapping

import paho.mqtt.client as paho

from edge.outputs.mqtt_connection import MqttConnection, Subscription

logger = logging.getLogger(__name__)

STATUS_TOPIC = "status"
RIG_TOPIC_FILTERS = ("occupancy", "cameras/+", "zones/+", "lines/+")  # The state topics that depend on the rig file.


class RetainedState:
    """The current payload of each retained topic under `topic_prefix`. Thread-safe.

    State is published at QoS 0, so that it cannot displace events from the broker's queue for an offline subscriber.
    Only the status is tracked, which reveals an ACL denial even if there are no events.
    """

    def __init__(self, connection: MqttConnection, topic_prefix: str) -> None:
        self._connection = connection
        self._topic_prefix = topic_prefix
        self._payloads: dict[str, str] = {}
        self._lock = threading.Lock()

    @property
    def topics(self) -> list[str]:
        """The topics that have a payload, relative to `topic_prefix`."""
        with self._lock:
            return list(self._payloads)

    def update(self, payloads: Mapping[str, str]) -> None:
        """Store `payloads`, by relative topic, and publish those that have changed."""
        with self._lock:
            for topic, payload in payloads.items():
                if self._payloads.get(topic) != payload:
                    self._payloads[topic] = payload
                    self._publish(topic, payload)

    def publish_all(self) -> None:
        """Publish the current payload of every topic again."""
        with self._lock:
            for topic, payload in self._payloads.items():
                self._publish(topic, payload)

    def _publish(self, topic: str, payload: str) -> None:
        publish = self._connection.publish_tracked if topic == STATUS_TOPIC else self._connection.publish
        publish(self._topic_prefix + topic, payload, retain=True)


class ObsoleteTopicCleaner:
    """Clears the retained topics that match `topic_filters` but are not among `current_topics`. All are absolute."""

    def __init__(
        self, connection: MqttConnection, topic_filters: Collection[str], current_topics: Collection[str]
    ) -> None:
        self._connection = connection
        self._current_topics = current_topics
        self._obsolete_payloads: dict[str, bytes] = {}  # By topic.
        for topic_filter in topic_filters:
            connection.add_subscription(Subscription(topic_filter, self._on_message))

    def clear_topics(self) -> None:
        """Clear the obsolete topics received so far. Call this periodically while connected."""
        for topic in list(self._obsolete_payloads):
            payload = self._obsolete_payloads.pop(topic, b"")
            logger.info("Clearing %s, which the rig no longer has. It was %s", topic, payload.decode(errors="replace"))
            self._connection.publish(topic, b"", retain=True)

    def _on_message(self, message: paho.MQTTMessage) -> None:
        if message.retain and message.payload and message.topic not in self._current_topics:
            self._obsolete_payloads[message.topic] = bytes(message.payload)
