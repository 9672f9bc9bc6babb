import shutil

import numpy as np
import pytest

from edge.imaging.image_io import read_image, write_image
from edge.imaging.scaling import resize_image
from edge.monitoring.displacement import (
    DISPLACED_REASON,
    SWAPPED_REASON_TEMPLATE,
    DisplacementDetector,
    create_displacement_detectors,
)
from testing.commands import invoke_checked, parse_json_lines
from testing.image_effects import add_noise, draw_clock, rotate_camera
from testing.rigs import create_detection_rig, write_rig


def replace_left_third(image):
    boundary = image.shape[1] // 3
    return np.hstack([image[::-1, :boundary], image[:, boundary:]])


BENIGN_CHANGES = {
    "jitter": lambda image: rotate_camera(image, pan_deg=0.3, tilt_deg=0.2),
    "low light": lambda image: add_noise(0.15 * image, 3),
    "infrared": lambda image: np.broadcast_to(255 - image.mean(axis=2, keepdims=True), image.shape),
    "partial occlusion": replace_left_third,
}
DISPLACEMENTS = {
    "small pan": lambda image: rotate_camera(image, pan_deg=2),
    "tilt": lambda image: rotate_camera(image, tilt_deg=3),
    "roll": lambda image: rotate_camera(image, roll_deg=8),
    "large pan": lambda image: rotate_camera(image, pan_deg=15, tilt_deg=-4),
}


@pytest.fixture(scope="module")
def sequences(public_data):
    """About ten images from each of ten cameras."""
    directories = sorted([*public_data.glob("multiviewx/Image_subsets/C?"), *public_data.glob("terrace/train/C?")])
    assert len(directories) == 10
    return [
        [resize_image(read_image(path), (448, 288)) for path in paths[:: len(paths) // 10]]
        for paths in (sorted(directory.iterdir()) for directory in directories)
    ]


def detect_in_sequence(detector, images, start_s=0):
    return [detector.detect_displacement(image, start_s + index) for index, image in enumerate(images)]


def detect_during_change(images, transform):
    """Return the results for the transformed `images`, after checking the unchanged ones before and after them."""
    detector = DisplacementDetector()
    assert set(detect_in_sequence(detector, map(draw_clock, images))) == {False}
    changed_images = [draw_clock(np.ascontiguousarray(transform(image))) for image in images[::-1]]
    results = detect_in_sequence(detector, changed_images, start_s=len(images))
    assert not detector.detect_displacement(images[0], 2 * len(images))
    return results


@pytest.mark.parametrize("change", BENIGN_CHANGES)
def test_benign_change_is_not_a_displacement(sequences, change):
    for images in sequences:
        assert set(detect_during_change(images, BENIGN_CHANGES[change])) == {False}


@pytest.mark.parametrize("displacement", DISPLACEMENTS)
def test_displacement_is_detected_and_cleared_when_undone(sequences, displacement):
    for images in sequences:
        assert detect_during_change(images, DISPLACEMENTS[displacement])[-1]  # a crowd can delay the detection


def test_rotation_to_another_scene_during_an_outage_is_detected(sequences):
    detector = DisplacementDetector()
    assert set(detect_in_sequence(detector, sequences[0])) == {False}
    assert detector.detect_displacement(sequences[0][-1][::-1, ::-1].copy(), 3600)


def test_scene_change_is_ignored_if_the_reference_is_outdated(sequences):
    detector = DisplacementDetector(reference_images=[sequences[-1][0]])
    assert detect_in_sequence(detector, [sequences[0][0]] * 5 + [sequences[1][0]] * 5) == [False] * 10


def test_slow_drift_is_detected(sequences):
    images = [rotate_camera(sequences[0][0], tilt_deg=0.1 * step) for step in range(30)]
    results = detect_in_sequence(DisplacementDetector(), images)
    assert not results[3]
    assert results[-1]


def test_crowded_reference_identifies_the_scene_behind_a_crowd(public_data):
    def read_images(split, camera_id, selection):
        paths = sorted((public_data / "terrace" / split / camera_id).iterdir())[selection]
        return [resize_image(read_image(path), (256, 192)) for path in paths]

    camera_ids = ("C1", "C2", "C3", "C4")
    reference_images = {camera_id: read_images("train", camera_id, slice(-5, None)) for camera_id in camera_ids}
    detectors = create_displacement_detectors(camera_ids, reference_images)
    images = read_images("test", "C1", slice(None, None, 2))
    assert set(detect_in_sequence(detectors["C1"], images)) == {False}
    assert set(detect_in_sequence(detectors["C2"], images[::10])) == {True}
    assert detectors["C2"].fault_reason == SWAPPED_REASON_TEMPLATE.format(camera_id="C1")


def test_streams_swapped_before_the_start_are_masked_and_named(detection_site, detection_model, tmp_path):
    recording = shutil.copytree(detection_site.test_recording, tmp_path / "swapped")
    for old_name, new_name in (("C1", "temporary"), ("C2", "C1"), ("temporary", "C2")):
        (recording / old_name).rename(recording / new_name)
    options = ("--model", detection_model, "--replay", recording, "--output", "-")

    result = invoke_checked("edge.run", "--rig", detection_site.rig, *options)

    assert {tuple(message["cameras"]) for message in parse_json_lines(result.stdout)} == {("C3",)}
    assert f"Camera C1 is masked: {SWAPPED_REASON_TEMPLATE.format(camera_id='C2')}" in result.stderr
    assert f"Camera C2 is masked: {SWAPPED_REASON_TEMPLATE.format(camera_id='C1')}" in result.stderr


def test_displacement_persists_across_restarts_until_recalibration(detection_site, detection_model, tmp_path):
    recording = shutil.copytree(detection_site.test_recording, tmp_path / "displaced")
    (recording / "recording.yaml").write_text("fps: 10")
    for path in (recording / "C1").iterdir():
        write_image(path, rotate_camera(read_image(path), pan_deg=4))

    def run_replay(rig_content):
        rig = write_rig(tmp_path / "rig.yaml", rig_content)
        options = ("--model", detection_model, "--replay", recording, "--views", "all", "--output", "-")
        result = invoke_checked("edge.run", "--rig", rig, *options)
        used_ids = {camera_id for message in parse_json_lines(result.stdout) for camera_id in message["cameras"]}
        return used_ids, result.stderr

    rig_content = create_detection_rig()
    used_ids, log = run_replay(rig_content)
    assert used_ids == {"C2", "C3"}
    assert f"Camera C1 is masked: {DISPLACED_REASON}" in log

    rig_content["cameras"][0]["calibration"]["rvec"][2] += 0.07
    used_ids, _ = run_replay(rig_content)
    assert used_ids == {"C1", "C2", "C3"}
