"""`edge.run`, `edge.record` and `edge.enrol` on a classification rig, with real RTSP and MQTT servers on loopback."""

import json
import re
import time

import pytest

from edge.imaging.image_io import read_image
from testing.assertions import run_replay
from testing.commands import parse_json_lines, run_checked
from testing.live_objects import TRIGGER_TOPIC, open_live_station
from testing.servers import wait_until


@pytest.fixture
def station(classification_site, tmp_path):
    site = classification_site
    with open_live_station(site.rig, site.object_set, site.model, tmp_path) as station:
        yield station


def wait_for_results_after(subscriber, unix_time_s, min_count):
    def get_results():
        return [message for message in subscriber.get_messages("/classes") if message["time"] > unix_time_s]

    wait_until(lambda: len(get_results()) >= min_count, f"{min_count} results")
    return get_results()


def test_continuous_classification_applies_the_camera_crops(station):
    with station.start_run("--views", "1", "--policy", "round-robin"):
        for label in ("ball", "unknown", "cône, <b>"):
            messages = wait_for_results_after(station.subscriber, station.cameras.show_object(label), 4)
            assert {message["label"] for message in messages} == {label}
            assert ["C4"] in [message["cameras"] for message in messages]


def test_every_trigger_gets_one_response_for_its_own_timestamp(station):
    subscriber = station.subscriber
    burst_ids = [f"burst {index}" for index in range(30)]
    subscriber.publish(TRIGGER_TOPIC, "stale", retain=True)
    with station.start_run(trigger={"deadline_s": 4}) as process:
        ball_time_s = station.cameras.show_object("ball")
        brick_time_s = station.cameras.show_object("brick")
        station.cameras.show_object("unknown")
        assert station.send_trigger(id=1)["label"] == "unknown"
        assert station.send_trigger(id="brick", time=brick_time_s)["label"] == "brick"
        response = station.send_trigger(id="ball", time=ball_time_s)
        assert response["label"] == "ball"
        assert response["time"] == pytest.approx(ball_time_s, abs=0.01)
        assert "reason" not in response

        invalid_triggers = [("expired", time.time() - 60, "late"), ("milliseconds", 1000 * time.time(), "bad time")]
        for trigger_id, unix_time_s, expected_reason in invalid_triggers:
            response = station.send_trigger(id=trigger_id, time=unix_time_s)
            assert response["reason"] == expected_reason
            assert response["label"] == "unknown"
            assert response["cameras"] == []

        for trigger_id in burst_ids:
            subscriber.publish(TRIGGER_TOPIC, trigger_id)
        subscriber.publish(TRIGGER_TOPIC, json.dumps({"id": "future", "time": time.time() + 50}))
        station.cameras.stop()
        subscriber.wait_for_status("blind")
        assert station.send_trigger(id="blind")["reason"] == "no frames"
        process.terminate()
        subscriber.wait_for_status("offline")

    responses = subscriber.get_messages("/classes")
    expected_ids = [1, "brick", "ball", "expired", "milliseconds", *burst_ids, "blind", "future"]
    assert [response["id"] for response in responses] == expected_ids
    assert responses[-1]["reason"] == "stopped"


def test_trigger_delay_is_applied_and_frames_are_not_decoded_between_triggers(station, tmp_path):
    output_path = tmp_path / "responses.jsonl"
    with station.start_run("--output", output_path, trigger={"topic": "line/part", "delay_s": 2}):
        station.cameras.show_object("brick")
        station.subscriber.publish("line/part", "A7")
        station.cameras.show_object("ball")
        (response,) = wait_until(lambda: parse_json_lines(output_path.read_text()), "the response")
        time.sleep(3)
    assert response["id"] == "A7"
    assert response["label"] == "ball"
    frame_counts = re.search(r"Decoded (?P<decoded>\d+) of (?P<received>\d+)", (tmp_path / "log").read_text())
    assert int(frame_counts["decoded"]) <= 4 + 2 * 10  # One frame per camera, and one keyframe interval per view.
    assert int(frame_counts["received"]) > 200


def test_record_stores_full_frames_and_enrol_stores_crops(station, classification_site, tmp_path):
    station.cameras.show_object("ball")
    dataset_directory = tmp_path / "dataset"
    options = ("--rig", classification_site.rig, "--label", "ball 2")
    record_options = (*options, "--output", dataset_directory)
    run_checked("edge.record", *record_options, "--count", 4, "--every-s", 0.1, env=station.env)
    assert "now has 5" in run_checked("edge.record", *record_options, input="\n", env=station.env).stdout
    assert len(list(dataset_directory.glob("ball 2/train/*"))) == 16
    assert len(list(dataset_directory.glob("ball 2/test/*"))) == 4
    assert read_image(next(dataset_directory.glob("*/test/*_004.jpg"))).shape == (128, 256, 3)

    run_checked("edge.enrol", *options, input="\n", env=station.env, cwd=tmp_path)
    assert read_image(next(tmp_path.glob("galleries/bench/*/*_004.jpg"))).shape == (128, 128, 3)
    (message,) = run_replay(classification_site.rig, station.model, dataset_directory, "--views", "all", cwd=tmp_path)
    assert message["label"] == "ball"
    assert message["matches"][0]["label"] == "ball 2"
