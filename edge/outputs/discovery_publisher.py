"""Publishes the Home Assistant discovery messages of a rig."""

import paho.mqtt.client as paho

from edge.outputs.home_assistant import Discovery
from edge.outputs.mqtt_connection import MqttConnection, Subscription
from edge.outputs.retained_state import RetainedState


class DiscoveryPublisher:
    """Publishes `discovery.configs`. When Home Assistant restarts, they and the entities' `state` are sent again."""

    def __init__(self, connection: MqttConnection, discovery: Discovery, state: RetainedState) -> None:
        self._connection = connection
        self._discovery = discovery
        self._state = state
        connection.add_subscription(Subscription(discovery.birth_topic, self._on_birth_message, is_optional=False))

    def publish_configs(self) -> None:
        """Publish the config of every entity. Call this after every connection."""
        for topic, config in self._discovery.configs.items():
            self._connection.publish(topic, config, retain=True)

    def _on_birth_message(self, message: paho.MQTTMessage) -> None:
        if message.payload == b"online" and not message.retain:
            self.publish_configs()
            self._state.publish_all()
