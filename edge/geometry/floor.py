"""The monitored floor area and its obstacles. Coordinates are in meters."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import shapely
from pydantic import AfterValidator, Field, model_validator

from edge.geometry.occlusion import is_occluded_by_prism
from edge.utils.hashing import format_digest_fields
from edge.utils.validation import ConfigError, ConfigModel

MAX_BOUNDING_AREA_M2 = 10_000
MAX_OUTLINE_VERTEX_COUNT = 1000
MAX_OBSTACLE_COUNT = 250
MAX_OBSTACLE_VERTEX_COUNT = 1000  # Summed over all obstacles.
MAX_OBSTACLE_HEIGHT_M = 30

Vertices = tuple[tuple[float, float], ...]


def _validate_outline(vertices: Vertices) -> Vertices:
    if len(vertices) < 3:
        raise ValueError("requires at least three vertices, as [[x, y], [x, y], [x, y]]")
    if not shapely.Polygon(vertices).is_valid:
        raise ValueError("the polygon self-intersects or has no area; list its vertices in order along the boundary")
    width_m, depth_m = np.ptp(vertices, axis=0)
    if width_m * depth_m > MAX_BOUNDING_AREA_M2:
        raise ValueError(
            f"spans {width_m:g} by {depth_m:g} m, over the limit of {MAX_BOUNDING_AREA_M2:,} m2; use meters"
        )
    return vertices


Outline = Annotated[Vertices, Field(max_length=MAX_OUTLINE_VERTEX_COUNT), AfterValidator(_validate_outline)]


class Obstacle(ConfigModel):
    """An opaque vertical prism that stands on the floor, such as a shelf."""

    polygon: Outline
    height: Annotated[float, Field(gt=0, le=MAX_OBSTACLE_HEIGHT_M)]

    def is_occluding(self, camera_position: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return a mask of the (..., 3) `points` that are inside this obstacle, or behind it from `camera_position`."""
        return is_occluded_by_prism(self.polygon, self.height, camera_position, points)

    def to_digest_text(self) -> str:
        """Return the canonical text for stored digests; see `edge.utils.hashing`."""
        return format_digest_fields("Obstacle", polygon=self.polygon, height=self.height)


class Floor(ConfigModel):
    """The area in which people are detected, and the obstacles that can occlude them."""

    area: Outline
    obstacles: Annotated[tuple[Obstacle, ...], Field(max_length=MAX_OBSTACLE_COUNT)] = ()

    @model_validator(mode="after")
    def _validate_obstacles(self) -> "Floor":
        if sum(len(obstacle.polygon) for obstacle in self.obstacles) > MAX_OBSTACLE_VERTEX_COUNT:
            raise ConfigError(("obstacles",), f"use at most {MAX_OBSTACLE_VERTEX_COUNT:,} vertices in total")
        if self.walkable_area.is_empty:
            raise ConfigError(("obstacles",), "the obstacles cover the entire area; check that they are in meters")
        return self

    @property
    def polygon(self) -> shapely.Polygon:
        """The area as a Shapely polygon."""
        return shapely.Polygon(self.area)

    @property
    def walkable_area(self) -> shapely.Geometry:
        """The area minus the obstacles' footprints."""
        footprints = [shapely.Polygon(obstacle.polygon) for obstacle in self.obstacles]
        return self.polygon - shapely.union_all(footprints)

    def find_obstacle_index(self, point: np.ndarray) -> int | None:
        """Return the index of the first obstacle that contains the (3,) `point`, or None."""
        for index, obstacle in enumerate(self.obstacles):
            if point[2] < obstacle.height and shapely.intersects_xy(shapely.Polygon(obstacle.polygon), *point[:2]):
                return index
        return None

    def is_occluded(self, camera_position: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return a mask of the (..., 3) `points` that any obstacle occludes from `camera_position`."""
        occlusion_mask = np.zeros(points.shape[:-1], bool)
        for obstacle in self.obstacles:
            occlusion_mask |= obstacle.is_occluding(camera_position, points)
        return occlusion_mask

    def contains(self, points: np.ndarray, margin_m: float = 1e-6) -> np.ndarray:
        """Return a mask of the (..., 2) `points` that are inside the area or within `margin_m` of it."""
        return shapely.contains_xy(self.polygon.buffer(margin_m), points[..., 0], points[..., 1])

    def sample_points(self, heights_m: Sequence[float], points_per_axis: int = 48) -> np.ndarray:
        """Return (heights, N, 3) points: a regular grid inside the area, and the area's vertices, at every height."""
        axis_coordinates = np.linspace(np.min(self.area, axis=0), np.max(self.area, axis=0), points_per_axis).T
        grid_points = np.stack(np.meshgrid(*axis_coordinates), axis=-1)
        floor_points = np.concatenate([grid_points[self.contains(grid_points)], self.area])
        return lift_to_heights(floor_points, heights_m)

    def to_digest_text(self) -> str:
        """Return the canonical text for stored digests; see `edge.utils.hashing`."""
        return format_digest_fields("Floor", area=self.area, obstacles=self.obstacles)


def lift_to_heights(points: np.ndarray, heights_m: Sequence[float]) -> np.ndarray:
    """Convert (..., 2) floor `points` to (heights, ..., 3) world points, with z taken from `heights_m`."""
    z_shape = (*points.shape[:-1], 1)
    return np.stack([np.concatenate([points, np.full(z_shape, height_m)], axis=-1) for height_m in heights_m])
