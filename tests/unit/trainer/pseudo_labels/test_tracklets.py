"""Temporal filtering of fused detections."""

import numpy as np

from trainer.pseudo_labels.fusion import FusedDetection
from trainer.pseudo_labels.tracklets import build_tracklets

TIMESTAMPS_S = np.arange(10) / 5


def create_detection(x):
    return FusedDetection(np.array([x, 0.0]), 0.01 * np.eye(2), 12.0, np.zeros(2, int), 0, np.zeros(2, int))


def test_detection_in_one_frame_of_a_segment_is_discarded():
    detections_by_frame = [[create_detection(1)] if index == 4 else [] for index in range(10)]
    assert build_tracklets(TIMESTAMPS_S, detections_by_frame) == []


def test_detection_in_an_isolated_frame_is_kept():
    assert len(build_tracklets(TIMESTAMPS_S[:1], [[create_detection(1)]])) == 1


def test_gap_is_interpolated():
    detections_by_frame = [[] if index in (4, 5) else [create_detection(index / 5)] for index in range(10)]
    (tracklet,) = build_tracklets(TIMESTAMPS_S, detections_by_frame)
    np.testing.assert_allclose(tracklet.interpolate_positions(TIMESTAMPS_S)[:, 0], TIMESTAMPS_S, atol=1e-6)
