"""Convert a detector's floor maps into positions: peak finding and non-maximum suppression (NMS)."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from scipy.spatial import cKDTree

from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid

NMS_RADIUS_M = 0.4
BOUNDARY_TOLERANCE_M = 0.02  # a detection this far outside the floor area counts as on its boundary
CANDIDATE_MARGIN_CELLS = 2  # a peak this far outside the floor area can still be offset into it
PEAK_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Detections:
    """The people detected on one tick, in descending order of score."""

    positions: np.ndarray  # (n, 2): floor coordinates in meters
    scores: np.ndarray  # (n,)
    cells: np.ndarray  # (n, 2): the row and column of each peak

    def select(self, mask: np.ndarray) -> "Detections":
        """Return the detections where the (n,) boolean `mask` is True."""
        return Detections(self.positions[mask], self.scores[mask], self.cells[mask])

    def filter_by_score(self, threshold: float) -> "Detections":
        """Return the detections whose score is at least `threshold`."""
        return self.select(self.scores >= threshold)


EMPTY_DETECTIONS = Detections(np.zeros((0, 2)), np.zeros(0), np.zeros((0, 2), int))


class PeakFinder:
    """Extracts detections from maps on `grid`, and keeps those on `floor`, which may be a subset of the grid's area."""

    def __init__(self, grid: FloorGrid, floor: Floor) -> None:
        cell_centers = grid.compute_cell_centers()
        self._cell_m = grid.cell_m
        self._cell_centers = cell_centers.reshape(-1, 2)
        self._cells = np.indices(grid.shape).reshape(2, -1).T
        self._candidate_mask = floor.contains(cell_centers, margin_m=CANDIDATE_MARGIN_CELLS * grid.cell_m)
        self._area = floor.polygon.buffer(BOUNDARY_TOLERANCE_M)
        shapely.prepare(self._area)

    def find_peaks(self, maps: np.ndarray, threshold: float) -> Detections:
        """Return the local maxima of the heat map that reach `threshold`, after greedy NMS.

        Args:
            maps: (3, rows, columns): the heat from 0 to 1, then the x and y offsets from the cell center, in cells.
            threshold: The minimum heat of a detection.
        """
        heat = maps[0]
        is_local_maximum = heat >= cv2.dilate(heat, PEAK_KERNEL)
        peak_indices = np.flatnonzero((heat >= threshold) & is_local_maximum & self._candidate_mask)
        peak_values = maps.reshape(3, -1)[:, peak_indices]
        order = (-peak_values[0]).argsort(kind="stable")
        peak_indices = peak_indices[order]
        peak_values = peak_values[:, order]
        positions = self._cell_centers[peak_indices] + peak_values[1:].T * self._cell_m

        keep_mask = np.ones(len(positions), bool)
        for stronger_index, weaker_index in sorted(cKDTree(positions).query_pairs(NMS_RADIUS_M)):
            keep_mask[weaker_index] &= not keep_mask[stronger_index]
        keep_mask &= shapely.contains_xy(self._area, *positions.T)
        return Detections(positions[keep_mask], peak_values[0, keep_mask], self._cells[peak_indices[keep_mask]])
