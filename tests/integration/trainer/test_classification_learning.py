"""Selector training, subset search, temperature scaling and metric learning on synthetic features."""

import numpy as np
import pytest
import torch

from testing.classifiers import CAMERA_COUNT, CLASS_COUNT, create_tiny_classifier
from trainer.classification.config import ClassificationTrainConfig
from trainer.classification.feature_cache import FeatureCache
from trainer.classification.fixed_subsets import find_best_fixed_subsets
from trainer.classification.metric_learning import fit_metric
from trainer.classification.metrics import compute_retrieval_metrics
from trainer.classification.rollout import get_camera_indices, run_rollout
from trainer.classification.selector_training import ClassificationSelectorTrainer
from trainer.classification.validation import fit_temperatures
from trainer.core.distributed import create_accelerator
from trainer.options import Reinforcing

KNOWN_CLASS_COUNT = CLASS_COUNT - 1
TRUE_CLASS_LOGIT = 8.0


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def network():
    """An MVCNN whose logit for class i is `TRUE_CLASS_LOGIT` times feature channel i, with a trainable selector."""
    network = create_tiny_classifier(reinforcing=Reinforcing.OFF, integrating=False)
    network.selector.requires_grad_(True)
    network.head.classes.weight.copy_(TRUE_CLASS_LOGIT * torch.eye(*network.head.classes.weight.shape))
    network.head.classes.bias.zero_()
    return network


def create_feature_cache(network, labels, informative_camera_indices):
    """Only one camera per object sees its class; every pose embedding is the one-hot offset to that camera."""
    object_count = len(labels)
    object_indices = np.arange(object_count)
    view_features = torch.zeros(object_count, CAMERA_COUNT, *network.layout.view_feature_shape)
    view_features[object_indices, informative_camera_indices, labels] = 1
    pose_embeddings = torch.zeros(object_count, CAMERA_COUNT, network.layout.pose_embedding_size)
    for camera_index in range(CAMERA_COUNT):
        offsets = (informative_camera_indices - camera_index) % CAMERA_COUNT
        pose_embeddings[object_indices, camera_index, offsets] = 3
    return FeatureCache(
        view_features=view_features,
        pose_embeddings=pose_embeddings,
        visibility_mask=torch.ones(object_count, CAMERA_COUNT, dtype=torch.bool),
        augmentation_hints=torch.zeros(object_count, 2),
        labels=torch.tensor(labels),
    )


def test_selector_learns_to_choose_the_informative_camera(network, rng):
    labels = rng.integers(KNOWN_CLASS_COUNT, size=300)
    informative_camera_indices = rng.integers(CAMERA_COUNT, size=300)
    cache = create_feature_cache(network, labels, informative_camera_indices)

    def measure_hit_rate():
        transitions = run_rollout(network, cache, np.arange(300), np.ones(CAMERA_COUNT, bool), [1, 0], rng)
        return (get_camera_indices(transitions) == informative_camera_indices[:, None]).any(axis=1).mean()

    assert measure_hit_rate() < 0.6
    config = ClassificationTrainConfig(steps=100)
    ClassificationSelectorTrainer(network, cache, 2, config, create_accelerator()).train_selector()
    assert measure_hit_rate() > 0.95


def test_every_best_fixed_subset_contains_the_informative_camera(network, rng):
    cache = create_feature_cache(network, rng.integers(KNOWN_CLASS_COUNT, size=30), np.full(30, 3))

    subsets = find_best_fixed_subsets(network, cache)

    assert [len(subset) for subset in subsets] == [1, 2, 3, 4, 5]
    assert all(3 in subset for subset in subsets)


def test_temperature_scales_an_overconfident_score_to_the_accuracy(network, rng):
    labels = rng.integers(KNOWN_CLASS_COUNT, size=400)
    cache = create_feature_cache(network, labels, rng.integers(CAMERA_COUNT, size=400))
    cache.labels[:100] = (cache.labels[:100] + 1) % KNOWN_CLASS_COUNT  # reduces the accuracy to 75%

    all_views_temperature = fit_temperatures(network, cache, 400)[-1]

    scores = (torch.tensor([TRUE_CLASS_LOGIT, 0, 0, 0]) / all_views_temperature).softmax(dim=0)
    assert float(scores[0]) == pytest.approx(0.75, abs=0.03)


def test_learned_metric_suppresses_uninformative_dimensions():
    torch.manual_seed(0)
    labels = torch.arange(600) % 3
    informative_features = 0.2 * torch.eye(3)[labels] + 0.02 * torch.randn(600, 3)
    descriptors = torch.cat([informative_features, 0.1 * torch.randn(600, 29)], dim=1)
    projection = torch.nn.Linear(32, 128).requires_grad_(False)

    fit_metric(projection, descriptors[:400], labels[:400], seed=0)

    test_labels = labels[400:].tolist()
    without_metric = compute_retrieval_metrics(descriptors[400:].numpy(), test_labels)
    with_metric = compute_retrieval_metrics(projection(descriptors[400:]).numpy(), test_labels)
    assert with_metric.mean_average_precision > without_metric.mean_average_precision + 15
