"""Obstacles in the simulator occlude people and block their paths."""

import itertools

import numpy as np
import pytest
import shapely

from edge.config.loading import load_detection_rig
from edge.datasets.labels import FrameLabels
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor, Obstacle
from edge.simulation.crowd import OBSTACLE_CLEARANCE_M, simulate_crowd
from edge.simulation.person_model import CrowdAnimator
from edge.simulation.renderer import SceneRenderer
from testing.rigs import IMAGE_SIZE, create_calibration

# The scene of tests/unit/edge/geometry/test_occlusion.py, so that the renderer is checked against the same geometry.
EMPTY_FLOOR = Floor(area=((0, 0), (6, 0), (6, 6), (0, 6)))
SHELF_POLYGON = ((1, 2), (5, 2), (5, 2.5), (1, 2.5))
CAMERA = Calibration(**create_calibration((3, -3, 3), (3, 3, 0)))
FPS = 5


def count_person_pixels(floor, position):
    renderer = SceneRenderer(CAMERA, IMAGE_SIZE, floor)
    image = renderer.render(CrowdAnimator(FPS).advance(FrameLabels(np.array([position]), ("a",))))
    background = renderer.render(CrowdAnimator(FPS).advance(FrameLabels(np.zeros((0, 2)), ())))
    return (image != background).any(axis=-1).sum()


def compute_visible_fraction(floor, position):
    return count_person_pixels(floor, position) / count_person_pixels(EMPTY_FLOOR, position)


@pytest.mark.parametrize(("height_m", "expected_fraction"), [(0.5, 0.9), (1.5, 0.2), (2.6, 0)])
def test_rendered_obstacle_occludes_only_people_behind_it(height_m, expected_fraction):
    floor = Floor(area=EMPTY_FLOOR.area, obstacles=(Obstacle(polygon=SHELF_POLYGON, height=height_m),))
    assert compute_visible_fraction(floor, (3, 1.6)) == pytest.approx(1, rel=0.05)
    assert compute_visible_fraction(floor, (3.1, 2.9)) == pytest.approx(expected_fraction, abs=0.12)


def test_crowd_covers_floor_and_avoids_obstacles():
    floor = load_detection_rig("shop").floor
    frames = itertools.islice(simulate_crowd(floor, person_count=20, fps=FPS, seed=0), 300)
    positions = np.concatenate([frame_labels.positions for frame_labels in frames])
    footprints = shapely.union_all([shapely.Polygon(obstacle.polygon) for obstacle in floor.obstacles])
    assert footprints.distance(shapely.multipoints(positions)) > 0.95 * OBSTACLE_CLEARANCE_M
    visit_counts, _, _ = np.histogram2d(*positions.T, (4, 3), ((0, 14), (0, 9)))
    assert visit_counts.min() > 30
