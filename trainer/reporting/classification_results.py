"""The measurements of the classification report. The field names, or their aliases, are the keys of report.json."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from edge.datasets.object_dataset import ObjectSample
from edge.utils.records import Record
from trainer.classification.cached_classifier import CachedClassifier
from trainer.classification.comparison import MethodResult, compare_policies
from trainer.classification.evaluator import ClassificationEvaluation
from trainer.classification.metrics import RetrievalMetrics, ThresholdMetrics


class ClassificationResults(Record):
    """The content of report.json.

    Attributes:
        description: The dataset, the policy and the engine of the evaluation.
        confusion_matrix: A row per true class and a column per predicted class, in the order of `classes`.
        results: The policy comparison, on `compared_object_count` objects. The last result uses all views.
    """

    description: Annotated[str, Field(alias="setting")]
    is_simulated: Annotated[bool, Field(alias="simulated")]
    metrics: Annotated[dict[str, float | None], Field(alias="measures")]
    thresholds: list[ThresholdMetrics]
    classes: list[str]
    confusion_matrix: Annotated[list[list[int]], Field(alias="confusion")]
    retrieval: dict[str, RetrievalMetrics]
    compared_object_count: Annotated[int, Field(alias="compared_objects")]
    results: list[MethodResult]


def compute_classification_results(
    classifier: CachedClassifier,
    evaluation: ClassificationEvaluation,
    compared_samples: Sequence[ObjectSample],
    description: str,
    is_simulated: bool,
    seed: int,
) -> ClassificationResults:
    """Compare all policies on `compared_samples`, and combine the comparison with `evaluation`."""
    classes = classifier.manifest.classes
    retrievals = {"learned metric": evaluation.embedding_retrieval, "descriptor": evaluation.descriptor_retrieval}
    return ClassificationResults(
        description=description,
        is_simulated=is_simulated,
        metrics=evaluation.metrics.to_dict(),
        thresholds=evaluation.metrics.evaluate_thresholds(classifier.rig.threshold),
        classes=classes,
        confusion_matrix=evaluation.metrics.compute_confusion_matrix(classes),
        retrieval={name: retrieval for name, retrieval in retrievals.items() if retrieval},
        compared_object_count=len(compared_samples),
        results=compare_policies(classifier, compared_samples, seed),
    )
