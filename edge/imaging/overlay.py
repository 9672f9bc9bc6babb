"""The floor's geometry projected into a camera image as polylines, for checking a calibration visually."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import shapely

from edge.config.regions import LINE_BAND_HALF_WIDTH_M, Regions
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor, Vertices, lift_to_heights
from edge.geometry.visibility import PERSON_HEIGHT_M

MAX_GRID_INTERVAL_COUNT = 40  # Per axis.
MAX_HEIGHT_MARKER_COUNT = 3  # Per axis.
POINTS_PER_SEGMENT = 40  # Lens distortion bends straight segments.
MAX_NORMALIZED_COORDINATE = 2  # Polylines are clipped half an image beyond the image's edges.

OverlayCategory = Literal["grid", "area", "obstacle", "figure", "zone", "line"]


class OverlayLine(NamedTuple):
    """A polyline in the image."""

    category: OverlayCategory
    points: np.ndarray  # (N, 2), as fractions of the image size.
    label: str = ""  # Drawn at the first point.


class _WorldLine(NamedTuple):
    category: OverlayCategory
    vertices: np.ndarray  # (N, 3), in meters.
    label: str = ""


def generate_overlay(calibration: Calibration, floor: Floor, regions: Regions) -> Iterator[OverlayLine]:
    """Yield the overlay's polylines in drawing order.

    These are a grid at integer meters, the area, the obstacles, the zones, the counting lines with a normal that points
    to `in`, and vertical markers of a person's height.
    """
    for world_line in _generate_world_lines(floor, regions):
        yield from _project_line(calibration, world_line)


def _generate_world_lines(floor: Floor, regions: Regions) -> Iterator[_WorldLine]:
    min_x, min_y, max_x, max_y = floor.polygon.bounds
    spacing_m = math.ceil(max(max_x - min_x, max_y - min_y) / MAX_GRID_INTERVAL_COUNT)
    grid_xs = _compute_grid_coordinates(min_x, max_x, spacing_m)
    grid_ys = _compute_grid_coordinates(min_y, max_y, spacing_m)
    grid_segments = [[(x, min_y), (x, max_y)] for x in grid_xs] + [[(min_x, y), (max_x, y)] for y in grid_ys]
    for segment in grid_segments:
        for clipped_segment in shapely.get_parts(shapely.LineString(segment) & floor.polygon):
            if clipped_segment.length:
                yield _WorldLine("grid", _lift_points(shapely.get_coordinates(clipped_segment)))

    yield _WorldLine("area", _lift_polygon(floor.area))
    for obstacle in floor.obstacles:
        yield _WorldLine("obstacle", _lift_polygon(obstacle.polygon))
        yield _WorldLine("obstacle", _lift_polygon(obstacle.polygon, obstacle.height))
    for zone in regions.zones:
        yield _WorldLine("zone", _lift_polygon(zone.polygon), zone.name)
    for line in regions.lines:
        yield _WorldLine("line", _lift_points(np.array([line.start, line.end])), line.name)
        midpoint = np.add(line.start, line.end) / 2
        normal_segment = midpoint + np.outer([LINE_BAND_HALF_WIDTH_M, 0], line.inward_normal)
        yield _WorldLine("line", _lift_points(normal_segment), "in")

    marker_xs = _select_marker_coordinates(grid_xs)
    marker_ys = _select_marker_coordinates(grid_ys)
    marker_positions = np.array([(x, y) for x in marker_xs for y in marker_ys]).reshape(-1, 2)
    for position in marker_positions[floor.contains(marker_positions)]:
        label = f"{position[0]:g}, {position[1]:g}"
        yield _WorldLine("figure", lift_to_heights(position, [0, PERSON_HEIGHT_M]), label)


def _project_line(calibration: Calibration, world_line: _WorldLine) -> Iterator[OverlayLine]:
    """Yield the contiguous runs of `world_line` that project near the image. The label requires the first vertex."""
    vertices = world_line.vertices
    points = np.concatenate(np.linspace(vertices[:-1], vertices[1:], POINTS_PER_SEGMENT, axis=1))
    normalized_xy = calibration.project_points(points)
    valid_indices = np.flatnonzero((np.abs(normalized_xy) < MAX_NORMALIZED_COORDINATE).all(axis=1))
    run_starts = np.flatnonzero(np.diff(valid_indices) > 1) + 1
    for run_indices in np.split(valid_indices, run_starts):
        if len(run_indices) > 1:
            label = world_line.label if run_indices[0] == 0 else ""
            yield OverlayLine(world_line.category, (normalized_xy[run_indices] + 1) / 2, label)


def _compute_grid_coordinates(min_m: float, max_m: float, spacing_m: int) -> np.ndarray:
    """Return the multiples of `spacing_m` from `min_m` to `max_m`."""
    return spacing_m * np.arange(math.ceil(min_m / spacing_m), max_m // spacing_m + 1)


def _select_marker_coordinates(grid_coordinates: np.ndarray) -> np.ndarray:
    stride = len(grid_coordinates) // MAX_HEIGHT_MARKER_COUNT + 1
    return grid_coordinates[1::stride]


def _lift_points(points: np.ndarray, height_m: float = 0) -> np.ndarray:
    return lift_to_heights(points, [height_m])[0]


def _lift_polygon(vertices: Vertices, height_m: float = 0) -> np.ndarray:
    """Return the closed polyline through `vertices` at `height_m`."""
    return _lift_points(np.array([*vertices, vertices[0]]), height_m)
