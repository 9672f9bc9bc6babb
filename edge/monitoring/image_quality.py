"""Detect cameras that deliver frames with no usable content: covered, dark, overexposed, frozen or displaced."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from edge.monitoring.appearance import Appearance
from edge.monitoring.displacement import DisplacementDetector
from edge.monitoring.freeze import StaticImage
from edge.monitoring.lighting import (
    DIM_REASON,
    MAX_GAIN,
    MAX_RECOVERY_GAIN,
    MONOCHROME_REASON,
    apply_gain,
    compute_gain,
    is_monochrome,
    measure_brightness,
)
from edge.monitoring.obstruction import BLANK_REASON, ObstructionDetector
from edge.monitoring.thumbnail import Thumbnail, crop_captions

COVERED_REASON = "the image has no detail; the lens is covered or the scene is dark"
OVEREXPOSED_REASON = "the image is overexposed"

MIN_DETAIL_FRACTION = 0.06  # of the tiles; one person on a featureless floor exceeds it
BRIGHT_LEVEL = 200
SATURATED_LEVEL = 245
MAX_SATURATED_FRACTION = 0.7

# Detections are the evidence that a static image is frozen.
MAX_EVIDENCE_AGE_S = 0.6
MIN_EVIDENCE_SCORE = 0.5
MOTION_TIMEOUT_S = 2.0  # a camera whose image changed this recently may be the source of a detection in its view
CROSS_CHECK_INTERVAL_S = 0.5

# A masked camera is probed periodically, and less often if that takes much decoding.
PROBE_INTERVAL_S = 0.5
PROBE_BACKLOG_WEIGHT = 2
MAX_PROBE_BACKLOG_S = 2


def detect_exposure_fault(thumbnail: Thumbnail) -> str | None:
    """Return `OVEREXPOSED_REASON`, `COVERED_REASON` or None."""
    pixels = thumbnail.pixels
    if np.count_nonzero(pixels >= SATURATED_LEVEL) > MAX_SATURATED_FRACTION * pixels.size:
        return OVEREXPOSED_REASON
    edge_mask = crop_captions(thumbnail.edge_mask)
    if np.count_nonzero(edge_mask) < MIN_DETAIL_FRACTION * edge_mask.size:
        return OVEREXPOSED_REASON if pixels.mean() > BRIGHT_LEVEL else COVERED_REASON
    return None


class ImageQualityMonitor:
    """Inspects the images that a loop selects, normalizes their exposure, and keeps the fault of each camera.

    Args:
        full_visibility_masks: By camera id, the (rows, columns) floor cells where the camera cannot miss a person, and
            where a person appears between the captions.
        appearances: By camera id.
        displacement_detectors: By camera id; cameras without one are not checked for displacement.
        expects_noise: False for simulated images, which may repeat exactly.

    Attributes:
        fault_reasons: By camera id, the fault of each camera whose last inspected image was unusable.
    """

    def __init__(
        self,
        full_visibility_masks: Mapping[str, np.ndarray],
        appearances: Mapping[str, Appearance],
        displacement_detectors: Mapping[str, DisplacementDetector] | None = None,
        expects_noise: bool = True,
    ) -> None:
        self.fault_reasons: dict[str, str] = {}
        self._full_visibility_masks = full_visibility_masks
        self._appearances = appearances
        self._displacement_detectors = displacement_detectors or {}
        self._expects_noise = expects_noise
        self._obstruction_detectors = {
            camera_id: ObstructionDetector(appearance.floor_tile_mask, appearance.thumbnails)
            for camera_id, appearance in appearances.items()
            if appearance.thumbnails
        }
        self._static_images: dict[str, StaticImage] = {}
        self._last_inspection_s: dict[str, float] = {}
        self._last_cross_check_s = -math.inf
        self._evidence_timestamp_s = -math.inf
        self._evidence_positions = np.zeros(0, complex)
        self._evidence_cells = np.zeros((0, 2), int)

    def has_inspected(self, camera_id: str) -> bool:
        """Return True if an image of the camera has been inspected."""
        return camera_id in self._last_inspection_s

    def is_probe_due(self, camera_id: str, timestamp_s: float, backlog_s: float) -> bool:
        """Return True if a masked camera should be inspected again, at the cost of decoding `backlog_s` of video."""
        interval_s = PROBE_INTERVAL_S + PROBE_BACKLOG_WEIGHT * min(backlog_s, MAX_PROBE_BACKLOG_S)
        return timestamp_s - self._last_inspection_s[camera_id] >= interval_s

    def inspect_image(self, camera_id: str, image: np.ndarray, timestamp_s: float) -> np.ndarray | None:
        """Update the camera's entry in `fault_reasons` from an RGB `image`.

        Returns:
            The image to encode, which is brightened if it is dim, or None if it is unusable.
        """
        thumbnail = Thumbnail(image)
        appearance = self._appearances[camera_id]
        gain = compute_gain(measure_brightness(thumbnail, appearance.floor_tile_mask), appearance.brightness)
        static_image = self._update_static_image(camera_id, thumbnail, timestamp_s)
        obstruction_reason = self._detect_obstruction(camera_id, thumbnail, gain, timestamp_s)
        self._last_inspection_s[camera_id] = timestamp_s

        # A displaced camera can also have a blank region, so displacement takes precedence over a partial obstruction.
        fault_reason = (
            detect_exposure_fault(thumbnail)
            or (BLANK_REASON if obstruction_reason == BLANK_REASON else None)
            or static_image.fault_reason
            or self._detect_lighting_fault(camera_id, image, gain)
            or self._detect_displacement(camera_id, image, timestamp_s)
            or obstruction_reason
        )
        self.fault_reasons.pop(camera_id, None)
        if fault_reason is None:
            return apply_gain(image, gain)
        self.fault_reasons[camera_id] = fault_reason
        return None

    def record_detections(
        self, camera_ids: Sequence[str], positions: np.ndarray, cells: np.ndarray, timestamp_s: float
    ) -> None:
        """Keep a tick's confident detections as evidence that a static image is frozen.

        Args:
            camera_ids: The cameras that the tick used.
            positions: (n, 2) floor coordinates in meters.
            cells: (n, 2) rows and columns of the floor grid.
            timestamp_s: The tick's timestamp.
        """
        if any(self._static_images[camera_id].changed_at_s == timestamp_s for camera_id in camera_ids):
            self._evidence_timestamp_s = timestamp_s
            self._evidence_positions = positions @ (1, 1j)
            self._evidence_cells = cells
        for camera_id in camera_ids:
            static_image = self._static_images[camera_id]
            if timestamp_s - static_image.changed_at_s > MOTION_TIMEOUT_S:
                static_image.record_occupancy(self._has_motionless_person(camera_id, cells, timestamp_s))

    def schedule_cross_check(self, camera_ids: Sequence[str], timestamp_s: float) -> bool:
        """Return True if this tick must use an idle camera, because one of `camera_ids` may be frozen.

        It returns True at most once per `CROSS_CHECK_INTERVAL_S`, and assumes that the caller complies.
        """
        has_static_image = any(
            timestamp_s - self._static_images[camera_id].changed_at_s > CROSS_CHECK_INTERVAL_S
            for camera_id in camera_ids
        )
        if has_static_image and timestamp_s - self._last_cross_check_s > CROSS_CHECK_INTERVAL_S:
            self._last_cross_check_s = timestamp_s
            return True
        return False

    def _has_motionless_person(self, camera_id: str, cells: np.ndarray, timestamp_s: float) -> bool:
        """Return True if one of `cells` is in view of the camera, and of no camera whose image shows motion."""
        cells = cells[self._full_visibility_masks[camera_id][tuple(cells.T)]]
        for other_id, static_image in self._static_images.items():
            if len(cells) and timestamp_s - static_image.changed_at_s <= MOTION_TIMEOUT_S:
                cells = cells[~self._full_visibility_masks[other_id][tuple(cells.T)]]
        return len(cells) > 0

    def _update_static_image(self, camera_id: str, thumbnail: Thumbnail, timestamp_s: float) -> StaticImage:
        """Reset the camera's static image if `thumbnail` differs from it; otherwise test it against the evidence."""
        static_image = self._static_images.get(camera_id)
        if static_image is None or not static_image.is_continued_by(thumbnail, timestamp_s):
            static_image = StaticImage(thumbnail, timestamp_s, self._expects_noise)
            self._static_images[camera_id] = static_image
            return static_image
        positions = np.zeros(0, complex)
        if timestamp_s - self._evidence_timestamp_s <= MAX_EVIDENCE_AGE_S:
            positions = self._evidence_positions[self._full_visibility_masks[camera_id][tuple(self._evidence_cells.T)]]
        static_image.update(thumbnail, positions, timestamp_s)
        return static_image

    def _detect_lighting_fault(self, camera_id: str, image: np.ndarray, gain: float) -> str | None:
        if gain > (MAX_RECOVERY_GAIN if self.fault_reasons.get(camera_id) == DIM_REASON else MAX_GAIN):
            return DIM_REASON
        if is_monochrome(image, gain) and not self._appearances[camera_id].supports_monochrome():
            return MONOCHROME_REASON
        return None

    def _detect_obstruction(self, camera_id: str, thumbnail: Thumbnail, gain: float, timestamp_s: float) -> str | None:
        detector = self._obstruction_detectors.get(camera_id)
        return detector.detect_obstruction(thumbnail, gain, timestamp_s) if detector else None

    def _detect_displacement(self, camera_id: str, image: np.ndarray, timestamp_s: float) -> str | None:
        detector = self._displacement_detectors.get(camera_id)
        return detector.fault_reason if detector and detector.detect_displacement(image, timestamp_s) else None
