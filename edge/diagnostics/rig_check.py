"""The complete check of a rig: runs the probes, builds the report and writes the annotated images."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edge.config.mqtt import EMBEDDED_BROKER
from edge.config.rig import ClassificationRig, DetectionRig, DraftRig
from edge.diagnostics.coverage_map import render_coverage_map
from edge.diagnostics.probes import get_probe_images, run_probes
from edge.diagnostics.report import DiagnosticReport, build_report
from edge.diagnostics.view_check import load_view_checks, report_wrong_views
from edge.geometry.visibility import MIN_BLIND_FRACTION
from edge.imaging.annotators import annotate_crop, annotate_floor
from edge.imaging.image_io import write_image
from edge.runtime.cameras import open_sources

logger = logging.getLogger(__name__)

COVERAGE_MAP_FILENAME = "coverage.png"


def check_rig(
    rig: DetectionRig | ClassificationRig | DraftRig,
    duration_s: float,
    image_directory: Path,
    model_directory: Path | None = None,
) -> DiagnosticReport:
    """Probe the broker and, for `duration_s`, every camera. Write annotated views and a coverage map.

    A detection rig's images are compared with the reference images in `model_directory`; None is the rig's default.
    """
    displacement_detectors = load_view_checks(rig, model_directory) if isinstance(rig, DetectionRig) else {}
    logger.info("Probing %d cameras.", len(rig.cameras))
    broker = None if rig.mqtt.host == EMBEDDED_BROKER else rig.mqtt
    with open_sources(rig) as sources:
        probe_results, broker_error = run_probes(sources, broker, duration_s, rig.name)
    report = build_report(rig, probe_results, broker_error)
    probe_images = get_probe_images(probe_results)
    report_wrong_views(report, displacement_detectors, probe_images)

    views = _annotate_views(rig, probe_images)
    images = {f"{camera_id}-view.jpg": view for camera_id, view in views.items()}
    if not isinstance(rig, ClassificationRig) and rig.floor:
        calibrations = {camera.id: camera.calibration for camera in rig.cameras if camera.calibration}
        if calibrations:
            images[COVERAGE_MAP_FILENAME], coverage_fractions = render_coverage_map(calibrations, rig.floor)
            blind_fraction = coverage_fractions[0]
            if blind_fraction >= MIN_BLIND_FRACTION and len(calibrations) == len(rig.cameras):
                report.advice.append(
                    f"No camera sees {blind_fraction:.0%} of the floor. "
                    "Point a camera at that region, or shrink floor.area."
                )
    for filename, image in images.items():
        write_image(image_directory / filename, image)
    if images:
        logger.info("Wrote images to %s.", image_directory)
    return report


def _annotate_views(
    rig: DetectionRig | ClassificationRig | DraftRig, views: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return `views` with the crop or the floor drawn on them. A view of an uncalibrated camera is unchanged."""
    if isinstance(rig, ClassificationRig):
        crops = {camera.id: camera.crop for camera in rig.cameras}
        return {camera_id: annotate_crop(view, crops[camera_id]) for camera_id, view in views.items()}
    annotated_views = dict(views)
    for camera in rig.cameras:
        if rig.floor and camera.calibration and camera.id in views:
            annotated_views[camera.id] = annotate_floor(views[camera.id], camera.calibration, rig.floor, rig.regions)
    return annotated_views
