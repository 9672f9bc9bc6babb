"""Look up which cameras see a floor position."""

from collections.abc import Collection, Mapping

import numpy as np

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid
from edge.geometry.visibility import WAIST_INDEX, compute_visibility


class FloorVisibility:
    """The cameras that see each cell of `grid` at waist height. Sets of cameras are (cameras,) boolean masks.

    Args:
        grid: The grid on which visibility is computed.
        floor: The floor to count on; it may be a subset of the grid's area.
        calibrations: By camera id.

    Attributes:
        cameras_by_cell: (rows, columns, cameras) bool.
    """

    def __init__(self, grid: FloorGrid, floor: Floor, calibrations: Mapping[str, Calibration]) -> None:
        self.grid = grid
        self.floor = floor
        self.camera_ids = list(calibrations)
        masks = [compute_visibility(grid, calibration)[WAIST_INDEX] for calibration in calibrations.values()]
        self.cameras_by_cell = np.stack(masks, axis=-1)
        self._walkable_mask = grid.compute_interior_mask(floor.walkable_area.buffer(grid.cell_m / 2))
        self._observable_mask = self._walkable_mask & self.cameras_by_cell.any(axis=-1)
        self._grid_origin = grid.origin
        self._max_cell_xy = np.subtract(grid.shape[::-1], 1)

    def create_camera_mask(self, camera_ids: Collection[str]) -> np.ndarray:
        """Return the mask of `camera_ids`."""
        return np.array([camera_id in camera_ids for camera_id in self.camera_ids])

    def get_camera_masks(self, positions: np.ndarray) -> np.ndarray:
        """Return (..., cameras) bool: the cameras that see each of the (..., 2) `positions`."""
        return self.cameras_by_cell[self._find_cells(positions)]

    def is_observed(self, camera_mask: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return which of (n, 2) `positions` are in view of `camera_mask`.

        A position that no camera can observe (outside the area, in an obstacle or in a blind spot) counts as observed,
        so that a track there is deleted promptly.
        """
        cells = self._find_cells(positions)
        return ~self._observable_mask[cells] | (self.cameras_by_cell[cells] @ camera_mask)

    def is_uncovered(self, camera_mask: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return which of (..., 2) `positions` are on walkable floor that no camera of `camera_mask` sees."""
        cells = self._find_cells(positions)
        return self._walkable_mask[cells] & ~(self.cameras_by_cell[cells] @ camera_mask)

    def _find_cells(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and the columns of the cells nearest to the (..., 2) `positions`."""
        cells_xy = ((positions - self._grid_origin) // self.grid.cell_m).astype(int).clip(0, self._max_cell_xy)
        return cells_xy[..., 1], cells_xy[..., 0]
