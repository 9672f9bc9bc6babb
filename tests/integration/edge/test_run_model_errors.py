"""The errors of `edge.run` for a model that is missing, incompatible with the rig, or corrupt."""

import os
import shutil

import pytest

from testing.commands import invoke_checked, invoke_expect_failure, parse_json_lines
from testing.golden import RELEASED_DIRECTORY
from testing.process_environment import reserve_closed_port
from testing.rigs import create_detection_rig, write_rig


@pytest.fixture
def rig(tmp_path):
    return write_rig(tmp_path / "room.yaml", create_detection_rig())


def get_run_error(rig, model):
    with reserve_closed_port() as port:
        env = {"CAMERAS": f"rtsp://127.0.0.1:{port}"}
        return invoke_expect_failure("edge.run", "--rig", rig, "--model", model, "--output", "-", env=env)


def test_missing_model_error_names_the_training_command(rig, tmp_path):
    assert f"python -m trainer.train --rig {rig}" in get_run_error(rig, tmp_path / "missing")


def test_unexported_model_error_names_the_export_command(rig, unexported_detection_model):
    expected = f"python -m export.build_engines --model {unexported_detection_model}"
    assert expected in get_run_error(rig, unexported_detection_model)


def test_previous_model_runs_until_the_new_one_is_exported(rig, detection_model, unexported_detection_model, tmp_path):
    shutil.copytree(unexported_detection_model, tmp_path / "models/room")
    shutil.copytree(detection_model, tmp_path / "models/room.previous")
    options = ("--rig", rig, "--replay", RELEASED_DIRECTORY / "recording", "--output", "-")
    result = invoke_checked("edge.run", *options, cwd=tmp_path)
    assert "python -m export.build_engines --model models/room" in result.stderr
    assert parse_json_lines(result.stdout)[-1]["detections"]


def test_model_for_other_cameras_is_rejected(detection_model_copy):
    error = get_run_error("terrace.yaml", detection_model_copy)
    assert "was trained for the cameras C1, C2, C3" in error
    assert "python -m trainer.train --rig terrace.yaml" in error


def test_model_for_a_smaller_floor_is_rejected(detection_model_copy, tmp_path):
    content = create_detection_rig() | {"floor": {"area": [[0, 0], [6, 0], [6, 4], [0, 4]]}}
    error = get_run_error(write_rig(tmp_path / "larger.yaml", content), detection_model_copy)
    assert "was trained for a different floor.area" in error


def test_missing_check_frame_is_reported(rig, detection_model_copy):
    frame_path = next(detection_model_copy.glob("frames/check/C2/*.jpg"))
    frame_path.unlink()
    assert f"{frame_path} is missing or corrupt" in get_run_error(rig, detection_model_copy)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("manifest.json", "is corrupt"),
        ("graphs/encode.int8.onnx", "is missing or corrupt"),
        ("graphs/head.int8.onnx", "is missing or corrupt"),
        ("reference.npz", "is missing or corrupt"),
    ],
)
def test_truncated_file_is_reported(rig, detection_model_copy, name, expected):
    os.truncate(detection_model_copy / name, 300)
    assert f"{detection_model_copy / name} {expected}" in get_run_error(rig, detection_model_copy)
