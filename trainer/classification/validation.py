"""Temperature scaling and accuracy measurement on cached validation features."""

import numpy as np
import torch
from torch.nn import functional

from edge.enums import PolicyName
from edge.inference.manifest import ClassificationAccuracy
from trainer.classification.feature_cache import FeatureCache
from trainer.classification.losses import mask_labels
from trainer.classification.network import ClassificationNetwork
from trainer.classification.rollout import get_camera_indices, run_rollout

CANDIDATE_TEMPERATURES = torch.logspace(-0.7, 0.7, 57)
MIN_CALIBRATION_VIEW_COUNT = 1200  # total views sampled to fit one temperature
AUGMENTED_SAMPLES_PER_OBJECT = 4  # this many augmented samples count as one independent object
STOCHASTIC_POLICY_REPEAT_COUNT = 4


@torch.no_grad()
def fit_temperatures(network: ClassificationNetwork, cache: FeatureCache, distinct_object_count: int) -> list[float]:
    """Return the softmax temperature with the lowest cross-entropy, for 1, 2, ... views.

    A validation split of n objects cannot demonstrate an error rate below about 1 / n, so the targets are smoothed by
    1 / (n + 2) (Laplace's rule of succession). `cache` may hold augmented copies of its `distinct_object_count`
    objects.
    """
    rng = np.random.default_rng(0)
    effective_object_count = max(distinct_object_count, cache.object_count / AUGMENTED_SAMPLES_PER_OBJECT)
    label_smoothing = 1 / (effective_object_count + 2)
    temperatures = []
    for view_count in range(1, network.layout.camera_count + 1):
        sample_count = max(MIN_CALIBRATION_VIEW_COUNT // view_count, cache.object_count)
        object_indices = np.arange(sample_count) % cache.object_count
        camera_indices = cache.sample_camera_indices(sample_count, view_count, rng)
        logits, _ = cache.run_head(network.head, object_indices, camera_indices)
        visibility_mask = cache.get_visibility_mask(object_indices, camera_indices)
        targets = mask_labels(cache.labels[object_indices], visibility_mask, network.layout.class_count)
        losses = [
            functional.cross_entropy(logits / temperature, targets, label_smoothing=label_smoothing)
            for temperature in CANDIDATE_TEMPERATURES
        ]
        best_index = int(torch.stack(losses).argmin())
        temperatures.append(round(float(CANDIDATE_TEMPERATURES[best_index]), 3))
    return temperatures


@torch.no_grad()
def measure_accuracies(
    network: ClassificationNetwork,
    cache: FeatureCache,
    distinct_object_count: int,
    max_views: int,
    fixed_subset: tuple[int, ...],
) -> list[ClassificationAccuracy]:
    """Measure the accuracy with all views, and with `max_views` under the learned, fixed and random policies.

    Only the first `distinct_object_count` objects of `cache`, which are unaugmented, are used. If `max_views` exceeds
    1, the learned policy starts from a random view.
    """

    def measure_accuracy(
        policy: PolicyName, object_indices: np.ndarray, camera_indices: np.ndarray
    ) -> ClassificationAccuracy:
        logits, _ = cache.run_head(network.head, object_indices, camera_indices)
        is_correct = logits.argmax(dim=1) == cache.labels[object_indices]
        accuracy = round(100 * float(is_correct.float().mean()), 2)
        return ClassificationAccuracy(max_views=camera_indices.shape[1], policy=policy.value, accuracy=accuracy)

    rng = np.random.default_rng(0)
    camera_count = network.layout.camera_count
    object_indices = np.arange(min(distinct_object_count, cache.object_count))
    all_camera_indices = cache.sample_camera_indices(len(object_indices), camera_count, rng)
    accuracies = [measure_accuracy(PolicyName.LEARNED, object_indices, all_camera_indices)]
    if max_views >= camera_count:
        return accuracies

    repeated_indices = np.tile(object_indices, STOCHASTIC_POLICY_REPEAT_COUNT)
    first_epsilon = 1.0 if max_views > 1 else 0.0
    epsilons = [first_epsilon] + [0.0] * (max_views - 1)
    transitions = run_rollout(network, cache, repeated_indices, np.ones(camera_count, bool), epsilons, rng)
    random_camera_indices = cache.sample_camera_indices(len(repeated_indices), max_views, rng)
    return [
        *accuracies,
        measure_accuracy(PolicyName.LEARNED, repeated_indices, get_camera_indices(transitions)),
        measure_accuracy(PolicyName.FIXED, object_indices, np.tile(fixed_subset, (len(object_indices), 1))),
        measure_accuracy(PolicyName.RANDOM, repeated_indices, random_camera_indices),
    ]
