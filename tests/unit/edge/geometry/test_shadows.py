"""The rasterized shadows of a floor grid equal the ray intersection of every cell."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor, Obstacle, lift_to_heights
from edge.geometry.floor_grid import FloorGrid
from edge.geometry.shadows import EDGE_BATCH_SIZE, ShadowRasterizer
from edge.geometry.visibility import BODY_HEIGHTS_M, compute_visibility, is_visible
from testing.rigs import create_calibration

AREA = np.array([(0, 0), (12, 0), (12, 9), (0, 9)])
HEIGHTS_M = (0, 0.9, 1.6, 3)
FOOTPRINTS = [
    [(0, 0), (2, 0), (2, 0.5), (0, 0.5)],
    [(0, 0), (1, 2), (2, 0), (2, 0)],  # clockwise, with a repeated vertex
    [(0, 0), (3, 0), (3, 1), (1, 1), (1, 3), (0, 3)],  # concave
]


def create_floor(rng, obstacle_count, origin_m=0):
    """Place obstacles on a 25 cm lattice, so that many rays pass exactly through vertices and along edges."""
    obstacles = [
        Obstacle(
            polygon=(origin_m + rng.integers(-4, 44, 2) / 4 + FOOTPRINTS[index % len(FOOTPRINTS)]).tolist(),
            height=rng.choice([0.5, 0.9, 1.6, 2, 3, 4]),
        )
        for index in range(obstacle_count)
    ]
    return Floor(area=(origin_m + AREA).tolist(), obstacles=obstacles)


@given(
    seed=st.integers(0, 10_000),
    obstacle_count=st.sampled_from([1, 4, EDGE_BATCH_SIZE // 3]),
    cell_m=st.sampled_from([0.5, 0.15]),
    camera_height_m=st.sampled_from([0.7, 1.6, 3, 5]),
    origin_m=st.sampled_from([0, 5_000_000]),
)
def test_rasterized_shadows_equal_ray_intersection(seed, obstacle_count, cell_m, camera_height_m, origin_m):
    rng = np.random.default_rng(seed)
    floor = create_floor(rng, obstacle_count, origin_m)
    camera_position = np.array([*(origin_m + rng.integers(-8, 52, 2) / 4), camera_height_m])
    assume(floor.find_obstacle_index(camera_position) is None)
    grid = FloorGrid(floor=floor, cell_m=cell_m, margin=1)
    expected = floor.is_occluded(camera_position, lift_to_heights(grid.compute_cell_centers(), HEIGHTS_M))

    rasterizer = ShadowRasterizer(floor, *grid.compute_axis_coordinates(), cell_m)

    assert np.array_equal(rasterizer.compute_occlusion_mask(camera_position, HEIGHTS_M), expected)


@pytest.mark.parametrize("position", [(0, 0, 3), (1, 0, 3), (1, 0.25, 3)], ids=["vertex", "edge", "interior"])
def test_camera_may_be_above_an_obstacle(position):
    footprint = np.add(FOOTPRINTS[0], 4.25).tolist()
    floor = Floor(area=AREA.tolist(), obstacles=[Obstacle(polygon=footprint, height=2.5)])
    grid = FloorGrid(floor=floor, cell_m=0.5)
    camera_position = np.add(position, (4.25, 4.25, 0))
    expected = floor.is_occluded(camera_position, lift_to_heights(grid.compute_cell_centers(), HEIGHTS_M))
    rasterizer = ShadowRasterizer(floor, *grid.compute_axis_coordinates(), grid.cell_m)
    assert np.array_equal(rasterizer.compute_occlusion_mask(camera_position, HEIGHTS_M), expected)


def test_visibility_intersects_rays_only_near_shadow_boundaries(monkeypatch):
    floor = create_floor(np.random.default_rng(0), 12)
    grid = FloorGrid(floor=floor, cell_m=0.1)
    camera = Calibration(**create_calibration((-2, -2, 3.5), (6, 4, 0)))
    expected = is_visible(camera, floor, lift_to_heights(grid.compute_cell_centers(), BODY_HEIGHTS_M))
    point_counts = []
    is_occluded = Floor.is_occluded

    def count_points(floor, camera_position, points):
        point_counts.append(points.size // 3)
        return is_occluded(floor, camera_position, points)

    monkeypatch.setattr(Floor, "is_occluded", count_points)

    assert np.array_equal(compute_visibility(grid, camera), expected)
    assert sum(point_counts) < 0.01 * expected.size
