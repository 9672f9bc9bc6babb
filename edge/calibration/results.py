"""Formats calibration results as the JSON that the page displays."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely

from edge.calibration.annotations import Annotations
from edge.config.regions import Regions
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.imaging.overlay import generate_overlay

FALLBACK_AREA_MARGIN_M = 1

HeldOutPoints = Mapping[int, np.ndarray]  # One camera's leave-one-out floor positions, by point id.


def describe_camera(
    calibration: Calibration,
    held_out_points: HeldOutPoints,
    annotations: Annotations,
    floor: Floor | None,
    regions: Regions,
) -> dict[str, Any]:
    """Return the camera's position, horizontal field of view, held-out errors and floor overlay.

    If `floor` is None, the overlay covers the bounding box of the camera's points.
    """
    if floor is None and held_out_points:
        bounding_box = shapely.MultiPoint([annotations.points[point_id] for point_id in held_out_points]).envelope
        area = bounding_box.buffer(FALLBACK_AREA_MARGIN_M, join_style="mitre")
        floor = Floor.model_construct(area=tuple(area.exterior.coords)[:-1])
    overlay_lines = generate_overlay(calibration, floor, regions) if floor else ()
    edge_rays = calibration.undistort_pixels(np.array([[0, 0.5], [1, 0.5]]) * calibration.size)
    return {
        "position": calibration.position.round(2).tolist(),
        "field_of_view_degrees": round(float(np.degrees(np.ptp(np.arctan(edge_rays[:, 0]))))),
        "errors_cm": {
            point_id: _to_centimeters(np.linalg.norm(position - np.array(annotations.points[point_id])))
            for point_id, position in held_out_points.items()
        },
        "overlay": [
            {"category": line.category, "points": line.points.round(5).tolist(), "label": line.label}
            for line in overlay_lines
        ],
    }


def compare_camera_pairs(held_out_points_by_camera_id: Mapping[str, HeldOutPoints]) -> list[dict[str, Any]]:
    """Return the median distance between the held-out positions of each pair of cameras that shares points."""
    comparisons = []
    for camera_ids in itertools.combinations(held_out_points_by_camera_id, 2):
        first_points, second_points = (held_out_points_by_camera_id[camera_id] for camera_id in camera_ids)
        shared_point_ids = first_points.keys() & second_points.keys()
        if not shared_point_ids:
            continue
        distances_m = [
            np.linalg.norm(first_points[point_id] - second_points[point_id]) for point_id in shared_point_ids
        ]
        comparisons.append(
            {
                "camera_ids": list(camera_ids),
                "point_count": len(shared_point_ids),
                "median_distance_cm": _to_centimeters(np.median(distances_m)),
            }
        )
    return comparisons


def _to_centimeters(distance_m: float | np.floating) -> float | None:
    """Return None for a non-finite distance, which JSON cannot represent."""
    return round(100 * float(distance_m), 1) if np.isfinite(distance_m) else None
