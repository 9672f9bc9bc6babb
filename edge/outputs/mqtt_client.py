"""Creates paho MQTT clients, and describes their connection failures.

Each description is a predicate that completes the sentence "The broker at <host>:<port> ...".
"""

import hashlib
import secrets
import socket
import ssl
import uuid
from dataclasses import dataclass

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edge.config.mqtt import MqttConfig, TlsConfig
from edge.errors import FewviewError

CONNECT_TIMEOUT_S = 1.0
KEEPALIVE_S = 10  # The broker publishes the last will after 1.5 times this.
SESSION_EXPIRY_S = 24 * 3600


@dataclass(frozen=True)
class Capabilities:
    """The optional MQTT features that a broker supports. `receive_maximum` limits unacknowledged messages."""

    has_mqtt5: bool = True
    has_retain: bool = True
    max_qos: int = 1
    receive_maximum: int = 20

    def describe_limitations(self) -> list[str]:
        """Describe each missing feature that affects subscribers."""
        limitations = []
        if not self.has_retain:
            limitations.append("does not support retained messages, so a new subscriber gets state only on a change")
        if not self.max_qos:
            limitations.append("does not support QoS 1, so it does not queue events or triggers for offline clients")
        return limitations


@dataclass(frozen=True)
class LoginConfig:
    """The parameters of a login.

    Attributes:
        broker: The address and credentials.
        tls_context: The result of `create_tls_context`.
        client_id: The MQTT client id. A login disconnects any other client with this id.
        status_topic: The topic of the last will, `offline`.
        is_persistent: Whether the broker keeps the subscriptions, and queues their messages, between connections.
    """

    broker: MqttConfig
    tls_context: ssl.SSLContext | None
    client_id: str
    status_topic: str
    is_persistent: bool = False


def create_client_id(persistent_name: str | None = None) -> str:
    """Return a client id of 23 characters: random, or constant for this device and `persistent_name` if given."""
    if persistent_name is None:
        return f"fewview{secrets.token_hex(8)}"
    # The MAC address distinguishes devices that were cloned from one disk image.
    identity = f"{socket.gethostname()} {uuid.getnode()} {persistent_name}"
    return f"fewview{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def create_client(login: LoginConfig, capabilities: Capabilities, has_will: bool) -> paho.Client:
    """Create a client for one connection. It does not reconnect, and acknowledges messages only with `ack`."""
    client = paho.Client(
        CallbackAPIVersion.VERSION2,
        client_id=login.client_id,
        clean_session=None if capabilities.has_mqtt5 else not login.is_persistent,
        protocol=paho.MQTTv5 if capabilities.has_mqtt5 else paho.MQTTv311,
        reconnect_on_failure=False,
        manual_ack=True,
    )
    broker = login.broker
    if broker.username:
        password = broker.password.get_secret_value() if broker.password else None
        client.username_pw_set(broker.username, password)
    if login.tls_context:
        client.tls_set_context(login.tls_context)
    if has_will:
        client.will_set(login.status_topic, "offline", qos=capabilities.max_qos, retain=capabilities.has_retain)
    client.connect_timeout = CONNECT_TIMEOUT_S
    client.max_inflight_messages = capabilities.receive_maximum
    return client


def connect_client(client: paho.Client, login: LoginConfig) -> None:
    """Open the socket and send CONNECT. Raise `OSError` if the TCP or TLS connection fails."""
    broker = login.broker
    if client.protocol != paho.MQTTv5:
        client.connect(broker.host, broker.port, KEEPALIVE_S)
        return
    properties = Properties(PacketTypes.CONNECT)
    if login.is_persistent:
        properties.SessionExpiryInterval = SESSION_EXPIRY_S
    client.connect(broker.host, broker.port, KEEPALIVE_S, clean_start=not login.is_persistent, properties=properties)


def create_tls_context(tls: TlsConfig | None) -> ssl.SSLContext | None:
    """Load the files of `tls`, or return None without TLS. Raise `FewviewError` if a file is unusable."""
    if tls is None:
        return None
    for key, path in tls:
        if path and not path.is_file():
            raise FewviewError(f"mqtt.tls.{key}: {path} is not a file.")
    current_key = "ca"
    try:
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.certificate:
            current_key = "certificate and key"
            # Without a password argument, OpenSSL prompts on the terminal for an encrypted key.
            context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise FewviewError(
            f"mqtt.tls.{current_key} cannot be loaded ({error.strerror}). "
            "Use readable PEM files, and a key that matches the certificate and has no passphrase."
        ) from None
    return context


def describe_connection_error(error: BaseException | None) -> str:
    """Describe an exception raised while opening the TCP or TLS connection."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"has a certificate that is not trusted ({error.verify_message}); check mqtt.tls.ca and mqtt.host"
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        return "failed the TLS handshake; check mqtt.port and mqtt.tls"
    cause = getattr(error, "strerror", None) or error
    return f"is unreachable ({cause}); start it, or check mqtt.host and mqtt.port"


def describe_handshake_failure(broker: MqttConfig) -> str:
    """Describe a broker that accepted the connection, but sent no CONNACK."""
    if broker.tls:
        return "closed the connection; check mqtt.tls.certificate, since it may require a client certificate"
    return "did not respond to plain MQTT; check mqtt.port and mqtt.tls"


def describe_login_rejection(reason: object) -> str:
    """Describe a CONNACK with the failure code `reason`."""
    return f"rejected the login ({reason}); check mqtt.username and mqtt.password, or mqtt.client_id"
