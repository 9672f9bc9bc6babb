"""The ground and the obstacles of a simulated scene, tessellated finely enough to follow lens distortion."""

from collections.abc import Iterator

import numpy as np
import shapely

from edge.geometry.floor import Floor, Obstacle, lift_to_heights

GROUND_MARGIN_M = 12
GROUND_TILES_PER_SIDE = 90
GROUND_COLOR_INSIDE_AREA = (158, 150, 138)
GROUND_COLOR_OUTSIDE_AREA = (122, 126, 120)
GROUND_NOISE_SIGMA = 9
MIN_OBSTACLE_TILE_M = 0.3
MAX_OBSTACLE_TILES_PER_SIDE = 60
OBSTACLE_TOP_COLOR = np.array([190, 186, 176])
OBSTACLE_TOP_NOISE_SIGMA = 5


def create_ground_tiles(floor: Floor) -> tuple[np.ndarray, np.ndarray]:
    """Return the (tiles, 4, 3) corners and the (tiles, 3) RGB colors of the ground around `floor`."""
    min_xy = np.min(floor.area, axis=0) - GROUND_MARGIN_M
    max_xy = np.max(floor.area, axis=0) + GROUND_MARGIN_M
    squares = _create_square_grid(min_xy, max_xy, (max_xy - min_xy).max() / GROUND_TILES_PER_SIDE)
    is_inside = floor.contains(squares.mean(axis=1))
    colors = np.where(is_inside[:, None], GROUND_COLOR_INSIDE_AREA, GROUND_COLOR_OUTSIDE_AREA)
    noise = np.random.default_rng(0).normal(0, GROUND_NOISE_SIGMA, (len(squares), 1))
    return lift_to_heights(squares, [0])[0], colors + noise


def generate_obstacle_tiles(floor: Floor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the (corners, 3) polygon and the RGB color of every obstacle tile.

    The side tiles represent goods on shelves. Their colors are similar to those of clothing.
    """
    rng = np.random.default_rng(0)
    for obstacle in floor.obstacles:
        tile_m = max(MIN_OBSTACLE_TILE_M, np.ptp(obstacle.polygon, axis=0).max() / MAX_OBSTACLE_TILES_PER_SIDE)
        for corners in _create_side_tiles(obstacle, tile_m):
            yield corners, np.clip(rng.uniform(40, 200) + rng.normal(0, 35, 3), 0, 255)

        min_xy = np.min(obstacle.polygon, axis=0)
        max_xy = np.max(obstacle.polygon, axis=0) + tile_m
        squares = shapely.polygons(_create_square_grid(min_xy, max_xy, tile_m))
        for top_tile in shapely.get_parts(squares & shapely.Polygon(obstacle.polygon)):
            if top_tile.area > 0:
                corners = lift_to_heights(shapely.get_coordinates(top_tile), [obstacle.height])[0]
                yield corners, OBSTACLE_TOP_COLOR + rng.normal(0, OBSTACLE_TOP_NOISE_SIGMA)


def _create_side_tiles(obstacle: Obstacle, tile_m: float) -> np.ndarray:
    outline = shapely.get_coordinates(shapely.Polygon(obstacle.polygon).segmentize(tile_m))
    heights_m = np.linspace(0, obstacle.height, int(np.ceil(obstacle.height / tile_m)) + 1)
    return _convert_grid_to_quads(lift_to_heights(outline, heights_m.tolist()))


def _create_square_grid(min_xy: np.ndarray, max_xy: np.ndarray, tile_m: float) -> np.ndarray:
    xs = np.arange(min_xy[0], max_xy[0], tile_m)
    ys = np.arange(min_xy[1], max_xy[1], tile_m)
    return _convert_grid_to_quads(np.stack(np.meshgrid(xs, ys), axis=-1))


def _convert_grid_to_quads(vertices: np.ndarray) -> np.ndarray:
    """Convert a (rows, columns, axes) vertex grid to (tiles, 4, axes) quadrilaterals."""
    corners = np.stack([vertices[:-1, :-1], vertices[:-1, 1:], vertices[1:, 1:], vertices[1:, :-1]], axis=2)
    return corners.reshape(-1, 4, vertices.shape[-1])
