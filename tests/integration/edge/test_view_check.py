"""`edge.check` compares each camera's image with the model's reference images and with the views that a run stored."""

import json

import pytest

from edge.config.loading import load_detection_rig
from edge.datasets.recording import Recording
from edge.imaging.image_io import read_image
from edge.monitoring.displacement import SWAPPED_REASON_TEMPLATE
from edge.monitoring.view_store import flush_view_stores
from edge.runtime.reference_views import load_displacement_detectors
from edge.utils.state import get_state_directory
from testing.commands import invoke_command, invoke_expect_failure
from testing.golden import RELEASED_DIRECTORY
from testing.rigs import create_detection_rig, write_rig, write_video


@pytest.fixture(scope="module")
def swapped_rig(detection_site, tmp_path_factory):
    """A rig file with video files as cameras, in which the urls of C1 and C2 are swapped."""
    directory = tmp_path_factory.mktemp("swapped")
    content = create_detection_rig() | {"mqtt": {"host": "embedded"}}
    for camera, source_id in zip(content["cameras"], ("C2", "C1", "C3"), strict=True):
        video_path = directory / f"{source_id}.mp4"
        write_video(detection_site.test_recording / source_id, video_path, fps=50)
        camera["url"] = str(video_path)
    return write_rig(directory / "rig.yaml", content)


def record_views(rig_path, recording_directory, *, is_replay=False):
    """Pass two images of each camera to the detectors of a run that has no reference images."""
    rig = load_detection_rig(rig_path)
    recording = Recording(recording_directory, rig.calibrations) if is_replay else None
    for camera_id, detector in load_displacement_detectors(rig, None, recording).items():
        for timestamp_s, path in enumerate(sorted((recording_directory / camera_id).iterdir())[:2]):
            assert not detector.detect_displacement(read_image(path), timestamp_s)
    flush_view_stores()


def read_state_files():
    flush_view_stores()
    return {path: path.read_bytes() for path in get_state_directory().rglob("*.npz")}


@pytest.mark.parametrize("reference_source", ["model", "previous run"])
def test_swapped_streams_are_faults(swapped_rig, detection_site, tmp_path, reference_source):
    options = ["--rig", swapped_rig, "--seconds", 1, "--json"]
    if reference_source == "model":
        options += ["--model", RELEASED_DIRECTORY / "detection_model"]
    else:
        record_views(swapped_rig, detection_site.test_recording)
    state_files = read_state_files()

    result = invoke_command("edge.check", *options, cwd=tmp_path)

    assert result.returncode == 1
    assert [(camera["state"], camera["detail"]) for camera in json.loads(result.stdout)["cameras"]] == [
        ("wrong view", SWAPPED_REASON_TEMPLATE.format(camera_id="C2")),
        ("wrong view", SWAPPED_REASON_TEMPLATE.format(camera_id="C1")),
        ("ok", None),
    ]
    assert read_state_files() == state_files


def test_missing_model_is_an_error_if_it_was_specified(swapped_rig, tmp_path):
    stderr = invoke_expect_failure("edge.check", "--rig", swapped_rig, "--model", "missing", cwd=tmp_path)
    assert "There is no model in missing" in stderr


def test_replay_stores_no_views(swapped_rig, detection_site):
    record_views(swapped_rig, detection_site.test_recording, is_replay=True)
    assert read_state_files() == {}
