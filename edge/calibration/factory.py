"""Loads the inputs of the calibration page, and creates its server."""

import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from edge.calibration.server import CalibrationServer
from edge.calibration.session import CalibrationSession
from edge.config.loading import load_rig_or_draft
from edge.config.rig import ClassificationRig, Rig
from edge.config.yaml_loader import load_yaml
from edge.errors import FewviewError
from edge.geometry.camera_model import Lens
from edge.imaging.image_io import IMAGE_SUFFIXES, get_image_size, read_image, read_image_on_white

logger = logging.getLogger(__name__)

CAPTURE_DURATION_S = 2


def create_calibration_server(
    rig_path: Path,
    plan_path: Path | None,
    lens_paths: Sequence[Path],
    image_directory: Path | None,
    port: int,
    capture_images: Callable[[Rig, float], Mapping[str, np.ndarray]],
) -> CalibrationServer:
    """Return a bound server for the cameras that have an image.

    Args:
        image_directory: Contains one image per camera, named by camera id.
        capture_images: Used if `image_directory` is None. Takes the rig and a duration in seconds, and returns live
            images by camera id.
    """
    rig = load_rig_or_draft(str(rig_path))
    if isinstance(rig, ClassificationRig):
        raise FewviewError("A classification rig needs no calibration. To add one for rendering, use --import.")
    lenses = {path.name: load_yaml(path, lambda _: Lens) for path in lens_paths}
    plan_image = read_image_on_white(plan_path) if plan_path else None
    images = _read_images(rig, image_directory) if image_directory else capture_images(rig, CAPTURE_DURATION_S)
    missing_camera_ids = [camera_id for camera_id in rig.camera_ids if camera_id not in images]
    if missing_camera_ids:
        logger.warning("No image is available for %s.", ", ".join(missing_camera_ids))
    if not images:
        raise FewviewError(
            f"No image is available for any camera. Run: python -m edge.check --rig {shlex.quote(str(rig_path))}"
        )
    image_sizes = {camera_id: get_image_size(image) for camera_id, image in images.items()}
    return CalibrationServer(port, CalibrationSession(rig_path, rig, image_sizes, lenses), images, plan_image)


def _read_images(rig: Rig, image_directory: Path) -> dict[str, np.ndarray]:
    paths = {path.stem: path for path in image_directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES}
    return {camera_id: read_image(paths[camera_id]) for camera_id in rig.camera_ids if camera_id in paths}
