"""Tiled 2D detection. The calibration determines where people are small, and those regions are upscaled."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edge.geometry.boxes import compute_box_areas, compute_box_intersections, compute_box_iou
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.person_boxes import project_person_boxes
from edge.imaging.image_io import Size

MIN_PERSON_HEIGHT_PX = 72  # the recall of detectors trained on COCO falls below this height
SMALL_PERSON_QUANTILE = 0.03  # the fraction of the visible floor whose people may stay below that height
MAX_SCALE = 2.5
SCALE_TOLERANCE = 1.3  # no further tiles are added once the scale is within this factor of the target
MAX_TILE_AREA_PX = 800 * 480
MAX_TILE_WIDTH_PX = 1100
MIN_TILE_LONG_SIDE_PX = 256
MIN_TILE_SIDE_PX = 32
FLOOR_MARGIN_M = 1.0  # a person just outside the area must not be cropped, or is localized inside it
FLOOR_POINTS_PER_AXIS = 96
MIN_VISIBLE_FRACTION = 0.3  # of a person's box, for the floor position to count as visible

# In units of a person's height.
WINDOW_PADDING = 0.2
ROW_OVERLAP = 1.2
COLUMN_OVERLAP = 0.7

NMS_IOU = 0.7
CROSS_TILE_NMS_IOU = NMS_IOU - 0.2  # one person's boxes from different tiles overlap less
TRUNCATED_OVERLAP_FRACTION = 0.7  # a truncated box is suppressed by a box that contains this fraction of it
TRUNCATION_MARGIN_PX = 3


class Tile(NamedTuple):
    """A region of a frame, and the size that it is resized to for the detector."""

    window: tuple[int, int, int, int]  # left, top, right and bottom, in native pixels
    size: Size

    def to_digest_text(self) -> str:
        """Return the text that identifies this tile in the keys of `boxes.sqlite`. It is a stored format."""
        return f"Tile(window={self.window}, size={self.size})"


def plan_tiles(calibration: Calibration, floor: Floor, native_size: Size) -> list[Tile]:
    """Return one tile for the visible floor, followed by upscaled tiles for the regions where people are too small.

    The list is empty if the camera does not see the floor.
    """
    boxes, heights_px = _project_visible_people(calibration, floor, native_size)
    if not len(boxes):
        return []
    target_scale = min(MIN_PERSON_HEIGHT_PX / np.quantile(heights_px, SMALL_PERSON_QUANTILE), MAX_SCALE)

    window = _compute_bounding_window(boxes, heights_px, native_size)
    scale = min(target_scale, math.sqrt(MAX_TILE_AREA_PX / compute_box_areas(window)))
    tiles = [_create_tile(window, scale)]
    while scale < target_scale / SCALE_TOLERANCE:
        is_small = heights_px * scale < MIN_PERSON_HEIGHT_PX
        # Each pyramid level doubles the scale, except that the last one may triple it.
        scale = target_scale if target_scale < 3 * scale else 2 * scale
        window = _compute_bounding_window(boxes[is_small], heights_px[is_small], native_size)
        tiles += [
            _create_tile(subwindow, scale)
            for subwindow in _split_window(window, scale, heights_px[is_small].max())
            if compute_box_intersections(boxes[is_small], subwindow[None]).any()
        ]
    return tiles


def detect_in_tiles(image: np.ndarray, tiles: Sequence[Tile], detect: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Run `detect` on each tile of `image`, and merge the results by non-maximum suppression.

    Args:
        image: An RGB frame at its native size.
        tiles: The result of `plan_tiles` for that size.
        detect: Maps a tile's pixels to boxes in the returned format, normalized to the tile.

    Returns:
        (people, 5): left, top, right and bottom, normalized to `image`, and the score.
    """
    image_extent = np.tile(image.shape[1::-1], 2)
    boxes_by_tile = [np.zeros((0, 5))]
    truncation_masks = [np.zeros(0, bool)]
    for window, size in tiles:
        left, top, right, bottom = window
        interpolation = cv2.INTER_AREA if size[0] < right - left else cv2.INTER_CUBIC
        boxes = detect(cv2.resize(image[top:bottom, left:right], size, interpolation=interpolation))
        boxes[:, :4] = boxes[:, :4].clip(0, 1) * np.tile((right - left, bottom - top), 2) + (left, top, left, top)
        is_interior_edge = np.array(window) != image_extent * (0, 0, 1, 1)
        is_at_edge = np.abs(boxes[:, :4] - window) < TRUNCATION_MARGIN_PX
        boxes_by_tile.append(boxes)
        truncation_masks.append((is_interior_edge & is_at_edge).any(axis=1))
    tile_indices = np.repeat(np.arange(len(boxes_by_tile)), [len(boxes) for boxes in boxes_by_tile])
    boxes = _apply_nms(np.concatenate(boxes_by_tile), np.concatenate(truncation_masks), tile_indices)
    return boxes / (*image_extent, 1)


def _project_visible_people(calibration: Calibration, floor: Floor, native_size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return the clipped boxes, and the unclipped heights in pixels, of people sampled over the visible floor."""
    padded_area = np.array(floor.polygon.buffer(FLOOR_MARGIN_M, join_style="mitre").exterior.coords)
    padded_floor = floor.model_copy(update={"area": padded_area})
    positions = padded_floor.sample_points([0], points_per_axis=FLOOR_POINTS_PER_AXIS)[0, :, :2]
    boxes, _ = project_person_boxes(calibration.rescale(native_size), positions)
    clipped_boxes = boxes.clip(0, np.tile(native_size, 2))
    is_visible = compute_box_areas(clipped_boxes) > MIN_VISIBLE_FRACTION * compute_box_areas(boxes)
    heights_px = (boxes[is_visible, 2:] - boxes[is_visible, :2]).max(axis=1)
    return clipped_boxes[is_visible], heights_px


def _compute_bounding_window(boxes: np.ndarray, heights_px: np.ndarray, native_size: Size) -> np.ndarray:
    padding_px = WINDOW_PADDING * heights_px[:, None]
    top_left = (boxes[:, :2] - padding_px).min(axis=0)
    bottom_right = (boxes[:, 2:] + padding_px).max(axis=0)
    return np.concatenate([top_left, bottom_right]).clip(0, np.tile(native_size, 2))


def _split_window(window: np.ndarray, scale: float, person_height_px: float) -> list[np.ndarray]:
    """Split `window` into a grid whose cells overlap by a person's size, so that one of them contains each person."""
    left, top, right, bottom = window
    rows = _split_interval(top, bottom, math.sqrt(MAX_TILE_AREA_PX) / scale, ROW_OVERLAP * person_height_px)
    row_height = rows[0][1] - rows[0][0]
    max_width = min(MAX_TILE_AREA_PX / (scale * row_height), MAX_TILE_WIDTH_PX) / scale
    columns = _split_interval(left, right, max_width, COLUMN_OVERLAP * person_height_px)
    return [np.array([x0, y0, x1, y1]) for y0, y1 in rows for x0, x1 in columns]


def _split_interval(start: float, end: float, max_length: float, overlap: float) -> list[tuple[float, float]]:
    count = max(math.ceil((end - start - overlap) / (max_length - overlap)), 1)
    length = (end - start - overlap) / count + overlap
    return [(offset, offset + length) for offset in np.linspace(start, end - length, count)]


def _create_tile(window: np.ndarray, scale: float) -> Tile:
    left, top, right, bottom = map(int, (*np.floor(window[:2]), *np.ceil(window[2:])))
    scale = max(scale, MIN_TILE_LONG_SIDE_PX / max(right - left, bottom - top))
    width = max(round(scale * (right - left)), MIN_TILE_SIDE_PX)
    height = max(round(scale * (bottom - top)), MIN_TILE_SIDE_PX)
    return Tile((left, top, right, bottom), (width, height))


def _apply_nms(boxes: np.ndarray, is_truncated: np.ndarray, tile_indices: np.ndarray) -> np.ndarray:
    """Keep one box per person. Boxes not truncated by a tile's edge have priority, then those with higher scores."""
    iou_thresholds = np.where(tile_indices[:, None] == tile_indices, NMS_IOU, CROSS_TILE_NMS_IOU)
    areas = compute_box_areas(boxes)
    is_contained = compute_box_intersections(boxes, boxes) > TRUNCATED_OVERLAP_FRACTION * areas[:, None]
    is_duplicate = (compute_box_iou(boxes, boxes) > iou_thresholds) | (is_truncated[:, None] & is_contained)
    kept_indices: list[int] = []
    for index in np.lexsort((-boxes[:, 4], is_truncated)):
        if not is_duplicate[index, kept_indices].any():
            kept_indices.append(index)
    return boxes[[index for index in kept_indices if areas[index] > 0]]
