"""The accuracy of the pose solver and of checkerboard calibration, on synthetic data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.calibration.checkerboard import calibrate_lens
from edge.calibration.pose_solver import solve_pose
from edge.config.loading import load_detection_rig
from edge.geometry.camera_model import Calibration, Lens
from testing.calibration import (
    PATTERN_SIZE,
    ROOM_CALIBRATIONS,
    ROOM_FLOOR_POINTS,
    WIDE_LENSES,
    measure_floor_errors,
    measure_max_ray_error_degrees,
    project_floor_points,
    simulate_board_corners,
)
from testing.rigs import IMAGE_SIZE, create_calibration


@given(
    azimuth_rad=st.floats(0, 6.28),
    height_m=st.floats(2, 6),
    focal_px=st.floats(130, 220),
    k1=st.floats(-0.2, 0),
    offset_m=st.floats(-1e4, 1e4),
)
def test_pose_and_intrinsics_are_recovered_for_any_origin(azimuth_rad, height_m, focal_px, k1, offset_m):
    position = (2.5 + 6 * np.cos(azimuth_rad), 2 + 6 * np.sin(azimuth_rad), height_m)
    ground_truth = Calibration(**create_calibration(position, (2.5, 2, 0), focal_px, distortion=[k1, 0, 0, 0, 0]))
    floor_points = ROOM_FLOOR_POINTS + offset_m
    solution = solve_pose(IMAGE_SIZE, project_floor_points(ground_truth), floor_points)
    assert np.linalg.norm(solution.held_out_points - floor_points, axis=1).max() < 0.05
    assert solution.calibration.position == pytest.approx(np.add(position, (offset_m, offset_m, 0)), abs=0.25)


def test_floor_error_is_small_with_noisy_clicks():
    rig = load_detection_rig("wildtrack")
    rng = np.random.default_rng(0)
    errors_m = [measure_floor_errors(calibration, rig.floor, None, rng)[0] for calibration in rig.calibrations.values()]
    assert np.median(np.concatenate(errors_m)) < 0.1


def test_floor_plan_noise_is_tolerated():
    ground_truth = ROOM_CALIBRATIONS[0].rescale((1920, 1200))
    pixels = project_floor_points(ground_truth)
    rng = np.random.default_rng(0)
    for _ in range(5):
        noisy_points = ROOM_FLOOR_POINTS + rng.normal(0, 0.08, ROOM_FLOOR_POINTS.shape)
        calibration = solve_pose(ground_truth.size, pixels, noisy_points).calibration
        errors_m = np.linalg.norm(calibration.project_pixels_to_floor(pixels) - ROOM_FLOOR_POINTS, axis=1)
        assert np.median(errors_m) < 0.15


@pytest.mark.parametrize("ground_truth", WIDE_LENSES.values(), ids=WIDE_LENSES)
def test_wide_lens_is_accurate_up_to_image_border(ground_truth):
    board_corners = simulate_board_corners(ground_truth, np.random.default_rng(0))
    lens = calibrate_lens(ground_truth.size, board_corners, PATTERN_SIZE).lens
    assert measure_max_ray_error_degrees(lens, ground_truth) < 0.5


def test_standard_model_is_selected_when_it_fits_better():
    ground_truth = Lens(
        size=(1920, 1080), matrix=((900, 0, 950), (0, 900, 550), (0, 0, 1)), distortion=(-0.1, 0.1, 0, 0, -0.02)
    )
    board_corners = simulate_board_corners(ground_truth, np.random.default_rng(0))
    lens = calibrate_lens(ground_truth.size, board_corners, PATTERN_SIZE).lens
    assert lens.model == "standard"
    assert measure_max_ray_error_degrees(lens, ground_truth) < 0.2
