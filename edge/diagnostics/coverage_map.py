"""A top-down map of the floor, colored by the number of cameras that see each cell."""

from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid
from edge.geometry.visibility import WAIST_INDEX, compute_visibility
from edge.imaging.annotators import TEXT_COLOR, draw_text

CELLS_PER_SIDE = 200  # along the floor's longer side
MAP_SIDE_PX = 900
MARGIN_PX = 70
MIN_WIDTH_PX = 720  # fits the legend
LEGEND_ENTRY_WIDTH_PX = 175
CAMERA_RADIUS_PX = 5
CAMERA_ARROW_LENGTH_PX = 45
CAMERA_LABEL_OFFSET_PX = (8, -8)

BACKGROUND_COLOR = (255, 255, 255)
OBSTACLE_COLOR = (130, 130, 130)
# The label and color for each number of cameras, from 0. The last entry applies to all higher numbers too.
LEGEND = {"no camera": (213, 94, 0), "one": (240, 228, 66), "two": (86, 180, 233), "more": (0, 114, 178)}

FLIP_Y = (1, -1)  # the floor's y axis points up, and the image's points down


def render_coverage_map(calibrations: Mapping[str, Calibration], floor: Floor) -> tuple[np.ndarray, list[float]]:
    """Render the floor from above, by the number of cameras that see a person's waist, with the cameras' poses.

    Returns:
        The RGB image, and the fractions of the walkable area that are seen by 0, 1, 2, and 3 or more cameras.
    """
    floor_extent_m = np.ptp(floor.area, axis=0)
    grid = FloorGrid(floor=floor, cell_m=float(floor_extent_m.max()) / CELLS_PER_SIDE)
    camera_counts = np.zeros(grid.shape, int)
    for calibration in calibrations.values():
        camera_counts += compute_visibility(grid, calibration)[WAIST_INDEX]
    legend_indices = camera_counts.clip(max=len(LEGEND) - 1)
    walkable_mask = grid.compute_interior_mask(floor.walkable_area)
    cell_counts = np.bincount(legend_indices[walkable_mask], minlength=len(LEGEND))
    coverage_fractions = (cell_counts / max(walkable_mask.sum(), 1)).tolist()

    visible_points = np.array([*floor.area, *(calibration.position[:2] for calibration in calibrations.values())])
    min_xy = visible_points.min(axis=0)
    max_xy = visible_points.max(axis=0)
    pixels_per_m = MAP_SIDE_PX / (max_xy - min_xy).max()
    padded_size = pixels_per_m * (max_xy - min_xy) + 2 * MARGIN_PX
    width, height = np.maximum(padded_size, (MIN_WIDTH_PX, 0)).astype(int).tolist()

    def to_pixels(points: np.ndarray) -> np.ndarray:
        return pixels_per_m * np.subtract(points, (min_xy[0], max_xy[1])) * FLIP_Y + MARGIN_PX

    palette = np.array(list(LEGEND.values()))
    cell_colors = np.where(walkable_mask[..., None], palette[legend_indices], BACKGROUND_COLOR).astype(np.uint8)
    first_cell_px = to_pixels(grid.compute_cell_centers()[0, 0])
    map_from_cell = np.column_stack([np.diag(FLIP_Y) * pixels_per_m * grid.cell_m, first_cell_px])
    image = cv2.warpAffine(
        cell_colors, map_from_cell, (width, height), flags=cv2.INTER_NEAREST, borderValue=BACKGROUND_COLOR
    )
    for obstacle in floor.obstacles:
        cv2.fillPoly(image, [to_pixels(np.array(obstacle.polygon)).astype(np.int32)], OBSTACLE_COLOR)
    cv2.polylines(image, [to_pixels(np.array(floor.area)).astype(np.int32)], True, TEXT_COLOR, 1, cv2.LINE_AA)
    for camera_id, calibration in calibrations.items():
        _draw_camera(image, camera_id, calibration, to_pixels)
    _draw_legend(image, coverage_fractions)
    caption = f"x to the right and y up, over {floor_extent_m[0]:.3g} by {floor_extent_m[1]:.3g} m"
    draw_text(image, caption, np.array([10, height - 12]), TEXT_COLOR)
    return image, coverage_fractions


def _draw_camera(
    image: np.ndarray, camera_id: str, calibration: Calibration, to_pixels: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Draw the camera's position and id, and its optical axis projected onto the floor."""
    world_axes_in_camera = calibration.transform_to_camera(np.eye(3)) - calibration.transform_to_camera(np.zeros(3))
    optical_axis_xy = world_axes_in_camera[:2, 2]
    position_px = to_pixels(calibration.position[:2])
    tip_px = position_px + CAMERA_ARROW_LENGTH_PX * optical_axis_xy * FLIP_Y
    start, end = np.array([position_px, tip_px]).astype(int).tolist()
    cv2.circle(image, start, CAMERA_RADIUS_PX, TEXT_COLOR, cv2.FILLED, cv2.LINE_AA)
    cv2.arrowedLine(image, start, end, TEXT_COLOR, thickness=2, line_type=cv2.LINE_AA, tipLength=0.25)
    draw_text(image, camera_id, np.add(position_px, CAMERA_LABEL_OFFSET_PX), TEXT_COLOR)


def _draw_legend(image: np.ndarray, coverage_fractions: Sequence[float]) -> None:
    for index, (label, color) in enumerate(LEGEND.items()):
        left = LEGEND_ENTRY_WIDTH_PX * index
        cv2.rectangle(image, (left + 10, 10), (left + 28, 28), color, cv2.FILLED)
        draw_text(image, f"{label} {coverage_fractions[index]:.0%}", np.array([left + 34, 25]), TEXT_COLOR)
