import numpy as np
import pytest

from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid
from edge.inference.postprocessing import PeakFinder
from testing.floor_maps import create_floor_maps

L_SHAPED_FLOOR = Floor(area=((-1, 2), (7, 2), (7, 5), (3, 5), (3, 9), (-1, 9)))
GRID = FloorGrid(floor=L_SHAPED_FLOOR, cell_m=0.1)


def test_detections_are_thresholded_and_sorted_by_score():
    positions = np.array([[0.53, 3.01], [5.03, 3.31], [1.11, 7.77]])
    maps = create_floor_maps(GRID, positions, np.array([0.6, 0.9, 0.4]))
    detections = PeakFinder(GRID, L_SHAPED_FLOOR).find_peaks(maps, 0.5)
    assert detections.positions == pytest.approx(positions[[1, 0]])
    assert detections.scores == pytest.approx([0.9, 0.6])
    assert detections.filter_by_score(0.7).positions == pytest.approx(positions[[1]])


def test_suppressed_peak_does_not_suppress_others():
    positions = np.array([[0.05, 3.05], [0.35, 3.05], [0.65, 3.05]])
    maps = create_floor_maps(GRID, positions, np.array([0.9, 0.8, 0.7]))
    assert PeakFinder(GRID, L_SHAPED_FLOOR).find_peaks(maps, 0.5).positions == pytest.approx(positions[[0, 2]])


def test_detections_outside_the_floor_are_dropped():
    maps = create_floor_maps(GRID, np.array([[0.5, 3], [0.5, 8], [6, 8]]))
    assert len(PeakFinder(GRID, L_SHAPED_FLOOR).find_peaks(maps, 0.5).scores) == 2
    smaller_floor = Floor(area=((-1, 2), (3, 2), (3, 7.5), (-1, 7.5)))
    assert PeakFinder(GRID, smaller_floor).find_peaks(maps, 0.5).positions == pytest.approx(np.array([[0.5, 3]]))
