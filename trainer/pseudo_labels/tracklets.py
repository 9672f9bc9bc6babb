"""Temporal filtering: links detections into smoothed tracklets, which removes transients and fills short gaps."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve

from edge.tracking.tracker import Tracker
from trainer.pseudo_labels.fusion import FusedDetection

MEASUREMENT_NOISE_M = 0.1  # the error that a detection's own covariance does not include
VELOCITY_NOISE_M_PER_S = 1.0  # the standard deviation of the change in velocity over one second
LOG_ODDS_BASELINE = 3.0  # a detection adds its log-odds minus this to its tracklet's score
MAX_DETECTION_SCORE = 6.0
MIN_TRACKLET_SCORE = 8.0
MIN_ISOLATED_TRACKLET_SCORE = 2.0  # in a segment too short for temporal support
MIN_TEMPORAL_FRAME_COUNT = 3


class Tracklet(NamedTuple):
    """One person's trajectory within a segment of the recording."""

    timestamps_s: np.ndarray
    positions: np.ndarray  # (timestamps, 2), in meters

    def interpolate_positions(self, timestamps_s: np.ndarray) -> np.ndarray:
        """Return the linearly interpolated (timestamps, 2) positions."""
        return np.column_stack([np.interp(timestamps_s, self.timestamps_s, axis) for axis in self.positions.T])


def build_tracklets(
    timestamps_s: np.ndarray, detections_by_frame: Sequence[Sequence[FusedDetection]]
) -> list[Tracklet]:
    """Track the detections of one contiguous segment, and return the smoothed tracklets that score high enough."""
    tracker = Tracker()
    tracks: dict[int, dict[int, FusedDetection]] = defaultdict(dict)  # by track id, then by index in `timestamps_s`
    for sample_index, (timestamp_s, detections) in enumerate(zip(timestamps_s, detections_by_frame, strict=True)):
        track_indices = tracker.update(timestamp_s, *_stack_measurements(detections))
        for track_id, detection in zip(tracker.tracks["id"][track_indices], detections, strict=True):
            tracks[track_id][sample_index] = detection

    min_score = MIN_TRACKLET_SCORE if len(timestamps_s) >= MIN_TEMPORAL_FRAME_COUNT else MIN_ISOLATED_TRACKLET_SCORE
    tracklets = []
    for track in tracks.values():
        score = sum(min(detection.log_odds - LOG_ODDS_BASELINE, MAX_DETECTION_SCORE) for detection in track.values())
        if score > min_score:
            tracklets.append(_smooth_track(timestamps_s[list(track)], list(track.values())))
    return tracklets


def _stack_measurements(detections: Sequence[FusedDetection]) -> tuple[np.ndarray, np.ndarray]:
    positions = np.reshape([detection.position for detection in detections], (-1, 2))
    covariances = np.reshape([detection.covariance for detection in detections], (-1, 2, 2))
    return positions, covariances + MEASUREMENT_NOISE_M**2 * np.eye(2)


def _smooth_track(timestamps_s: np.ndarray, detections: Sequence[FusedDetection]) -> Tracklet:
    """Solve weighted least squares: each detection is weighted by its precision, under a constant-velocity prior."""
    positions, covariances = _stack_measurements(detections)
    count = len(detections)
    if count < 3:  # a second difference requires three points
        return Tracklet(timestamps_s, positions)
    intervals_s = np.diff(timestamps_s)
    previous_rates = 1 / intervals_s[:-1]
    next_rates = 1 / intervals_s[1:]
    sigmas = VELOCITY_NOISE_M_PER_S * np.sqrt((intervals_s[:-1] + intervals_s[1:]) / 2)
    diagonals = np.array([previous_rates, -previous_rates - next_rates, next_rates]) / sigmas
    second_difference = scipy.sparse.diags_array(diagonals, offsets=[0, 1, 2], shape=(count - 2, count))
    precision = scipy.sparse.bsr_array((np.linalg.inv(covariances), np.arange(count), np.arange(count + 1)))
    normal_matrix = scipy.sparse.kron(second_difference.T @ second_difference, np.eye(2), "csr") + precision
    return Tracklet(timestamps_s, spsolve(normal_matrix, precision @ positions.ravel()).reshape(-1, 2))
