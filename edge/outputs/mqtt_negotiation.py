"""Detects the protocol version and the capabilities of an MQTT broker, by logging in."""

from dataclasses import replace

from edge.outputs.mqtt_client import Capabilities, LoginConfig, create_client_id
from edge.outputs.mqtt_session import LOGIN_TIMEOUT_S, LoginError, MqttSession

MQTT5_CAPABILITIES = Capabilities()
MQTT311_CAPABILITIES = Capabilities(has_mqtt5=False)
# MQTT 3.1.1 announces no capabilities, but a broker closes the connection if the last will needs one that it lacks.
MQTT311_CANDIDATES = [
    replace(MQTT311_CAPABILITIES, max_qos=max_qos, has_retain=has_retain)
    for max_qos in (1, 0)
    for has_retain in (True, False)
]
UNSUPPORTED_VERSION_REASON = "Unsupported protocol version"
FIRST_LOGIN_TIMEOUT_S = 1.0


def detect_capabilities(login: LoginConfig) -> Capabilities:
    """Return the broker's capabilities. Raise `OSError` or `LoginError` if it accepts no login."""
    if not login.broker.client_id:  # Any id is allowed, so the test logins need not resume a persistent session.
        login = replace(login, client_id=create_client_id(), is_persistent=False)
    try:
        return _test_login(login, MQTT5_CAPABILITIES, FIRST_LOGIN_TIMEOUT_S)
    except LoginError as error:
        has_mqtt5 = _infer_mqtt5_support(error)
        if has_mqtt5:
            raise
    if has_mqtt5 is None:
        has_mqtt5 = _probe_mqtt5_support(login)
    if has_mqtt5:
        return _test_login(login, MQTT5_CAPABILITIES)

    capabilities = _find_mqtt311_capabilities(login)
    # The broker has now accepted a login. Repeat the tests that it did not respond to, in case it was starting.
    if has_mqtt5 is None and _probe_mqtt5_support(login):
        return _test_login(login, MQTT5_CAPABILITIES)
    return capabilities if capabilities == MQTT311_CAPABILITIES else _find_mqtt311_capabilities(login)


def _infer_mqtt5_support(error: LoginError) -> bool | None:
    """Return whether the broker that rejected an MQTT 5 login supports that version, or None if it sent no CONNACK."""
    return None if error.reason_code is None else str(error.reason_code) != UNSUPPORTED_VERSION_REASON


def _probe_mqtt5_support(login: LoginConfig) -> bool | None:
    """Send a minimal MQTT 5 CONNECT, and return the result of `_infer_mqtt5_support`.

    amqtt parses the packet as MQTT 3.1.1 before it checks the version. With credentials, properties or a last will, it
    reads a wrong field length, and never responds.
    """
    anonymous_broker = login.broker.model_copy(update={"username": None, "password": None})
    anonymous_login = replace(login, broker=anonymous_broker, client_id=create_client_id(), is_persistent=False)
    try:
        _test_login(anonymous_login, MQTT5_CAPABILITIES)
    except LoginError as error:
        return _infer_mqtt5_support(error)
    return True


def _find_mqtt311_capabilities(login: LoginConfig) -> Capabilities:
    for candidate in MQTT311_CANDIDATES[:-1]:
        try:
            return _test_login(login, candidate)
        except LoginError as error:
            if error.reason_code is not None or error.is_timeout:
                raise
    return _test_login(login, MQTT311_CANDIDATES[-1])


def _test_login(login: LoginConfig, capabilities: Capabilities, timeout_s: float = LOGIN_TIMEOUT_S) -> Capabilities:
    session = MqttSession(login, capabilities, has_will=not capabilities.has_mqtt5, timeout_s=timeout_s)
    session.disconnect()
    return session.capabilities
