"""Files that the release stored open whole, and give the release's results."""

import json
import shutil

import pytest

from edge.calibration.annotations import Annotations
from edge.calibration.session import CalibrationSession
from edge.config.loading import load_detection_rig
from edge.errors import FewviewError
from edge.inference.model_directory import MANIFEST_FILE, ModelDirectory
from edge.outputs.event_store import EventStore
from testing.assertions import run_replay
from testing.commands import parse_json_lines
from testing.golden import RELEASED_DIRECTORY, find_differences, read_golden_file
from testing.rigs import IMAGE_SIZE

# Messages are rounded to three decimals, and FP32 kernels differ between CPUs in the last bits.
TOLERANCE = 0.0025


def create_expected_events():
    """Return the released events, with the two deliberate changes to `leave`."""
    *events, last_leave = read_golden_file("events")
    # Person 6 walks out of the area at 4.2 s. The release kept the visit open until a detection at the edge at 5.8 s.
    events.append(last_leave | {"time": 5.0, "instant": 25, "dwell_s": 2.0})
    # The release sent no `leave` for the visits that were open at the end.
    open_visits = [(2, 5.4), (5, 2.6), (3, 1.0)]
    return events + [last_leave | {"person": person, "dwell_s": dwell_s} for person, dwell_s in open_visits]


def test_detection_replay_gives_released_messages_and_events(released_directory):
    options = ("--precision", "fp32", "--events", "events.jsonl")
    messages = run_replay("room.yaml", "detection_model", "recording", *options, cwd=released_directory)
    events = parse_json_lines((released_directory / "events.jsonl").read_text())
    assert list(find_differences(messages, read_golden_file("detections"), TOLERANCE)) == []
    assert list(find_differences(events, create_expected_events(), TOLERANCE)) == []
    assert [index for index, event in enumerate(events) if "partial" in event] == [0, 1, 2, 10, 11, 12]
    assert [event for event in events if "lost" in event] == []


def test_classification_replay_gives_released_classes_and_gallery_matches(released_directory):
    options = ("--precision", "fp32", "--gallery", "gallery")
    messages = run_replay("bench.yaml", "classification_model", "object_set", *options, cwd=released_directory)
    assert list(find_differences(messages, read_golden_file("classes"), TOLERANCE)) == []


@pytest.mark.parametrize("model_name", ["detection_model", "classification_model"])
def test_manifest_survives_loading_and_saving(model_name, tmp_path):
    manifest = ModelDirectory.open(RELEASED_DIRECTORY / model_name).manifest
    ModelDirectory(tmp_path, manifest).save_manifest()
    expected = json.loads((RELEASED_DIRECTORY / model_name / MANIFEST_FILE).read_text())
    assert list(find_differences(json.loads((tmp_path / MANIFEST_FILE).read_text()), expected)) == []


@pytest.mark.parametrize("section", [None, "layout"])
def test_unknown_manifest_key_is_rejected(section, tmp_path):
    content = json.loads((RELEASED_DIRECTORY / "detection_model" / MANIFEST_FILE).read_text())
    (content[section] if section else content)["treshold"] = 0.5
    (tmp_path / MANIFEST_FILE).write_text(json.dumps(content))
    with pytest.raises(FewviewError, match=r"unknown key .*treshold"):
        ModelDirectory.open(tmp_path)


def test_totals_database_keeps_totals_and_queued_events(tmp_path):
    path = shutil.copy(RELEASED_DIRECTORY / "totals.sqlite", tmp_path / "totals.sqlite")
    event_store = EventStore(path, ["middle"], now_s=0, should_queue_events=True)
    totals = json.loads(event_store.get_totals("middle").to_json())
    pending_events = [list(row) for row in event_store.get_pending_events(0, 100)]
    event_store.close()
    assert (totals["in"], totals["out"], totals["since"]) == (2, 1, 1798903841.937)
    assert pending_events == read_golden_file("pending_events")


def test_calibration_points_survive_opening_and_saving(released_directory):
    rig_path = released_directory / "calibrated" / "room.yaml"
    points_path = rig_path.with_suffix(".points.json")
    expected = json.loads(points_path.read_text())
    rig = load_detection_rig(str(rig_path))
    session = CalibrationSession(rig_path, rig, {"C1": IMAGE_SIZE}, {})
    assert session.annotations == Annotations.model_validate(expected)

    session.save(session.annotations)

    saved = json.loads(points_path.read_text())
    assert saved.pop("written").keys() == expected.pop("written").keys()
    assert list(find_differences(saved, expected)) == []
    saved_position = load_detection_rig(str(rig_path)).calibrations["C1"].position
    assert saved_position == pytest.approx(rig.calibrations["C1"].position, abs=0.001)
