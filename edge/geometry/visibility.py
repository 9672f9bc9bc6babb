"""Visibility of people on the floor from a calibrated camera."""

import functools

import numpy as np

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid

PERSON_HEIGHT_M = 1.7
BODY_HEIGHTS_M = (0, 0.9, 1.6)  # Feet, waist and head.
WAIST_INDEX = 1  # Into BODY_HEIGHTS_M. A camera covers a cell if a waist above that cell is visible.
MIN_BLIND_FRACTION = 0.01  # A smaller uncovered fraction of the floor is not reported.

# Recalibrating a stationary camera stays within both limits.
MAX_TRANSLATION_M = 0.25
MAX_MEDIAN_IMAGE_SHIFT = 0.06  # In normalized image coordinates.


def is_visible(calibration: Calibration, floor: Floor, points: np.ndarray) -> np.ndarray:
    """Return a mask of the (..., 3) `points` that are in the camera's view and not occluded by an obstacle."""
    return calibration.is_in_view(points) & ~floor.is_occluded(calibration.position, points)


@functools.lru_cache(maxsize=128)
def compute_visibility(grid: FloorGrid, calibration: Calibration) -> np.ndarray:
    """Return a cached, read-only (3, rows, columns) visibility mask of the feet, waist and head above every cell."""
    _, visibility = grid.project_cells(calibration, BODY_HEIGHTS_M)
    visibility.flags.writeable = False
    return visibility


def compute_person_heights(calibration: Calibration, floor: Floor) -> np.ndarray:
    """Return a person's projected height, as a fraction of the image height, at sample points of the floor in view.

    A height is NaN where the feet or the head cannot be projected.
    """
    endpoints = floor.sample_points([0, PERSON_HEIGHT_M])
    is_partly_in_view = calibration.is_in_view(endpoints).any(axis=0)
    feet_xy, head_xy = calibration.project_points(endpoints[:, is_partly_in_view])
    return np.linalg.norm((feet_xy - head_xy) * calibration.size, axis=-1) / (2 * calibration.size[1])


def has_camera_moved(previous: Calibration, current: Calibration, grid: FloorGrid) -> bool:
    """Return True if `current` differs from `previous` by more than recalibrating a stationary camera would explain."""
    if previous == current:
        return False
    points = grid.floor.sample_points(BODY_HEIGHTS_M)
    points = points[previous.is_in_view(points) | current.is_in_view(points)]
    image_shifts = np.linalg.norm(previous.project_points(points) - current.project_points(points), axis=-1)
    median_shift = np.median(np.nan_to_num(image_shifts, nan=np.inf))
    translation_m = np.linalg.norm(previous.position - current.position)
    return bool(median_shift > MAX_MEDIAN_IMAGE_SHIFT or translation_m > MAX_TRANSLATION_M)
