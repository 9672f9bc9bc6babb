"""Evaluates classification and retrieval on labeled objects, through the selection loop that `edge.run` uses."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.datasets.object_dataset import UNKNOWN_CLASS, ObjectSample
from edge.selection.classification_loop import ClassificationLoop
from edge.selection.loop import SelectionConfig
from trainer.classification.cached_classifier import CachedClassifier, classify_frame_set
from trainer.classification.metrics import ClassificationMetrics, RetrievalMetrics, compute_retrieval_metrics

logger = logging.getLogger(__name__)

THRESHOLD_ROW_FORMAT = "{:<11} {:>17} {:>18} {:>28}"


@dataclass(frozen=True)
class ClassificationEvaluation:
    """The metrics of one evaluation.

    Attributes:
        descriptor_retrieval: Retrieval with the raw descriptors.
        embedding_retrieval: Retrieval with the learned metric.
    """

    metrics: ClassificationMetrics
    descriptor_retrieval: RetrievalMetrics | None
    embedding_retrieval: RetrievalMetrics | None

    def to_dict(self, threshold: float) -> dict[str, float | None]:
        """Return the metrics at `threshold`, under the keys of `trainer.evaluate --json`."""
        retrievals = {"map": self.embedding_retrieval, "map_without_metric": self.descriptor_retrieval}
        map_values = {
            key: retrieval.mean_average_precision if retrieval else None for key, retrieval in retrievals.items()
        }
        return self.metrics.to_dict() | self.metrics.evaluate_threshold(threshold).model_dump() | map_values

    def format_lines(self, threshold: float) -> list[str]:
        """Return the metrics as text, with a table of thresholds in which the rig's `threshold` is marked."""
        texts = {key: _format_metric(value, "none") for key, value in self.to_dict(threshold).items()}
        lines = [
            f"Instance accuracy {texts['instance_accuracy']}  class accuracy {texts['class_accuracy']}  "
            f"views encoded {texts['encoded_views']}",
            f"Retrieval mAP {texts['map']} with the learned metric, and {texts['map_without_metric']} without",
            THRESHOLD_ROW_FORMAT.format(
                "Threshold", "objects labeled %", "labels incorrect %", "empty or unknown, labeled %"
            ),
        ]
        for row in self.metrics.evaluate_thresholds(threshold):
            percentages = (row.labeled_percent, row.incorrect_percent, row.unknown_labeled_percent)
            cells = [_format_metric(percentage, "-") for percentage in percentages]
            suffix = "  (the rig's threshold)" if row.threshold == threshold else ""
            lines.append(THRESHOLD_ROW_FORMAT.format(f"  {row.threshold:g}", *cells) + suffix)
        return lines


def evaluate_objects(
    classifier: CachedClassifier, samples: Sequence[ObjectSample], config: SelectionConfig, all_first_views: bool
) -> ClassificationEvaluation:
    """Classify `samples` under `config`; with `all_first_views`, once from each possible first view.

    Retrieval is evaluated without early stopping, as in a run with a gallery.
    """
    classes = classifier.manifest.classes
    unseen_classes = sorted({sample.label for sample in samples} - set(classes))
    if unseen_classes:
        logger.warning(
            "The model was not trained on %s; the expected label for those classes is `unknown`.",
            ", ".join(unseen_classes),
        )
    classification_loop = ClassificationLoop(classifier, classifier.rig, config)
    retrieval_loop = classifier.create_loop_without_early_stop(config)
    metrics = ClassificationMetrics()
    descriptors = []
    embeddings = []
    retrieval_labels = []
    for sample, frame_set in classifier.iter_frame_sets(samples, "objects"):
        true_label = sample.label if sample.label in classes else UNKNOWN_CLASS
        first_camera_ids: Sequence[str | None] = frame_set.camera_ids if all_first_views else [None]
        for first_camera_id in first_camera_ids:
            metrics.update(true_label, classify_frame_set(classification_loop, frame_set, first_camera_id))
        if sample.label != UNKNOWN_CLASS:
            classify_frame_set(retrieval_loop, frame_set)
            descriptors.append(classifier.compute_descriptor())
            embeddings.append(classifier.compute_embedding())
            retrieval_labels.append(sample.label)
    return ClassificationEvaluation(
        metrics=metrics,
        descriptor_retrieval=compute_retrieval_metrics(np.array(descriptors), retrieval_labels),
        embedding_retrieval=compute_retrieval_metrics(np.array(embeddings), retrieval_labels),
    )


def _format_metric(value: float | None, placeholder: str) -> str:
    return placeholder if value is None else f"{value:.1f}"
