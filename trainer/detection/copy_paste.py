"""Copy-paste augmentation, which synthesizes crowds from sparse recordings.

The cameras are static, so people can be copied from a source frame to the same pixels of a target frame.
"""

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import lift_to_heights

MIN_SEPARATION_M = 0.45
MAX_PIXEL_COORDINATE = 1e4  # keeps points near the camera plane within the integer range

# A person's mask is the convex hull of the projection of these horizontal rings: (height, radius) in meters.
BODY_RINGS_M = np.array([(-0.1, 0.36), (0.9, 0.3), (1.45, 0.3), (1.95, 0.16)])
RING_ANGLES = np.arange(8) * np.pi / 4
UNIT_RING = np.column_stack([np.cos(RING_ANGLES), np.sin(RING_ANGLES)])
BODY_POINTS = np.concatenate([lift_to_heights(radius * UNIT_RING, [height])[0] for height, radius in BODY_RINGS_M])


def can_paste(target_positions: np.ndarray | None, source_positions: np.ndarray | None) -> bool:
    """Return True if both frames are labeled, and their people are at least `MIN_SEPARATION_M` apart."""
    if target_positions is None or source_positions is None:
        return False
    return bool((cdist(target_positions, source_positions) >= MIN_SEPARATION_M).all())


def paste_people(
    target_image: np.ndarray,
    target_positions: np.ndarray,
    source_image: np.ndarray,
    source_positions: np.ndarray,
    calibration: Calibration,
) -> None:
    """Copy the people at `source_positions` from `source_image` into `target_image`, in place.

    Occlusion with the people at `target_positions` is resolved by distance from the camera. Positions are (people, 2),
    in meters.
    """
    foot_points = lift_to_heights(np.concatenate([target_positions, source_positions]), [0])[0]
    normalized_xy = calibration.project_points(foot_points[:, None] + BODY_POINTS)
    body_pixels = (normalized_xy + 1) * target_image.shape[1::-1] / 2 - 0.5
    distances = np.linalg.norm(foot_points - calibration.position, axis=1)
    source_mask = np.zeros(target_image.shape[:2], np.uint8)
    for person_index in np.argsort(-distances):
        pixels = body_pixels[person_index]
        pixels = pixels[np.isfinite(pixels[:, 0])].clip(-MAX_PIXEL_COORDINATE, MAX_PIXEL_COORDINATE)
        if len(pixels):
            is_source = person_index >= len(target_positions)
            cv2.fillConvexPoly(source_mask, cv2.convexHull(pixels.round().astype(np.int32)), int(is_source))
    cv2.copyTo(source_image, source_mask, target_image)
