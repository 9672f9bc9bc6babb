"""Estimates a camera's pose, and optionally its intrinsics, from correspondences between pixels and floor points."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import OptimizeResult, least_squares

from edge.calibration.camera_fitting import (
    POSE_PARAMETER_COUNT,
    create_lens,
    estimate_initial_pose,
    project_with_pose,
    round_and_validate,
)
from edge.errors import FewviewError
from edge.geometry.camera_model import MAX_CAMERA_HEIGHT_M, Calibration, Lens
from edge.geometry.floor import lift_to_heights
from edge.imaging.image_io import Size

MIN_POINTS_KNOWN_LENS = 4
MIN_POINTS_UNKNOWN_LENS = 6
COLLINEARITY_RATIO = 0.02  # Points are collinear if the ratio of their singular values is below this.
MAX_MIRRORED_TRIANGLE_FRACTION = 0.75
CLICK_SIGMA = 0.001  # The standard deviation of a click, as a fraction of the image width.
# A point is an outlier if it exceeds both limits. Near a camera, a small error of a floor plan or a tape measure
# spans many pixels.
MAX_REPROJECTION_ERROR = 0.008  # As a fraction of the image width.
MAX_FLOOR_ERROR_M = 0.35
MAX_PITCH_DEGREES = 78  # Below the horizon. Beyond this, height and focal length are not separately observable.
INITIAL_FIELDS_OF_VIEW_DEGREES = (45, 75, 110)
# A few coplanar points underconstrain the intrinsics, so these have a zero-mean Gaussian prior: the three of
# `create_lens`, then the radial distortion coefficients k1 and k2.
INTRINSICS_PRIOR_SIGMAS = np.array([1, 0.025, 0.025, 0.2, 0.05])


@dataclass(frozen=True)
class PoseSolution:
    """A calibration, with its leave-one-out predictions."""

    calibration: Calibration
    # (points, 2): each pixel projected to the floor by a fit to the other points. NaN at or above the horizon.
    held_out_points: np.ndarray


class OutlierError(FewviewError):
    """The best fit has an outlier. `outlier_index` is the point whose removal gives the lowest cost."""

    def __init__(self, outlier_index: int) -> None:
        super().__init__(
            "The reprojection error is too large. A point may be inaccurate or mismatched, or the lens may be wrong."
        )
        self.outlier_index = outlier_index


def solve_pose(size: Size, pixels: np.ndarray, floor_points: np.ndarray, lens: Lens | None = None) -> PoseSolution:
    """Minimize the reprojection error with Levenberg-Marquardt, and cross-validate by leaving out each point.

    Args:
        size: The image size.
        pixels: (points, 2) image coordinates.
        floor_points: The corresponding (points, 2) floor coordinates in meters.
        lens: Known intrinsics. If None, they are estimated too.

    Raises:
        FewviewError: The correspondences are degenerate or inconsistent, or the result is implausible.
    """
    _validate_correspondences(pixels, floor_points, has_known_lens=lens is not None)
    centroid = floor_points.mean(axis=0)  # Centering conditions the problem: a surveyed origin may be far away.
    world_points = lift_to_heights(floor_points - centroid, [0])[0]
    problem = _PoseProblem(size, pixels, world_points, lens.rescale(size) if lens else None)
    all_indices = np.arange(len(pixels))
    fits = [problem.optimize(initial, all_indices) for initial in problem.create_initial_estimates()]
    parameters = min(fits, key=lambda fit: fit.cost).x
    leave_one_out_fits = [problem.optimize(parameters, np.delete(all_indices, index)) for index in all_indices]
    calibration = problem.create_calibration(parameters, centroid)

    errors_px = np.linalg.norm(problem.compute_reprojection_errors(parameters), axis=1)
    errors_m = np.linalg.norm(calibration.project_pixels_to_floor(pixels) - floor_points, axis=1)
    is_inlier = (errors_px < MAX_REPROJECTION_ERROR * size[0]) | (errors_m < MAX_FLOOR_ERROR_M)
    if not is_inlier.all():
        raise OutlierError(int(np.argmin([fit.cost for fit in leave_one_out_fits])))
    _validate_pose(calibration, has_known_lens=lens is not None)

    held_out_points = [
        problem.create_calibration(fit.x, centroid).project_pixels_to_floor(pixel[None])
        for fit, pixel in zip(leave_one_out_fits, pixels, strict=True)
    ]
    return PoseSolution(round_and_validate(calibration), np.concatenate(held_out_points))


def _validate_correspondences(pixels: np.ndarray, floor_points: np.ndarray, has_known_lens: bool) -> None:
    min_point_count = MIN_POINTS_KNOWN_LENS if has_known_lens else MIN_POINTS_UNKNOWN_LENS
    if len(pixels) < min_point_count:
        alternative = "" if has_known_lens else f" ({MIN_POINTS_KNOWN_LENS} with a known lens)"
        raise FewviewError(
            f"Pose estimation requires {min_point_count} point correspondences{alternative}; got {len(pixels)}."
        )
    for points, space in ((floor_points, "on the floor"), (pixels, "in the image")):
        if len(np.unique(points, axis=0)) < len(points):
            raise FewviewError(f"Two points have identical coordinates {space}.")
        if any(_is_collinear(np.delete(points, index, axis=0)) for index in range(len(points))):
            raise FewviewError(f"All points, or all but one, are collinear {space}. Spread them out.")

    # The image's y axis points down, so each triangle must have opposite orientations in the image and on the floor.
    triangles = np.array(list(itertools.combinations(range(len(pixels)), 3)))
    is_mirrored = _compute_orientations(pixels, triangles) * _compute_orientations(floor_points, triangles) > 0
    if np.mean(is_mirrored) > MAX_MIRRORED_TRIANGLE_FRACTION:
        raise FewviewError(
            "The points are mirrored. Seen from above, the y axis must be 90 degrees counterclockwise from the x axis. "
            "Swap x and y, or disable the camera's mirroring."
        )


def _is_collinear(points: np.ndarray) -> bool:
    major_extent, minor_extent = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return bool(minor_extent < COLLINEARITY_RATIO * major_extent)


def _compute_orientations(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return twice the signed area of each of the (triangles, 3) index triples."""
    return np.linalg.det(points[triangles[:, 1:]] - points[triangles[:, :1]])


def _validate_pose(calibration: Calibration, has_known_lens: bool) -> None:
    pitch_sine = -calibration.rotation[2, 2]
    if not has_known_lens and pitch_sine > np.sin(np.radians(MAX_PITCH_DEGREES)):
        raise FewviewError(
            f"The camera points straight down (pitch above {MAX_PITCH_DEGREES} degrees), so floor points cannot "
            "determine both its height and its focal length. Select a known lens."
        )
    height_m = calibration.position[2]
    if not 0 < height_m <= MAX_CAMERA_HEIGHT_M:
        raise FewviewError(
            f"The estimated camera height is {height_m:.0f} m, outside 0 to {MAX_CAMERA_HEIGHT_M} m. "
            "Check that the coordinates are in meters."
        )


@dataclass(frozen=True)
class _PoseProblem:
    """A least-squares problem over the pose and, without `known_lens`, the five of `INTRINSICS_PRIOR_SIGMAS`."""

    size: Size
    pixels: np.ndarray
    world_points: np.ndarray
    known_lens: Lens | None

    def create_initial_estimates(self) -> list[np.ndarray]:
        """Return one parameter vector for a known lens, and otherwise one per initial field of view."""
        if self.known_lens:
            return [estimate_initial_pose(self.known_lens, self.pixels, self.world_points)]
        estimates = []
        for field_of_view_degrees in INITIAL_FIELDS_OF_VIEW_DEGREES:
            log_focal = -np.log(2 * np.tan(np.radians(field_of_view_degrees) / 2))
            lens_parameters = np.array([log_focal, 0, 0, 0, 0])
            pose = estimate_initial_pose(self._get_lens(lens_parameters), self.pixels, self.world_points)
            estimates.append(np.append(pose, lens_parameters))
        return estimates

    def compute_reprojection_errors(self, parameters: np.ndarray) -> np.ndarray:
        """Return the signed (points, 2) errors in pixels."""
        lens = self._get_lens(parameters[POSE_PARAMETER_COUNT:])
        return project_with_pose(lens, parameters[:POSE_PARAMETER_COUNT], self.world_points) - self.pixels

    def optimize(self, initial_parameters: np.ndarray, point_indices: np.ndarray) -> OptimizeResult:
        """Return the maximum a posteriori fit to the points at `point_indices`."""

        def compute_residuals(parameters: np.ndarray) -> np.ndarray:
            data_residuals = self.compute_reprojection_errors(parameters)[point_indices] / (CLICK_SIGMA * self.size[0])
            prior_residuals = [] if self.known_lens else parameters[POSE_PARAMETER_COUNT:] / INTRINSICS_PRIOR_SIGMAS
            return np.append(data_residuals, prior_residuals)

        return least_squares(compute_residuals, initial_parameters, method="lm", x_scale="jac")

    def create_calibration(self, parameters: np.ndarray, centroid: np.ndarray) -> Calibration:
        """Return an unvalidated calibration in the original coordinates, from which `centroid` was subtracted."""
        rvec = parameters[:3]
        tvec = parameters[3:POSE_PARAMETER_COUNT] - cv2.Rodrigues(rvec)[0][:, :2] @ centroid
        lens = self._get_lens(parameters[POSE_PARAMETER_COUNT:])
        lens_fields = {name: getattr(lens, name) for name in Lens.model_fields}
        return Calibration.model_construct(**lens_fields, rvec=tuple(rvec), tvec=tuple(tvec))

    def _get_lens(self, lens_parameters: np.ndarray) -> Lens:
        if self.known_lens:
            return self.known_lens
        k1, k2 = lens_parameters[3:]
        return create_lens(self.size, lens_parameters[:3], "standard", (k1, k2, 0, 0, 0))
