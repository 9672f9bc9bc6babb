"""Swapped and displaced cameras, on synthetic scenes, within a run and across restarts."""

import functools
import itertools
import stat

import cv2
import numpy as np
import pytest

from edge.geometry.camera_model import Calibration
from edge.monitoring.displacement import (
    DISPLACED_REASON,
    MIN_UNKNOWN_VIEW_CHECKS,
    SWAPPED_REASON_TEMPLATE,
    UNKNOWN_VIEW_REASON,
    create_displacement_detectors,
)
from edge.monitoring.view_store import ViewStore, flush_view_stores
from testing.image_effects import rotate_camera
from testing.rigs import create_calibration

SHAPE = (192, 256, 3)
CAMERA_IDS = ("C1", "C2")
CALIBRATION = Calibration(**create_calibration((3, -3, 3), (3, 3, 0)))
NEW_CALIBRATION = Calibration(**create_calibration((3, -3, 3), (4, 3, 0)))


@functools.cache
def create_scene(seed, brightness=120, contrast=25):
    texture = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=SHAPE[:2]), (0, 0), 1.5)
    return np.broadcast_to(brightness + contrast * texture[..., None] / texture.std(), SHAPE)


SCENES = {"C1": create_scene(1), "C2": create_scene(2)}
OTHER_SCENE = create_scene(3)
NIGHT_SCENE = create_scene(4, brightness=40, contrast=10)
FAULTS = {
    "swapped": (SCENES["C2"], SWAPPED_REASON_TEMPLATE.format(camera_id="C2")),
    "panned": (rotate_camera(np.array(SCENES["C1"]), pan_deg=4), DISPLACED_REASON),
    "unknown view": (OTHER_SCENE, UNKNOWN_VIEW_REASON),
}


class Site:
    """Two cameras with sensor noise, and the detectors of the current run."""

    def __init__(self, directory, has_model):
        self._rng = np.random.default_rng(0)
        self._timestamps_s = itertools.count()
        self.directory = directory
        self.reference_images = {}
        if has_model:
            self.reference_images = {
                camera_id: [self.capture_image(scene), self.capture_image(scene)] for camera_id, scene in SCENES.items()
            }
        self.restart_run()

    def capture_image(self, scene):
        return np.clip(scene + self._rng.normal(0, 1, (*SHAPE[:2], 1)), 0, 255).astype(np.uint8)

    def restart_run(self, calibration=CALIBRATION):
        flush_view_stores()
        stores = {camera_id: ViewStore(self.directory / f"{camera_id}.npz", calibration) for camera_id in CAMERA_IDS}
        self.detectors = create_displacement_detectors(CAMERA_IDS, self.reference_images, stores)

    def check_scene(self, scene, check_count=1, camera_id="C1"):
        """Return the camera's fault after `check_count` images of `scene`."""
        for _ in range(check_count):
            self.detectors[camera_id].detect_displacement(self.capture_image(scene), next(self._timestamps_s))
        return self.detectors[camera_id].fault_reason


@pytest.fixture
def site(tmp_path):
    """A site whose references are its first images, as after a recalibration."""
    site = Site(tmp_path, has_model=False)
    for camera_id, scene in SCENES.items():
        assert site.check_scene(scene, 2, camera_id) is None
    return site


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_before_the_first_run_is_found_by_the_first_check(tmp_path, fault):
    scene, expected = FAULTS[fault]
    assert Site(tmp_path, has_model=True).check_scene(scene) == expected


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_between_runs_is_found_by_the_first_check(site, fault):
    scene, expected = FAULTS[fault]
    site.restart_run()
    assert site.check_scene(scene) == expected


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_persists_through_a_restart_at_night_until_the_view_is_restored(site, fault):
    scene, expected = FAULTS[fault]
    assert site.check_scene(scene, MIN_UNKNOWN_VIEW_CHECKS) == expected
    site.restart_run()
    assert site.check_scene(NIGHT_SCENE, 2) == expected
    assert site.check_scene(SCENES["C1"]) is None
    site.restart_run()
    assert site.check_scene(NIGHT_SCENE) is None


def test_stored_fault_applies_with_a_model_reference(tmp_path):
    site = Site(tmp_path, has_model=True)
    scene, expected = FAULTS["swapped"]
    site.check_scene(scene)
    site.restart_run()
    assert site.check_scene(NIGHT_SCENE) == expected


def test_recalibration_clears_the_fault(site):
    scene, expected = FAULTS["panned"]
    assert site.check_scene(scene) == expected
    site.restart_run(NEW_CALIBRATION)
    assert site.check_scene(scene, 2) is None


def test_brief_obstruction_does_not_persist(site):
    assert site.check_scene(OTHER_SCENE, MIN_UNKNOWN_VIEW_CHECKS - 1) == UNKNOWN_VIEW_REASON
    site.restart_run()
    assert site.check_scene(NIGHT_SCENE) is None


def test_displacement_at_night_is_detected_and_cleared_at_night(site):
    assert site.check_scene(NIGHT_SCENE, 2) is None
    assert site.check_scene(rotate_camera(np.array(NIGHT_SCENE), pan_deg=4)) == DISPLACED_REASON
    site.restart_run()
    assert site.check_scene(NIGHT_SCENE) is None


def test_night_images_of_a_faulty_view_do_not_clear_the_fault(site):
    assert site.check_scene(0.3 * OTHER_SCENE, 2) is None
    assert site.check_scene(OTHER_SCENE, MIN_UNKNOWN_VIEW_CHECKS) == UNKNOWN_VIEW_REASON
    assert site.check_scene(0.3 * OTHER_SCENE) == UNKNOWN_VIEW_REASON


def test_gradual_change_of_the_entire_scene_is_not_a_fault(site):
    scene = np.array(SCENES["C1"])
    for column in range(0, SHAPE[1], 64):
        scene[:, column : column + 64] = OTHER_SCENE[:, column : column + 64]
        assert site.check_scene(scene, 2) is None


def test_crowd_that_hides_nearly_all_corners_is_not_a_fault(site):
    scene = np.array(OTHER_SCENE)
    scene[:, :36] = SCENES["C1"][:, :36]
    assert site.check_scene(scene, 3) is None


def test_noise_on_a_textureless_scene_is_not_a_fault(tmp_path):
    site = Site(tmp_path, has_model=False)
    rng = np.random.default_rng(1)
    assert {site.check_scene(rng.normal(120, 10, SHAPE)) for _ in range(5)} == {None}


def test_frozen_first_image_does_not_become_the_reference(tmp_path):
    site = Site(tmp_path, has_model=False)
    for timestamp_s in (-3, -2, -1):
        site.detectors["C1"].detect_displacement(OTHER_SCENE.astype(np.uint8), timestamp_s)
    assert site.check_scene(SCENES["C1"], 2) is None
    assert site.check_scene(OTHER_SCENE) == UNKNOWN_VIEW_REASON


@pytest.mark.parametrize("byte_count", [0, 100, 100_000])
def test_truncated_file_is_reported_and_the_model_reference_applies(tmp_path, caplog, byte_count):
    site = Site(tmp_path, has_model=True)
    site.check_scene(SCENES["C1"])
    flush_view_stores()
    path = tmp_path / "C1.npz"
    path.write_bytes(path.read_bytes()[:byte_count])
    site.restart_run()
    assert f"Cannot read {path}" in caplog.text
    assert site.check_scene(OTHER_SCENE) == UNKNOWN_VIEW_REASON


def test_write_failure_is_logged_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    site = Site(tmp_path / "file", has_model=True)
    site.check_scene(SCENES["C1"])
    assert site.check_scene(FAULTS["panned"][0]) == DISPLACED_REASON
    flush_view_stores()
    assert caplog.text.count("Cannot write") == 1


def test_stored_images_are_private(site):
    flush_view_stores()
    assert stat.S_IMODE((site.directory / "C1.npz").stat().st_mode) == 0o600
