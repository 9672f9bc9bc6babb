"""Replays on a rig that has changed since training: its cameras, its calibration or its obstacles."""

import shlex
import shutil

import numpy as np
import pytest

from edge.datasets.recording import RecordingSettings
from edge.inference.model_directory import WEIGHTS_FILE
from testing.assertions import compute_replay_moda, run_replay
from testing.commands import invoke_checked, invoke_expect_failure, parse_json_lines
from testing.rigs import IMAGE_SIZE, create_calibration, create_detection_rig, write_rig

FPS = 5  # The simulator's default.
CAMERAS = create_detection_rig()["cameras"]
NEW_CALIBRATION = create_calibration((-2, 5.5, 3), (2.5, 2, 0.3))
CHANGED_CAMERAS = {
    "C3 was removed": CAMERAS[:2],
    "C4 was added": [CAMERAS[0] | {"id": "C4", "calibration": NEW_CALIBRATION}, *CAMERAS],
    "C1 has moved": [CAMERAS[0] | {"calibration": NEW_CALIBRATION}, *CAMERAS[1:]],
}


def simulate_site(directory, rig_content, duration_s=12):
    """Write a rig file and a simulated recording of it, and return both paths."""
    rig = write_rig(directory / "rig.yaml", rig_content)
    recording = directory / "recording"
    options = ("--seconds", duration_s, "--width", IMAGE_SIZE[0], "--people", 7, "--seed", 1)
    invoke_checked("edge.simulate", "--rig", rig, "--output", recording, *options)
    return rig, recording


def replay_default_model(rig, recording, working_directory):
    """Replay with the model in `working_directory`/models, and return the MODA and the log."""
    result = invoke_checked("edge.run", "--rig", rig, "--replay", recording, "--output", "-", cwd=working_directory)
    return compute_replay_moda(recording, parse_json_lines(result.stdout)), result.stderr


@pytest.fixture(scope="module")
def changed_sites(tmp_path_factory):
    return {
        change: simulate_site(tmp_path_factory.mktemp("changed"), create_detection_rig() | {"cameras": cameras})
        for change, cameras in CHANGED_CAMERAS.items()
    }


@pytest.mark.usefixtures("detection_model_copy")
@pytest.mark.parametrize(
    ("change", "min_moda"), [("C3 was removed", 85.5), ("C4 was added", 87.5), ("C1 has moved", 86)]
)
def test_camera_change_falls_back_to_the_coverage_policy(changed_sites, tmp_path, change, min_moda):
    rig, recording = changed_sites[change]
    moda, log = replay_default_model(rig, recording, tmp_path)
    assert f"{change} since the selector was trained, so cameras are chosen by coverage" in log
    command = shlex.split(log.split("To retrain the selector: ")[1].splitlines()[0])
    assert command == ["python", "-m", "trainer.train", "--rig", rig, "--data", "<recording>", "--selector-only"]
    assert moda > min_moda


@pytest.mark.trainer
@pytest.mark.usefixtures("detection_model_copy")
def test_selector_training_rejects_a_recording_from_before_the_move(changed_sites, detection_site, tmp_path):
    rig, _ = changed_sites["C1 has moved"]
    options = ("--rig", rig, "--data", detection_site.train_recording, "--selector-only")
    stderr = invoke_expect_failure("trainer.train", *options, cwd=tmp_path)
    assert "A camera has moved since each --data recording was made" in stderr


@pytest.mark.trainer
def test_selector_training_ends_the_fallback_and_keeps_the_detector(changed_sites, detection_model_copy, tmp_path):
    from safetensors.numpy import load_file

    def load_detector_weights():
        weights = load_file(detection_model_copy / WEIGHTS_FILE)
        return {name: array for name, array in weights.items() if name.startswith("detector.")}

    rig, recording = changed_sites["C4 was added"]
    original_weights = load_detector_weights()
    assert original_weights
    invoke_checked("trainer.train", "--rig", rig, "--data", recording, "--selector-only", "--steps", 40, cwd=tmp_path)
    np.testing.assert_equal(load_detector_weights(), original_weights)

    invoke_checked("export.build_engines", "--rig", rig, "--precision", "int8", cwd=tmp_path)
    moda, log = replay_default_model(rig, recording, tmp_path)
    assert "coverage alone" not in log
    assert moda > 85  # A wide margin, because the selector is trained here.


def test_recalibrated_camera_needs_no_retraining(detection_site, detection_model, tmp_path):
    content = create_detection_rig()
    content["cameras"][0]["calibration"] = create_calibration((-2, -1.3, 3), (3, 1, 0.3))
    content["cameras"].reverse()
    recalibrated_rig, recording = simulate_site(tmp_path, content, duration_s=8)
    RecordingSettings(fps=FPS).write(recording)  # Removes the stored calibration, so that the rig file's applies.
    shutil.rmtree(recording / "C3")

    recalibrated_moda = compute_replay_moda(recording, run_replay(recalibrated_rig, detection_model, recording))
    outdated_moda = compute_replay_moda(recording, run_replay(detection_site.rig, detection_model, recording))
    assert recalibrated_moda > 76
    assert outdated_moda < recalibrated_moda - 20


@pytest.fixture(scope="module")
def replay_partitioned_floor(detection_model, tmp_path_factory):
    """A function that replays, with one view per tick, a floor that two walls divide into one room per camera.

    It returns the longest interval between two views of a camera, the minimum coverage after 1 s, and the log.
    """
    directory = tmp_path_factory.mktemp("partitioned")
    content = create_detection_rig()
    content["floor"]["obstacles"] = [
        {"polygon": [[2.4, -3], [2.6, -3], [2.6, 2.4], [2.4, 2.4]], "height": 4},
        {"polygon": [[-3, 2.4], [8, 2.4], [8, 2.6], [-3, 2.6]], "height": 4},
    ]
    _, recording = simulate_site(directory, content)

    def replay_floor(coverage_s, *options):
        rig = write_rig(directory / "rig.yaml", content | {"coverage_s": coverage_s, "views": 1})
        arguments = ("--rig", rig, "--model", detection_model, "--replay", recording, "--output", "-", *options)
        result = invoke_checked("edge.run", *arguments)
        messages = parse_json_lines(result.stdout)
        max_interval_ticks = 0
        for camera in CAMERAS:
            is_selected = [camera["id"] in message["cameras"] for message in messages]
            intervals = np.diff(np.flatnonzero([True, *is_selected, True]))
            max_interval_ticks = max(max_interval_ticks, intervals.max())
        return max_interval_ticks / FPS, min(message["coverage"] for message in messages[FPS:]), result.stderr

    return replay_floor


def test_every_room_is_observed_within_coverage_s(replay_partitioned_floor):
    max_interval_s, min_coverage, log = replay_partitioned_floor(1)
    assert max_interval_s <= 1
    assert min_coverage > 0.95
    assert "the coverage period is" not in log


def test_infeasible_coverage_s_logs_the_achieved_period(replay_partitioned_floor):
    max_interval_s, min_coverage, log = replay_partitioned_floor(0.3)
    assert max_interval_s == 0.6
    assert min_coverage > 0.95
    assert "the coverage period is 0.6 s, which exceeds coverage_s (0.3 s)" in log


def test_fixed_policy_does_not_enforce_coverage(replay_partitioned_floor):
    max_interval_s, min_coverage, _ = replay_partitioned_floor(1, "--policy", "fixed")
    assert max_interval_s > 10
    assert min_coverage < 0.5
