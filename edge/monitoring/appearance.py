"""The appearance of the images that a model can count on, derived from its stored training images."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edge.datasets.recording import Recording, read_recording_settings
from edge.geometry.visibility import has_camera_moved
from edge.imaging.image_io import Size
from edge.inference.detector import Detector
from edge.inference.engine import Engine
from edge.inference.manifest import DetectionManifest
from edge.inference.model_directory import CALIBRATION_FRAMES_DIRECTORY, CHECK_FRAMES_DIRECTORY, ModelDirectory
from edge.inference.postprocessing import PeakFinder
from edge.monitoring.lighting import measure_brightness
from edge.monitoring.thumbnail import Thumbnail, compute_floor_tile_mask

logger = logging.getLogger(__name__)

MAX_MONOCHROME_COUNT_ERROR = 0.05  # relative to the number of people detected in color

StoredFrame = tuple[float, dict[str, np.ndarray]]  # a timestamp in seconds, and RGB images by camera id


@dataclass(frozen=True)
class Appearance:
    """The expected appearance of one camera's images.

    Attributes:
        floor_tile_mask: The tiles in which a person on the floor can appear.
        brightness: The lowest `measure_brightness` of the training images; 0 disables exposure normalization.
        thumbnails: Of the training images; empty if the camera has none in its current pose.
        supports_monochrome: Returns True if the model counts correctly without color.
    """

    floor_tile_mask: np.ndarray
    brightness: float = 0
    thumbnails: Sequence[Thumbnail] = ()
    supports_monochrome: Callable[[], bool] = lambda: True


def load_appearances(
    engine: Engine, model: ModelDirectory[DetectionManifest], detector: Detector, is_simulated: bool
) -> dict[str, Appearance]:
    """Return the expected appearance of each camera of `detector`, by camera id.

    The model is tested on monochrome images only when a camera first delivers one, so `engine` must stay open.
    With `is_simulated`, the background is arbitrary, so it is not compared with that of real training images.
    """
    manifest = model.manifest
    frames = _read_stored_frames(model, detector.input_size)
    has_trained_background = not is_simulated or read_recording_settings(model.path / CHECK_FRAMES_DIRECTORY).simulated
    supports_monochrome = functools.cache(functools.partial(_test_monochrome_support, engine, manifest, frames))
    thumbnails: dict[str, list[Thumbnail]] = {}
    for _, images in frames:
        for camera_id, image in images.items():
            thumbnails.setdefault(camera_id, []).append(Thumbnail(image))
    brightnesses = {}
    for camera_id, camera_thumbnails in thumbnails.items():
        trained_tile_mask = compute_floor_tile_mask(manifest.cameras[camera_id], detector.floor)
        brightnesses[camera_id] = min(measure_brightness(item, trained_tile_mask) for item in camera_thumbnails)

    appearances = {}
    for camera_id, calibration in detector.calibrations.items():
        has_trained_pose = camera_id in thumbnails and not has_camera_moved(
            manifest.cameras[camera_id], calibration, detector.grid
        )
        appearances[camera_id] = Appearance(
            floor_tile_mask=compute_floor_tile_mask(calibration, detector.floor),
            brightness=brightnesses[camera_id] if has_trained_pose else min(brightnesses.values()),
            thumbnails=thumbnails[camera_id] if has_trained_pose and has_trained_background else (),
            supports_monochrome=supports_monochrome,
        )
    return appearances


def _read_stored_frames(model: ModelDirectory[DetectionManifest], size: Size) -> list[StoredFrame]:
    frames = []
    for directory in (CHECK_FRAMES_DIRECTORY, CALIBRATION_FRAMES_DIRECTORY):
        recording = Recording(model.path / directory, model.manifest.cameras)
        for frame_index in recording.frame_indices.tolist():
            frame_set = recording.get_frame_set(frame_index)
            readers = {camera_id: recording.readers[camera_id] for camera_id in frame_set.camera_ids}
            images = {camera_id: reader.read_frame(frame_index, size) for camera_id, reader in readers.items()}
            frames.append((frame_set.timestamp_s, images))
    return frames


def _test_monochrome_support(engine: Engine, manifest: DetectionManifest, frames: Sequence[StoredFrame]) -> bool:
    """Return True if removing the color from `frames` changes the counts by at most `MAX_MONOCHROME_COUNT_ERROR`."""
    detector = Detector(engine, manifest, manifest.cameras, manifest.layout.grid.floor)
    color_counts = _count_people(detector, frames)
    monochrome_frames = [(timestamp_s, _remove_color(images)) for timestamp_s, images in frames]
    monochrome_counts = _count_people(detector, monochrome_frames)
    count_error = np.abs(monochrome_counts - color_counts).sum() / max(color_counts.sum(), 1)
    logger.info(
        "Without color, the model's counts on its training images change by %.0f%% (limit %.0f%%).",
        100 * count_error,
        100 * MAX_MONOCHROME_COUNT_ERROR,
    )
    return bool(count_error <= MAX_MONOCHROME_COUNT_ERROR)


def _remove_color(images: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        camera_id: cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        for camera_id, image in images.items()
    }


def _count_people(detector: Detector, frames: Sequence[StoredFrame]) -> np.ndarray:
    """Return (frames,): the number of detections in each frame."""
    peak_finder = PeakFinder(detector.grid, detector.floor)
    people_counts = []
    previous_timestamp_s = np.inf
    for timestamp_s, images in frames:
        detector.begin_tick(timestamp_s - previous_timestamp_s)
        previous_timestamp_s = timestamp_s
        for camera_id, image in images.items():
            detector.add_view(detector.camera_ids.index(camera_id), image)
        people_counts.append(len(peak_finder.find_peaks(detector.finish_tick(), detector.manifest.threshold).scores))
    return np.array(people_counts)
