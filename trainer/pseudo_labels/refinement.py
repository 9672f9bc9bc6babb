"""Iterated fusion: alternates between fusing a recording's boxes and fitting each camera's model to the result."""

from collections.abc import Mapping

import numpy as np

from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid
from trainer.pseudo_labels.box_likelihood import BoxLikelihoodModel
from trainer.pseudo_labels.camera_errors import CameraErrorEstimate, estimate_camera_error, format_camera_warnings
from trainer.pseudo_labels.detection_cache import BoxesByCamera
from trainer.pseudo_labels.fusion import FusedDetection, MultiViewFusion

CELL_M = 0.1
MARGIN_M = 2.0  # without a margin, people outside the area would be localized on its boundary
ITERATION_COUNT = 3
MAX_FITTING_FRAME_COUNT = 200


def fuse_recording(
    boxes_by_camera: BoxesByCamera, timestamps_s: np.ndarray, calibrations: Mapping[str, Calibration], floor: Floor
) -> tuple[list[list[FusedDetection]], dict[str, CameraErrorEstimate]]:
    """Fit the cameras' likelihood models on a subset of the frames, and then fuse all frames.

    Returns:
        The detections of each frame, and the error, before any correction, of each camera whose view overlaps others.

    Raises:
        FewviewError: If no two cameras agree.
    """
    grid = FloorGrid(floor=floor, cell_m=CELL_M, margin=round(MARGIN_M / CELL_M))
    models = {camera_id: BoxLikelihoodModel(calibrations[camera_id], grid) for camera_id in boxes_by_camera}
    fusion = MultiViewFusion(grid, list(models.values()))
    boxes_by_frame = list(zip(*boxes_by_camera.values(), strict=True))
    stride = len(boxes_by_frame) // MAX_FITTING_FRAME_COUNT + 1

    def fuse_subset() -> list[list[FusedDetection]]:
        return [[] if index % stride else fusion.fuse_boxes(boxes) for index, boxes in enumerate(boxes_by_frame)]

    def update_errors(detections_by_frame: list[list[FusedDetection]]) -> dict[str, CameraErrorEstimate]:
        errors = {}
        for camera_index, (camera_id, model) in enumerate(models.items()):
            camera_boxes = boxes_by_camera[camera_id]
            error = estimate_camera_error(model, camera_index, timestamps_s, camera_boxes, detections_by_frame)
            if error is not None:
                model.set_reprojection_error(error.error_m)
                errors[camera_id] = error
        return errors

    for camera_id, model in models.items():
        model.fit_body_size(boxes_by_camera[camera_id])
    initial_errors = update_errors(fuse_subset())
    if len(initial_errors) > 1 and all(error.is_unrecoverable for error in initial_errors.values()):
        warnings = format_camera_warnings(initial_errors)
        raise FewviewError(" ".join(["No two cameras agree on the positions of people.", *warnings]))
    for _ in range(ITERATION_COUNT):
        detections_by_frame = fuse_subset()
        fusion.fit_models(boxes_by_frame, detections_by_frame)
        update_errors(detections_by_frame)
    return [fusion.fuse_boxes(boxes) for boxes in boxes_by_frame], initial_errors
