"""Compares the view selection policies on the same objects, for every number of views."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import Enum

import numpy as np

from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import ObjectSample
from edge.enums import PolicyName
from edge.selection.loop import SelectionConfig
from edge.utils.records import Record
from trainer.classification.cached_classifier import CachedClassifier, classify_frame_set
from trainer.classification.metrics import compute_accuracy_difference
from trainer.classification.oracle import evaluate_oracle
from trainer.core.statistics import Difference

RANDOM_POLICY_REPEAT_COUNT = 4
DEFAULT_MAX_REPEATED_VIEWS = 3


class ComparisonMethod(str, Enum):
    """A way of choosing views. The values are stored in report.json."""

    LEARNED = "learned, from every first view"
    LEARNED_FIRST_VIEW = "learned, from its own first view"
    FIXED = "best fixed set"
    RANDOM = "random"
    ORACLE = "oracle"


POLICIES = {
    ComparisonMethod.LEARNED: PolicyName.LEARNED,
    ComparisonMethod.LEARNED_FIRST_VIEW: PolicyName.LEARNED,
    ComparisonMethod.FIXED: PolicyName.FIXED,
    ComparisonMethod.RANDOM: PolicyName.RANDOM,
}


class MethodResult(Record):
    """The accuracy of one method with a number of `views`, and its difference from `LEARNED` with as many views."""

    method: ComparisonMethod
    views: int
    instance_accuracy: float
    class_accuracy: float
    against_learned: Difference


def get_max_repeated_views(rig: ClassificationRig) -> int:
    """Return the largest view count at which a method is run repeatedly per object; above it, each is run once."""
    return max(DEFAULT_MAX_REPEATED_VIEWS, rig.views)


def compare_policies(classifier: CachedClassifier, samples: Sequence[ObjectSample], seed: int) -> list[MethodResult]:
    """Evaluate every method without early stopping on `samples`, which must belong to known classes.

    Returns:
        Results in ascending order of view count. The last one, which uses all views, is `LEARNED` only.
    """
    camera_count = len(classifier.rig.cameras)
    max_repeated_views = get_max_repeated_views(classifier.rig)
    loops = {
        (method, view_count): classifier.create_loop_without_early_stop(SelectionConfig(view_count, policy, seed))
        for view_count in range(1, camera_count + 1)
        for method, policy in POLICIES.items()
        if view_count < camera_count or method is ComparisonMethod.LEARNED
    }
    object_accuracies: dict[tuple[ComparisonMethod, int], list[float]] = defaultdict(list)
    for sample_index, (sample, frame_set) in enumerate(classifier.iter_frame_sets(samples, "comparing")):
        for (method, view_count), loop in loops.items():
            first_camera_ids = _list_first_camera_ids(method, frame_set.camera_ids, sample_index)
            if view_count > max_repeated_views:
                first_camera_ids = first_camera_ids[:1]
            results = [classify_frame_set(loop, frame_set, camera_id) for camera_id in first_camera_ids]
            is_correct = [result.top_classes[0][0] == sample.label for result in results]
            object_accuracies[method, view_count].append(float(np.mean(is_correct)))
        # The all-views loop has encoded every view, as the oracle requires.
        is_oracle_correct = evaluate_oracle(classifier, frame_set, sample.label, max_repeated_views)
        for view_count in range(1, camera_count):
            used_view_count = min(view_count, len(is_oracle_correct))
            object_accuracies[ComparisonMethod.ORACLE, view_count].append(is_oracle_correct[used_view_count - 1])

    class_sizes = Counter(sample.label for sample in samples)
    class_balancing_weights = [1 / class_sizes[sample.label] for sample in samples]
    method_results = [
        MethodResult(
            method=method,
            views=view_count,
            instance_accuracy=round(100 * float(np.mean(accuracies)), 2),
            class_accuracy=round(100 * float(np.average(accuracies, weights=class_balancing_weights)), 2),
            against_learned=compute_accuracy_difference(
                accuracies, object_accuracies[ComparisonMethod.LEARNED, view_count]
            ),
        )
        for (method, view_count), accuracies in object_accuracies.items()
    ]
    return sorted(method_results, key=lambda result: result.views)


def _list_first_camera_ids(
    method: ComparisonMethod, camera_ids: Sequence[str], sample_index: int
) -> Sequence[str | None]:
    """Return the first camera of each run of `method` on one object. None leaves the choice to the policy."""
    if method is ComparisonMethod.LEARNED:
        return np.roll(camera_ids, sample_index).tolist()
    if method is ComparisonMethod.RANDOM:
        return [None] * RANDOM_POLICY_REPEAT_COUNT
    return [None]
