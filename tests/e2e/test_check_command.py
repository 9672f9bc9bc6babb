"""`edge.check` against real RTSP and MQTT servers on loopback."""

import json
import socket
import threading
from contextlib import contextmanager

import av
import numpy as np
import pytest

from testing.commands import BLOCK_TRAINER_IMPORTS, create_startup_env, invoke_command, run_command
from testing.live_cameras import B_FRAME_OPTIONS, LiveRecording
from testing.rigs import IMAGE_SIZE, create_detection_rig, write_rig
from testing.servers import HOST, Subscriber, create_mediamtx, create_mosquitto, wait_until

PASSWORD = "hunter2"


@contextmanager
def publish_audio(url):
    """Publish an RTSP stream that has only an audio track."""
    stop_event = threading.Event()
    with av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as container:
        stream = container.add_stream("pcm_alaw", rate=8000, layout="mono")
        container.start_encoding()

        def send_silence():
            while not stop_event.wait(0.1):
                frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
                frame.sample_rate = 8000
                container.mux(stream.encode(frame))

        thread = threading.Thread(target=send_silence)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


@pytest.fixture
def closed_port():
    """A reserved loopback port that refuses connections."""
    with socket.socket() as reservation:
        reservation.bind((HOST, 0))
        yield reservation.getsockname()[1]


def run_check(directory, rig_content, **options):
    """Run the command in a subprocess, whose output includes FFmpeg's. Return the exit status and the report."""
    rig = write_rig(directory / "rig.yaml", rig_content)
    result = run_command("edge.check", "--rig", rig, "--seconds", 2.5, "--json", cwd=directory, **options)
    assert PASSWORD not in result.stdout + result.stderr
    return result.returncode, json.loads(result.stdout)


def test_fault_types_are_distinguished(detection_site, tmp_path, closed_port):
    with (
        create_mediamtx(tmp_path, ("viewer", PASSWORD)) as server,
        create_mosquitto(tmp_path, ("device", "correct")) as broker,
        LiveRecording(
            detection_site.test_recording, server.port, keyframe_interval=30, options=B_FRAME_OPTIONS
        ) as live,
        publish_audio(f"{live.base_url}/audio"),
        socket.create_server((HOST, 0)) as unresponsive_server,
    ):
        credentials = {"username": "viewer", "password": PASSWORD}
        square_calibration = create_detection_rig()["cameras"][1]["calibration"] | {"size": [256, 256]}
        cases = [
            ("ok", {"url": f"{live.base_url}/C1"} | credentials),
            ("wrong login", {"url": f"{live.base_url}/C1", "username": "viewer", "password": f"{PASSWORD}x"}),
            ("wrong path", {"url": f"{live.base_url}/C9"} | credentials),
            ("no video", {"url": f"{live.base_url}/audio"} | credentials),
            ("unreachable", {"url": f"rtsp://{HOST}:{closed_port}/C1"}),
            ("unreachable", {"url": f"rtsp://{HOST}:{unresponsive_server.getsockname()[1]}/C1"}),
            ("wrong shape", {"url": f"{live.base_url}/C2", "calibration": square_calibration} | credentials),
        ]
        rig_content = {
            "name": "hall",
            "views": 1,
            "cameras": [camera | {"id": f"C{index}"} for index, (_, camera) in enumerate(cases)],
            "mqtt": {"host": HOST, "port": broker.port, "username": "device", "password": PASSWORD},
        }
        exit_status, report = run_check(tmp_path, rig_content)
    assert exit_status == 1
    assert [camera["state"] for camera in report["cameras"]] == [expected_state for expected_state, _ in cases]
    assert "rejected the login" in report["broker"]
    assert "needs `floor`" in report["advice"][0]
    camera_advice = " ".join(report["cameras"][0]["advice"])
    assert "B-frames" in camera_advice
    assert "keyframe every second" in camera_advice


def test_healthy_rig_is_measured_and_drawn_without_the_trainer(detection_site, tmp_path):
    with (
        create_mediamtx(tmp_path) as server,
        create_mosquitto(tmp_path) as broker,
        Subscriber(broker.port) as subscriber,
        LiveRecording(detection_site.test_recording, server.port) as live,
    ):
        env = {"CAMERAS": live.base_url, "MQTT_PORT": str(broker.port)}
        env |= create_startup_env(tmp_path / "startup", BLOCK_TRAINER_IMPORTS)
        exit_status, report = run_check(tmp_path, create_detection_rig(), env=env)
        assert wait_until(lambda: subscriber.received, "the ACL probe") == [("fewview/room/check", '{"schema":1}')]
    assert exit_status == 0
    assert report["broker"] == "ok"
    assert report["cores"] > 0
    assert [camera["id"] for camera in report["cameras"]] == ["C1", "C2", "C3"]
    for camera in report["cameras"]:
        assert camera["codec"] == "h264"
        assert tuple(camera["size"]) == IMAGE_SIZE
        assert camera["keyframe_s"] == 1
        assert camera["fps"] == pytest.approx(10, abs=0.2)
        assert 20 < camera["person_px"][0] < camera["person_px"][1] < 70
    filenames = sorted(path.name for path in (tmp_path / "checks" / "room").iterdir())
    assert filenames == ["C1-view.jpg", "C2-view.jpg", "C3-view.jpg", "coverage.png"]


def test_text_report_shows_an_unreachable_broker(detection_site, tmp_path, closed_port):
    with create_mediamtx(tmp_path) as server, LiveRecording(detection_site.test_recording, server.port) as live:
        env = {"CAMERAS": live.base_url, "MQTT_PORT": str(closed_port)}
        result = invoke_command("edge.check", "--rig", detection_site.rig, "--seconds", 1, env=env, cwd=tmp_path)
    assert result.returncode == 1
    assert "Broker: FAULT: it is unreachable" in result.stdout
