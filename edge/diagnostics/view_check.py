"""Checks that each probed camera shows the view for which it was calibrated."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edge.config.rig import DetectionRig
from edge.diagnostics.report import OK_STATE, DiagnosticReport
from edge.errors import FewviewError
from edge.inference.model_directory import find_detection_model
from edge.monitoring.displacement import DisplacementDetector
from edge.runtime.reference_views import load_displacement_detectors

logger = logging.getLogger(__name__)

WRONG_VIEW_STATE = "wrong view"


def load_view_checks(rig: DetectionRig, model_directory: Path | None) -> dict[str, DisplacementDetector]:
    """Load the displacement detectors that `edge.run` would start with. They do not modify its stored views.

    A rig may be checked before training, so the model is optional unless `model_directory` is given.
    """
    try:
        # Only the model's images are used, so it need not work on real footage.
        model = find_detection_model(rig, model_directory, simulated=True)
    except FewviewError as error:
        if model_directory is not None:
            raise
        logger.info("The views are not compared with a model's reference images. %s", error)
        model = None
    return load_displacement_detectors(rig, model, is_read_only=True)


def report_wrong_views(
    report: DiagnosticReport, detectors: Mapping[str, DisplacementDetector], images: Mapping[str, np.ndarray]
) -> None:
    """Add a fault to `report` for each otherwise healthy camera whose image shows that it is displaced or swapped."""
    for camera in report.cameras:
        detector = detectors.get(camera.id)
        if detector and camera.state == OK_STATE and detector.detect_displacement(images[camera.id], timestamp_s=0):
            camera.state = WRONG_VIEW_STATE
            camera.detail = detector.fault_reason
            report.ok = False
