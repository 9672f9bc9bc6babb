"""`edge.run` on a detection rig, between real RTSP and MQTT servers on loopback."""

import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from testing.commands import create_startup_env, parse_json_lines, start_command
from testing.counting import ZONE_NAME, count_crossings, write_counting_rig
from testing.docs import read_code_blocks
from testing.live_cameras import B_FRAME_OPTIONS, CAMERA_IDS, FPS, MIN_LIVE_MODA
from testing.rigs import create_detection_rig, write_rig, write_video
from testing.servers import HOST, Subscriber, wait_until

SLOW_DETECTOR_CODE = """
import time
from edge.inference.detector import Detector

finish_tick = Detector.finish_tick

def finish_tick_slowly(self):
    time.sleep(0.35)
    return finish_tick(self)

Detector.finish_tick = finish_tick_slowly
"""


def get_latest_message(subscriber, topic_suffix):
    messages = subscriber.get_messages(topic_suffix)
    return messages[-1] if messages else {}


def get_camera_states(subscriber):
    return [get_latest_message(subscriber, f"/{camera_id}").get("state") for camera_id in CAMERA_IDS]


def get_fault_reason(subscriber, camera_id):
    return get_latest_message(subscriber, f"/{camera_id}").get("reason", "")


@pytest.mark.parametrize(
    "encoder_options",
    [{"codec": "libx264"}, {"codec": "libx265"}, {"options": B_FRAME_OPTIONS}],
    ids=["h264", "h265", "b-frames"],
)
def test_subscriber_receives_accurate_positions_and_capture_times(start_live_run, encoder_options):
    with start_live_run(**encoder_options) as run:
        run.subscriber.wait_for_status("online")
        messages = run.subscriber.wait_for_next_messages(40)
        run.process.send_signal(signal.SIGINT)
        assert run.process.wait(10) == 0
        run.subscriber.wait_for_status("offline")
    assert run.cameras.compute_moda(messages) > MIN_LIVE_MODA
    assert np.median(run.cameras.compute_time_errors_s(messages)) < 0.025
    assert np.diff([message["time"] for message in messages]).min() > 0.05
    assert set(np.diff([message["seq"] for message in messages])) == {1}
    assert np.median([len(message["cameras"]) for message in messages]) == 2
    assert list(messages[0]) == ["schema", "rig", "seq", "time", "latency_ms", "cameras", "coverage", "detections"]


def test_failed_cameras_are_masked_and_then_restored(start_live_run):
    with start_live_run("--views", "all") as (cameras, subscriber, process, _):
        subscriber.wait_for_status("online")
        del cameras.sizes["C1"]
        cameras.stalled_camera_ids.add("C2")
        wait_until(lambda: get_camera_states(subscriber) == ["offline", "offline", "online"], "C1 and C2 offline")
        subscriber.wait_for_status("degraded")
        assert {tuple(message["cameras"]) for message in subscriber.wait_for_next_messages(5)} == {("C3",)}

        cameras.sizes = {"C3": (160, 160)}
        wait_until(lambda: "aspect ratio" in get_fault_reason(subscriber, "C3"), "an aspect ratio fault")
        subscriber.wait_for_status("blind")
        message_count = len(subscriber.get_messages())
        time.sleep(1)
        assert len(subscriber.get_messages()) == message_count

        cameras.stalled_camera_ids.clear()
        cameras.sizes = dict.fromkeys(CAMERA_IDS, (512, 320))
        subscriber.wait_for_status("online")
        messages = subscriber.wait_for_next_messages(20)
        assert np.median([len(message["cameras"]) for message in messages]) == 3
        assert cameras.compute_moda(messages) > MIN_LIVE_MODA

        process.kill()
        subscriber.wait_for_status("offline")  # The last will.


def test_slow_inference_skips_frames_instead_of_queueing(start_live_run, tmp_path):
    with start_live_run(env=create_startup_env(tmp_path / "startup", SLOW_DETECTOR_CODE)) as run:
        run.subscriber.wait_for_status("online")
        messages = run.subscriber.wait_for_next_messages(12)
    assert np.median(np.diff([message["time"] for message in messages])) > 0.25
    assert messages[-1]["latency_ms"] < 1500  # With a queue, the latency would have reached 3 s.
    assert run.cameras.compute_moda(messages) > MIN_LIVE_MODA


def test_passwords_authenticate_and_appear_in_no_log_or_message(start_live_run, tmp_path):
    username = "viewer"
    password = "hunter2@#!"
    content = create_detection_rig()
    content["cameras"][0] |= {"username": username, "password": password}
    content["cameras"][1] |= {"url": f"rtsp://{username}:hunter2%40%23!@{HOST}:${{PORT}}/C2"}
    content["cameras"][2] |= {"username": username, "password": "hunter2wrong"}
    content["mqtt"] |= {"username": username, "password": password}
    with start_live_run(rig=write_rig(tmp_path / "rig.yaml", content), credentials=(username, password)) as run:
        wait_until(
            lambda: ["C1", "C2"] in [sorted(message["cameras"]) for message in run.subscriber.get_messages()],
            "a result from C1 and C2",
        )
        wait_until(lambda: "401" in get_fault_reason(run.subscriber, "C3"), "an authentication fault")
    log = (tmp_path / "log").read_text()
    assert "Camera C3 is masked" in log
    assert "hunter2" not in log
    assert "hunter2" not in "".join(run.subscriber.get_payloads(""))


def test_restarted_broker_receives_the_status_and_no_stale_results(start_live_run):
    with start_live_run() as run:
        run.subscriber.wait_for_status("online")
        run.broker.stop()
        time.sleep(1)
        restarted_at_s = time.time()
        run.broker.start()
        with Subscriber(run.broker.port) as subscriber:
            subscriber.wait_for_status("online")
            subscriber.wait_for_next_messages(1)
    assert subscriber.get_messages()[0]["time"] > restarted_at_s - 0.7


def test_video_file_sources_are_limited_to_rate_hz(detection_site, detection_model, tmp_path):
    content = create_detection_rig() | {"rate_hz": 4}
    for camera in content["cameras"]:
        camera["url"] = f"{camera['id']}.mkv"
        write_video(detection_site.test_recording / camera["id"], tmp_path / camera["url"], FPS)
    output_path = tmp_path / "people.jsonl"
    options = ("--rig", write_rig(tmp_path / "rig.yaml", content), "--model", detection_model, "--output", output_path)
    with start_command("edge.run", *options, cwd=tmp_path):
        wait_until(lambda: output_path.exists() and output_path.read_text().count("\n") > 12, "13 results")
    messages = parse_json_lines(output_path.read_text())
    assert np.mean(np.diff([message["time"] for message in messages])) > 0.22
    assert np.mean([len(message["detections"]) for message in messages]) > 1


@pytest.mark.gstreamer
def test_gstreamer_decoder_gives_accurate_positions(start_live_run, tmp_path):
    rig = write_rig(tmp_path / "rig.yaml", create_detection_rig() | {"decoder": "gstreamer"})
    with start_live_run(rig=rig) as run:
        run.subscriber.wait_for_status("online")
        messages = run.subscriber.wait_for_next_messages(40)
        run.process.terminate()
        assert run.process.wait(10) == 0
    assert run.cameras.compute_moda(messages) > MIN_LIVE_MODA
    log = (tmp_path / "log").read_text()
    assert log.count("is decoded and scaled by GStreamer") == 3
    assert "by FFmpeg" not in log


def test_totals_survive_sigkill_and_occupancy_is_unknown_without_cameras(start_live_run, tmp_path):
    rig = write_counting_rig(tmp_path)
    options = ("--totals", tmp_path / "totals.sqlite")
    with start_live_run(*options, rig=rig) as run:
        example_code = read_code_blocks("counting.md", "python")[0]
        example_code = example_code.replace("hall", "room").replace("1883", str(run.broker.port))
        with subprocess.Popen([sys.executable, "-u", "-c", example_code], stdout=subprocess.PIPE, text=True) as example:
            first_line = example.stdout.readline()
            example.kill()
        assert re.fullmatch(r"Person \d+ went (in|out) at (door|aisle)\n", first_line)
        wait_until(lambda: count_crossings(run.subscriber) >= 3, "three crossings")
        run.process.kill()
        run.subscriber.wait_for_status("offline")
        previous_count = count_crossings(run.subscriber)
        previous_events = run.subscriber.get_messages("/events")

    zone_topic = f"/zones/{ZONE_NAME}"
    unknown_occupancy = {"schema": 1, "occupancy": None, "coverage": 0}
    with start_live_run(*options, rig=rig) as (cameras, subscriber, process, _):
        wait_until(lambda: subscriber.get_messages("/lines/aisle"), "the restored totals")
        assert count_crossings(subscriber) >= previous_count
        wait_until(lambda: get_latest_message(subscriber, zone_topic).get("occupancy"), "an occupied zone")
        cameras.sizes = {}
        wait_until(lambda: get_latest_message(subscriber, zone_topic) == unknown_occupancy, "an unknown occupancy")
        wait_until(lambda: get_latest_message(subscriber, "/lines/aisle")["coverage"] == 0, "an unobserved line")
        process.terminate()
        subscriber.wait_for_status("offline")
    assert get_latest_message(subscriber, "/lines/aisle")["unobserved_s"] > 1
    events_by_id = {event["id"]: event for event in previous_events + subscriber.get_messages("/events")}
    event_types = [event.get("event") for event in events_by_id.values()]
    assert event_types.count("enter") == event_types.count("leave")
