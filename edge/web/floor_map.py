"""Describes the static scene for the live page: the floor, its regions, and each camera's position and footprint."""

from typing import Any

import cv2
import numpy as np

from edge.config.rig import ClassificationRig, DetectionRig
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid
from edge.geometry.visibility import WAIST_INDEX, compute_visibility

FOOTPRINT_CELL_COUNT = 250  # Along the floor's longer axis.
SIMPLIFICATION_TOLERANCE_CELLS = 1.2


def describe_scene(rig: DetectionRig | ClassificationRig) -> dict[str, Any]:
    """Return the JSON-serializable scene of `rig`. Keys are listed explicitly, so that no URL or password can leak."""
    cameras: list[dict[str, Any]] = [{"id": camera_id} for camera_id in rig.camera_ids]
    scene = {"name": rig.name, "simulated": rig.is_simulated, "cameras": cameras}
    if isinstance(rig, ClassificationRig):
        return scene | {"triggered": rig.trigger is not None}
    for camera, calibration in zip(cameras, rig.calibrations.values(), strict=True):
        camera["position"] = calibration.position[:2].tolist()
        camera["footprint"] = _compute_footprint(calibration, rig.floor)
    return scene | {"floor": rig.floor.model_dump(), **rig.regions.model_dump()}


def _compute_footprint(calibration: Calibration, floor: Floor) -> list[list[list[float]]]:
    """Return the polygons, in meters, that bound the floor visible at waist height, including those of its holes."""
    extent_m = float(np.ptp(floor.area, axis=0).max())
    grid = FloorGrid(floor=floor, cell_m=extent_m / FOOTPRINT_CELL_COUNT, margin=1)
    visible_mask = compute_visibility(grid, calibration)[WAIST_INDEX] & grid.compute_overlap_mask(floor)
    contours, _ = cv2.findContours(visible_mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    polygons = []
    for contour in contours:
        vertex_cells = cv2.approxPolyDP(contour, SIMPLIFICATION_TOLERANCE_CELLS, closed=True)[:, 0]
        if len(vertex_cells) > 2:
            vertices_m = grid.origin + (vertex_cells + 0.5) * grid.cell_m
            polygons.append(vertices_m.round(2).tolist())
    return polygons
