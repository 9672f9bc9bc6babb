"""Tests the login, the capabilities and the ACL of an MQTT broker."""

import logging
from dataclasses import replace

from edge.config.mqtt import MqttConfig
from edge.outputs.messages import Message
from edge.outputs.mqtt_client import LoginConfig, create_client_id, create_tls_context, describe_connection_error
from edge.outputs.mqtt_delivery import DeliveryState
from edge.outputs.mqtt_negotiation import detect_capabilities
from edge.outputs.mqtt_session import LoginError, MqttSession
from edge.outputs.retained_state import STATUS_TOPIC

logger = logging.getLogger(__name__)

DELIVERY_TIMEOUT_S = 5


class BrokerProbe:
    """Publishes one message on fewview/<rig>/check. The constructor raises `FewviewError` for unusable TLS files."""

    def __init__(self, broker: MqttConfig, rig_name: str) -> None:
        self._broker = broker
        self._topic = f"fewview/{rig_name}/check"
        # With the id of a running rig, the probe would disconnect it.
        client_id = f"{broker.client_id}-check" if broker.client_id else create_client_id()
        status_topic = f"fewview/{rig_name}/{STATUS_TOPIC}"
        self._login = LoginConfig(broker, create_tls_context(broker.tls), client_id, status_topic)

    def find_fault(self) -> str | None:
        """Log any missing capabilities, and return the fault as a predicate of "The broker ...", or None."""
        try:
            fault = self._test_login(self._login)
            if fault and self._broker.client_id:
                # The broker may authorize only the exact id. A clean session would delete its queued triggers.
                return self._test_login(replace(self._login, client_id=self._broker.client_id, is_persistent=True))
        except OSError as error:
            return describe_connection_error(error)
        return fault

    def _test_login(self, login: LoginConfig) -> str | None:
        try:
            session = MqttSession(login, detect_capabilities(login), has_will=False)
        except LoginError as error:
            return str(error)
        try:
            for limitation in session.capabilities.describe_limitations():
                logger.warning("The broker at %s:%d %s.", self._broker.host, self._broker.port, limitation)
            return self._test_publishing(session)
        finally:
            session.disconnect()

    def _test_publishing(self, session: MqttSession) -> str | None:
        if session.needs_read_back and not session.subscribe({self._topic: 0}):
            session.record_read_back_rejection()
        delivery = session.publish_tracked(self._topic, Message().to_json(), is_subscribed=True)
        if session.wait_for_delivery(delivery, DELIVERY_TIMEOUT_S):
            return None
        if delivery.state is DeliveryState.INTERRUPTED:
            return f"closed the connection; check that its ACL allows publishing and subscribing on {self._topic}"
        return delivery.failure_reason or f"did not acknowledge a message on {self._topic} in {DELIVERY_TIMEOUT_S} s"
