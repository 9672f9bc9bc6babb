"""Occlusion by obstacles, and detection of a moved camera."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor, Obstacle
from edge.geometry.floor_grid import OUT_OF_VIEW, FloorGrid
from edge.geometry.visibility import BODY_HEIGHTS_M, compute_visibility, has_camera_moved
from testing.rigs import create_calibration

AREA = ((0, 0), (6, 0), (6, 6), (0, 6))
SHELF_POLYGON = ((1, 2), (5, 2), (5, 2.5), (1, 2.5))
CAMERA = Calibration(**create_calibration((3, -3, 3), (3, 3, 0)))
EMPTY_GRID = FloorGrid(floor=Floor(area=AREA), cell_m=0.2)


@given(st.integers(0, 1000), st.floats(0.3, 4))
def test_occlusion_matches_ray_marching(seed, height_m):
    rng = np.random.default_rng(seed)
    obstacle = Obstacle(polygon=((1, 1), (4, 1), (4, 2), (2, 2), (2, 4), (1, 4)), height=height_m)
    camera_position = np.array([*rng.uniform(-1, 6, 2), 3])
    points = rng.uniform((-1, -1, 0), (6, 6, 2), (150, 3))
    if Floor(area=AREA, obstacles=(obstacle,)).find_obstacle_index(camera_position) is not None:
        camera_position[0] = -1
    ray_samples = camera_position + np.linspace(0, 1, 1500)[:, None, None] * (points - camera_position)
    is_in_footprint = shapely.contains_xy(shapely.Polygon(obstacle.polygon), ray_samples[..., 0], ray_samples[..., 1])
    expected = (is_in_footprint & (ray_samples[..., 2] < height_m)).any(axis=0)

    actual = obstacle.is_occluding(camera_position, points)

    assert not (expected & ~actual).any()
    assert (actual != expected).sum() <= 1  # A ray can intersect a corner between two samples.


@pytest.mark.parametrize(
    ("height_m", "expected"), [(0.5, [False, True, True]), (1.5, [False, False, True]), (2.6, [False, False, False])]
)
def test_visibility_and_sampling_grid_agree_behind_obstacle(height_m, expected):
    floor = Floor(area=AREA, obstacles=(Obstacle(polygon=SHELF_POLYGON, height=height_m),))
    grid = FloorGrid(floor=floor, cell_m=0.2)
    assert compute_visibility(grid, CAMERA)[:, 14, 15].tolist() == expected
    assert (grid.compute_sampling_grid(CAMERA, BODY_HEIGHTS_M)[:, 14, 15, 0] != OUT_OF_VIEW).tolist() == expected


@pytest.mark.parametrize(
    ("position", "target", "expected"),
    [((3.05, -3, 3.02), (3.1, 3, 0), False), ((4, -3, 3), (3, 3, 0), True), ((3, -3, 3), (4, 3, 0), True)],
    ids=["recalibrated", "translated", "rotated"],
)
def test_camera_movement_is_distinguished_from_recalibration(position, target, expected):
    assert has_camera_moved(CAMERA, Calibration(**create_calibration(position, target)), EMPTY_GRID) == expected


def test_rescaling_is_not_camera_movement():
    assert not has_camera_moved(CAMERA, CAMERA.rescale((512, 320)), EMPTY_GRID)
