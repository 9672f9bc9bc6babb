"""Synthetic inputs and error measures for calibration, shared by the tests and `benchmarks.calibration`."""

import numpy as np
from scipy.spatial.transform import Rotation

from edge.calibration.pose_solver import solve_pose
from edge.geometry.camera_model import Calibration, Lens
from edge.geometry.floor import Floor, lift_to_heights
from testing.rigs import create_detection_rig

CLICK_COUNT = 8
CLICK_SIGMA_PX = 2.0  # Per axis.
CORNER_SIGMA_PX = 0.3  # Per axis.
PATTERN_SIZE = (9, 6)
BOARD_COUNT = 15
BORDER_THRESHOLD = 0.8  # In normalized image coordinates, where the edges are at -1 and 1.
ABOVE_HORIZON_ERROR_M = 1e3
WIDE_LENSES = {  # Both have a horizontal field of view of 120 degrees.
    "fisheye": Lens(
        size=(1920, 1080),
        matrix=((965, 0, 968), (0, 965, 533), (0, 0, 1)),
        model="fisheye",
        distortion=(-0.05, 0.005, -0.001, 0),
    ),
    "barrel": Lens(
        size=(1920, 1080),
        matrix=((800, 0, 952), (0, 800, 546), (0, 0, 1)),
        distortion=(0.12, 0, 2e-4, -2e-4, 0, 0.32, 0, 0),
    ),
}
# The pinhole, barrel and fisheye cameras of the test rig, and points on its floor.
ROOM_CALIBRATIONS = [Calibration(**camera["calibration"]) for camera in create_detection_rig()["cameras"]]
ROOM_FLOOR_POINTS = np.array(
    [(0.5, 0.4), (4.6, 0.2), (4.4, 3.7), (0.3, 3.5), (2.4, 1.8), (1.2, 2.6), (3.5, 1.0), (2.8, 3.2)]
)


def project_floor_points(calibration: Calibration, floor_points: np.ndarray = ROOM_FLOOR_POINTS) -> np.ndarray:
    """Return the exact (points, 2) pixels of (points, 2) `floor_points`."""
    normalized_xy = calibration.project_points(lift_to_heights(floor_points, [0])[0])
    return (normalized_xy + 1) * calibration.size / 2 - 0.5


def measure_floor_errors(
    ground_truth: Calibration, floor: Floor, lens: Lens | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Calibrate from noisy clicks, chosen by farthest point sampling in the image, and measure the result.

    Returns:
        The errors in meters over all of the visible floor, and those near the image border.
    """
    world_points = floor.sample_points([0], 100)[0]
    world_points = world_points[ground_truth.is_in_view(world_points)]
    floor_points = world_points[:, :2]
    pixels = project_floor_points(ground_truth, floor_points)
    click_indices = [int(rng.integers(len(pixels)))]
    while len(click_indices) < CLICK_COUNT:
        distances_px = np.linalg.norm(pixels[:, None] - pixels[click_indices], axis=-1).min(axis=1)
        click_indices.append(int(distances_px.argmax()))
    clicks = pixels[click_indices] + rng.normal(0, CLICK_SIGMA_PX, (CLICK_COUNT, 2))
    estimate = solve_pose(ground_truth.size, clicks, floor_points[click_indices], lens).calibration
    errors_m = np.linalg.norm(estimate.project_pixels_to_floor(pixels) - floor_points, axis=1)
    errors_m = np.nan_to_num(errors_m, nan=ABOVE_HORIZON_ERROR_M)
    is_near_border = np.abs(ground_truth.project_points(world_points)).max(axis=1) > BORDER_THRESHOLD
    return errors_m, errors_m[is_near_border]


def simulate_board_corners(lens: Lens, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the noisy corner pixels of randomly tilted checkerboards, on a 5x3 grid of image positions."""
    board_points = np.array([(x, y, 0) for y in range(PATTERN_SIZE[1]) for x in range(PATTERN_SIZE[0])])
    board_points = board_points - board_points.mean(axis=0)
    board_corners: list[np.ndarray] = []
    while len(board_corners) < BOARD_COUNT:
        grid_position = np.array(divmod(len(board_corners), 3)) / (4, 2)
        center_px = (grid_position * 0.7 + 0.15 + rng.normal(0, 0.04, 2)) * lens.size
        direction = np.append(lens.undistort_pixels(center_px[None]), 1)
        frontal_rotation = Rotation.align_vectors([direction], [(0, 0, 1)])[0]
        rotation = frontal_rotation * Rotation.from_rotvec(rng.normal(0, 0.35, 3))
        translation = rng.uniform(12, 20) * direction / np.linalg.norm(direction)
        pixels = lens.project_rays(rotation.apply(board_points) + translation)
        if ((pixels > 0) & (pixels < lens.size)).all():
            board_corners.append(pixels + rng.normal(0, CORNER_SIGMA_PX, pixels.shape))
    return board_corners


def measure_max_ray_error_degrees(lens: Lens, ground_truth: Lens) -> float:
    """Return the largest angle between the rays that two lenses assign to the same random pixels."""
    pixels = np.random.default_rng(0).uniform(0.03, 0.97, (200, 2)) * ground_truth.size
    cosines = (_compute_unit_rays(lens, pixels) * _compute_unit_rays(ground_truth, pixels)).sum(axis=1)
    return float(np.degrees(np.arccos(cosines.clip(max=1))).max())


def measure_max_projection_error_px(calibration: Calibration, ground_truth: Calibration, points: np.ndarray) -> float:
    """Return the largest per-axis pixel difference over those (points, 3) that `ground_truth` has in view."""
    visible_points = points[ground_truth.is_in_view(points)]
    differences = calibration.project_points(visible_points) - ground_truth.project_points(visible_points)
    return float(np.abs(differences * ground_truth.size / 2).max())


def _compute_unit_rays(lens: Lens, pixels: np.ndarray) -> np.ndarray:
    rays = np.column_stack([lens.undistort_pixels(pixels), np.ones(len(pixels))])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)
