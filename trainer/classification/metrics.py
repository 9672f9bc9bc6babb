"""Classification and retrieval metrics, in percent."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from edge.datasets.object_dataset import UNKNOWN_CLASS
from edge.selection.classification_loop import ClassificationResult
from edge.utils.records import Record
from trainer.core.statistics import Difference, bootstrap_difference

STANDARD_THRESHOLDS = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
RECALL_LEVELS = np.linspace(0, 1, 21)
CALIBRATION_BIN_COUNT = 10


class Prediction(NamedTuple):
    """The top-1 class for one object, before the score threshold is applied."""

    true_label: str
    predicted_label: str
    score: float
    view_count: int

    @property
    def is_correct(self) -> bool:
        """True if the top-1 class is the true class."""
        return self.predicted_label == self.true_label

    def is_labeled(self, threshold: float) -> bool:
        """Return True if the runtime would publish a label other than `unknown` at `threshold`."""
        return self.predicted_label != UNKNOWN_CLASS and self.score >= threshold


class ThresholdMetrics(Record):
    """The operating point of one score threshold. A percentage is None if its denominator is zero.

    Attributes:
        labeled_percent: Objects of known classes that get a label.
        incorrect_percent: Labels that are incorrect.
        unknown_labeled_percent: Empty scenes and objects of unknown classes that get a label.
    """

    threshold: float
    labeled_percent: Annotated[float | None, Field(alias="labelled")]
    incorrect_percent: Annotated[float | None, Field(alias="wrong")]
    unknown_labeled_percent: Annotated[float | None, Field(alias="unknown_labelled")]


@dataclass
class ClassificationMetrics:
    """Accumulates predictions. Accuracy is top-1 over the objects of known classes, regardless of any threshold."""

    predictions: list[Prediction] = field(default_factory=list)

    def update(self, true_label: str, result: ClassificationResult) -> None:
        """Record the `result` for one object."""
        predicted_label, score = result.top_classes[0]
        self.predictions.append(Prediction(true_label, predicted_label, score, len(result.camera_ids)))

    def to_dict(self) -> dict[str, float | None]:
        """Return instance and mean class accuracy, the expected calibration error, and the mean view count."""
        known = self._select_known()
        class_sizes = Counter(prediction.true_label for prediction in known)
        correct_counts = Counter(prediction.true_label for prediction in known if prediction.is_correct)
        class_accuracies = [correct_counts[label] / class_size for label, class_size in class_sizes.items()]
        view_counts = [prediction.view_count for prediction in known or self.predictions]
        return {
            "instance_accuracy": _compute_mean_percent([prediction.is_correct for prediction in known]),
            "class_accuracy": _compute_mean_percent(class_accuracies),
            "calibration_error": self._compute_calibration_error(),
            "encoded_views": round(float(np.mean(view_counts)), 3),
        }

    def evaluate_threshold(self, threshold: float) -> ThresholdMetrics:
        """Return the operating point of `threshold`."""
        known = self._select_known()
        unknown = [prediction for prediction in self.predictions if prediction.true_label == UNKNOWN_CLASS]
        labeled = [prediction for prediction in self.predictions if prediction.is_labeled(threshold)]
        return ThresholdMetrics(
            threshold=threshold,
            labeled_percent=_compute_mean_percent([prediction.is_labeled(threshold) for prediction in known]),
            incorrect_percent=_compute_mean_percent([not prediction.is_correct for prediction in labeled]),
            unknown_labeled_percent=_compute_mean_percent([prediction.is_labeled(threshold) for prediction in unknown]),
        )

    def evaluate_thresholds(self, rig_threshold: float) -> list[ThresholdMetrics]:
        """Return the operating points of `STANDARD_THRESHOLDS` and `rig_threshold`, in ascending order."""
        return [self.evaluate_threshold(threshold) for threshold in sorted({*STANDARD_THRESHOLDS, rig_threshold})]

    def compute_confusion_matrix(self, classes: Sequence[str]) -> list[list[int]]:
        """Return counts with a row per true class and a column per predicted class."""
        counts = Counter((prediction.true_label, prediction.predicted_label) for prediction in self.predictions)
        return [[counts[true_label, predicted_label] for predicted_label in classes] for true_label in classes]

    def _select_known(self) -> list[Prediction]:
        return [prediction for prediction in self.predictions if prediction.true_label != UNKNOWN_CLASS]

    def _compute_calibration_error(self) -> float:
        scores = np.array([prediction.score for prediction in self.predictions])
        is_correct = np.array([prediction.is_correct for prediction in self.predictions])
        bin_indices = (scores * CALIBRATION_BIN_COUNT).astype(int).clip(max=CALIBRATION_BIN_COUNT - 1)
        bin_errors = np.bincount(bin_indices, weights=is_correct - scores)
        return round(100 * float(np.abs(bin_errors).sum()) / len(scores), 2)


class RetrievalMetrics(Record):
    """The mAP, and the mean interpolated precision at each of `RECALL_LEVELS`."""

    mean_average_precision: float
    precisions: list[float]


def compute_retrieval_metrics(embeddings: np.ndarray, labels: Sequence[str]) -> RetrievalMetrics | None:
    """Evaluate leave-one-out retrieval by Euclidean distance; objects of the query's class are relevant.

    Returns:
        None if no class has two objects.
    """
    if not labels:
        return None
    _, class_indices = np.unique(labels, return_inverse=True)
    squared_norms = np.square(embeddings).sum(axis=1)
    average_precisions = []
    precision_curves = []
    for query_index, query in enumerate(embeddings):
        ranking = (squared_norms - 2 * embeddings @ query).argsort()
        ranking = ranking[ranking != query_index]
        relevant_ranks = np.flatnonzero(class_indices[ranking] == class_indices[query_index]) + 1
        relevant_count = len(relevant_ranks)
        if not relevant_count:
            continue
        precisions = np.arange(1, relevant_count + 1) / relevant_ranks
        interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
        retrieved_counts = np.ceil(RECALL_LEVELS * relevant_count - 1e-9).astype(int).clip(min=1)
        average_precisions.append(precisions.mean())
        precision_curves.append(interpolated_precisions[retrieved_counts - 1])
    if not average_precisions:
        return None
    return RetrievalMetrics(
        mean_average_precision=round(100 * float(np.mean(average_precisions)), 2),
        precisions=(100 * np.mean(precision_curves, axis=0)).round(2).tolist(),
    )


def compute_accuracy_difference(accuracies: Sequence[float], reference_accuracies: Sequence[float]) -> Difference:
    """Return the accuracy gain over the reference, by a paired bootstrap over per-object accuracies in [0, 1]."""
    gains = 100 * (np.array(accuracies) - np.array(reference_accuracies))
    return bootstrap_difference(gains.mean(), lambda rng: rng.choice(gains, len(gains)).mean())


def _compute_mean_percent(values: Sequence[float]) -> float | None:
    return round(100 * float(np.mean(values)), 2) if values else None
