"""Detection of static false positives, such as mannequins and posters.

A box that recurs at one position is not sufficient, because a cashier's does too: its pixels must also stay the same.
"""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from edge.datasets.recording import Recording
from edge.geometry.boxes import compute_box_areas, compute_box_intersections, compute_box_iou
from edge.geometry.person_boxes import estimate_floor_positions
from edge.imaging.image_io import Size
from edge.utils.records import Record
from trainer.pseudo_labels.detection_cache import BoxesByCamera

MIN_DURATION_S = 20  # in a shorter recording, a person may stand still throughout
MATCH_IOU = 0.7
DUPLICATE_IOU = 0.5
MIN_CONTAINED_FRACTION = 0.85
CROSS_CAMERA_RADIUS_M = 0.6
MIN_RECURRENCE_FRACTION = 0.25  # of the frames; a poster is detected only intermittently
MAX_SEED_FRAME_COUNT = 40
PATCH_COUNT = 16
PATCH_SIZE = (16, 40)
MIN_PATCH_CORRELATION = 0.93
MIN_SIMILAR_FRACTION = 0.5
BOUNDARY_PATCH_COUNT = 2  # at least one of this many patches must be similar at each end of the recording


class StaticFigure(Record):
    """A static false positive in one camera's image."""

    camera_id: Annotated[str, Field(alias="camera")]
    box: tuple[float, float, float, float]  # left, top, right and bottom, normalized to the image

    def match_boxes(self, boxes: np.ndarray, image_size: Size) -> np.ndarray:
        """Return a mask of the pixel `boxes` that cover this figure, or the part of it that is not occluded."""
        figure_box = np.multiply([self.box], (*image_size, *image_size))
        is_match = compute_box_iou(boxes, figure_box)[:, 0] > MATCH_IOU
        intersections = compute_box_intersections(boxes, figure_box)[:, 0]
        return is_match | (intersections > MIN_CONTAINED_FRACTION * compute_box_areas(boxes))


def find_static_figures(
    recording: Recording, frame_indices: np.ndarray, boxes_by_camera: BoxesByCamera
) -> list[StaticFigure]:
    """Return the recurring boxes whose appearance is constant over `frame_indices`.

    A figure that is static in one camera is static in all: people may occlude it in the others.
    """
    if np.ptp(frame_indices) < MIN_DURATION_S * recording.settings.fps:
        return []
    candidates = [
        (camera_id, box)
        for camera_id, boxes_by_frame in boxes_by_camera.items()
        for box in _find_recurring_boxes(boxes_by_frame)
    ]
    positions = np.zeros((len(candidates), 2))
    is_static = np.zeros(len(candidates), bool)
    for index, (camera_id, box) in enumerate(candidates):
        positions[index] = estimate_floor_positions(recording.calibrations[camera_id], box[None])[0]
        is_static[index] = _has_constant_appearance(
            recording, camera_id, box, frame_indices, boxes_by_camera[camera_id]
        )

    figures = []
    for index, (camera_id, box) in enumerate(candidates):
        distances_m = np.linalg.norm(positions[is_static] - positions[index], axis=1)
        if is_static[index] or (distances_m < CROSS_CAMERA_RADIUS_M).any():
            normalized_box = box / np.tile(recording.calibrations[camera_id].size, 2)
            figures.append(StaticFigure(camera_id=camera_id, box=normalized_box.round(3)))
    return figures


def _find_recurring_boxes(boxes_by_frame: list[np.ndarray]) -> np.ndarray:
    """Cluster the boxes greedily by IoU, and return the (clusters, 4) medians of the clusters that recur."""
    frame_count = len(boxes_by_frame)
    all_boxes = np.concatenate(boxes_by_frame)
    sample_indices = np.repeat(np.arange(frame_count), [len(boxes) for boxes in boxes_by_frame])
    seed_boxes = np.concatenate(boxes_by_frame[:: frame_count // MAX_SEED_FRAME_COUNT + 1])
    recurring_boxes = np.zeros((0, 4))
    for seed_box in seed_boxes[np.argsort(-seed_boxes[:, 4]), None]:
        is_member = compute_box_iou(all_boxes, seed_box)[:, 0] > MATCH_IOU
        is_recurring = len(np.unique(sample_indices[is_member])) > MIN_RECURRENCE_FRACTION * frame_count
        if is_recurring and not (compute_box_iou(seed_box, recurring_boxes) > DUPLICATE_IOU).any():
            median_box = np.median(all_boxes[is_member, :4], axis=0, keepdims=True)
            recurring_boxes = np.concatenate([recurring_boxes, median_box])
    return recurring_boxes


def _has_constant_appearance(
    recording: Recording, camera_id: str, box: np.ndarray, frame_indices: np.ndarray, boxes_by_frame: list[np.ndarray]
) -> bool:
    """Compare the pixels in `box` across chunks of the recording, using the least occluded frame of each chunk."""
    reader = recording.readers[camera_id]
    native_size = reader.get_native_size()
    normalized_box = box / np.tile(recording.calibrations[camera_id].size, 2)
    occluded_areas = np.array([_compute_occluded_area(box, boxes) for boxes in boxes_by_frame])
    chunks = np.array_split(np.arange(len(frame_indices)), min(PATCH_COUNT, len(frame_indices)))
    patch_frame_indices = [int(frame_indices[chunk[occluded_areas[chunk].argmin()]]) for chunk in chunks]
    patches = np.array(
        [_extract_patch(reader.read_frame(index, native_size), normalized_box) for index in patch_frame_indices]
    )
    # The reference is the patch that correlates with the most others.
    is_similar = max(patches @ patches.T > MIN_PATCH_CORRELATION, key=sum)
    spans_recording = is_similar[:BOUNDARY_PATCH_COUNT].any() and is_similar[-BOUNDARY_PATCH_COUNT:].any()
    return bool(is_similar.mean() >= MIN_SIMILAR_FRACTION and spans_recording)


def _compute_occluded_area(box: np.ndarray, frame_boxes: np.ndarray) -> float:
    is_other = compute_box_iou(box[None], frame_boxes) < MATCH_IOU
    return compute_box_intersections(box[None], frame_boxes)[is_other].sum()


def _extract_patch(image: np.ndarray, normalized_box: np.ndarray) -> np.ndarray:
    """Return the box's pixels as a zero-mean unit vector, which is invariant to brightness and contrast."""
    corners = normalized_box * np.tile(image.shape[1::-1], 2)
    left, top = np.floor(corners[:2]).astype(int)
    right, bottom = np.ceil(corners[2:]).astype(int)
    patch = cv2.resize(image[top:bottom, left:right], PATCH_SIZE, interpolation=cv2.INTER_AREA).astype(float)
    patch = (patch - patch.mean(axis=(0, 1))).ravel()
    return patch / max(float(np.linalg.norm(patch)), 1e-9)
