"""Training targets of the detection head."""

import numpy as np

from edge.geometry.floor_grid import FloorGrid

HEATMAP_SIGMA_M = 0.2
HEATMAP_RADIUS_M = 3.5 * HEATMAP_SIGMA_M


def create_floor_target(grid: FloorGrid, positions: np.ndarray | None, loss_mask: np.ndarray) -> np.ndarray:
    """Rasterize the people of one frame onto `grid`.

    Args:
        grid: The floor grid.
        positions: (people, 2) in meters, or None for an unlabeled frame, in which no cell contributes to the loss.
        loss_mask: (rows, columns) bool: the cells that contribute to the loss.

    Returns:
        (4, rows, columns): a Gaussian heatmap, the x and y offsets to the nearest person in cells, and the loss mask.
    """
    target = np.zeros((4, *grid.shape), np.float32)
    if positions is None:
        return target
    target[3] = loss_mask
    radius_cells = int(np.ceil(HEATMAP_RADIUS_M / grid.cell_m))
    for x, y in (positions - grid.origin) / grid.cell_m - 0.5:
        top = max(round(y) - radius_cells, 0)
        left = max(round(x) - radius_cells, 0)
        window = target[:3, top : round(y) + radius_cells + 1, left : round(x) + radius_cells + 1]
        rows, columns = np.indices(window.shape[1:])
        x_offsets = x - left - columns
        y_offsets = y - top - rows
        squared_distances = x_offsets**2 + y_offsets**2
        # Subtracting the minimum makes the peak exactly 1 at the nearest cell.
        heatmap = np.exp((squared_distances.min() - squared_distances) * (grid.cell_m / HEATMAP_SIGMA_M) ** 2 / 2)
        np.copyto(window, np.stack([heatmap, x_offsets, y_offsets]), where=heatmap > window[0], casting="same_kind")
    return target
