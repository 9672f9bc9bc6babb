"""Occlusion of a regular grid of points, by rasterizing the obstacles' shadows.

On a horizontal plane, the points whose ray crosses one side face of a prism form the intersection of four half-planes,
which is an interval of each grid row. The time is therefore proportional to edges times rows, not edges times cells.
Points within `TOLERANCE` of a shadow's boundary are decided by `Floor.is_occluded`, so the two always agree.
"""

import functools
from collections.abc import Sequence

import numpy as np
import shapely

from edge.geometry.floor import Floor
from edge.geometry.occlusion import compute_cross_2d, compute_ray_interval

TOLERANCE = 1e-6  # of a half-plane's expression, in square meters; far above its rounding error
MIN_SLOPE = 1e-12  # replaces a zero x coefficient, which changes the expression by far less than `TOLERANCE`
EDGE_BATCH_SIZE = 64  # keeps the intermediate arrays in the CPU cache


class ShadowRasterizer:
    """Computes which points of a grid the obstacles of `floor` occlude.

    Args:
        floor: The floor.
        x_m: (columns,) ascending, evenly spaced x coordinates.
        y_m: (rows,) ascending y coordinates.
        cell_m: The spacing of `x_m`.
    """

    def __init__(self, floor: Floor, x_m: np.ndarray, y_m: np.ndarray, cell_m: float) -> None:
        self._floor = floor
        self._x_m = x_m
        self._y_m = y_m
        self._cell_m = cell_m
        polygons = [np.array(obstacle.polygon) for obstacle in floor.obstacles]
        self._edge_starts = np.concatenate([np.zeros((0, 2)), *polygons])
        self._edge_ends = np.concatenate([np.zeros((0, 2)), *(np.roll(polygon, -1, axis=0) for polygon in polygons)])
        self._edge_heights_m = np.array([obstacle.height for obstacle in floor.obstacles for _ in obstacle.polygon])

    def compute_occlusion_mask(self, camera_position: np.ndarray, heights_m: Sequence[float]) -> np.ndarray:
        """Return the (heights, rows, columns) mask of the points that are inside or behind an obstacle."""
        is_occluded = self._obstacle_heights_m > np.array(heights_m)[:, None, None]
        is_possibly_occluded = np.zeros_like(is_occluded)
        for index, height_m in enumerate(heights_m):
            half_planes = self._compute_half_planes(camera_position, height_m)
            inner_mask, is_possibly_occluded[index] = self._rasterize_shadows(half_planes, camera_position)
            is_occluded[index] |= inner_mask

        flat_indices = np.flatnonzero(is_possibly_occluded & ~is_occluded)
        if len(flat_indices):
            height_indices, rows, columns = np.unravel_index(flat_indices, is_occluded.shape)
            points = np.column_stack([self._x_m[columns], self._y_m[rows], np.array(heights_m)[height_indices]])
            is_occluded.flat[flat_indices] = self._floor.is_occluded(camera_position, points)
        return is_occluded

    @functools.cached_property
    def _obstacle_heights_m(self) -> np.ndarray:
        """(rows, columns): the height of the tallest obstacle whose footprint contains each point, or -inf."""
        heights_m = np.full((len(self._y_m), len(self._x_m)), -np.inf)
        for obstacle in sorted(self._floor.obstacles, key=lambda obstacle: obstacle.height):
            footprint = shapely.Polygon(obstacle.polygon)
            min_x, min_y, max_x, max_y = footprint.bounds
            columns = slice(*self._x_m.searchsorted([min_x, max_x]))
            rows = slice(*self._y_m.searchsorted([min_y, max_y]))
            is_inside = shapely.contains_xy(footprint, self._x_m[columns], self._y_m[rows, None])
            heights_m[rows, columns][is_inside] = obstacle.height
        return heights_m

    def _compute_half_planes(self, camera_position: np.ndarray, height_m: float) -> np.ndarray:
        """Return (3, 4, edges): for each edge's shadow at `height_m`, the a, b and c of `a x + b y + c >= 0`.

        These are the four inequalities of `is_occluded_by_prism`, multiplied by the determinant. x and y are relative
        to the camera.
        """
        is_casting = self._edge_heights_m > min(height_m, camera_position[2])
        starts = self._edge_starts[is_casting] - camera_position[:2]
        ends = self._edge_ends[is_casting] - camera_position[:2]
        t_start, t_end = compute_ray_interval(self._edge_heights_m[is_casting], camera_position[2], np.array(height_m))
        cross_products = compute_cross_2d(starts, ends)
        edge_vectors = ends - starts

        # Each half-plane is `cross(direction, ray) + offset >= 0`.
        directions = np.stack([starts, -ends, -t_end[:, None] * edge_vectors, t_start[:, None] * edge_vectors])
        directions *= np.where(cross_products < 0, -1, 1)[:, None]
        offsets = np.array([[0], [0], [-1], [1]]) * np.abs(cross_products)
        return np.stack([-directions[..., 1], directions[..., 0], offsets])

    def _rasterize_shadows(self, half_planes: np.ndarray, camera_position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two (rows, columns) masks: the union of the shadows shrunk by `TOLERANCE`, and grown by it."""
        x_coefficients, y_coefficients, constants = half_planes[..., None]
        x_coefficients = np.where(np.abs(x_coefficients) < MIN_SLOPE, MIN_SLOPE, x_coefficients)
        # In each row, a half-plane bounds the column index from below if its x coefficient is positive.
        column_scales = -1 / (x_coefficients * self._cell_m)
        slopes = y_coefficients * column_scales
        intercepts = (constants + x_coefficients * (self._x_m[0] - camera_position[0])) * column_scales
        is_lower_bound = x_coefficients > 0
        y_m = self._y_m - camera_position[1]

        masks = []
        for margin in (-TOLERANCE, TOLERANCE):
            shifted_intercepts = intercepts + margin * column_scales
            lower_intercepts = np.where(is_lower_bound, shifted_intercepts, -np.inf)
            upper_intercepts = np.where(is_lower_bound, np.inf, shifted_intercepts)
            masks.append(self._fill_row_intervals(y_m, slopes, lower_intercepts, upper_intercepts))
        return masks[0], masks[1]

    def _fill_row_intervals(
        self, y_m: np.ndarray, slopes: np.ndarray, lower_intercepts: np.ndarray, upper_intercepts: np.ndarray
    ) -> np.ndarray:
        """Return the union over edges of the cells within all four bounds `slope * y + intercept`.

        `y_m` is (rows,), and the other arguments are (4, edges, 1).
        """
        column_count = len(self._x_m)
        # For each cell, the end (exclusive) of the longest interval that starts there.
        interval_ends = np.zeros((len(y_m), column_count), np.int32)
        for batch_start in range(0, slopes.shape[1], EDGE_BATCH_SIZE):
            batch = slice(batch_start, batch_start + EDGE_BATCH_SIZE)
            row_offsets = slopes[:, batch] * y_m
            first_columns = np.ceil((row_offsets + lower_intercepts[:, batch]).max(axis=0, initial=0))
            last_columns = (row_offsets + upper_intercepts[:, batch]).min(axis=0, initial=column_count - 1)
            is_nonempty = first_columns <= last_columns
            start_indices = (first_columns + column_count * np.arange(len(y_m)))[is_nonempty].astype(np.intp)
            np.maximum.at(interval_ends.ravel(), start_indices, last_columns[is_nonempty].astype(np.int32) + 1)
        return np.maximum.accumulate(interval_ends, axis=1) > np.arange(column_count, dtype=np.int32)
