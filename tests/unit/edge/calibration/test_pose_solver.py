"""Pose estimation from correspondences between pixels and floor points."""

import numpy as np
import pytest

from edge.calibration.pose_solver import OutlierError, solve_pose
from edge.config.loading import load_detection_rig
from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from testing.calibration import ROOM_CALIBRATIONS, ROOM_FLOOR_POINTS, project_floor_points
from testing.rigs import IMAGE_SIZE, create_calibration

PINHOLE = ROOM_CALIBRATIONS[0]
NEARLY_COLLINEAR_POINTS = np.array([(x, x / 2) for x in range(5)] + [(1, 3)], float)


@pytest.mark.parametrize("ground_truth", ROOM_CALIBRATIONS, ids=["pinhole", "barrel", "fisheye"])
def test_four_points_determine_pose_with_known_lens(ground_truth):
    solution = solve_pose(IMAGE_SIZE, project_floor_points(ground_truth)[:4], ROOM_FLOOR_POINTS[:4], ground_truth)
    assert solution.calibration.position == pytest.approx(ground_truth.position, abs=1e-3)


def test_held_out_error_equals_displacement_of_point():
    floor_points = ROOM_FLOOR_POINTS.copy()
    floor_points[4, 0] += 0.06
    solution = solve_pose(IMAGE_SIZE, project_floor_points(PINHOLE), floor_points, PINHOLE)
    errors_m = np.linalg.norm(solution.held_out_points - floor_points, axis=1)
    assert errors_m[4] == pytest.approx(0.06, abs=0.001)
    assert errors_m.argmax() == 4


def test_outlier_is_identified():
    floor_points = ROOM_FLOOR_POINTS.copy()
    floor_points[4, 0] += 1.06
    with pytest.raises(OutlierError) as error_info:
        solve_pose(IMAGE_SIZE, project_floor_points(PINHOLE), floor_points)
    assert error_info.value.outlier_index == 4


@pytest.mark.parametrize(
    "true_points, entered_points, expected_message",
    [
        (ROOM_FLOOR_POINTS[:5], ROOM_FLOOR_POINTS[:5], r"6 point correspondences \(4 with a known lens\); got 5"),
        (ROOM_FLOOR_POINTS, ROOM_FLOOR_POINTS[:, ::-1], "mirrored"),
        (ROOM_FLOOR_POINTS, 100 * ROOM_FLOOR_POINTS, "in meters"),
        (ROOM_FLOOR_POINTS, ROOM_FLOOR_POINTS[[0, 0, 2, 3, 4, 5, 6, 7]], "identical coordinates on the floor"),
        (NEARLY_COLLINEAR_POINTS, NEARLY_COLLINEAR_POINTS, "collinear"),
    ],
)
def test_invalid_correspondences_are_rejected(true_points, entered_points, expected_message):
    with pytest.raises(FewviewError, match=expected_message):
        solve_pose(IMAGE_SIZE, project_floor_points(PINHOLE, true_points), entered_points)


def test_downward_camera_with_unknown_lens_is_rejected():
    ground_truth = Calibration(**create_calibration((2.5, 1.9, 5), (2.5, 2, 0)))
    with pytest.raises(FewviewError, match="straight down"):
        solve_pose(IMAGE_SIZE, project_floor_points(ground_truth), ROOM_FLOOR_POINTS)


@pytest.mark.parametrize("rig_name", ["wildtrack", "multiviewx", "terrace", "shop"])
def test_back_projection_inverts_projection(rig_name):
    rig = load_detection_rig(rig_name)
    world_points = rig.floor.sample_points([0])[0]
    for calibration in rig.calibrations.values():
        floor_points = world_points[calibration.is_in_view(world_points), :2]
        pixels = project_floor_points(calibration, floor_points)
        assert np.abs(calibration.project_pixels_to_floor(pixels) - floor_points).max() < 1e-3
