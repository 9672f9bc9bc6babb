"""The classification report: a comparison of all policies, confusion, thresholds, attention and retrieval."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from edge.datasets.object_dataset import ObjectDataset, ObjectSample
from edge.errors import FewviewError
from trainer.classification.cached_classifier import CachedClassifier
from trainer.classification.comparison import ComparisonMethod, get_max_repeated_views
from trainer.classification.dataset import group_by_label
from trainer.classification.evaluator import ClassificationEvaluation
from trainer.classification.network import ClassificationNetwork
from trainer.reporting.attention import AttentionSummary
from trainer.reporting.classification_plots import plot_accuracy, plot_confusion_matrix, plot_retrieval, plot_views
from trainer.reporting.classification_results import compute_classification_results
from trainer.reporting.html import write_report
from trainer.reporting.plots import render_png

MAX_EXAMPLE_OBJECT_COUNT = 4


def write_classification_report(
    directory: Path,
    *,
    description: str,
    dataset: ObjectDataset,
    evaluation: ClassificationEvaluation,
    classifier: CachedClassifier,
    network: ClassificationNetwork,
    seed: int,
    max_object_count: int,
) -> Path:
    """Compare the policies on at most `max_object_count` objects of `dataset`, and return the page's path.

    Args:
        directory: The output directory.
        description: The dataset, the policy and the engine of `evaluation`.
        dataset: The evaluated objects.
        evaluation: The metrics on all of `dataset`.
        classifier: Runs the policy comparison.
        network: The same model in torch, for the attention plots.
        seed: Seeds the random policy.
        max_object_count: Upper bound on the number of objects in the policy comparison.
    """
    known_classes = classifier.manifest.classes[:-1]
    known_samples = [sample for sample in dataset.samples if sample.label in known_classes]
    if not known_samples:
        raise FewviewError(f"--report requires objects of the model's classes, but {dataset.directory} has none.")
    compared_samples = _select_evenly(known_samples, max_object_count)
    results = compute_classification_results(
        classifier, evaluation, compared_samples, description, dataset.settings.simulated, seed
    )

    first_sample_per_class = [class_samples[0] for class_samples in group_by_label(known_samples).values()]
    examples = _select_evenly(first_sample_per_class, MAX_EXAMPLE_OBJECT_COUNT)
    summaries = [AttentionSummary.from_sample(sample, network) for sample in examples]
    images = {
        "accuracy.png": render_png(partial(plot_accuracy, results)),
        "confusion.png": render_png(partial(plot_confusion_matrix, results)),
        "importance.png": render_png(partial(plot_views, summaries, show_regions=False)),
    }
    if network.head.reinforce:
        images["matches.png"] = render_png(partial(plot_views, summaries, show_regions=True))
    if results.retrieval:
        images["retrieval.png"] = render_png(partial(plot_retrieval, results))
    return write_report(
        directory,
        "classification.html",
        results,
        images,
        methods=ComparisonMethod,
        rig_name=classifier.rig.name,
        max_repeated_views=get_max_repeated_views(classifier.rig),
        has_integrating_block=network.head.integrate is not None,
    )


def _select_evenly(samples: Sequence[ObjectSample], max_count: int) -> list[ObjectSample]:
    indices = np.linspace(0, len(samples) - 1, min(max_count, len(samples))).round().astype(int)
    return [samples[index] for index in indices]
