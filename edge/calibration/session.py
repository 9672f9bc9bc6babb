"""An annotation session: solves calibrations from the page's annotations, and saves them to the rig file."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from edge.calibration.annotations import (
    MIN_POLYGON_VERTEX_COUNT,
    Annotations,
    RegionAnnotation,
    ViewAnnotations,
    validate_config,
)
from edge.calibration.pose_solver import OutlierError, PoseSolution, solve_pose
from edge.calibration.results import HeldOutPoints, compare_camera_pairs, describe_camera
from edge.config.regions import Regions
from edge.config.rig import DetectionRig, DraftRig
from edge.config.yaml_editor import update_rig_file
from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration, Lens
from edge.imaging.image_io import Size
from edge.utils.files import write_atomic

ANNOTATIONS_SUFFIX = ".points.json"
RIG_LENS_NAME = "as in the rig file for {camera_id}"  # Stored in `*.points.json`; do not reword.


class CalibrationSession:
    """The server-side state of the calibration page.

    A camera retains its calibration from the rig file if it has no clicks, or if its clicks are stale: the calibration
    was imported or edited after they were saved, and they have not changed since.

    Args:
        image_sizes: By camera id. Only these cameras are calibrated.
        lenses: Known lenses by name. The lenses of the rig's calibrated cameras are added.
    """

    def __init__(
        self,
        rig_path: Path,
        rig: DetectionRig | DraftRig,
        image_sizes: Mapping[str, Size],
        lenses: Mapping[str, Lens],
    ) -> None:
        self._rig_path = rig_path
        self._annotations_path = rig_path.with_suffix(ANNOTATIONS_SUFFIX)
        self._rig_calibrations = {camera.id: camera.calibration for camera in rig.cameras if camera.calibration}
        self._saved_regions = rig.regions
        self.image_sizes = image_sizes
        self.lenses = dict(lenses)
        for camera_id, calibration in self._rig_calibrations.items():
            self.lenses[RIG_LENS_NAME.format(camera_id=camera_id)] = calibration
        self.annotations = _load_annotations(self._annotations_path)
        self._update_annotations_from_rig(rig)
        self._stale_inputs = {
            camera_id: self.annotations.get_solver_input(camera_id)
            for camera_id, calibration in self._rig_calibrations.items()
            if self.annotations.saved_calibrations.get(camera_id) != _serialize_calibration(calibration)
        }

    def solve(self, annotations: Annotations) -> dict[str, Any]:
        """Calibrate every camera from `annotations`, and return the results for the page. Nothing is saved."""
        floor = None
        regions = Regions()
        floor_error = None
        try:
            floor = annotations.to_floor()
            regions = annotations.to_regions()
        except FewviewError as error:
            floor_error = str(error)

        camera_results: dict[str, Any] = {}
        held_out_points_by_camera_id = {}
        for camera_id in self.image_sizes:
            try:
                calibration, held_out_points = self._calibrate_camera(camera_id, annotations)
            except FewviewError as error:
                camera_results[camera_id] = {"error": str(error)}
                continue
            held_out_points_by_camera_id[camera_id] = held_out_points
            camera_results[camera_id] = describe_camera(calibration, held_out_points, annotations, floor, regions)
            camera_results[camera_id]["is_retained"] = self._is_retained(camera_id, annotations)
        return {
            "cameras": camera_results,
            "camera_pairs": compare_camera_pairs(held_out_points_by_camera_id),
            "floor_error": floor_error,
        }

    def save(self, annotations: Annotations) -> str:
        """Update the rig file and write the annotations file, and return a status message.

        The annotations are written even if the rig file's update is rejected.
        """
        calibrations = {}
        failed_camera_ids = []
        for camera_id in self.image_sizes:
            try:
                calibrations[camera_id], _ = self._calibrate_camera(camera_id, annotations)
            except FewviewError:
                failed_camera_ids.append(camera_id)
        solved_calibrations = {
            camera_id: calibration
            for camera_id, calibration in calibrations.items()
            if not self._is_retained(camera_id, annotations)
        }
        unchanged_camera_ids = [
            camera_id for camera_id in self._rig_calibrations if camera_id not in solved_calibrations
        ]
        has_plan_changed = self.annotations.plan not in (None, annotations.plan)
        if unchanged_camera_ids and has_plan_changed:
            raise FewviewError(
                f"The plan scale has changed, but the calibrations of {', '.join(unchanged_camera_ids)} would remain "
                "in the previous coordinates. Undo the scale change."
            )

        saved_calibrations = self._get_saved_calibrations(annotations)
        try:
            regions = annotations.to_regions()
            # Unchanged regions are not written, which preserves edits made to the rig file during the session.
            changed_regions = regions if regions != self._saved_regions else None
            update_rig_file(self._rig_path, calibrations, annotations.to_floor(), changed_regions)
            self._saved_regions = regions
            for camera_id, calibration in solved_calibrations.items():
                saved_calibrations[camera_id] = _serialize_calibration(calibration)
        finally:
            self.annotations = annotations.model_copy(update={"saved_calibrations": saved_calibrations})
            write_atomic(self._annotations_path, self.annotations.model_dump_json(indent=1).encode())
        message = f"Saved {self._rig_path}."
        if failed_camera_ids:
            message += f" {', '.join(failed_camera_ids)} could not be calibrated yet."
        return message

    def _update_annotations_from_rig(self, rig: DetectionRig | DraftRig) -> None:
        """Overwrite the annotations that the rig file also holds, because it may have been edited since the save."""
        annotations = self.annotations
        if rig.floor:
            floor_annotations = Annotations.model_validate(rig.floor.model_dump())
            annotations.area = floor_annotations.area
            annotations.obstacles = floor_annotations.obstacles
        annotations.zones = [RegionAnnotation(name=zone.name, corners=list(zone.polygon)) for zone in rig.zones]
        annotations.lines = [RegionAnnotation(name=line.name, corners=[line.start, line.end]) for line in rig.lines]
        for camera_id in self.image_sizes:
            view = annotations.views.setdefault(camera_id, ViewAnnotations())
            if camera_id in self._rig_calibrations:
                view.ignore_regions = [list(region) for region in self._rig_calibrations[camera_id].ignore]

    def _get_saved_calibrations(self, annotations: Annotations) -> dict[str, str]:
        """Return `saved_calibrations` as it must be stored if the rig file is not updated."""
        saved_calibrations = {
            camera_id: _serialize_calibration(calibration)
            for camera_id, calibration in self._rig_calibrations.items()
            if not self._is_retained(camera_id, annotations)
        }
        for camera_id, serialized_calibration in self.annotations.saved_calibrations.items():
            if camera_id not in self._stale_inputs:
                saved_calibrations[camera_id] = serialized_calibration
        return saved_calibrations

    def _is_retained(self, camera_id: str, annotations: Annotations) -> bool:
        if camera_id not in self._rig_calibrations:
            return False
        solver_input = annotations.get_solver_input(camera_id)
        return not solver_input.point_ids or solver_input == self._stale_inputs.get(camera_id)

    def _calibrate_camera(self, camera_id: str, annotations: Annotations) -> tuple[Calibration, HeldOutPoints]:
        """Return the solved or retained calibration with the annotated ignore regions, and the held-out points."""
        held_out_points: HeldOutPoints = {}
        if self._is_retained(camera_id, annotations):
            calibration = self._rig_calibrations[camera_id]
        else:
            calibration, held_out_points = self._solve_camera(camera_id, annotations)
        ignore_regions = [
            np.clip(region, 0, 1).round(4).tolist()
            for region in annotations.get_view(camera_id).ignore_regions
            if len(region) >= MIN_POLYGON_VERTEX_COUNT
        ]
        return validate_config(Calibration, dict(calibration) | {"ignore": ignore_regions}), held_out_points

    def _solve_camera(self, camera_id: str, annotations: Annotations) -> tuple[Calibration, HeldOutPoints]:
        size = self.image_sizes[camera_id]
        point_ids, correspondences, lens_name = annotations.get_solver_input(camera_id)
        lens = self.lenses.get(lens_name)
        if lens_name and lens is None:
            raise FewviewError(f"The lens {lens_name} is not loaded. Restart with --lens, or select another lens.")
        mismatch = lens.describe_aspect_mismatch(size) if lens else None
        if mismatch:
            raise FewviewError(f"The lens {lens_name} does not match this camera: {mismatch}.")
        try:
            solution = _solve_correspondences(size, correspondences, lens)
        except OutlierError as error:
            raise FewviewError(f"{error} The most likely outlier is point {point_ids[error.outlier_index]}.") from None
        return solution.calibration, dict(zip(point_ids, solution.held_out_points, strict=True))


def _load_annotations(path: Path) -> Annotations:
    if not path.is_file():
        return Annotations()
    try:
        return Annotations.model_validate_json(path.read_bytes())
    except ValidationError:
        raise FewviewError(f"{path} is corrupt. Move or delete it, and annotate the points again.") from None


def _serialize_calibration(calibration: Calibration) -> str:
    return calibration.model_dump_json(exclude={"ignore"})


@functools.lru_cache(maxsize=256)  # The page requests all cameras after every edit.
def _solve_correspondences(
    size: Size, correspondences: tuple[tuple[float, ...], ...], lens: Lens | None
) -> PoseSolution:
    table = np.reshape(correspondences, (-1, 4))
    pixels = table[:, :2] * size - 0.5
    return solve_pose(size, pixels, table[:, 2:], lens)
