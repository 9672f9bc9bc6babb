"""Ray intersection with vertical prisms that stand on the floor."""

from collections.abc import Sequence

import numpy as np
import shapely


def is_occluded_by_prism(
    vertices: Sequence[tuple[float, float]], height_m: float, camera_position: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return a mask of the `points` that are inside a prism, or behind it as seen from `camera_position`.

    Args:
        vertices: The prism's footprint on the floor, in meters.
        height_m: The height of the prism's top face.
        camera_position: (3,) world coordinates, outside the prism.
        points: (..., 3) world coordinates.
    """
    rays = points - camera_position
    is_camera_below_top = camera_position[2] < height_m
    is_point_below_top = points[..., 2] < height_m
    t_start, t_end = compute_ray_interval(height_m, camera_position[2], points[..., 2])
    with np.errstate(divide="ignore", invalid="ignore"):
        is_in_footprint = shapely.contains_xy(shapely.Polygon(vertices), points[..., 0], points[..., 1])
        is_occluded = is_point_below_top & is_in_footprint

        edge_starts = np.array(vertices) - camera_position[:2]
        edge_vectors = np.roll(edge_starts, -1, axis=0) - edge_starts
        for edge_start, edge_vector in zip(edge_starts, edge_vectors, strict=True):
            determinant = compute_cross_2d(rays, edge_vector)
            t_ray = compute_cross_2d(edge_start, edge_vector) / determinant
            t_edge = compute_cross_2d(edge_start, rays) / determinant
            is_occluded |= (t_start <= t_ray) & (t_ray <= t_end) & (t_edge >= 0) & (t_edge <= 1)
    return is_occluded & (is_point_below_top | is_camera_below_top)


def compute_ray_interval(
    top_m: float | np.ndarray, camera_height_m: float, point_heights_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the range of t in which `camera + t * (point - camera)` is below `top_m`, if either end of it is."""
    with np.errstate(divide="ignore", invalid="ignore"):
        t_top = (top_m - camera_height_m) / (point_heights_m - camera_height_m)
    return np.where(camera_height_m < top_m, 0, t_top), np.where(point_heights_m < top_m, 1, t_top)


def compute_cross_2d(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the z component of the cross product of the x and y components of `a` and `b`."""
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
