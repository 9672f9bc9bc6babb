"""Projection with both lens models, in both world handednesses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor, lift_to_heights
from edge.geometry.floor_grid import OUT_OF_VIEW, FloorGrid
from testing.rigs import IMAGE_SIZE, create_calibration

FOCAL_PX = 100


def create_level_camera(**lens):
    """Return a camera at a height of 2 m whose optical axis is the y axis."""
    return Calibration(**create_calibration((0, 0, 2), (0, 1, 2), focal_px=FOCAL_PX, **lens))


@given(st.floats(0.01, 0.9), st.floats(-0.2, 0.2))
def test_projection_matches_distortion_equations(angle, k1):
    point = np.array([np.tan(angle), 1, 2])
    radii = {"standard": np.tan(angle) * (1 + k1 * np.tan(angle) ** 2), "fisheye": angle * (1 + k1 * angle**2)}
    for model, radius in radii.items():
        camera = create_level_camera(model=model, distortion=[k1, 0, 0, 0])
        pixel = (camera.project_points(point) + 1) * camera.size / 2 - 0.5
        assert pixel == pytest.approx([127.5 + FOCAL_PX * radius, 79.5], abs=1e-3)


@pytest.mark.parametrize("model", ["standard", "fisheye"])
def test_point_behind_camera_is_out_of_view(model):
    points = np.array([[0.1, 5, 1], [0.1, -5, 1]])
    assert create_level_camera(model=model).is_in_view(points).tolist() == [True, False]


def test_point_beyond_monotonic_distortion_range_is_out_of_view():
    camera = create_level_camera(distortion=[-0.3, 0, 0, 0])
    # The distortion polynomial alone maps this ray to the middle of the image.
    assert camera.project_rays(np.array([[1.8, 0.0, 1.0]]))[0, 0] == pytest.approx(132.5, abs=0.1)
    assert camera.is_in_view(np.array([[1.8, 1, 2], [0.9, 1, 2]])).tolist() == [False, True]


@given(st.floats(-np.pi, np.pi), st.floats(0, 1.5), st.booleans())
def test_depth_sign_is_correct_in_either_handedness(yaw, downward_pitch, is_left_handed):
    position = np.array([1.0, 2, 3])
    front_point = position + np.array([np.cos(yaw), np.sin(yaw), -np.tan(downward_pitch)])
    points = np.array([front_point, 2 * position - front_point])
    camera = Calibration(**create_calibration(position, front_point))
    if is_left_handed:
        # Reflect the world's x axis. Negating the pose keeps the rotation proper and the pixels unchanged.
        reflection = np.array([-1, 1, 1])
        rvec = Rotation.from_matrix(-camera.rotation * reflection).as_rotvec()
        camera = camera.model_copy(update={"rvec": tuple(rvec), "tvec": tuple(-np.array(camera.tvec))})
        points = points * reflection
    assert camera.is_in_view(points).tolist() == [True, False]


def test_upside_down_camera_is_not_treated_as_left_handed():
    upright_camera = Calibration(**create_calibration((0, 0, 3), (0, 8, 0)))
    roll = np.diag([-1, -1, 1])
    rvec = Rotation.from_matrix(roll @ upright_camera.rotation).as_rotvec()
    camera = upright_camera.model_copy(update={"rvec": tuple(rvec), "tvec": tuple(roll @ upright_camera.tvec)})
    point = np.array([1.0, 6, 0])
    assert camera.project_points(point) == pytest.approx(-upright_camera.project_points(point))


def test_rescaling_preserves_normalized_coordinates():
    camera = create_level_camera(distortion=[-0.1, 0, 0.01, 0])
    point = np.array([1.0, 3, 0.5])
    assert camera.rescale((96, 128)).project_points(point) == pytest.approx(camera.project_points(point))


@pytest.mark.parametrize("model", ["standard", "fisheye"])
def test_back_projection_inverts_projection(model):
    camera = create_level_camera(model=model, distortion=[-0.05, 0, 0, 0])
    positions = np.array([[0.0, 4], [-3, 5], [2, 9]])
    pixels = camera.project_rays(camera.transform_to_camera(lift_to_heights(positions, [0])[0]))
    assert camera.project_pixels_to_floor(pixels) == pytest.approx(positions, abs=1e-4)


def test_sampling_grid_masks_cells_that_are_out_of_view():
    grid = FloorGrid(floor=Floor(area=((-20, -5), (20, -5), (20, 10), (-20, 10))), cell_m=1)
    (sampling_grid,) = grid.compute_sampling_grid(create_level_camera(), [0])
    assert (sampling_grid[:5] == OUT_OF_VIEW).all()
    assert sampling_grid[14, 20] == pytest.approx(np.array([0.5, 2]) / 9.5 * FOCAL_PX / IMAGE_SIZE * 2, abs=1e-5)
