"""Camera intrinsics and extrinsics in OpenCV's conventions, and the projection that they define.

World coordinates are in meters, with z up and the floor at z = 0. Normalized image coordinates run from -1 to 1
between the image's edges, at any resolution.
"""

import functools
from typing import Annotated, Literal, TypeVar

import cv2
import numpy as np
import shapely
from pydantic import Field, model_validator

from edge.geometry.distortion import distort_fisheye, distort_standard
from edge.utils.hashing import format_digest_fields
from edge.utils.validation import ConfigError, ConfigModel

MIN_FRAME_SIDE = 16
MAX_FRAME_SIDE = 8192
MAX_CAMERA_HEIGHT_M = 100
LEVEL_PITCH_TOLERANCE_RAD = 0.02
ASPECT_RATIO_TOLERANCE = 0.02  # Accepts 1920x1088 for 1920x1080.
DISTORTION_COEFFICIENT_COUNTS = {"standard": (0, 4, 5, 8, 12, 14), "fisheye": (0, 4)}
ZERO_DISTORTION = (0.0, 0.0, 0.0, 0.0)
PROJECTION_BATCH_SIZE = 8192  # Keeps the intermediate arrays in the CPU cache.

FrameSide = Annotated[int, Field(ge=MIN_FRAME_SIDE, le=MAX_FRAME_SIDE)]
FrameSize = tuple[FrameSide, FrameSide]  # (width, height)
Vector3 = tuple[float, float, float]
Fraction = Annotated[float, Field(ge=0, le=1)]
# A polygon in fractions of the image size that masks, for example, a mirror.
IgnoreRegion = Annotated[tuple[tuple[Fraction, Fraction], ...], Field(min_length=3, max_length=100)]
LensT = TypeVar("LensT", bound="Lens")


class Lens(ConfigModel):
    """Camera intrinsics: the calibrated image size, the camera matrix and the distortion model."""

    size: FrameSize
    matrix: tuple[Vector3, Vector3, Vector3]
    model: Literal["standard", "fisheye"] = "standard"
    distortion: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _validate_intrinsics(self: LensT) -> LensT:
        (fx, _, _), (below_diagonal, fy, _), last_row = self.matrix
        if fx <= 0 or fy <= 0 or below_diagonal != 0 or last_row != (0, 0, 1):
            raise ConfigError(("matrix",), "expected [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with positive fx and fy")
        valid_counts = DISTORTION_COEFFICIENT_COUNTS[self.model]
        if len(self.distortion) not in valid_counts:
            nonzero_counts = " or ".join(map(str, valid_counts[1:]))
            raise ConfigError(("distortion",), f"the {self.model} model requires {nonzero_counts} coefficients")
        return self

    def matches_aspect_ratio(self, size: tuple[int, int]) -> bool:
        """Return True if `size` has the calibrated aspect ratio, within `ASPECT_RATIO_TOLERANCE`."""
        return abs(size[0] / size[1] * self.size[1] / self.size[0] - 1) <= ASPECT_RATIO_TOLERANCE

    def describe_aspect_mismatch(self, size: tuple[int, int]) -> str | None:
        """Return an error message if frames of `size` do not have the calibrated aspect ratio, else None."""
        if self.matches_aspect_ratio(size):
            return None
        return (
            f"frame size {size[0]}x{size[1]} has a different aspect ratio from the calibrated "
            f"{self.size[0]}x{self.size[1]}; use a stream with the calibrated aspect ratio, or calibrate this stream"
        )

    def rescale(self: LensT, size: tuple[int, int]) -> LensT:
        """Return a copy that describes the same camera with its images resized to `size`."""
        scale_x, scale_y = np.divide(size, self.size)
        # The offsets account for OpenCV's origin at the center of the first pixel.
        resized_from_original = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
        matrix = resized_from_original @ self.matrix
        return self.model_copy(update={"size": size, "matrix": tuple(map(tuple, matrix.tolist()))})

    def project_rays(self, rays: np.ndarray) -> np.ndarray:
        """Project (N, 3) `rays` in camera coordinates to (N, 2) pixels."""
        return np.stack(self._project_coordinates(*np.asarray(rays, float).T), axis=-1)

    def _project_coordinates(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project rays, given as one (N,) array per camera axis, to pixel x and y."""
        (fx, skew, cx), (_, fy, cy), _ = self.matrix
        inverse_depth = 1 / np.where(z == 0, 1, z)  # as in OpenCV
        x = x * inverse_depth
        y = y * inverse_depth
        if self.model == "fisheye":
            x, y = distort_fisheye(x, y, self.distortion)
            return fx * x + skew * y + cx, fy * y + cy
        x, y = distort_standard(x, y, self.distortion)
        return fx * x + cx, fy * y + cy  # OpenCV's standard model ignores the skew.

    def undistort_pixels(self, pixels: np.ndarray, iteration_count: int = 6) -> np.ndarray:
        """Return the (N, 2) x and y, at unit depth, of the rays through (N, 2) `pixels`.

        OpenCV's inverse is inaccurate near the edge of a wide-angle image, so it is refined by fixed-point iteration.
        """
        initial_xy = self._undistort_with_opencv(pixels)
        ray_xy = initial_xy
        for _ in range(iteration_count):
            reprojected_pixels = self.project_rays(np.column_stack([ray_xy, np.ones(len(ray_xy))]))
            ray_xy = ray_xy + initial_xy - self._undistort_with_opencv(reprojected_pixels)
        return ray_xy

    def _undistort_with_opencv(self, pixels: np.ndarray) -> np.ndarray:
        undistort = cv2.fisheye.undistortPoints if self.model == "fisheye" else cv2.undistortPoints
        distortion = np.array(self.distortion or ZERO_DISTORTION)
        return undistort(pixels[:, None].astype(float), np.array(self.matrix), distortion)[:, 0]


class Calibration(Lens):
    """Camera intrinsics, the world-to-camera pose (`rvec`, `tvec`), and image regions to ignore."""

    rvec: Vector3
    tvec: Vector3
    ignore: Annotated[tuple[IgnoreRegion, ...], Field(max_length=100)] = ()

    @model_validator(mode="after")
    def _validate_pose(self) -> "Calibration":
        height_m = self.position[2]
        if not 0 < height_m <= MAX_CAMERA_HEIGHT_M:
            raise ConfigError(
                ("tvec",),
                f"this pose puts the camera {height_m:.1f} m above the floor. Specify rvec and tvec from "
                "world to camera, as cv2.solvePnP returns them, in meters and with z up",
            )
        return self

    @property
    def rotation(self) -> np.ndarray:
        """The (3, 3) world-to-camera rotation matrix."""
        return cv2.Rodrigues(np.array(self.rvec))[0]

    @property
    def position(self) -> np.ndarray:
        """The camera center in world coordinates."""
        return -self.rotation.T @ self.tvec

    def transform_to_camera(self, points: np.ndarray) -> np.ndarray:
        """Transform (..., 3) world `points` to camera coordinates, with positive depth in front of the camera."""
        rotation = self.rotation
        # In a left-handed world, such as MultiviewX's, visible points have negative depth. Such a pose is detected by
        # its implausible orientation: the camera points upward, or is upside down without pointing downward.
        _, up_y, up_z = rotation[:, 2]
        is_left_handed = up_z > -LEVEL_PITCH_TOLERANCE_RAD and up_y + up_z > 0
        sign = -1 if is_left_handed else 1
        return sign * (points @ rotation.T + self.tvec)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Project (..., 3) world `points` to (..., 2) normalized image coordinates.

        The result is NaN for a point behind the camera, or beyond the angle at which the distortion model stops being
        monotonic and would map it back into the image.
        """
        flat_points = points.reshape(-1, 3)
        min_cosine = np.cos(_compute_max_ray_angle(self))
        normalized_xy = np.empty((len(flat_points), 2))
        for batch_start in range(0, len(flat_points), PROJECTION_BATCH_SIZE):
            batch = slice(batch_start, batch_start + PROJECTION_BATCH_SIZE)
            x, y, z = np.ascontiguousarray(self.transform_to_camera(flat_points[batch]).T)
            is_valid = z > min_cosine * np.sqrt(x * x + y * y + z * z)
            pixel_coordinates = self._project_coordinates(x, y, np.where(is_valid, z, np.nan))
            for axis, pixels in enumerate(pixel_coordinates):
                normalized_xy[batch, axis] = (2 * pixels + 1) / self.size[axis] - 1
        return normalized_xy.reshape(*points.shape[:-1], 2)

    def is_in_view(self, points: np.ndarray) -> np.ndarray:
        """Return a mask of the (..., 3) world `points` that project into the image. Occlusion is not considered."""
        return self.is_in_image(self.project_points(points))

    def is_in_image(self, normalized_xy: np.ndarray) -> np.ndarray:
        """Return a mask of the (..., 2) `normalized_xy` that are inside the image and outside every ignored region."""
        is_inside = (np.abs(normalized_xy[..., 0]) <= 1) & (np.abs(normalized_xy[..., 1]) <= 1)
        for region in self.ignore:
            polygon = shapely.Polygon(2 * np.array(region) - 1)
            is_inside &= ~shapely.contains_xy(polygon, normalized_xy[..., 0], normalized_xy[..., 1])
        return is_inside

    def project_pixels_to_floor(self, pixels: np.ndarray) -> np.ndarray:
        """Back-project (N, 2) `pixels` to (N, 2) floor positions. The result is NaN at or above the horizon."""
        position = self.position
        rotation = self.rotation
        depth_sign = self.transform_to_camera(position + rotation[2])[2]
        camera_rays = depth_sign * np.column_stack([self.undistort_pixels(pixels), np.ones(len(pixels))])
        world_rays = camera_rays @ rotation
        descent = np.where(world_rays[:, 2:] < 0, -world_rays[:, 2:], np.nan)
        return position[:2] + world_rays[:, :2] * position[2] / descent

    def to_digest_text(self) -> str:
        """Return the canonical text for stored digests; see `edge.utils.hashing`."""
        return format_digest_fields(
            "Calibration",
            size=self.size,
            matrix=self.matrix,
            model=self.model,
            distortion=self.distortion,
            rvec=self.rvec,
            tvec=self.tvec,
            ignore=self.ignore,
        )


@functools.lru_cache(maxsize=256)
def _compute_max_ray_angle(calibration: Calibration) -> float:
    """Return the off-axis angle, in radians, up to which the projected radius increases at all eight azimuths."""
    angles = np.radians(np.arange(0, 89.9, 0.1))
    azimuth, polar = np.meshgrid(np.arange(8) * np.pi / 4, angles)
    rays = np.stack([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)], axis=-1)
    pixels = calibration.project_rays(rays.reshape(-1, 3)).reshape(*polar.shape, 2)
    radii = np.linalg.norm(pixels - pixels[0], axis=-1)
    is_increasing = (np.diff(radii, axis=0) > 0).all(axis=1)
    return float(angles[-1] if is_increasing.all() else angles[is_increasing.argmin()])
