"""Selector training for classification, on cached features. The encoder is not updated."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from accelerate import Accelerator

from trainer.classification.config import ClassificationTrainConfig
from trainer.classification.feature_cache import FeatureCache
from trainer.classification.losses import compute_classification_loss
from trainer.classification.network import ClassificationNetwork
from trainer.classification.rollout import get_camera_indices, run_rollout
from trainer.core.distributed import run_optimizer_step
from trainer.core.train_loop import ADAM_BETAS
from trainer.selection.dqn import DQNConfig, Transitions
from trainer.selection.training_schedule import (
    JOINT_EPSILON,
    MAX_ROLLOUT_VIEWS,
    Phase,
    SelectorTrainer,
    sample_available_mask,
    sample_view_count,
)

DQN_CONFIG = DQNConfig(discount=0.99, learning_rate=2e-3, updates_per_round=8, batch_size=128, replay_round_count=60)
EPISODES_PER_ROLLOUT = 128
HEAD_BATCH_SIZE = 32
ROUNDS_PER_CLASSIFIER_STEP = 0.4  # in each phase
MIN_ROUND_COUNT = 10
MAX_ROUND_COUNT = 400
JOINT_LR_RATIO = 0.5  # relative to the backbone's learning rate
JOINT_ROUNDS_PER_ROLLOUT = 3


class ClassificationSelectorTrainer(SelectorTrainer[None]):
    """Trains `network.selector`, and in the joint phase `network.head`. Each round samples objects from `cache`."""

    def __init__(
        self,
        network: ClassificationNetwork,
        cache: FeatureCache,
        max_views: int,
        config: ClassificationTrainConfig,
        accelerator: Accelerator,
    ) -> None:
        super().__init__(
            network.selector,
            DQN_CONFIG,
            camera_count=network.layout.camera_count,
            seed=config.seed,
            joint_rounds_per_rollout=JOINT_ROUNDS_PER_ROLLOUT,
            accelerator=accelerator,
        )
        self._network = network
        self._cache = cache
        self._max_views = max_views
        self._config = config

    def _get_round_count(self, phase: Phase) -> int:
        return int(np.clip(ROUNDS_PER_CLASSIFIER_STEP * self._config.steps, MIN_ROUND_COUNT, MAX_ROUND_COUNT))

    def _iter_batches(self, phase: Phase, round_count: int) -> Iterator[None]:
        return itertools.repeat(None, round_count)

    def _collect_transitions(self, batch: None, epsilon: float) -> list[Transitions]:
        view_count = sample_view_count(self._max_views, min(self._camera_count - 1, MAX_ROLLOUT_VIEWS), self._rng)
        available_mask = sample_available_mask(self._camera_count, view_count, self._rng)
        object_indices = self._sample_object_indices(EPISODES_PER_ROLLOUT)
        return self._run_rollout(object_indices, available_mask, view_count, epsilon)

    def _create_head_optimizer(self) -> torch.optim.Optimizer:
        config = self._config
        parameters = [parameter for parameter in self._network.head.parameters() if parameter.requires_grad]
        learning_rate = JOINT_LR_RATIO * config.learning_rate * config.pretrained_lr_ratio
        return torch.optim.AdamW(parameters, learning_rate, ADAM_BETAS, weight_decay=config.weight_decay, fused=True)

    def _train_head(self, batch: None, optimizer: torch.optim.Optimizer) -> None:
        """Update the head on the selector's views, and on a random number of random views."""
        cache = self._cache
        batch_size = min(HEAD_BATCH_SIZE, cache.get_max_head_batch_size(self._camera_count))
        object_indices = self._sample_object_indices(batch_size)
        available_mask = np.ones(self._camera_count, bool)
        view_count = min(self._max_views, MAX_ROLLOUT_VIEWS)
        transitions = self._run_rollout(object_indices, available_mask, view_count, JOINT_EPSILON)
        random_view_count = int(self._rng.integers(1, self._camera_count + 1))
        random_camera_indices = cache.sample_camera_indices(batch_size, random_view_count, self._rng)

        losses = []
        for camera_indices in (get_camera_indices(transitions), random_camera_indices):
            logits, _ = cache.run_head(self._network.head, object_indices, camera_indices)
            visibility_mask = cache.get_visibility_mask(object_indices, camera_indices)
            losses.append(compute_classification_loss(logits, cache.labels[object_indices], visibility_mask))
        run_optimizer_step(torch.stack(losses).mean(), optimizer, self._accelerator)

    def _run_rollout(
        self, object_indices: np.ndarray, available_mask: np.ndarray, view_count: int, epsilon: float
    ) -> list[Transitions]:
        """Run episodes whose first view is random: the selector learns each one's value, and to continue from any."""
        epsilons = [1.0] + [epsilon] * (view_count - 1)
        return run_rollout(self._network, self._cache, object_indices, available_mask, epsilons, self._rng)

    def _sample_object_indices(self, object_count: int) -> np.ndarray:
        return self._rng.integers(self._cache.object_count, size=object_count)
