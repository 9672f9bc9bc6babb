"""`edge.calibrate --import` and `edge.calibrate --checkerboard`."""

import cv2
import numpy as np
import pytest

from edge.config.loading import load_detection_rig, load_rig_or_draft
from edge.config.yaml_loader import load_yaml
from edge.geometry.camera_model import Lens
from edge.imaging.image_io import write_image
from testing.calibration import (
    PATTERN_SIZE,
    WIDE_LENSES,
    measure_max_projection_error_px,
    measure_max_ray_error_degrees,
    simulate_board_corners,
)
from testing.commands import invoke_checked, invoke_expect_failure

SQUARE_PX = 8


@pytest.mark.parametrize("dataset_name, units", [("wildtrack", "cm"), ("multiviewx", "m"), ("terrace", "mm")])
def test_public_dataset_import_matches_bundled_rig(public_data, tmp_path, dataset_name, units):
    bundled_rig = load_detection_rig(dataset_name)
    rig_path = tmp_path / "rig.yaml"
    invoke_checked("edge.init", "--rig", rig_path, *(f"{camera_id}.mp4" for camera_id in bundled_rig.camera_ids))
    if dataset_name == "terrace":
        import_options = ("--import", public_data / "terrace/calibrations/terrace-tsai-c2.xml", "--camera", "C3")
        expected_camera_ids = ["C3"]
    else:
        import_options = ("--import", public_data / dataset_name)
        expected_camera_ids = bundled_rig.camera_ids

    assert "requires --units" in invoke_expect_failure("edge.calibrate", "--rig", rig_path, *import_options)
    invoke_checked("edge.calibrate", "--rig", rig_path, *import_options, "--units", units)

    cameras = [camera for camera in load_rig_or_draft(str(rig_path)).cameras if camera.calibration]
    assert [camera.id for camera in cameras] == expected_camera_ids
    points = bundled_rig.floor.sample_points([0, 1.7]).reshape(-1, 3)
    for camera in cameras:
        assert measure_max_projection_error_px(camera.calibration, bundled_rig.calibrations[camera.id], points) < 0.2


def write_checkerboard_images(image_directory, lens, size):
    """Render simulated boards through `lens`, at the resolution `size`."""
    column_count, row_count = PATTERN_SIZE
    squares = 255 * (np.indices((row_count + 1, column_count + 1)).sum(axis=0) % 2)
    texture = np.pad(squares, 1, constant_values=255).astype(np.uint8).repeat(SQUARE_PX, 0).repeat(SQUARE_PX, 1)
    corner_indices = np.array([(x, y) for y in range(row_count) for x in range(column_count)])
    texture_corners = SQUARE_PX * (corner_indices + 2) - 0.5
    pixels = np.indices(size).T.reshape(-1, 2)
    rays = lens.rescale(size).undistort_pixels(pixels, iteration_count=0).reshape(*size[::-1], 2)
    for index, corners in enumerate(simulate_board_corners(lens, np.random.default_rng(0))):
        texture_from_ray = cv2.findHomography(lens.undistort_pixels(corners), texture_corners)[0]
        texture_map = cv2.perspectiveTransform(rays, texture_from_ray).astype(np.float32)
        image = cv2.remap(texture, texture_map, None, cv2.INTER_LINEAR, borderValue=128)
        write_image(image_directory / f"{index}.png", cv2.cvtColor(image, cv2.COLOR_GRAY2RGB))


def test_checkerboard_writes_lens_file_and_never_overwrites_it(tmp_path):
    size = (960, 540)
    write_checkerboard_images(tmp_path / "boards", WIDE_LENSES["fisheye"], size)
    arguments = ("edge.calibrate", "--checkerboard", tmp_path / "boards", "--lens", tmp_path / "wide.yaml")
    invoke_checked(*arguments)
    lens = load_yaml(tmp_path / "wide.yaml", lambda _: Lens)
    assert measure_max_ray_error_degrees(lens, WIDE_LENSES["fisheye"].rescale(size)) < 0.7
    assert "a new file" in invoke_expect_failure(*arguments)
