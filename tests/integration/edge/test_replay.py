"""`edge.run --replay` with the frozen detection model: messages, events and camera faults."""

import itertools
import json
import re
import shutil

import jsonschema
import numpy as np
import pytest

from edge.imaging.image_io import write_image
from edge.outputs.json_schemas import build_schemas
from testing.assertions import compute_replay_moda, run_replay
from testing.commands import invoke_checked, invoke_expect_failure, parse_json_lines
from testing.counting import count_crossings, write_counting_rig
from testing.process_environment import reserve_closed_port
from testing.rigs import IMAGE_SIZE
from testing.servers import Subscriber, create_mosquitto

FRAME_COUNT = 60
SCHEMA_NAMES = {  # By topic pattern.
    "detections": "detections",
    "cameras/[^/]+": "camera",
    "occupancy|zones/[^/]+": "occupancy",
    "zones/.+/events": "zone-event",
    "lines/[^/]+": "line",
    "lines/.+/events": "line-event",
}


@pytest.fixture(scope="module")
def messages(detection_site, detection_model):
    return run_replay(detection_site.rig, detection_model, detection_site.test_recording)


@pytest.fixture(scope="module")
def counting_replay(detection_site, detection_model, tmp_path_factory):
    """The working directory and the subscriber of a 60 s replay with zones and lines."""
    directory = tmp_path_factory.mktemp("counting")
    rig = write_counting_rig(directory)
    subscriber = replay_to_broker(
        directory, rig, detection_model, detection_site.train_recording, "--events", "events.jsonl"
    )
    return directory, subscriber


def replay_to_broker(directory, rig, model, recording, *options):
    """Replay to a new broker, with `directory` as the working directory, and return the broker's subscriber."""
    arguments = ("--rig", rig, "--model", model, "--replay", recording, *options)
    with create_mosquitto(directory) as broker, Subscriber(broker.port) as subscriber:
        env = {"MQTT_PORT": str(broker.port), "XDG_STATE_HOME": str(directory)}
        invoke_checked("edge.run", *arguments, env=env, cwd=directory)
        subscriber.wait_for_status("offline")
    return subscriber


def test_every_frame_produces_one_message(messages):
    keys = ("schema", "rig", "seq", "instant", "time", "simulated")
    actual = [tuple(message[key] for key in keys) for message in messages]
    assert actual == [(1, "room", index, index, index / 10, True) for index in range(FRAME_COUNT)]


def test_every_tick_uses_the_configured_view_count(messages):
    assert {len(message["cameras"]) for message in messages} == {2}


def test_replay_accuracy(detection_site, messages):
    assert compute_replay_moda(detection_site.test_recording, messages) > 89


@pytest.mark.trainer
def test_replay_moda_equals_evaluation_moda(detection_site, detection_model, messages):
    options = ("--rig", detection_site.rig, "--data", detection_site.test_recording, "--model", detection_model)
    expected = json.loads(invoke_checked("trainer.evaluate", *options, "--json").stdout)["moda"]
    assert compute_replay_moda(detection_site.test_recording, messages) == pytest.approx(expected, abs=0.01)


@pytest.mark.trainer
def test_count_evaluation_uses_the_detections_of_a_replay(detection_site, detection_model, tmp_path):
    recording = detection_site.test_recording
    all_view_messages = run_replay(detection_site.rig, detection_model, recording, "--views", "all")
    counts = {message["instant"]: len(message["detections"]) for message in all_view_messages}
    table_path = tmp_path / "counts.csv"
    table_path.write_text(f"\ufeffInstant;Count\r\n000015;{counts[15]}\r\n8;{counts[8] + 2}\r\n")
    options = ("--rig", detection_site.rig, "--data", recording, "--model", detection_model, "--views", "all")
    options += ("--counts", table_path)

    metrics = json.loads(invoke_checked("trainer.evaluate", *options, "--json").stdout)
    assert metrics["exact"] == 1
    assert metrics["mean_error"] == 1
    assert metrics["wrong"] == {"8": -2}

    table_path.write_text("instant,count\n600,1\n")
    assert "no frame with index 600" in invoke_expect_failure("trainer.evaluate", *options)


def test_replay_fails_without_a_broker(detection_site, detection_model, monkeypatch):
    monkeypatch.setattr("edge.outputs.mqtt.LOSSLESS_TIMEOUT_S", 1)
    options = ("--rig", detection_site.rig, "--model", detection_model, "--replay", detection_site.test_recording)
    with reserve_closed_port() as port:
        stderr = invoke_expect_failure("edge.run", *options, env={"MQTT_PORT": str(port)})
    assert f"error: The broker at 127.0.0.1:{port} is unreachable" in stderr


def test_broker_receives_every_result(detection_site, detection_model, tmp_path):
    subscriber = replay_to_broker(tmp_path, detection_site.rig, detection_model, detection_site.test_recording)
    assert subscriber.get_payloads("/status") == ["online", "offline"]
    assert [message["instant"] for message in subscriber.get_messages()] == list(range(FRAME_COUNT))


def test_broker_and_events_file_receive_every_event_once(counting_replay):
    directory, subscriber = counting_replay
    events = parse_json_lines((directory / "events.jsonl").read_text())
    assert subscriber.get_messages("/events") == events
    assert len({event["id"] for event in events}) == len(events)


def test_totals_equal_the_number_of_line_events(counting_replay):
    _, subscriber = counting_replay
    line_event_count = sum("line" in event for event in subscriber.get_messages("/events"))
    assert count_crossings(subscriber) == line_event_count
    assert line_event_count == pytest.approx(53, abs=4)


def test_replay_creates_no_totals_database(counting_replay):
    directory, _ = counting_replay
    assert not list(directory.rglob("*.sqlite"))


def test_messages_match_their_schemas(counting_replay):
    _, subscriber = counting_replay
    schemas = build_schemas()
    for topic_pattern, schema_name in SCHEMA_NAMES.items():
        pattern = re.compile(f"fewview/room/replay/({topic_pattern})")
        payloads = [payload for topic, payload in subscriber.received if pattern.fullmatch(topic)]
        assert payloads, topic_pattern
        validator = jsonschema.Draft202012Validator(schemas[schema_name])
        for payload in payloads[:10]:
            validator.validate(json.loads(payload))


def test_only_one_frame_of_each_unselected_camera_is_read(detection_site, detection_model, tmp_path):
    options = ("--policy", "fixed", "--views", 1)
    expected = run_replay(detection_site.rig, detection_model, detection_site.test_recording, *options)
    recording = shutil.copytree(detection_site.test_recording, tmp_path / "recording")
    unselected_paths = [path for path in recording.glob("C?/*.jpg") if path.parent.name not in expected[0]["cameras"]]
    assert len(unselected_paths) == 2 * FRAME_COUNT
    inspected_paths = {recording / "C1" / "000010.jpg", recording / "C2" / "000011.jpg"}  # once each, after 1 s
    for path in set(unselected_paths) - inspected_paths:
        path.write_bytes(b"")
    actual = run_replay(detection_site.rig, detection_model, recording, *options)
    assert [message["detections"] for message in actual] == [message["detections"] for message in expected]


def test_covered_camera_is_masked_and_then_restored(detection_site, detection_model, tmp_path):
    recording = shutil.copytree(detection_site.test_recording, tmp_path / "recording")
    covered_frame_indices = list(range(20, 40))
    width, height = IMAGE_SIZE
    for frame_index in covered_frame_indices:
        write_image(recording / f"C2/{frame_index:06}.jpg", np.zeros((height, width, 3), np.uint8))

    subscriber = replay_to_broker(tmp_path, detection_site.rig, detection_model, recording, "--views", "all")

    assert subscriber.get_payloads("/status") == ["online", "degraded", "online", "offline"]
    covered_flags = ("covered" in state.get("reason", "") for state in subscriber.get_messages("/C2"))
    assert [is_covered for is_covered, _ in itertools.groupby(covered_flags)] == [False, True, False]
    masked_indices = [message["instant"] for message in subscriber.get_messages() if "C2" not in message["cameras"]]
    assert masked_indices == covered_frame_indices
