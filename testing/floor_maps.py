"""Synthetic detector outputs."""

import numpy as np

from edge.geometry.floor_grid import FloorGrid


def create_floor_maps(grid: FloorGrid, positions: np.ndarray, scores: np.ndarray | float = 1.0) -> np.ndarray:
    """Return (3, rows, columns) maps with a single-cell peak, and its exact offset, at each of (n, 2) `positions`."""
    positions_cells = (np.asarray(positions) - grid.origin) / grid.cell_m
    columns, rows = positions_cells.astype(int).T
    maps = np.zeros((3, *grid.shape), np.float32)
    maps[0, rows, columns] = scores
    maps[1:, rows, columns] = (positions_cells % 1 - 0.5).T
    return maps
