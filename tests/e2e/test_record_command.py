"""`edge.record` on a detection rig, from a real RTSP server on loopback."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from edge.config.loading import load_detection_rig
from edge.datasets.recording import Recording
from edge.imaging.image_io import read_image
from edge.recording.video_recorder import RecorderConfig, VideoRecorder
from testing.commands import invoke_checked, invoke_expect_failure, start_command
from testing.live_cameras import LiveRecording
from testing.rigs import IMAGE_SIZE
from testing.servers import create_mediamtx, wait_until


@pytest.fixture
def live_rig(detection_site, tmp_path, monkeypatch):
    """The detection rig, with its cameras streaming the test recording."""
    with create_mediamtx(tmp_path) as server, LiveRecording(detection_site.test_recording, server.port) as live:
        monkeypatch.setenv("CAMERAS", live.base_url)
        yield load_detection_rig(detection_site.rig)


def test_clips_are_synchronized_and_retain_their_times_and_calibration(detection_site, live_rig, tmp_path):
    options = ("--rig", detection_site.rig, "--output", tmp_path / "output")
    invoke_checked("edge.record", *options, "--seconds", 2, "--every-s", 7, "--count", 2)
    recording = Recording(tmp_path / "output", live_rig.calibrations)
    intervals_s = np.diff(recording.frame_indices) / recording.settings.fps
    assert recording.settings.calibration == live_rig.calibrations
    assert len(intervals_s) >= 14
    assert (intervals_s > 2).sum() == 1
    assert np.median(intervals_s) == pytest.approx(0.2, abs=0.02)

    source_images = {}
    for camera_id in live_rig.camera_ids:
        paths = sorted((detection_site.test_recording / camera_id).iterdir())
        source_images[camera_id] = np.array([read_image(path) for path in paths], np.int16)
    for frame_set in map(recording.get_frame_set, recording.frame_indices[3::4]):
        source_indices = [
            np.abs(images - frame_set.get_image(camera_id, IMAGE_SIZE)).sum(axis=(1, 2, 3)).argmin()
            for camera_id, images in source_images.items()
        ]
        assert np.ptp(source_indices) <= 1

    assert "is not empty" in invoke_expect_failure("edge.record", *options)


def test_recording_is_readable_after_sigkill(detection_site, live_rig, tmp_path):
    output_directory = tmp_path / "output"
    with start_command(
        "edge.record", "--rig", detection_site.rig, "--output", output_directory, "--fps", 10
    ) as process:
        wait_until(lambda: len(list(output_directory.glob("C3/*.jpg"))) > 5, "6 recorded frames")
        process.kill()
    recording = Recording(output_directory, live_rig.calibrations)
    assert len(recording.frame_indices) > 5
    for frame_set in map(recording.get_frame_set, recording.frame_indices):
        for camera_id in frame_set.camera_ids:
            assert frame_set.get_image(camera_id, IMAGE_SIZE).any()


def test_recording_does_not_start_without_enough_free_space(detection_site, live_rig, tmp_path):
    options = ("--rig", detection_site.rig, "--output", tmp_path / "output", "--keep-free-gb", 1e9)
    assert "less free space than --keep-free-gb" in invoke_expect_failure("edge.record", *options)


def test_recording_stops_at_the_free_space_limit(live_rig, tmp_path, monkeypatch, caplog):
    output_directory = tmp_path / "output"

    def get_free_bytes():
        return 300_000 - sum(path.stat().st_size for path in output_directory.glob("*/*"))

    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=get_free_bytes()))
    config = RecorderConfig(clip_duration_s=60, max_fps=10, clip_interval_s=0, clip_count=None, min_free_bytes=150_000)
    recorder = VideoRecorder(live_rig, output_directory, config)
    recorder.record_clips()
    assert recorder.frame_set_count > 0
    assert 50_000 < get_free_bytes() <= 150_000
    assert "Stopping: the free disk space" in caplog.text
