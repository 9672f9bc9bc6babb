"""Detect a frozen stream. A static image alone is not a fault, since an empty room produces one too."""

import functools
from collections import deque

import cv2
import numpy as np

from edge.monitoring.thumbnail import Thumbnail, crop_captions

FROZEN_REASON = "the image is frozen while other cameras detect motion in its view"
MOTIONLESS_PEOPLE_REASON = "the image is frozen; the people in it do not move"
NO_NOISE_REASON = "the image is frozen; it repeats without sensor noise"

# Motion changes a few thumbnail pixels, and noise changes all of them. The motion threshold is therefore a multiple of
# the mean change, within these limits in gray levels.
MOTION_THRESHOLD_RANGE = (4, 12)
MOTION_THRESHOLD_WEIGHT = 12

# A mismatch is a detection, by other cameras, at a new position in the view of a static image.
MIN_MOTION_M = 0.5
FROZEN_MISMATCH_COUNT = 3
MISMATCH_WINDOW_S = 6.0
POSITION_HISTORY_LENGTH = 256

# Sensor noise gives nearly every textured tile new content, at least on each keyframe or intra refresh. An encoder
# that is fed one image repeatedly cycles through a few versions of each tile.
CHECKSUM_HISTORY_S = 5.0
MIN_NEW_TILE_FRACTION = 0.85  # within `CHECKSUM_HISTORY_S`
NO_NOISE_TIMEOUT_S = 40.0  # exceeds the longest keyframe interval of a smart codec, 35 s
# A change of the encoder's quantizer can renew all tiles once, so recovery requires repeated noise.
RECOVERY_NOISE_COUNT = 3
RECOVERY_WINDOW_S = 15.0

# An image is occupied if people are detected in it on `MIN_OCCUPIED_FRACTION` of the ticks.
MIN_OCCUPIED_FRACTION = 0.5
OCCUPIED_NO_NOISE_TIMEOUT_S = 10.0
OCCUPIED_NO_MOTION_TIMEOUT_S = 30.0  # a constant-bitrate encoder's quantization error resembles sensor noise


class StaticImage:
    """A camera's image since it last showed motion, and the evidence that it is frozen. Captions are ignored.

    Args:
        thumbnail: The first image.
        timestamp_s: The time of the first image.
        expects_noise: False for simulated images, in which neither the background nor a standing person changes.

    Attributes:
        changed_at_s: The time of the first image.
        fault_reason: Why the image is frozen, or None.
    """

    def __init__(self, thumbnail: Thumbnail, timestamp_s: float, expects_noise: bool) -> None:
        self.changed_at_s = timestamp_s
        self.fault_reason: str | None = None
        self._pixels = crop_captions(thumbnail.pixels)
        self._expects_noise = expects_noise
        self._positions: deque[complex] = deque(maxlen=POSITION_HISTORY_LENGTH)  # x + iy
        self._mismatch_times_s: deque[float] = deque(maxlen=FROZEN_MISMATCH_COUNT)
        self._checksum_history: deque[tuple[float, np.ndarray]] = deque()  # (timestamp_s, tile checksums)
        self._tile_changed_at_s = np.full(crop_captions(thumbnail.edge_mask).shape, -np.inf)
        self._noise_times_s = deque([timestamp_s], maxlen=RECOVERY_NOISE_COUNT)
        self._tick_count = 0
        self._occupied_tick_count = 0

    def is_continued_by(self, thumbnail: Thumbnail, timestamp_s: float) -> bool:
        """Return True if `thumbnail` is not older than the first image, and shows no motion relative to it."""
        differences = cv2.absdiff(crop_captions(thumbnail.pixels), self._pixels)
        min_threshold, max_threshold = MOTION_THRESHOLD_RANGE
        threshold = min(max(MOTION_THRESHOLD_WEIGHT * cv2.mean(differences)[0], min_threshold), max_threshold)
        return timestamp_s >= self.changed_at_s and int(differences.max()) <= threshold

    def record_occupancy(self, is_occupied: bool) -> None:
        """Record whether a tick that used this image detected a person in it."""
        self._tick_count += 1
        self._occupied_tick_count += is_occupied

    def update(self, thumbnail: Thumbnail, positions: np.ndarray, timestamp_s: float) -> None:
        """Update `fault_reason` from another static image.

        `positions` are the complex floor coordinates of the people that other cameras detect in its view.
        """
        if self.fault_reason in (FROZEN_REASON, MOTIONLESS_PEOPLE_REASON):
            return  # Only motion clears these.
        if self._has_repeated_mismatches(positions, timestamp_s):
            self.fault_reason = FROZEN_REASON
        elif self._expects_noise:
            if self._has_new_noise(thumbnail, timestamp_s):
                self._noise_times_s.append(timestamp_s)
            self.fault_reason = self._check_timeouts(timestamp_s)

    def _has_repeated_mismatches(self, positions: np.ndarray, timestamp_s: float) -> bool:
        """Record a mismatch if any of `positions` is more than `MIN_MOTION_M` from all earlier ones."""
        times_s = self._mismatch_times_s
        nearest_distances_m = np.abs(positions[:, None] - np.array(self._positions)).min(axis=1, initial=np.inf)
        is_new = nearest_distances_m > MIN_MOTION_M
        if is_new.any() and self._positions:
            times_s.append(timestamp_s)
        self._positions.extend(positions[is_new])
        return len(times_s) == FROZEN_MISMATCH_COUNT and times_s[-1] - times_s[0] <= MISMATCH_WINDOW_S

    def _has_new_noise(self, thumbnail: Thumbnail, timestamp_s: float) -> bool:
        """Return True if most tiles with an edge have had new content since this last returned True."""
        edge_mask = crop_captions(thumbnail.edge_mask)
        checksums = _compute_tile_checksums(crop_captions(thumbnail.gray), *edge_mask.shape)
        history = self._checksum_history
        is_new = np.all([checksums != earlier_checksums for _, earlier_checksums in history], axis=0)
        history.append((timestamp_s, checksums))
        while history[0][0] < timestamp_s - CHECKSUM_HISTORY_S:
            history.popleft()
        self._tile_changed_at_s[is_new] = timestamp_s
        has_changed = self._tile_changed_at_s > max(self._noise_times_s[-1], timestamp_s - CHECKSUM_HISTORY_S)
        return bool(np.count_nonzero(has_changed & edge_mask) >= MIN_NEW_TILE_FRACTION * np.count_nonzero(edge_mask))

    def _check_timeouts(self, timestamp_s: float) -> str | None:
        no_noise_s = timestamp_s - self._noise_times_s[-1]
        no_motion_s = timestamp_s - self.changed_at_s
        is_occupied = self._occupied_tick_count > MIN_OCCUPIED_FRACTION * self._tick_count
        if is_occupied and (no_noise_s > OCCUPIED_NO_NOISE_TIMEOUT_S or no_motion_s > OCCUPIED_NO_MOTION_TIMEOUT_S):
            return MOTIONLESS_PEOPLE_REASON
        if self.fault_reason == NO_NOISE_REASON and timestamp_s - self._noise_times_s[0] > RECOVERY_WINDOW_S:
            return NO_NOISE_REASON
        return NO_NOISE_REASON if no_noise_s > NO_NOISE_TIMEOUT_S else None


def _compute_tile_checksums(gray: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Return (row_count, column_count): a randomly weighted sum of each tile's pixels."""
    tile_height = gray.shape[0] // row_count
    tile_width = gray.shape[1] // column_count
    cropped = gray[: row_count * tile_height, : column_count * tile_width]
    tiles = cropped.reshape(row_count, tile_height, column_count, tile_width).swapaxes(1, 2)
    return tiles.reshape(row_count, column_count, -1) @ _create_checksum_weights(tile_height * tile_width)


@functools.cache
def _create_checksum_weights(pixel_count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**32, size=pixel_count, dtype=np.uint32)
