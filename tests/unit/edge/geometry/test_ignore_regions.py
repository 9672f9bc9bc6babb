"""A calibration's ignore regions."""

import numpy as np

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.floor_grid import OUT_OF_VIEW, FloorGrid
from testing.calibration import ROOM_CALIBRATIONS
from testing.rigs import create_detection_rig

UNMASKED = ROOM_CALIBRATIONS[0]
LEFT_HALF_MASKED = Calibration(**dict(UNMASKED) | {"ignore": [[(0, 0), (0.5, 0), (0.5, 1), (0, 1)]]})


def test_ignore_region_is_not_sampled():
    grid = FloorGrid(floor=Floor(**create_detection_rig()["floor"]), cell_m=0.25)
    unmasked_grid = grid.compute_sampling_grid(UNMASKED, [0])
    masked_grid = grid.compute_sampling_grid(LEFT_HALF_MASKED, [0])
    is_left = (unmasked_grid[..., 0] < -1e-3) & (unmasked_grid[..., 0] != OUT_OF_VIEW)
    is_right = unmasked_grid[..., 0] > 1e-3
    assert is_left.any()
    assert is_right.any()
    assert (masked_grid[is_left] == OUT_OF_VIEW).all()
    assert (masked_grid[is_right] == unmasked_grid[is_right]).all()


def test_ignore_region_is_not_in_view():
    points = np.random.default_rng(0).uniform(0, (5, 4, 2), (50, 3))
    is_right = UNMASKED.project_points(points)[:, 0] > 0
    np.testing.assert_array_equal(LEFT_HALF_MASKED.is_in_view(points), UNMASKED.is_in_view(points) & is_right)
