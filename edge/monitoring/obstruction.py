"""Detect a blank region where a camera should see the floor: a partly covered lens, or a "NO SIGNAL" card."""

import math
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from edge.monitoring.thumbnail import Thumbnail, average_tiles

BLANK_REASON = "at least half of the image is blank; the source shows a NO SIGNAL card, or the lens is covered"
OBSTRUCTED_REASON = "part of the image has lost its detail; the lens is partly covered, or part of the scene is dark"

MIN_TEXTURE_CONTRAST = 0.4  # `Thumbnail.tile_contrast`; a tile with less in the training images gives no evidence
MIN_TEXTURED_TILE_COUNT = 48  # the smallest denominator of a fraction, so that a few tiles cannot cause a fault
REGION_KERNEL = np.ones((3, 3), np.uint8)  # in tiles; a smaller blank region is ignored

# A tile is blank if it is nearly black, or if it has lost both its contrast and its pattern. A shadow lowers the
# contrast, but keeps the pattern. Ratios are relative to the training images, after exposure normalization.
MAX_BLANK_BRIGHTNESS_RATIO = 0.25
MAX_BLANK_CONTRAST_RATIO = 0.4
MAX_BLANK_PATTERN_RATIO = 0.6  # the regression slope of `Thumbnail.detail`, divided by the brightness ratio

# Fractions of the textured tiles.
MIN_BLANK_FRACTION = 0.5  # in a single image
MIN_OBSTRUCTED_FRACTION = 0.15  # in all of the last `SAMPLE_COUNT` samples, unlike a person near the lens
MAX_RECOVERY_FRACTION = 0.08  # hysteresis
SAMPLE_COUNT = 6
SAMPLE_INTERVAL_S = 0.5


class ObstructionDetector:
    """Compares the tiles of one camera's images with those of its training images.

    Args:
        floor_tile_mask: The tiles in which a person on the floor can appear.
        references: At least one training image. Each tile's lowest contrast is used, so that people add none.
    """

    def __init__(self, floor_tile_mask: np.ndarray, references: Sequence[Thumbnail]) -> None:
        contrast = np.min([reference.tile_contrast for reference in references], axis=0)
        self._reference_contrast = contrast.clip(MIN_TEXTURE_CONTRAST)
        self._reference_brightness = np.median([reference.tile_brightness for reference in references], axis=0).clip(1)
        detail = np.median([reference.detail for reference in references], axis=0)
        self._reference_detail = detail
        self._reference_variance = average_tiles(detail**2).clip(MIN_TEXTURE_CONTRAST**2)
        self._textured_mask = floor_tile_mask & (contrast >= MIN_TEXTURE_CONTRAST)
        self._textured_tile_count = max(int(self._textured_mask.sum()), MIN_TEXTURED_TILE_COUNT)
        self._blank_masks: deque[np.ndarray] = deque(maxlen=SAMPLE_COUNT)
        self._last_sample_s = -math.inf
        self._is_obstructed = False

    def detect_obstruction(self, thumbnail: Thumbnail, gain: float, timestamp_s: float) -> str | None:
        """Return `BLANK_REASON`, `OBSTRUCTED_REASON` or None for the next image, whose exposure needs `gain`."""
        blank_mask = self._find_blank_tiles(thumbnail, gain)
        if not 0 <= timestamp_s - self._last_sample_s < SAMPLE_INTERVAL_S:
            self._last_sample_s = timestamp_s
            self._blank_masks.append(blank_mask)
        blank_fraction = self._compute_blank_fraction(blank_mask)
        min_fraction = MAX_RECOVERY_FRACTION if self._is_obstructed else MIN_OBSTRUCTED_FRACTION
        self._is_obstructed = (
            blank_fraction >= min_fraction
            and len(self._blank_masks) == SAMPLE_COUNT
            and self._compute_blank_fraction(np.all(self._blank_masks, axis=0)) >= min_fraction
        )
        if blank_fraction >= MIN_BLANK_FRACTION:
            return BLANK_REASON
        return OBSTRUCTED_REASON if self._is_obstructed else None

    def _find_blank_tiles(self, thumbnail: Thumbnail, gain: float) -> np.ndarray:
        brightness_ratios = gain * thumbnail.tile_brightness / self._reference_brightness
        contrast_ratios = gain * thumbnail.tile_contrast / self._reference_contrast
        slopes = gain * average_tiles(thumbnail.detail * self._reference_detail) / self._reference_variance
        has_lost_pattern = slopes < MAX_BLANK_PATTERN_RATIO * brightness_ratios
        has_lost_contrast = contrast_ratios < MAX_BLANK_CONTRAST_RATIO
        return (brightness_ratios < MAX_BLANK_BRIGHTNESS_RATIO) | (has_lost_contrast & has_lost_pattern)

    def _compute_blank_fraction(self, blank_mask: np.ndarray) -> float:
        """Return the fraction of the textured tiles that lie in a blank region of at least `REGION_KERNEL`."""
        region_mask = cv2.morphologyEx(blank_mask.view(np.uint8), cv2.MORPH_OPEN, REGION_KERNEL)
        return int(np.count_nonzero(region_mask[self._textured_mask])) / self._textured_tile_count
