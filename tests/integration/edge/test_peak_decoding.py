import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid
from edge.inference.postprocessing import PeakFinder

L_SHAPED_FLOOR = Floor(area=((-1, 2), (7, 2), (7, 5), (3, 5), (3, 9), (-1, 9)))


@pytest.mark.trainer
@given(st.floats(-1, 2.9), st.floats(2, 9), st.sampled_from([0.1, 0.2, 0.25]))
def test_peak_finder_inverts_the_training_target(x, y, cell_m):
    from trainer.detection.targets import create_floor_target

    grid = FloorGrid(floor=L_SHAPED_FLOOR, cell_m=cell_m)
    positions = np.array([[x, y], [5.03, 3.31]])
    maps = create_floor_target(grid, positions, grid.compute_overlap_mask(L_SHAPED_FLOOR))[:3]
    actual = PeakFinder(grid, L_SHAPED_FLOOR).find_peaks(maps, 0.5).positions
    assert actual[actual[:, 0].argsort()] == pytest.approx(positions, abs=1e-4)
