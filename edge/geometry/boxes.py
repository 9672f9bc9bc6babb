"""Operations on axis-aligned boxes, given as (left, top, right, bottom). Any further columns are ignored."""

import numpy as np

MIN_UNION_AREA = 1e-9


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas of (..., 4) `boxes`. An inverted box has zero area."""
    return np.prod(np.maximum(boxes[..., 2:4] - boxes[..., :2], 0), axis=-1)


def compute_box_intersections(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection areas of (N, 4) `boxes` and (M, 4) `other_boxes`."""
    top_left = np.maximum(boxes[:, None, :2], other_boxes[:, :2])
    bottom_right = np.minimum(boxes[:, None, 2:4], other_boxes[:, 2:4])
    return compute_box_areas(np.concatenate([top_left, bottom_right], axis=-1))


def compute_box_iou(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union of (N, 4) `boxes` and (M, 4) `other_boxes`."""
    intersections = compute_box_intersections(boxes, other_boxes)
    unions = compute_box_areas(boxes)[:, None] + compute_box_areas(other_boxes) - intersections
    return intersections / np.maximum(unions, MIN_UNION_AREA)
