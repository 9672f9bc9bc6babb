"""Conversion between floor positions and the bounding boxes that a 2D person detector predicts.

Boxes are (left, top, right, bottom) in pixels of the calibrated size, with the origin at the image's corner.
"""

import numpy as np

from edge.geometry.camera_model import Calibration
from edge.geometry.visibility import PERSON_HEIGHT_M

PERSON_WIDTH_M = 0.5
FOOT_HALF_LENGTH_M = 0.13
HEAD_RADIUS_M = 0.07
MIN_CAMERA_DISTANCE_M = 1e-6
# A person's outline in the vertical plane through the camera: (offset away from the camera, height).
BODY_PROFILE_M = np.array(
    [
        (-FOOT_HALF_LENGTH_M, 0),
        (FOOT_HALF_LENGTH_M, 0),
        (-HEAD_RADIUS_M, PERSON_HEIGHT_M),
        (HEAD_RADIUS_M, PERSON_HEIGHT_M),
    ]
)


def project_person_boxes(calibration: Calibration, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project people standing at (N, 2) floor `positions` into the image.

    Returns:
        The (N, 4) boxes, not clipped to the image, and the (N,) scales in pixels per meter. Both are NaN for a person
        who cannot be projected.
    """
    radial_directions = _compute_radial_directions(calibration, positions)
    profile_points = np.empty((len(positions), len(BODY_PROFILE_M), 3))
    profile_points[..., :2] = positions[:, None] + BODY_PROFILE_M[:, :1] * radial_directions[:, None]
    profile_points[..., 2] = BODY_PROFILE_M[:, 1]

    waist = profile_points.mean(axis=1, keepdims=True)
    lateral_directions = np.column_stack([-radial_directions[:, 1], radial_directions[:, 0], np.zeros(len(positions))])
    half_width = PERSON_WIDTH_M / 2 * lateral_directions[:, None]
    points = np.concatenate([profile_points, waist - half_width, waist + half_width], axis=1)

    pixels = (calibration.project_points(points) + 1) * calibration.size / 2
    boxes = np.concatenate([pixels.min(axis=1), pixels.max(axis=1)], axis=1)
    pixels_per_meter = np.linalg.norm(pixels[:, -1] - pixels[:, -2], axis=1) / PERSON_WIDTH_M
    return boxes, pixels_per_meter


def estimate_floor_positions(calibration: Calibration, boxes: np.ndarray) -> np.ndarray:
    """Return the (N, 2) floor positions of the people in (N, 4) `boxes`, whose bottom edges must touch the floor."""
    bottom_centers = np.column_stack([(boxes[:, 0] + boxes[:, 2]) / 2, boxes[:, 3]])
    toe_positions = calibration.project_pixels_to_floor(bottom_centers)
    return toe_positions + FOOT_HALF_LENGTH_M * _compute_radial_directions(calibration, toe_positions)


def _compute_radial_directions(calibration: Calibration, positions: np.ndarray) -> np.ndarray:
    """Return the (N, 2) horizontal unit vectors from the camera to `positions`."""
    offsets = positions - calibration.position[:2]
    return offsets / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), MIN_CAMERA_DISTANCE_M)
