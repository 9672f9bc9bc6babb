"""The wheel without the trainer's libraries, as a first-time user installs it."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import hatchling.build
import numpy as np
import pytest

from testing.commands import BLOCK_TRAINER_IMPORTS, create_startup_env, run_checked, start_command
from testing.servers import Subscriber, find_free_port, wait_until

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
# Removes the source tree from the import path, and exits on any network access other than to loopback.
ISOLATION_CODE = """
import os
sys.path[:] = [path for path in sys.path if os.path.realpath(path) != {root!r}]

def check_socket_event(event, arguments):
    if event not in ("socket.connect", "socket.getaddrinfo", "socket.bind"):
        return
    address = arguments[:2] if event == "socket.getaddrinfo" else arguments[1]
    if address[0] != "127.0.0.1" and address != ("", 0):  # paho binds to the latter before it connects.
        print("non-loopback address:", arguments, file=sys.stderr, flush=True)
        os._exit(9)

sys.addaudithook(check_socket_event)
"""
IMPORT_ALL_CODE = """
import edge, importlib, pkgutil, sys
for module in pkgutil.walk_packages(edge.__path__, "edge."):
    importlib.import_module(module.name)
print(*{name.split(".")[0] for name in sys.modules})
"""


@pytest.fixture(scope="module")
def wheel_env(tmp_path_factory):
    """Environment variables under which Python imports fewview from a newly built wheel."""
    directory = tmp_path_factory.mktemp("wheel")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(REPOSITORY_ROOT)
        wheel_path = directory / hatchling.build.build_wheel(str(directory))
    site_directory = directory / "site"
    with zipfile.ZipFile(wheel_path) as archive:
        archive.extractall(site_directory)
    env = create_startup_env(site_directory, BLOCK_TRAINER_IMPORTS + ISOLATION_CODE.format(root=str(REPOSITORY_ROOT)))
    env["FEWVIEW_PRECISION"] = ""  # These tests hold for any result of the automatic choice.
    return env | {"CI": ""}  # OpenVINO disables its telemetry if CI is set, which would hide it from these tests.


def test_demo_runs_from_wheel_without_trainer(wheel_env, tmp_path):
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    stdout_path = tmp_path / "stdout"
    mqtt_port = find_free_port()
    env = wheel_env | {"HOME": str(home_directory), "MQTT_PORT": str(mqtt_port)}
    with (
        stdout_path.open("w") as stdout,
        start_command("edge.run", "--rig", "wildtrack.yaml", env=env, cwd=tmp_path, stdout=stdout) as process,
    ):
        wait_until(
            lambda: stdout_path.read_text().count("/detections ") > 10 or process.poll() is not None,
            "11 printed detection messages",
            timeout_s=60,
        )
        with Subscriber(mqtt_port) as subscriber:
            wait_until(subscriber.get_messages, "a detection message from the embedded broker")
            wait_until(lambda: subscriber.get_payloads("/status") == ["online"], "the online status")
            engine_payload, *_ = wait_until(lambda: subscriber.get_payloads("/engine"), "the retained engine message")
    assert process.returncode == 0
    engine_message = json.loads(engine_payload)
    assert engine_message["backend"] == "OpenVINO"
    assert engine_message["precision"] in ("int8", "fp16", "fp32")

    payloads = re.findall("fewview/wildtrack/detections (.*)", stdout_path.read_text())
    messages = [json.loads(payload) for payload in payloads]
    assert {message["simulated"] for message in messages} == {True}
    assert np.median([len(message["cameras"]) for message in messages]) == 3
    assert 12 < np.median([len(message["detections"]) for message in messages]) < 30
    assert list(home_directory.iterdir()) == []


def test_build_engines_without_arguments_builds_bundled_model(wheel_env, tmp_path):
    report = run_checked("export.build_engines", env=wheel_env, cwd=tmp_path).stdout
    assert report.startswith(wheel_env["PYTHONPATH"])
    assert report.count("accepted") == 3


def test_edge_does_not_import_training_packages():
    result = subprocess.run([sys.executable, "-c", IMPORT_ALL_CODE], check=True, capture_output=True, text=True)
    imported_packages = set(result.stdout.split())
    assert "openvino" in imported_packages
    assert not imported_packages & {"torch", "trainer", "export", "openvino_telemetry"}
