"""The commands of docs/guide.md, from RTSP streams of real footage to an MQTT subscriber."""

import os
import re
import time
from contextlib import ExitStack

import pytest
import yaml

from edge.config.loading import find_rig_file
from edge.imaging.image_io import read_image
from testing.clips import Clip, ClipPlayer
from testing.commands import invoke_checked, start_command
from testing.docs import DOCS_DIRECTORY, parse_commands
from testing.rigs import write_rig
from testing.servers import HOST, Subscriber, create_mediamtx, create_mosquitto, wait_until

FPS = 5


def write_published_calibration(rig_path, floor, cameras):
    """Stand in for the calibration page, which has its own tests."""
    content = yaml.safe_load(rig_path.read_text()) | {"floor": floor}
    for camera, published_camera in zip(content["cameras"], cameras, strict=True):
        camera["calibration"] = published_camera["calibration"]
    write_rig(rig_path, content)


def test_guide_leads_from_two_terrace_cameras_to_mqtt(tmp_path, public_data):
    detector = os.environ.get("FEWVIEW_DETECTOR")
    if not detector:
        pytest.skip("FEWVIEW_DETECTOR is not set")
    terrace = yaml.safe_load(find_rig_file("terrace.yaml").read_text())
    cameras = dict(zip(("door", "till"), terrace["cameras"][::2], strict=True))
    overrides = {
        "edge.check": ["--seconds", 2],
        "trainer.label": ["--instants", 40, "--detector", detector],
        "trainer.train": ["--preset", "tiny", "--steps", 30],
    }
    with ExitStack() as stack:
        rtsp_server = stack.enter_context(create_mediamtx(tmp_path, ("viewer", "secret")))
        broker = stack.enter_context(create_mosquitto(tmp_path))
        subscriber = stack.enter_context(Subscriber(broker.port))
        address = f"{HOST}:{rtsp_server.port}"
        start_s = time.monotonic()
        for stream_name, camera in cameras.items():
            image_paths = sorted((public_data / "terrace/train" / camera["id"]).iterdir())[-80:]
            clip = Clip(map(read_image, image_paths), FPS, declared_fps=FPS)
            stack.enter_context(ClipPlayer(f"rtsp://{address}/{stream_name}", clip, FPS, start_s))
        env = {"C1_PASSWORD": "secret", "C2_PASSWORD": "secret", "MQTT_PORT": str(broker.port)}
        env["FEWVIEW_PRECISION"] = "fp32"  # A model trained for a few steps may fail INT8 validation.
        guide = re.sub(r"(\w+)\.example/sub", rf"{address}/\1", (DOCS_DIRECTORY / "guide.md").read_text())
        *setup_commands, run_command = parse_commands(guide)
        for module_name, *arguments in setup_commands:
            if module_name == "edge.calibrate":
                write_published_calibration(tmp_path / "hall.yaml", terrace["floor"], cameras.values())
                continue
            if module_name == "edge.record":
                arguments += ["--seconds", 16 if "morning" in arguments else 2]
            if module_name == "trainer.evaluate":
                frame_index = min((tmp_path / "later/C1").iterdir()).stem
                (tmp_path / "counts.csv").write_text(f"instant,count\n{frame_index},5\n")
            invoke_checked(module_name, *arguments, *overrides.get(module_name, []), cwd=tmp_path, env=env)
        with start_command(*run_command, env=env, cwd=tmp_path):
            assert wait_until(subscriber.get_messages, "a detection message")[0]["rig"] == "hall"
