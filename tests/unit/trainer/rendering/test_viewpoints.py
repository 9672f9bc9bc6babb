"""The camera arrangements of uncalibrated rigs."""

import numpy as np
import pytest

from edge.config.loading import load_classification_rig
from trainer.rendering.viewpoints import create_viewpoints


def get_camera_directions(rig_name):
    viewpoints = create_viewpoints(load_classification_rig(rig_name), 32)
    return np.array([-viewpoint.camera_from_world[2, :3] for viewpoint in viewpoints])


def test_ring_has_30_degree_elevation_and_spacing():
    x, y, z = get_camera_directions("modelnet12.yaml").T
    assert np.degrees(np.arcsin(z)) == pytest.approx([30] * 12)
    assert np.degrees(np.diff(np.unwrap(np.arctan2(y, x)))) == pytest.approx([30] * 11)


def test_dodecahedron_vertices_have_three_neighbors():
    directions = get_camera_directions("modelnet20.yaml")
    is_adjacent = np.isclose(directions @ directions.T, 5**0.5 / 3)
    assert is_adjacent.sum(axis=1).tolist() == [3] * 20
