"""Synthetic recordings of solid-color figures, and a fake person detector that segments them by color."""

import sys
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import pytest

from edge.datasets.labels import FrameLabels, Labels
from edge.datasets.recording import RecordingSettings
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import lift_to_heights
from edge.imaging.image_io import write_image

FPS = 5
BACKGROUND_LEVEL = 128
COLORS = [(red, green, blue) for red in (0, 255) for green in (0, 255) for blue in (0, 255)]
COLOR_TOLERANCE = 60
MIN_DETECTED_HEIGHT_PX = 30
DETECTION_SCORE = 0.99
FLOOR_SIZE_M = (5, 4)
BODY_RING_M = 0.22 * np.array([(np.cos(angle), np.sin(angle)) for angle in np.arange(12) * np.pi / 6])

PixelBox = tuple[int, int, int, int]  # left, top, right and bottom


def make_circular_walks(frame_count: int, person_count: int = 3) -> Labels:
    """Return the positions of people who walk on concentric ellipses, at about 0.9 m/s, without colliding."""
    phases = np.arange(person_count) * 2 * np.pi / person_count
    angles = np.arange(frame_count)[:, None] * 0.9 / FPS / 1.6 + phases
    radii_m = np.linspace(0.42, 0.25, person_count)[:, None] * FLOOR_SIZE_M
    positions = np.stack([np.cos(angles), np.sin(angles)], axis=-1) * radii_m + np.divide(FLOOR_SIZE_M, 2)
    return {frame_index: FrameLabels(frame_positions, ()) for frame_index, frame_positions in enumerate(positions)}


def render_figures(calibration: Calibration, positions: np.ndarray, occluder: PixelBox | None = None) -> np.ndarray:
    """Draw a figure at each of `positions`, from far to near, and then fill `occluder` with the background."""
    image = np.full((*calibration.size[::-1], 3), BACKGROUND_LEVEL, np.uint8)
    for index in np.argsort(-np.linalg.norm(positions - calibration.position[:2], axis=1)):
        person_height_m = 1.6 + 0.1 * (index % 3)
        rings = [
            lift_to_heights(positions[index] + scale * BODY_RING_M, [height_m])[0]
            for scale, height_m in ((0.5, 0), (1, 1.3), (0.3, person_height_m))
        ]
        pixels = (calibration.project_points(np.concatenate(rings)) + 1) * calibration.size / 2
        if np.isfinite(pixels).all():
            cv2.fillConvexPoly(image, cv2.convexHull(pixels.round().astype(np.int32)), COLORS[index])
    if occluder:
        left, top, right, bottom = occluder
        image[top:bottom, left:right] = BACKGROUND_LEVEL
    return image


def write_recording(
    directory: Path,
    rig_content: Mapping[str, Any],
    ground_truth: Labels,
    occluders: Mapping[str, PixelBox] | None = None,
    delays: Mapping[str, int] | None = None,
) -> Path:
    """Write an unlabeled recording of `ground_truth`. `occluders` and `delays`, in frames, are by camera id."""
    for camera in rig_content["cameras"]:
        camera_id = camera["id"]
        calibration = Calibration.model_validate(camera["calibration"])
        delay = (delays or {}).get(camera_id, 0)
        for frame_index, frame_labels in ground_truth.items():
            positions = ground_truth.get(frame_index - delay, frame_labels).positions
            image = render_figures(calibration, positions, (occluders or {}).get(camera_id))
            write_image(directory / camera_id / f"{frame_index}.png", image)
    RecordingSettings(fps=FPS, simulated=True).write(directory)
    return directory


class ColorDetector:
    """A fake `PersonDetector`. Like a real detector, it misses small people."""

    def __init__(self) -> None:
        self.call_count = 0

    def detect(self, image: np.ndarray) -> np.ndarray:
        """Return (people, 5): boxes normalized to `image`, and scores."""
        self.call_count += 1
        boxes = []
        for color in COLORS:
            mask = cv2.inRange(image, np.subtract(color, COLOR_TOLERANCE), np.add(color, COLOR_TOLERANCE))
            left, top, width, height = cv2.boundingRect(cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3))))
            if height >= MIN_DETECTED_HEIGHT_PX:
                boxes.append((left, top, left + width, top + height, DETECTION_SCORE))
        image_size = image.shape[1::-1]
        return np.reshape(boxes, (-1, 5)) / (*image_size, *image_size, 1)


def install_color_detector(monkeypatch: pytest.MonkeyPatch) -> ColorDetector:
    """Make the pseudo-labeler use the returned fake for any detector name, without importing torch."""
    detector = ColorDetector()
    module = SimpleNamespace(PersonDetector=lambda name: detector)
    monkeypatch.setitem(sys.modules, "trainer.pseudo_labels.person_detector", module)
    return detector
