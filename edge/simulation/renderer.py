"""Rasterizes a simulated scene for one camera, including its lens distortion."""

import cv2
import numpy as np

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.imaging.image_io import Size
from edge.imaging.scaling import resize_image
from edge.simulation.person_model import CrowdGeometry
from edge.simulation.static_geometry import create_ground_tiles, generate_obstacle_tiles

NEAR_CLIP_M = 0.7  # A person with a capsule nearer to the camera than this is culled.
SKY_COLOR = (168, 184, 200)
SUBPIXEL_BITS = 4
MAX_COORDINATE_PX = 20_000  # Keeps OpenCV's fixed-point coordinates from overflowing.


def compute_image_size(calibration: Calibration, width: int) -> Size:
    """Return the size with the calibration's aspect ratio at `width`, rounded to even numbers for video encoders."""
    height = width * calibration.size[1] / calibration.size[0]
    return 2 * round(width / 2), 2 * round(height / 2)


class SceneRenderer:
    """Draws people over a static background, in back-to-front order.

    The background is `background` resized to `size`, or else a tiled ground plane. The obstacles of `floor` are
    drawn on it, and occlude the people behind them.
    """

    def __init__(
        self, calibration: Calibration, size: Size, floor: Floor, background: np.ndarray | None = None
    ) -> None:
        self._calibration = calibration
        self._size = np.array(size)
        self._camera_position = calibration.position
        self._camera_x_axis = calibration.rotation[0]
        self._background = self._render_ground(floor) if background is None else resize_image(background, size)
        self._obstacle_range_map = self._draw_obstacles(floor) if floor.obstacles else None

    def render(self, geometry: CrowdGeometry) -> np.ndarray:
        """Return the (height, width, 3) RGB image of `geometry`."""
        # Per capsule, project both endpoints and a third point one radius to the side, which gives the line width.
        side_points = geometry.endpoints[:, :, :1] + geometry.radii[:, :, None, None] * self._camera_x_axis
        pixels = self._project_to_pixels(np.concatenate([geometry.endpoints, side_points], axis=2))
        widths_px = 2 * np.linalg.norm(pixels[:, :, 2] - pixels[:, :, 0], axis=-1)
        centers = geometry.endpoints.mean(axis=2)
        distances_m = np.linalg.norm(centers - self._camera_position, axis=-1)

        is_in_image = np.any(((pixels > 0) & (pixels < self._size)).all(axis=-1), axis=(1, 2))
        is_person_drawn = is_in_image & (distances_m > NEAR_CLIP_M).all(axis=1)
        is_drawn = (np.abs(pixels) < MAX_COORDINATE_PX).all(axis=(2, 3)) & is_person_drawn[:, None]

        draw_order = np.argsort(-distances_m[is_drawn])
        segments = _to_fixed_point(pixels[is_drawn][draw_order, :2]).tolist()
        thicknesses = np.maximum(widths_px[is_drawn][draw_order].round(), 1).astype(int).tolist()
        colors = geometry.colors[is_drawn][draw_order].tolist()
        image = self._background.copy()
        for (start, end), thickness, color in zip(segments, thicknesses, colors, strict=True):
            cv2.line(image, start, end, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)

        if self._obstacle_range_map is not None:
            range_map = np.zeros_like(self._obstacle_range_map)
            ranges_m = self._compute_ground_range(centers)[is_drawn][draw_order].tolist()
            for (start, end), thickness, range_m in zip(segments, thicknesses, ranges_m, strict=True):
                # Two extra pixels cover the anti-aliased border of the line.
                cv2.line(range_map, start, end, range_m, thickness + 2, cv2.LINE_8, SUBPIXEL_BITS)
            is_occluded = range_map > self._obstacle_range_map
            cv2.copyTo(self._background, is_occluded.view(np.uint8), image)
        return image

    def _render_ground(self, floor: Floor) -> np.ndarray:
        corners, colors = create_ground_tiles(floor)
        tiles = self._project_to_pixels(corners)
        is_drawn = (np.abs(tiles) < MAX_COORDINATE_PX).all(axis=(1, 2))
        image = np.full((*self._size[::-1], 3), SKY_COLOR, np.uint8)
        for tile, color in zip(_to_fixed_point(tiles[is_drawn]), colors[is_drawn].tolist(), strict=True):
            cv2.fillConvexPoly(image, tile, color, cv2.LINE_AA, SUBPIXEL_BITS)
        return image

    def _draw_obstacles(self, floor: Floor) -> np.ndarray:
        """Draw the obstacles on the background, and return their ground range per pixel (infinite elsewhere)."""
        range_map = np.full(self._size[::-1], np.inf, np.float32)
        tiles = [
            (float(self._compute_ground_range(corners.mean(axis=0))), corners, color)
            for corners, color in generate_obstacle_tiles(floor)
        ]
        for range_m, corners, color in sorted(tiles, key=lambda tile: -tile[0]):
            pixels = self._project_to_pixels(corners)
            if (np.abs(pixels) < MAX_COORDINATE_PX).all():
                polygon = _to_fixed_point(pixels)
                cv2.fillPoly(self._background, [polygon], color.tolist(), cv2.LINE_AA, SUBPIXEL_BITS)
                cv2.fillPoly(range_map, [polygon], range_m, cv2.LINE_8, SUBPIXEL_BITS)
        return range_map

    def _compute_ground_range(self, points: np.ndarray) -> np.ndarray:
        """Return the horizontal distance to the camera, which orders upright objects regardless of their height."""
        return np.linalg.norm((points - self._camera_position)[..., :2], axis=-1)

    def _project_to_pixels(self, points: np.ndarray) -> np.ndarray:
        return (self._calibration.project_points(points) + 1) * self._size / 2 - 0.5


def _to_fixed_point(pixels: np.ndarray) -> np.ndarray:
    return (pixels * 2**SUBPIXEL_BITS).round().astype(np.int32)
