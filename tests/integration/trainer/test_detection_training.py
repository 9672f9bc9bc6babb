"""`trainer.train` on a detection rig, for a few steps."""

import shutil

import pytest

from edge.inference.model_directory import ModelDirectory
from testing.assertions import read_directory_contents
from testing.commands import invoke_checked, invoke_expect_failure
from testing.rigs import create_detection_rig, write_rig, write_video
from trainer.core.workspace import Workspace


def write_two_camera_rig(path):
    content = create_detection_rig()
    del content["cameras"][1]
    return write_rig(path, content)


def test_failed_run_leaves_the_deployed_model_unchanged(detection_site, detection_model_copy, tmp_path):
    original_contents = read_directory_contents(detection_model_copy)
    recording = shutil.copytree(detection_site.test_recording, tmp_path / "recording")
    for path in (recording / "C2").iterdir():
        path.write_bytes(b"")
    options = ("--rig", detection_site.rig, "--data", recording, "--preset", "tiny")
    assert "cannot decode" in invoke_expect_failure("trainer.train", *options, cwd=tmp_path)
    assert read_directory_contents(detection_model_copy) == original_contents


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [("occupied", "is not a model directory"), ("locked", "Another run is training"), ("unwritable", "File exists")],
)
def test_destination_is_validated_before_pseudo_labeling(
    detection_site, tmp_path, monkeypatch, fault, expected_message
):
    monkeypatch.setattr("trainer.detection.task.PseudoLabeler", lambda *_: pytest.fail("pseudo-labeling started"))
    without_labels = shutil.ignore_patterns("labels.csv")
    recording = shutil.copytree(detection_site.test_recording, tmp_path / "recording", ignore=without_labels)
    destination = tmp_path / "models" / "room"
    other_workspace = Workspace(destination)
    if fault == "occupied":
        shutil.copytree(recording / "C1", destination)
    elif fault == "locked":
        other_workspace.lock()
    else:
        destination.parent.touch()
    options = ("--rig", detection_site.rig, "--data", recording, "--model", destination)
    assert expected_message in invoke_expect_failure("trainer.train", *options)


def test_fine_tuning_for_fewer_cameras_on_images_and_videos(detection_site, unexported_detection_model, tmp_path):
    rig = write_two_camera_rig(tmp_path / "pair.yaml")
    without_images = shutil.ignore_patterns("C?")
    video_recording = shutil.copytree(detection_site.test_recording, tmp_path / "videos", ignore=without_images)
    for camera_id in ("C1", "C3"):
        write_video(detection_site.test_recording / camera_id, video_recording / f"{camera_id}.mp4", fps=10)

    data_options = ("--data", detection_site.train_recording, "--data", video_recording)
    options = ("--rig", rig, *data_options, "--init", unexported_detection_model, "--steps", 6)
    result = invoke_checked("trainer.train", *options, cwd=tmp_path)
    assert "validating on 49," in result.stderr  # 45 frames of one recording, and 4 of the other
    # With random initial weights, this many steps detect no one.
    assert ModelDirectory.open(tmp_path / "models/room").manifest.validation[0].moda > 92


def test_public_dataset_trains_and_is_evaluated_on_its_test_split(public_data, tmp_path):
    options = ("--rig", "multiviewx.yaml", "--data", public_data / "multiviewx")
    invoke_checked("trainer.train", *options, "--preset", "tiny", "--steps", 1, cwd=tmp_path)
    assert ": 1 labeled frames of its test split" in invoke_checked("trainer.evaluate", *options, cwd=tmp_path).stdout


def test_paper_preset_trains(detection_site, tmp_path):
    rig = write_two_camera_rig(tmp_path / "pair.yaml")
    options = ("--rig", rig, "--data", detection_site.test_recording, "--preset", "paper")
    invoke_checked("trainer.train", *options, "--no-pretrained", "--steps", 1, cwd=tmp_path)
    manifest = ModelDirectory.open(tmp_path / "models/room").manifest
    assert manifest.layout.heights_m == (0,)
    assert manifest.scheme == "per-frame"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--preset", "mvcnn"), "this rig's task is detection. Remove --preset."),
        (("--input-px", 64, "--no-integrating"), "Remove --integrating and --input-px."),
        (("--selector-only", "--backbone", "resnet18"), "--selector-only keeps the architecture"),
    ],
)
def test_inapplicable_options_are_rejected(options, expected_message):
    assert expected_message in invoke_expect_failure("trainer.train", "--rig", "terrace", "--data", ".", *options)
