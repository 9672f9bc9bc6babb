"""The runtime as an unattended process: a full disk, signals, systemd, network peers, and no trainer installed."""

import shutil
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest

from testing.assertions import read_directory_contents, run_replay
from testing.commands import (
    BLOCK_TRAINER_IMPORTS,
    create_startup_env,
    parse_json_lines,
    run_checked,
    run_expect_failure,
    start_command,
)
from testing.docs import DOCS_DIRECTORY
from testing.process_environment import FILE_SIZE_ERROR, NetworkTrace, limit_file_size, reserve_closed_port
from testing.rigs import create_detection_rig, write_rig
from testing.servers import HOST, find_free_port, wait_until

NAN_ENGINE_CODE = """
import itertools
from edge.inference.openvino_backend import OpenVinoEngine

read_buffer = OpenVinoEngine.read_buffer
call_counter = itertools.count()

def read_nan_after_60_calls(self, buffer):
    return read_buffer(self, buffer) * (1 if next(call_counter) < 60 else float("nan"))

OpenVinoEngine.read_buffer = read_nan_after_60_calls
"""

# The key derivation is one long native call, during which Python cannot run a signal handler.
SLOW_BUILD_CODE = """
import hashlib
import pathlib
from edge.inference.openvino_backend import OpenVinoBackend

def compile_slowly(*_):
    pathlib.Path("building").touch()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**30)

OpenVinoBackend.compile_graph = compile_slowly
"""


def test_full_disk_leaves_no_partial_rig_file(tmp_path):
    stderr = run_expect_failure("edge.init", "--rig", tmp_path / "hall.yaml", "door.mkv", **limit_file_size(50))
    assert FILE_SIZE_ERROR in stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_full_disk_leaves_no_partial_engine(detection_site, detection_model_copy):
    original_contents = read_directory_contents(detection_model_copy)
    options = ("--rig", detection_site.rig, "--model", detection_model_copy, "--replay", detection_site.test_recording)
    stderr = run_expect_failure("edge.run", *options, "--output", "-", **limit_file_size(20_000))
    assert "Building the int8 engines" in stderr
    assert FILE_SIZE_ERROR in stderr.splitlines()[-1]
    assert read_directory_contents(detection_model_copy) == original_contents


def test_truncated_output_line_does_not_corrupt_the_next(start_live_run, tmp_path):
    output_path = tmp_path / "people.jsonl"
    truncated_line = '{"schema": 1, "ri'
    output_path.write_text(truncated_line)
    with start_live_run("--output", output_path):
        wait_until(lambda: output_path.read_text().count("\n") > 2, "two results")
    first_line, appended_lines = output_path.read_text().split("\n", 1)
    assert first_line == truncated_line
    assert parse_json_lines(appended_lines)[0]["seq"] == 0


def test_nan_engine_output_terminates_the_run(start_live_run, tmp_path):
    with start_live_run(env=create_startup_env(tmp_path / "startup", NAN_ENGINE_CODE)) as run:
        assert run.process.wait(60) == 1
        run.subscriber.wait_for_status("offline")
    assert "contains NaN or infinity" in (tmp_path / "log").read_text()


def test_sigterm_stops_a_run_whose_broker_is_stalled(start_live_run):
    with start_live_run() as run:
        run.subscriber.wait_for_status("online")
        run.broker.set_stalled(True)
        run.process.terminate()
        assert run.process.wait(8) == 0
        run.broker.set_stalled(False)
        run.subscriber.wait_for_status("offline")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_signal_terminates_an_engine_build(detection_site, detection_model_copy, tmp_path, signal_number):
    env = create_startup_env(tmp_path / "startup", SLOW_BUILD_CODE)
    options = ("--rig", detection_site.rig, "--model", detection_model_copy)
    with start_command("edge.run", *options, env=env, cwd=tmp_path) as process:
        wait_until((tmp_path / "building").exists, "the build to start")
        process.send_signal(signal_number)
        assert process.wait(10) == 128 + signal_number


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_run_contacts_only_its_cameras_and_its_broker(start_live_run, detection_model_copy, tmp_path):
    trace = NetworkTrace(tmp_path)
    web_port = find_free_port()
    rig = write_rig(tmp_path / "rig.yaml", create_detection_rig() | {"web": {"port": web_port}})
    with start_live_run("--model", detection_model_copy, rig=rig, env=trace.env, prefix=trace.prefix) as run:
        wait_until(run.subscriber.get_messages, "the first result, after the engine build", 90)
        run.subscriber.wait_for_next_messages(10)
        with urllib.request.urlopen(f"http://{HOST}:{web_port}/metrics") as response:
            assert b"fewview_ticks_total" in response.read()
    rtsp_port = int(run.cameras.base_url.rpartition(":")[2])
    assert trace.read_peer_addresses() == {(HOST, rtsp_port), (HOST, run.broker.port)}
    assert max(map(len, run.subscriber.get_payloads(""))) < 2000  # Too small to contain an image.


def test_exported_model_builds_and_runs_without_the_trainer(
    detection_site, detection_model, detection_model_copy, tmp_path
):
    env = create_startup_env(tmp_path / "startup", BLOCK_TRAINER_IMPORTS)
    report = run_checked("export.build_engines", "--rig", detection_site.rig, env=env, cwd=tmp_path).stdout
    assert report.count("accepted; agreement with the trained network") == 3
    assert report.count("ms per tick") == 3

    options = ("--rig", detection_site.rig, "--model", detection_model_copy, "--replay", detection_site.test_recording)
    actual = parse_json_lines(run_checked("edge.run", *options, "--output", "-", env=env).stdout)
    expected = run_replay(detection_site.rig, detection_model, detection_site.test_recording)
    assert [message["detections"] for message in actual] == [message["detections"] for message in expected]


def test_export_without_the_trainer_names_the_install_command(unexported_detection_model, tmp_path):
    env = create_startup_env(tmp_path / "startup", BLOCK_TRAINER_IMPORTS)
    stderr = run_expect_failure("export.build_engines", "--model", unexported_detection_model, env=env)
    assert 'pip install ".[train]"' in stderr


def test_systemd_is_notified_without_cameras_or_a_broker(detection_site, detection_model, tmp_path):
    abstract_socket_name = str(tmp_path)[:99]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, reserve_closed_port() as port:
        notify_socket.bind(f"\0{abstract_socket_name}")
        notify_socket.settimeout(60)
        env = {"NOTIFY_SOCKET": f"@{abstract_socket_name}", "CAMERAS": f"rtsp://{HOST}:{port}", "MQTT_PORT": str(port)}
        options = ("--rig", detection_site.rig, "--model", detection_model)
        with start_command("edge.run", *options, env=env, stderr=subprocess.DEVNULL) as process:
            assert notify_socket.recv(200) == b"READY=1\nSTATUS=blind, with 0 of 3 cameras"
            assert [notify_socket.recv(200) for _ in range(3)] == [b"WATCHDOG=1"] * 3
            process.terminate()
            assert process.wait(10) == 0


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_unit_is_valid(tmp_path):
    template = (DOCS_DIRECTORY.parent / "deploy" / "fewview@.service").read_text()
    unit_path = tmp_path / "fewview@hall.service"
    unit_path.write_text(template.replace("/opt/fewview/bin/python", sys.executable))
    result = subprocess.run(["systemd-analyze", "verify", unit_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "fewview" not in result.stderr
