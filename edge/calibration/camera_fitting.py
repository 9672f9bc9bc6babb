"""Parameterizations and initial estimates shared by the calibration solvers.

A pose is a 6-vector: OpenCV's `rvec` followed by `tvec`, from world to camera.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import cv2
import numpy as np

from edge.errors import FewviewError
from edge.geometry.camera_model import Lens, LensT
from edge.imaging.image_io import Size

POSE_PARAMETER_COUNT = 6
MAX_LOG_FOCAL = 9  # Prevents overflow if an optimizer diverges.
DECIMALS_BY_FIELD = {"matrix": 3, "distortion": 6, "rvec": 8, "tvec": 5}


def create_lens(
    size: Size, intrinsics: np.ndarray, model: Literal["standard", "fisheye"], distortion: Sequence[float]
) -> Lens:
    """Return an unvalidated lens with square pixels.

    Args:
        intrinsics: The logarithm of the focal length, and the x and y offsets of the principal point from the image
            center. All lengths are in image widths.
    """
    log_focal, offset_x, offset_y = intrinsics
    width = size[0]
    focal_px = width * np.exp(min(log_focal, MAX_LOG_FOCAL))
    center_x, center_y = np.subtract(size, 1) / 2 + width * np.array([offset_x, offset_y])
    matrix = ((focal_px, 0, center_x), (0, focal_px, center_y), (0, 0, 1))
    return Lens.model_construct(size=size, matrix=matrix, model=model, distortion=tuple(distortion))


def estimate_initial_pose(lens: Lens, pixels: np.ndarray, world_points: np.ndarray) -> np.ndarray:
    """Solve PnP with SQPnP for (points, 2) `pixels` and (points, 3) `world_points`, and return the pose."""
    with suppress(cv2.error):
        rays = lens.undistort_pixels(pixels)
        is_solved, rvec, tvec = cv2.solvePnP(world_points, rays, np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP)
        if is_solved:
            return np.append(rvec, tvec)
    raise FewviewError("Pose estimation failed. Spread the points over the image, and check every correspondence.")


def project_with_pose(lens: Lens, pose: np.ndarray, world_points: np.ndarray) -> np.ndarray:
    """Project (points, 3) `world_points` to (points, 2) pixels."""
    rotation = cv2.Rodrigues(pose[:3])[0]
    return lens.project_rays(world_points @ rotation.T + pose[3:])


def round_and_validate(lens: LensT) -> LensT:
    """Return a validated copy of a lens or calibration, rounded to `DECIMALS_BY_FIELD`."""
    values = dict(lens)
    for field_name, decimals in DECIMALS_BY_FIELD.items():
        if field_name in values:
            values[field_name] = (np.round(values[field_name], decimals) + 0.0).tolist()  # Adding 0.0 removes -0.0.
    return type(lens).model_validate(values)
