import numpy as np
import pytest

from edge.geometry.cell_groups import group_cells_by_cameras


@pytest.mark.parametrize("camera_count", [1, 3, 9, 64])
def test_groups_are_the_distinct_camera_sets(camera_count):
    visibility = np.random.default_rng(0).random((camera_count, 200)) < 0.1
    groups = group_cells_by_cameras(visibility)
    expected_masks, expected_counts = np.unique(visibility.T, axis=0, return_counts=True)
    assert np.array_equal(groups.camera_masks, expected_masks)
    assert np.array_equal(groups.cell_counts, expected_counts)
    assert np.array_equal(groups.camera_masks[groups.group_indices], visibility.T)


def test_no_cells_give_no_groups():
    assert group_cells_by_cameras(np.zeros((3, 0), bool)).camera_masks.shape == (0, 3)
