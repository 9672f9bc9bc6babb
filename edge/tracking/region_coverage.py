"""Compute how much of each zone or counting line a set of cameras sees, and whether that suffices for a count."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from edge.config.regions import LINE_SAMPLE_COUNT, CountingLine
from edge.geometry.cell_groups import group_cells_by_cameras
from edge.tracking.floor_visibility import FloorVisibility

MIN_COVERAGE = 0.05  # of the entire region
MIN_RELATIVE_COVERAGE = 0.9  # of the part that all cameras together see; the coverage planner exempts small areas
LINE_SIDE_OFFSET_M = 0.3  # a crossing requires detections beyond the line counter's hysteresis on both sides
COVERAGE_CACHE_SIZE = 128


class Coverage(NamedTuple):
    """The coverage of one region."""

    fraction: float  # rounded to two decimals
    is_sufficient: bool  # at least `MIN_COVERAGE` and `MIN_RELATIVE_COVERAGE`


NO_COVERAGE = Coverage(0, False)


class RegionSamples(NamedTuple):
    """Weighted samples of a region. A sample is covered if each of its points is seen by some camera."""

    camera_masks: np.ndarray  # (samples, points, cameras) bool
    weights: np.ndarray  # (samples,): fractions of the region


class RegionCoverage:
    """Computes the coverage of `regions`, which have equal numbers of points per sample."""

    def __init__(self, regions: Sequence[RegionSamples]) -> None:
        self._region_count = len(regions)
        self._compute_cached_coverages = functools.lru_cache(COVERAGE_CACHE_SIZE)(self._compute_coverages)
        if regions:
            self._camera_masks = np.concatenate([region.camera_masks for region in regions])
            self._weights = np.concatenate([region.weights for region in regions])
            self._region_indices = np.repeat(np.arange(len(regions)), [len(region.weights) for region in regions])
            max_fractions = self._compute_fractions(np.ones(self._camera_masks.shape[-1], bool))
            self._min_fractions = np.maximum(MIN_RELATIVE_COVERAGE * max_fractions, MIN_COVERAGE)

    def compute_coverages(self, camera_mask: np.ndarray) -> list[Coverage]:
        """Return each region's coverage by the cameras of the (cameras,) `camera_mask`."""
        return self._compute_cached_coverages(camera_mask.tobytes()) if self._region_count else []

    def _compute_coverages(self, camera_mask_bytes: bytes) -> list[Coverage]:
        fractions = self._compute_fractions(np.frombuffer(camera_mask_bytes, bool))
        return list(map(Coverage, fractions.round(2).tolist(), (fractions >= self._min_fractions).tolist()))

    def _compute_fractions(self, camera_mask: np.ndarray) -> np.ndarray:
        is_covered = (self._camera_masks @ camera_mask).all(axis=1)
        return np.bincount(self._region_indices, self._weights * is_covered, self._region_count)


def sample_polygon(polygon: shapely.Polygon, visibility: FloorVisibility) -> RegionSamples:
    """Return one sample for each group of the cells of `polygon` that the same cameras see.

    The part outside the floor area counts as not covered, so the weights may sum to less than 1. Obstacles are
    excluded from both the covered and the total area.
    """
    grid = visibility.grid
    floor = visibility.floor
    walkable_area = polygon & floor.walkable_area
    cell_mask = grid.compute_interior_mask(walkable_area)
    if not cell_mask.any():  # the region contains no cell center
        cell_mask = grid.compute_interior_mask(walkable_area.buffer(grid.cell_m))
    groups = group_cells_by_cameras(visibility.cameras_by_cell[cell_mask].T)
    outside_area_m2 = (polygon - floor.polygon).area
    inside_fraction = walkable_area.area / max(walkable_area.area + outside_area_m2, 1e-9)
    weights = inside_fraction * groups.cell_counts / max(groups.cell_counts.sum(), 1)
    return RegionSamples(groups.camera_masks[:, None], weights)


def sample_line(line: CountingLine, visibility: FloorVisibility) -> RegionSamples:
    """Return samples along `line`, each with one point on either side. A point outside the floor area is not covered.

    The line's ends may extend into walls, so samples that are outside the area or touch an obstacle are excluded.
    """
    floor = visibility.floor
    inside_part = line.geometry & floor.polygon
    distances_m = (np.arange(LINE_SAMPLE_COUNT) + 0.5) / LINE_SAMPLE_COUNT * inside_part.length
    centers = np.zeros((0, 2))
    if inside_part.length:
        centers = shapely.get_coordinates(shapely.line_interpolate_point(inside_part, distances_m))
    points = centers[:, None] + LINE_SIDE_OFFSET_M * np.outer((1, -1), line.inward_normal)
    paths = shapely.linestrings(points)
    points = points[~shapely.intersects(floor.polygon - floor.walkable_area, paths)]
    camera_masks = visibility.get_camera_masks(points) & floor.contains(points)[..., None]
    return RegionSamples(camera_masks, np.full(len(points), 1 / max(len(points), 1)))
