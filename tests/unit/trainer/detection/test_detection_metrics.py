import numpy as np
import pytest

from edge.datasets.recording import read_recording_labels
from trainer.detection.metrics import DetectionMetrics, compute_moda_difference

FRAME_COUNT = 300


def get_counts(metrics):
    return metrics.true_positives, metrics.false_positives, metrics.false_negatives


def test_published_mvdet_detections_reproduce_published_metrics(public_data):
    labels = read_recording_labels(public_data / "wildtrack")
    rows = np.loadtxt(public_data / "wildtrack/mvdet-detections.txt")
    metrics = DetectionMetrics()
    for frame_index in sorted(labels)[-40:]:
        detected_positions = rows[rows[:, 0] == frame_index, 1:] * 0.025 + (-3, -9)
        metrics.update(labels[frame_index].positions, detected_positions)
    assert get_counts(metrics) == (904, 62, 48)
    assert metrics.to_dict() == {"moda": 88.4454, "modp": 75.6048, "precision": 93.5818, "recall": 94.958}


@pytest.mark.parametrize(
    ("true_positions", "detected_positions", "expected_counts"),
    [
        pytest.param([[0, 0], [3, 3]], [], (0, 0, 2), id="no_detections"),
        pytest.param([], [[0, 0]], (0, 1, 0), id="no_people"),
        pytest.param([], [], (0, 0, 0), id="empty"),
        pytest.param([[0, 0]], [[0.1, 0], [0, 0.1]], (1, 1, 0), id="duplicate"),
        pytest.param([[0.1, 0]], [[0.6, 0]], (0, 1, 1), id="exactly_at_match_distance"),
        pytest.param([[0, 0], [0.45, 0]], [[0.05, 0], [-0.4, 0]], (2, 0, 0), id="greedy_matching_would_miss_one"),
    ],
)
def test_matching_counts(true_positions, detected_positions, expected_counts):
    metrics = DetectionMetrics()
    metrics.update(np.array(true_positions), np.array(detected_positions))
    assert metrics.frame_count == 1
    assert get_counts(metrics) == expected_counts


def compare_with_missed_frames(missed_frame_indices):
    position = np.zeros((1, 2))
    perfect = DetectionMetrics()
    reference = DetectionMetrics()
    for frame_index in range(FRAME_COUNT):
        perfect.update(position, position)
        reference.update(position, np.zeros((0, 2)) if frame_index in missed_frame_indices else position)
    return compute_moda_difference(perfect, reference, np.arange(FRAME_COUNT) / 5)


def test_one_burst_of_errors_is_not_significant():
    difference = compare_with_missed_frames(range(100, 112))
    assert difference.points == 4
    assert difference.is_tie


def test_evenly_distributed_errors_are_significant():
    difference = compare_with_missed_frames(range(0, FRAME_COUNT, 25))
    assert difference.points == 4
    assert not difference.is_tie
    assert difference.low < 4 < difference.high
