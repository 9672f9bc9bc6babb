"""MQTT over TLS with client certificates, in `edge.check`'s probe and in `MqttOutput`."""

import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from edge.config.mqtt import MqttConfig
from edge.diagnostics.probes import run_probes
from edge.errors import FewviewError
from edge.outputs.mqtt import MqttOutput
from testing.servers import HOST, Subscriber, create_mosquitto, find_free_port, wait_until


class TlsBroker(NamedTuple):
    plain_port: int
    tls_port: int
    client_files: dict[str, Path]  # The rig file's `mqtt.tls` section.


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def probe_broker(config):
    _, broker_error = run_probes({}, config, 0, "hall")
    return broker_error


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """A broker with a plain port, and a TLS port that requires a client certificate. Certificates are self-signed."""
    directory = tmp_path_factory.mktemp("tls")
    for name in ("broker", "client"):
        options = f"-x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -addext subjectAltName=IP:{HOST}"
        command = f"openssl req {options} -keyout {name}.key -out {name}.pem"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    tls_port = find_free_port()
    settings = [
        f"listener {tls_port} {HOST}",
        "cafile client.pem",
        "certfile broker.pem",
        "keyfile broker.key",
        "require_certificate true",
    ]
    with create_mosquitto(directory, settings="\n".join(settings)) as server:
        wait_until(lambda: is_listening(tls_port), "the TLS listener")
        files = {"ca": "broker.pem", "certificate": "client.pem", "key": "client.key"}
        yield TlsBroker(server.port, tls_port, {key: directory / name for key, name in files.items()})


def test_client_certificate_is_accepted(broker):
    config = MqttConfig(port=broker.tls_port, tls=broker.client_files)
    assert probe_broker(config) is None
    with Subscriber(broker.plain_port) as subscriber, MqttOutput(config, "secure") as output:
        output.publish_camera_status({"C1": None})
        wait_until(lambda: subscriber.get_payloads("/secure/status") == ["online"], "the status")


@pytest.mark.parametrize(("tls", "expected_port"), [(True, 8883), ("false", 1883)])
def test_default_port_depends_on_tls(tls, expected_port):
    assert MqttConfig(tls=tls).port == expected_port


@pytest.mark.parametrize(
    ("port_name", "host", "tls_keys", "expected"),
    [
        pytest.param("tls_port", HOST, ("certificate", "key"), "certificate that is not trusted", id="unknown-ca"),
        pytest.param("tls_port", "localhost", ("ca", "certificate", "key"), "Hostname mismatch", id="wrong-hostname"),
        pytest.param("tls_port", HOST, ("ca",), "mqtt.tls", id="no-client-certificate"),
        pytest.param("tls_port", HOST, (), "did not respond to plain MQTT", id="plain-client"),
        pytest.param("plain_port", HOST, ("ca",), "failed the TLS handshake", id="plain-broker"),
    ],
)
def test_tls_mismatch_is_reported_and_nothing_is_published(broker, caplog, port_name, host, tls_keys, expected):
    tls = {key: broker.client_files[key] for key in tls_keys} if tls_keys else False
    config = MqttConfig(host=host, port=getattr(broker, port_name), tls=tls)
    assert expected in probe_broker(config)
    with Subscriber(broker.plain_port) as subscriber, MqttOutput(config, "hall") as output:
        output.publish_camera_status({"C1": None})
        wait_until(lambda: expected in caplog.text, f"the warning {expected!r}")
        assert not subscriber.get_payloads("/hall/status")


def test_missing_ca_file_is_reported(broker):
    with pytest.raises(FewviewError, match=r"mqtt\.tls\.ca: .*missing\.pem is not a file"):
        MqttOutput(MqttConfig(port=broker.tls_port, tls={"ca": "missing.pem"}), "hall")


def test_key_that_does_not_match_the_certificate_is_reported(broker):
    tls = broker.client_files | {"certificate": broker.client_files["ca"]}
    with pytest.raises(FewviewError, match="certificate and key cannot be loaded"):
        MqttOutput(MqttConfig(port=broker.tls_port, tls=tls), "hall")
