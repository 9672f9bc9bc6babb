"""MODA, MODP, precision and recall (Kasturi et al., 2008), as the multi-view detection papers compute them."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from edge.datasets.labels import Labels
from edge.geometry.floor import Floor
from trainer.core.statistics import Difference, bootstrap_difference

MATCH_DISTANCE_M = 0.5
BOOTSTRAP_BLOCK_S = 3.0  # errors this close in time are correlated, so they are resampled together
MIN_BOOTSTRAP_BLOCK_COUNT = 4
AGREEMENT_NOTE = (
    "Agreement is MODA against pseudo-labels, not accuracy. To measure accuracy, run trainer.evaluate with --counts."
)


@dataclass
class DetectionMetrics:
    """Accumulates matching results over frames. MODA, MODP, precision and recall are in percent."""

    frame_count: int = 0
    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    localization_score: float = 0.0  # the sum of 1 - distance / MATCH_DISTANCE_M over the true positives
    frame_history: list[tuple[int, int]] = field(default_factory=list)  # (error count, ground-truth count) per frame

    def update(self, true_positions: np.ndarray, detected_positions: np.ndarray) -> None:
        """Add one frame, matched with the Hungarian algorithm. Both arrays are (people, 2) in meters, or empty."""
        # Rounding prevents a pair exactly MATCH_DISTANCE_M apart from matching through floating-point error.
        distances = cdist(true_positions.reshape(-1, 2), detected_positions.reshape(-1, 2)).round(9)
        # A distant pair costs more than all valid pairs together, so the match count is maximized first.
        costs = np.where(distances < MATCH_DISTANCE_M, distances, len(true_positions) + 1)
        assigned_distances = distances[linear_sum_assignment(costs)]
        match_distances = assigned_distances[assigned_distances < MATCH_DISTANCE_M]
        false_positives = len(detected_positions) - len(match_distances)
        false_negatives = len(true_positions) - len(match_distances)

        self.frame_count += 1
        self.true_positives += len(match_distances)
        self.false_positives += false_positives
        self.false_negatives += false_negatives
        self.localization_score += float((1 - match_distances / MATCH_DISTANCE_M).sum())
        self.frame_history.append((false_positives + false_negatives, len(true_positions)))

    @property
    def ground_truth_count(self) -> int:
        """The number of labeled positions."""
        return self.true_positives + self.false_negatives

    @property
    def error_count(self) -> int:
        """The number of false positives and false negatives."""
        return self.false_positives + self.false_negatives

    @property
    def moda(self) -> float:
        """Multiple object detection accuracy."""
        return 100 * (1 - self.error_count / max(self.ground_truth_count, 1))

    @property
    def modp(self) -> float:
        """Multiple object detection precision: the mean localization score of the true positives."""
        return 100 * self.localization_score / max(self.true_positives, 1)

    @property
    def precision(self) -> float:
        """The percentage of detections that match a labeled position."""
        return 100 * self.true_positives / max(self.true_positives + self.false_positives, 1)

    @property
    def recall(self) -> float:
        """The percentage of labeled positions that match a detection."""
        return 100 * self.true_positives / max(self.ground_truth_count, 1)

    def to_dict(self) -> dict[str, float]:
        """Return the four metrics, rounded, under their JSON keys."""
        values = {"moda": self.moda, "modp": self.modp, "precision": self.precision, "recall": self.recall}
        return {key: round(value, 4) for key, value in values.items()}

    def __str__(self) -> str:
        return f"MODA {self.moda:.1f}  MODP {self.modp:.1f}  precision {self.precision:.1f}  recall {self.recall:.1f}"


def compare_labels(true_labels: Labels, predicted_labels: Labels, floor: Floor) -> DetectionMetrics:
    """Score `predicted_labels` against the `true_labels` that are on `floor`, on the frames that both contain."""
    metrics = DetectionMetrics()
    for frame_index in sorted(true_labels.keys() & predicted_labels.keys()):
        true_positions = true_labels[frame_index].positions
        metrics.update(true_positions[floor.contains(true_positions)], predicted_labels[frame_index].positions)
    return metrics


def compute_moda_difference(
    metrics: DetectionMetrics, reference: DetectionMetrics, timestamps_s: np.ndarray
) -> Difference:
    """Return the MODA of `metrics` minus that of `reference`, with a paired circular block bootstrap interval.

    Both must have been accumulated over the same frames, whose times are `timestamps_s`.
    """
    error_counts, ground_truth_counts = np.transpose(metrics.frame_history)
    reference_error_counts, _ = np.transpose(reference.frame_history)
    frame_count = len(timestamps_s)
    interval_s = np.median(np.diff(timestamps_s)) if frame_count > 1 else BOOTSTRAP_BLOCK_S
    max_block_length = max(frame_count // MIN_BOOTSTRAP_BLOCK_COUNT, 1)
    block_length = int(np.clip(round(BOOTSTRAP_BLOCK_S / interval_s), 1, max_block_length))

    # Column i of `block_sums` sums the block that ends at frame i, wrapping around at the start.
    frame_values = np.array([reference_error_counts - error_counts, ground_truth_counts])
    cumulative_sums = np.cumsum(np.pad(frame_values, ((0, 0), (block_length, 0)), "wrap"), axis=1)
    block_sums = cumulative_sums[:, block_length:] - cumulative_sums[:, :-block_length]

    def resample_difference(rng: np.random.Generator) -> float:
        block_indices = rng.integers(frame_count, size=frame_count // block_length)
        error_reduction, ground_truth_count = block_sums[:, block_indices].sum(axis=1)
        return 100 * error_reduction / max(ground_truth_count, 1)

    return bootstrap_difference(metrics.moda - reference.moda, resample_difference)
