"""Accuracy, threshold and retrieval metrics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.selection.classification_loop import ClassificationResult
from trainer.classification.metrics import ClassificationMetrics, compute_retrieval_metrics


@pytest.fixture
def metrics():
    metrics = ClassificationMetrics()
    for true_label, predicted_label, score in [*[("a", "a", 0.9)] * 3, ("b", "a", 0.5), ("unknown", "b", 0.7)]:
        metrics.update(true_label, ClassificationResult(["C1"], predicted_label, [(predicted_label, score)]))
    return metrics


def test_accuracy_excludes_the_unknown_class_and_calibration_error_includes_it(metrics):
    expected = {"instance_accuracy": 75, "class_accuracy": 50, "calibration_error": 30, "encoded_views": 1}
    assert metrics.to_dict() == expected


def test_threshold_operating_point(metrics):
    expected = {"threshold": 0.6, "labelled": 75, "wrong": 25, "unknown_labelled": 100}
    assert metrics.evaluate_threshold(0.6).model_dump() == expected


def test_confusion_matrix_has_a_row_per_true_class(metrics):
    assert metrics.compute_confusion_matrix(["a", "b", "unknown"]) == [[3, 0, 0], [1, 0, 0], [0, 1, 0]]


@given(st.lists(st.sampled_from("abc"), min_size=4, max_size=12), st.integers(0, 99))
def test_mean_average_precision_matches_its_definition(labels, seed):
    embeddings = np.random.default_rng(seed).normal(size=(len(labels), 3))
    average_precisions = []
    for query_index, query_label in enumerate(labels):
        distances = np.linalg.norm(embeddings - embeddings[query_index], axis=1)
        relevance = [labels[index] == query_label for index in distances.argsort() if index != query_index]
        precisions = [np.mean(relevance[: rank + 1]) for rank, is_relevant in enumerate(relevance) if is_relevant]
        if precisions:
            average_precisions.append(np.mean(precisions))

    retrieval = compute_retrieval_metrics(embeddings, labels)

    assert retrieval.mean_average_precision == pytest.approx(100 * np.mean(average_precisions), abs=0.01)
    assert retrieval.precisions == sorted(retrieval.precisions, reverse=True)


@pytest.mark.parametrize("labels", [[], ["a", "b"]])
def test_retrieval_is_undefined_without_two_objects_of_one_class(labels):
    assert compute_retrieval_metrics(np.eye(len(labels)), labels) is None
