"""Creates a rig's displacement detectors from the model's reference images and the stored views."""

from collections.abc import Mapping

import numpy as np

from edge.config.rig import DetectionRig
from edge.datasets.recording import Recording
from edge.geometry.camera_model import Calibration
from edge.inference.manifest import DetectionManifest
from edge.inference.model_directory import CHECK_FRAMES_DIRECTORY, ModelDirectory
from edge.monitoring.displacement import DisplacementDetector, create_displacement_detectors
from edge.monitoring.view_store import ViewStore
from edge.utils.state import get_state_directory

VIEWS_DIRECTORY = "views"  # in the state directory


def load_displacement_detectors(
    rig: DetectionRig,
    model: ModelDirectory[DetectionManifest] | None,
    recording: Recording | None = None,
    *,
    is_read_only: bool = False,
) -> dict[str, DisplacementDetector]:
    """Create the detectors for `recording`, or for the live cameras if it is None.

    Only real live cameras use the state directory, and with `is_read_only` they do not write to it.
    """
    calibrations = (recording or rig).calibrations
    is_simulated = recording.settings.simulated if recording else rig.is_simulated
    reference_images = _load_reference_images(model, calibrations, is_simulated) if model else {}
    stores = {}
    if recording is None and not is_simulated:
        directory = get_state_directory() / VIEWS_DIRECTORY / rig.name
        stores = {
            camera_id: ViewStore(directory / f"{camera_id}.npz", calibration, is_read_only=is_read_only)
            for camera_id, calibration in calibrations.items()
        }
    return create_displacement_detectors(calibrations, reference_images, stores)


def _load_reference_images(
    model: ModelDirectory[DetectionManifest], calibrations: Mapping[str, Calibration], is_simulated: bool
) -> dict[str, list[np.ndarray]]:
    """Load each camera's check frames, skipping recalibrated cameras.

    A simulated background is arbitrary. If either side is simulated, only the first frame is loaded, so that a
    different background is not an unknown view.
    """
    check_frames = Recording(model.path / CHECK_FRAMES_DIRECTORY, model.manifest.cameras)
    max_image_count = 1 if is_simulated or check_frames.settings.simulated else None
    images = {}
    for camera_id, reader in check_frames.readers.items():
        calibration = calibrations.get(camera_id)
        if calibration is not None and calibration.rvec == check_frames.calibrations[camera_id].rvec:
            frame_indices = reader.frame_indices[:max_image_count]
            images[camera_id] = [reader.read_frame(index, model.manifest.layout.input_size) for index in frame_indices]
    return images
