"""Each camera's reprojection error and clock offset, measured against the positions that the other cameras estimate."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from edge.utils.records import Record
from trainer.pseudo_labels.box_likelihood import BoxLikelihoodModel
from trainer.pseudo_labels.fusion import NO_INDEX, FusedDetection

MAX_ACCEPTED_ERROR_M = 0.25
MAX_DISTANCE_M = 2.0  # distances are capped at this, which is also the distance in a frame without boxes
MIN_VISIBLE_FRACTION = 0.7
MIN_SAMPLE_COUNT = 30
MAX_SAMPLE_COUNT = 400

# An error is unrecoverable above both of these.
UNRECOVERABLE_ERROR_M = 0.35
UNRECOVERABLE_CHANCE_RATIO = 0.65

MAX_CLOCK_OFFSET_S = 3.0
MOVING_QUANTILE = 0.75  # the largest distances are those of moving people, and only they reveal a clock offset
# A clock offset is reported if compensating for it reduces that quantile below both of these.
MAX_COMPENSATED_RATIO = 0.65
MAX_COMPENSATED_DISTANCE_M = 1.5 * MAX_ACCEPTED_ERROR_M


class CameraErrorEstimate(Record):
    """The disagreement between one camera and the others.

    Attributes:
        error_m: The median reprojection error, in meters at each person's distance.
        clock_offset_s: The camera's delay, if compensating for it removes most of the error.
        chance_error_m: The median error between unrelated frames.
    """

    error_m: Annotated[float, Field(alias="metres")]
    clock_offset_s: Annotated[float | None, Field(alias="late_s")]
    chance_error_m: Annotated[float, Field(alias="by_chance_m")]

    @property
    def is_inconsistent(self) -> bool:
        return self.error_m > MAX_ACCEPTED_ERROR_M or self.clock_offset_s is not None

    @property
    def is_unrecoverable(self) -> bool:
        return self.error_m > max(UNRECOVERABLE_ERROR_M, UNRECOVERABLE_CHANCE_RATIO * self.chance_error_m)


def estimate_camera_error(
    model: BoxLikelihoodModel,
    camera_index: int,
    timestamps_s: np.ndarray,
    boxes_by_frame: Sequence[np.ndarray],
    detections_by_frame: Sequence[Sequence[FusedDetection]],
) -> CameraErrorEstimate | None:
    """Compare one camera's `boxes_by_frame` with the leave-one-out positions, over a range of time shifts.

    Returns:
        None if the other cameras localize fewer than `MIN_SAMPLE_COUNT` people in this camera's view.
    """
    samples = []
    for sample_index, detections in enumerate(detections_by_frame):
        for detection in detections:
            cell = detection.leave_one_out_cells[camera_index]
            if cell != NO_INDEX and model.visible_fractions[cell] > MIN_VISIBLE_FRACTION:
                samples.append((sample_index, cell))
    if len(samples) < MIN_SAMPLE_COUNT:
        return None
    samples = samples[:: len(samples) // MAX_SAMPLE_COUNT + 1]
    frame_count = len(boxes_by_frame)

    def compute_distances_m(shift: int) -> list[float]:
        return [
            _compute_nearest_distance_m(model, boxes_by_frame[(sample_index + shift) % frame_count], cell)
            for sample_index, cell in samples
        ]

    interval_s = _estimate_interval_s(timestamps_s)
    max_shift = int(MAX_CLOCK_OFFSET_S / interval_s)
    quantiles_m = {
        shift: np.quantile(compute_distances_m(shift), MOVING_QUANTILE) for shift in range(-max_shift, max_shift + 1)
    }
    best_shift = min(quantiles_m, key=lambda shift: quantiles_m[shift])
    threshold_m = min(MAX_COMPENSATED_RATIO * quantiles_m[0], MAX_COMPENSATED_DISTANCE_M)
    has_clock_offset = quantiles_m[best_shift] < threshold_m and quantiles_m[0] > MAX_ACCEPTED_ERROR_M
    return CameraErrorEstimate(
        error_m=round(float(np.median(compute_distances_m(0))), 2),
        clock_offset_s=round(best_shift * interval_s, 1) if has_clock_offset else None,
        chance_error_m=round(float(np.median(compute_distances_m(frame_count // 2))), 2),
    )


def format_camera_warnings(errors: Mapping[str, CameraErrorEstimate]) -> list[str]:
    """Return a warning for the most inconsistent camera, if there is one.

    Only one is named, because it also raises the errors of its neighbors. Of two cameras, either may be at fault.
    """
    inconsistent_ids = [camera_id for camera_id, error in errors.items() if error.is_inconsistent]
    if not inconsistent_ids:
        return []
    if len(errors) == 2:
        worst_id = max(inconsistent_ids, key=lambda camera_id: errors[camera_id].clock_offset_s or 0)
        reference = next(camera_id for camera_id in errors if camera_id != worst_id)
        subject = "One of the two"
    else:
        worst_id = max(inconsistent_ids, key=lambda camera_id: errors[camera_id].error_m)
        reference = "the other cameras"
        subject = worst_id
    error = errors[worst_id]
    if error.clock_offset_s:
        direction = "later" if error.clock_offset_s > 0 else "earlier"
        return [
            f"{worst_id} disagrees with {reference}: it shows people about {abs(error.clock_offset_s):g} s "
            f"{direction}. Check the clock offsets with edge.check, and record again."
        ]
    return [
        f"{worst_id} disagrees with {reference}: its median reprojection error is {error.error_m:.2f} m. {subject} "
        "may be miscalibrated or displaced. Check the overlay images of edge.check, and calibrate again."
    ]


def _compute_nearest_distance_m(model: BoxLikelihoodModel, boxes: np.ndarray, cell: int) -> float:
    """Return the distance from the expected box of `cell` to the nearest of `boxes`."""
    horizontal_m, top_m, bottom_m, _ = model.compute_residuals(boxes, np.array([cell])).T
    # A box whose bottom is too high may have occluded feet, so its top is compared too.
    vertical_m = np.where(bottom_m < 0, np.minimum(-bottom_m, np.abs(top_m)), bottom_m)
    return np.hypot(horizontal_m, vertical_m).min(initial=MAX_DISTANCE_M)


def _estimate_interval_s(timestamps_s: np.ndarray) -> float:
    """Return the mean sampling interval, with the gaps between clips limited to twice the median."""
    if len(timestamps_s) <= 1:
        return np.inf
    intervals_s = np.diff(timestamps_s)
    return float(intervals_s.clip(max=2 * np.median(intervals_s)).mean())
