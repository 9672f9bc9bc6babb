"""The report's advice and JSON keys, for synthetic probe results."""

import dataclasses

import numpy as np
import pytest

from edge.config.loading import load_rig
from edge.diagnostics.probes import StreamInfo
from edge.diagnostics.report import build_report
from edge.video.clock import StreamClock
from testing.rigs import create_detection_rig, write_rig

HEALTHY_STREAM = StreamInfo(
    codec="h264",
    image=np.zeros((400, 640, 3), np.uint8),
    fps=10,
    keyframe_interval_s=1,
    decode_cores=0.01,
    reorder_depth=0,
    clock_state=StreamClock().get_state(),
)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return load_rig(write_rig(tmp_path_factory.mktemp("rig") / "room.yaml", create_detection_rig()))


def test_healthy_rig_has_no_advice_and_the_documented_keys(rig):
    report = build_report(rig, dict.fromkeys(rig.camera_ids, HEALTHY_STREAM), None)
    content = report.model_dump()
    assert report.ok
    assert "Advice" not in report.format_text()
    assert " ".join(content) == "ok cameras broker cores advice"
    camera_keys = "id state detail codec size fps keyframe_s clock clock_skew_s person_px cores advice"
    assert " ".join(content["cameras"][0]) == camera_keys


def test_camera_that_a_run_would_mask_for_its_frame_rate_is_a_fault(rig):
    streams = dict.fromkeys(rig.camera_ids, HEALTHY_STREAM) | {"C1": dataclasses.replace(HEALTHY_STREAM, fps=1)}
    report = build_report(rig, streams, None)
    assert [camera.state for camera in report.cameras] == ["low frame rate", "ok", "ok"]
    assert not report.ok


def test_clock_is_unused_if_its_delay_exceeds_that_of_the_other_cameras(rig):
    streams = {
        camera_id: dataclasses.replace(
            HEALTHY_STREAM, clock_state=HEALTHY_STREAM.clock_state._replace(reported_delay_s=delay_s)
        )
        for camera_id, delay_s in zip(rig.camera_ids, (0.15, 0.2, 0.4), strict=True)
    }
    assert [camera.clock for camera in build_report(rig, streams, None).cameras] == ["camera", "camera", "arrival"]


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"fps": 4}, "frame rate"),
        ({"keyframe_interval_s": 3}, "keyframe every second"),
        ({"keyframe_interval_s": None}, "keyframe every second"),
        ({"reorder_depth": 1}, "B-frames"),
        ({"clock_state": HEALTHY_STREAM.clock_state._replace(reported_delay_s=3)}, "NTP"),
        ({"image": np.zeros((40, 64, 3), np.uint8)}, "too small"),
        ({"image": np.zeros((1200, 1920, 3), np.uint8)}, "sub stream"),
    ],
)
def test_suboptimal_stream_setting_produces_advice_but_no_fault(rig, changes, expected_text):
    report = build_report(rig, dict.fromkeys(rig.camera_ids, dataclasses.replace(HEALTHY_STREAM, **changes)), None)
    (advice,) = report.cameras[0].advice
    assert expected_text in advice
    assert report.ok
