"""Evaluation against people counts supplied by the user, which is independent of pseudo-labels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge.datasets.labels import read_counts
from edge.datasets.recording import Recording
from edge.errors import FewviewError
from trainer.detection.evaluator import PolicyEvaluator

WARMUP_S = 2  # run before each counted frame, to initialize the recurrent state


@dataclass(frozen=True)
class CountMetrics:
    """The true and the detected number of people, by frame index."""

    true_counts: dict[int, int]
    detected_counts: dict[int, int]

    def to_dict(self) -> dict[str, object]:
        """Return the metrics under their JSON keys."""
        errors = {index: self.detected_counts[index] - true_count for index, true_count in self.true_counts.items()}
        return {
            "instants": len(errors),
            "counted": sum(self.true_counts.values()),
            "found": sum(self.detected_counts.values()),
            "exact": sum(error == 0 for error in errors.values()),
            "mean_error": round(float(np.abs(list(errors.values())).mean()), 2),
            "wrong": {str(frame_index): error for frame_index, error in errors.items() if error},
        }

    def format_lines(self) -> list[str]:
        """Return a summary line, followed by one line for each frame with a wrong count."""
        summary_template = (
            "People counts on {instants} frames: {counted} counted and {found} detected; exact on {exact} frames, "
            "mean absolute error {mean_error}"
        )
        error_lines = [
            f"  frame {frame_index}: {true_count} counted, {self.detected_counts[frame_index]} detected"
            for frame_index, true_count in self.true_counts.items()
            if true_count != self.detected_counts[frame_index]
        ]
        return [summary_template.format(**self.to_dict()), *error_lines]


def read_true_counts(path: Path, recording: Recording) -> dict[int, int]:
    """Read the counts table at `path`, sorted by frame index. Every frame must exist in `recording`."""
    counts = dict(sorted(read_counts(path).items()))
    unknown_indices = np.setdiff1d(list(counts), recording.frame_indices)
    if len(unknown_indices):
        raise FewviewError(
            f"{path}: {recording.directory} has no frame with index {unknown_indices[0]}. "
            "The `instant` column must contain the number in an image's file name."
        )
    return counts


def evaluate_counts(evaluator: PolicyEvaluator, recording: Recording, true_counts: dict[int, int]) -> CountMetrics:
    """Count the detections on each frame of the sorted `true_counts`, after `WARMUP_S` of the preceding frames."""
    frame_indices = recording.frame_indices
    counted_indices = np.array(list(true_counts))
    next_counted_indices = counted_indices.take(counted_indices.searchsorted(frame_indices), mode="clip")
    frames_until_count = next_counted_indices - frame_indices
    is_needed = (frames_until_count >= 0) & (frames_until_count <= WARMUP_S * recording.settings.fps)
    detected_counts = {
        frame_index: len(detections.scores)
        for frame_index, detections in evaluator.iter_detections(recording, frame_indices[is_needed].tolist())
        if frame_index in true_counts
    }
    return CountMetrics(true_counts, detected_counts)
