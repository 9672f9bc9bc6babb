"""`edge.simulate`, and the bundled model that is trained on its output."""

import numpy as np

from edge.datasets.recording import read_recording_labels
from edge.imaging.image_io import read_image, write_image
from edge.inference.model_directory import BUNDLED_MODEL_DIRECTORY
from testing.assertions import compute_replay_moda
from testing.commands import invoke_checked, invoke_expect_failure, parse_json_lines
from testing.rigs import IMAGE_SIZE, create_detection_rig, write_rig

BACKGROUND_COLOR = np.array([0, 0, 200])


def test_trajectories_are_interpolated_and_rendered_over_backgrounds(tmp_path):
    rig = write_rig(tmp_path / "room.yaml", create_detection_rig())
    (tmp_path / "recording.yaml").write_text("fps: 1\n")
    (tmp_path / "labels.csv").write_text("instant,x,y,id\n10,1,1,a\n11,3,2,a\n")
    background = np.full((*IMAGE_SIZE[::-1], 3), BACKGROUND_COLOR, np.uint8)
    for camera_id in ("C1", "C2", "C3"):
        write_image(tmp_path / "backgrounds" / f"{camera_id}.png", background)
    output_directory = tmp_path / "output"
    options = ("--rig", rig, "--output", output_directory, "--trajectories", tmp_path, "--fps", 2)

    invoke_checked("edge.simulate", *options, "--backgrounds", tmp_path / "backgrounds")

    positions = [labels.positions.tolist() for labels in read_recording_labels(output_directory).values()]
    assert positions == [[[1, 1]], [[2, 1.5]], [[3, 2]]]
    is_background = (np.abs(read_image(output_directory / "C1/000001.jpg") - BACKGROUND_COLOR) < 20).all(axis=-1)
    assert 0.9 < is_background.mean() < 0.998
    assert "is not empty" in invoke_expect_failure("edge.simulate", *options)


def test_bundled_model_is_under_3_mb():
    total_bytes = sum(path.stat().st_size for path in BUNDLED_MODEL_DIRECTORY.rglob("*") if path.is_file())
    assert 0 < total_bytes < 3e6


def test_bundled_model_detects_unseen_crowd(tmp_path):
    recording = tmp_path / "crowd"
    invoke_checked("edge.simulate", "--rig", "wildtrack", "--output", recording, "--seconds", 10, "--seed", 77)
    result = invoke_checked("edge.run", "--rig", "wildtrack", "--replay", recording, "--output", "-", cwd=tmp_path)
    assert compute_replay_moda(recording, parse_json_lines(result.stdout)) > 69.5


def test_bundled_model_is_rejected_for_real_cameras(tmp_path):
    env = {"CAMERAS": "rtsp://127.0.0.1:1"}
    error_text = invoke_expect_failure("edge.run", "--rig", "wildtrack.yaml", env=env, cwd=tmp_path)
    assert "does not work on real footage" in error_text
    assert "python -m trainer.train --rig wildtrack.yaml" in error_text
