"""Intrinsic calibration from images of a checkerboard (Zhang's method)."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml
from pydantic import ValidationError
from scipy.optimize import least_squares

from edge.calibration.camera_fitting import (
    POSE_PARAMETER_COUNT,
    create_lens,
    estimate_initial_pose,
    project_with_pose,
    round_and_validate,
)
from edge.errors import FewviewError
from edge.geometry.camera_model import Lens
from edge.imaging.image_io import IMAGE_SUFFIXES, Size, get_image_size, read_image
from edge.utils.files import list_visible_entries, write_atomic

logger = logging.getLogger(__name__)

MIN_BOARD_COUNT = 6
MAX_IMAGE_COUNT = 40
RECOMMENDED_IMAGE_COUNT = 15
MIN_RADIAL_COVERAGE = 0.7  # The outermost detected corner's distance from the image center, in half diagonals.
MAX_RMS_ERROR = 0.001  # As a fraction of the image width.
# The fisheye model extrapolates better beyond the boards, so the standard model is used only below this error ratio.
MAX_STANDARD_TO_FISHEYE_ERROR_RATIO = 0.9
INITIAL_INTRINSICS = np.array([np.log(0.6), 0, 0])  # As `create_lens` takes them.
FISHEYE_PARAMETER_COUNT = 5  # The intrinsics, k1 and k2.
MAX_ITERATION_COUNT = 100
FINITE_DIFFERENCE_STEP = 1e-6
CONVERGENCE_TOLERANCE = 1e-12

PatternSize = tuple[int, int]  # Inner corners per row and per column.


@dataclass(frozen=True)
class LensCalibration:
    """A fitted lens, with its root-mean-square reprojection error over `board_count` boards."""

    lens: Lens
    rms_error_px: float
    board_count: int


def create_lens_file(image_directory: Path, pattern_size: PatternSize, lens_path: Path) -> LensCalibration:
    """Calibrate a lens from the checkerboard images in `image_directory`, and write it to `lens_path` as YAML."""
    size, board_corners = detect_boards(image_directory, pattern_size)
    result = calibrate_lens(size, board_corners, pattern_size)
    text = yaml.safe_dump(result.lens.model_dump(mode="json"), sort_keys=False, default_flow_style=None)
    write_atomic(lens_path, text.encode())
    return result


def detect_boards(image_directory: Path, pattern_size: PatternSize) -> tuple[Size, list[np.ndarray]]:
    """Return the image size, and the (corners, 2) pixels of each image in which the complete board is detected."""
    paths = [path for path in list_visible_entries(image_directory) if path.suffix.lower() in IMAGE_SUFFIXES]
    if not MIN_BOARD_COUNT <= len(paths) <= MAX_IMAGE_COUNT:
        raise FewviewError(
            f"{image_directory} has {len(paths)} images; expected {MIN_BOARD_COUNT} to {MAX_IMAGE_COUNT} "
            f"({RECOMMENDED_IMAGE_COUNT} recommended)."
        )
    board_corners = []
    size = None
    for path in paths:
        image = read_image(path)
        image_size = get_image_size(image)
        size = size or image_size
        if image_size != size:
            raise FewviewError(
                f"{path} is {image_size[0]}x{image_size[1]}, but {paths[0].name} is {size[0]}x{size[1]}. "
                "Capture all images from the same stream."
            )
        is_detected, corners = cv2.findChessboardCornersSB(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), pattern_size)
        if is_detected:
            board_corners.append(corners.reshape(-1, 2).astype(float))
        else:
            logger.warning("%s is skipped: no complete checkerboard was detected.", path)
    if size is None or len(board_corners) < MIN_BOARD_COUNT:
        raise FewviewError(
            f"A board with {pattern_size[0]}x{pattern_size[1]} inner corners was detected in {len(board_corners)} "
            f"images; {MIN_BOARD_COUNT} are required. --corners counts the points where four squares meet."
        )
    return size, board_corners


def calibrate_lens(size: Size, board_corners: Sequence[np.ndarray], pattern_size: PatternSize) -> LensCalibration:
    """Fit OpenCV's fisheye and standard models, and return the better one.

    Args:
        board_corners: For each board, the (corners, 2) pixels in row-major order.
    """
    center = np.divide(size, 2)
    radial_coverage = np.linalg.norm(np.concatenate(board_corners) - center, axis=1).max() / np.linalg.norm(center)
    if radial_coverage < MIN_RADIAL_COVERAGE:
        raise FewviewError(
            f"The boards cover only {radial_coverage:.0%} of the distance from the image center to its corners; "
            f"{MIN_RADIAL_COVERAGE:.0%} is required. Add images with the board near each corner."
        )
    board_points = np.array([(x, y, 0.0) for y in range(pattern_size[1]) for x in range(pattern_size[0])])
    best = _fit_fisheye_model(size, board_corners, board_points)
    standard = _fit_standard_model(size, board_corners, board_points)
    if standard and standard.rms_error_px < MAX_STANDARD_TO_FISHEYE_ERROR_RATIO * best.rms_error_px:
        best = standard
    max_error_px = MAX_RMS_ERROR * size[0]
    if best.rms_error_px > max_error_px:
        raise FewviewError(
            f"The RMS reprojection error is {best.rms_error_px:.1f} pixels, above the limit of {max_error_px:.1f}. "
            "Keep the board flat and stationary, and the zoom fixed."
        )
    return best


def _fit_standard_model(
    size: Size, board_corners: Sequence[np.ndarray], board_points: np.ndarray
) -> LensCalibration | None:
    """Fit square pixels and k1, k2 and k3, without tangential distortion. Return None if the fit diverges."""
    initial_lens = create_lens(size, INITIAL_INTRINSICS, "standard", (0.0,) * 5)
    try:
        rms_error_px, matrix, distortion, _, _ = cv2.calibrateCamera(
            [board_points.astype(np.float32)] * len(board_corners),
            [corners.astype(np.float32) for corners in board_corners],
            size,
            np.array(initial_lens.matrix),
            np.array(initial_lens.distortion),
            flags=cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_FIX_ASPECT_RATIO | cv2.CALIB_ZERO_TANGENT_DIST,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, MAX_ITERATION_COUNT, CONVERGENCE_TOLERANCE),
        )
        lens = round_and_validate(initial_lens.model_copy(update={"matrix": matrix, "distortion": distortion.ravel()}))
    except (cv2.error, ValidationError):
        return None
    return LensCalibration(lens, rms_error_px, len(board_corners))


def _fit_fisheye_model(size: Size, board_corners: Sequence[np.ndarray], board_points: np.ndarray) -> LensCalibration:
    """Fit square pixels, k1, k2 and one pose per board with Levenberg-Marquardt.

    `cv2.fisheye.calibrate` cannot constrain the pixels to be square.
    """

    def create_fisheye_lens(parameters: np.ndarray) -> Lens:
        k1, k2 = parameters[3:FISHEYE_PARAMETER_COUNT]
        return create_lens(size, parameters[:3], "fisheye", (k1, k2, 0, 0))

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        lens = create_fisheye_lens(parameters)
        poses = parameters[FISHEYE_PARAMETER_COUNT:].reshape(-1, POSE_PARAMETER_COUNT)
        projections = [project_with_pose(lens, pose, board_points) for pose in poses]
        return np.ravel(np.subtract(projections, board_corners))

    def compute_jacobian(parameters: np.ndarray) -> np.ndarray:
        """Return forward differences. A pose affects only its own board, so all poses are perturbed at once."""
        residuals = compute_residuals(parameters)

        def compute_differences(columns: int | np.ndarray) -> np.ndarray:
            perturbed_parameters = parameters.copy()
            perturbed_parameters[columns] += FINITE_DIFFERENCE_STEP
            return compute_residuals(perturbed_parameters) - residuals

        differences = np.zeros((len(residuals), len(parameters)))
        for column in range(FISHEYE_PARAMETER_COUNT):
            differences[:, column] = compute_differences(column)
        rows = np.arange(len(residuals))
        board_indices = rows // board_corners[0].size
        first_pose_columns = np.arange(FISHEYE_PARAMETER_COUNT, len(parameters), POSE_PARAMETER_COUNT)
        for offset in range(POSE_PARAMETER_COUNT):
            columns = first_pose_columns + offset
            differences[rows, columns[board_indices]] = compute_differences(columns)
        return differences / FINITE_DIFFERENCE_STEP

    lens_parameters = np.append(INITIAL_INTRINSICS, (0, 0))
    initial_lens = create_fisheye_lens(lens_parameters)
    initial_poses = [estimate_initial_pose(initial_lens, corners, board_points) for corners in board_corners]
    initial_parameters = np.concatenate([lens_parameters, *initial_poses])
    fit = least_squares(
        compute_residuals, initial_parameters, compute_jacobian, method="lm", max_nfev=MAX_ITERATION_COUNT
    )
    rms_error_px = float(np.sqrt(2 * np.mean(fit.fun**2)))  # Two residuals per corner.
    return LensCalibration(round_and_validate(create_fisheye_lens(fit.x)), rms_error_px, len(board_corners))
