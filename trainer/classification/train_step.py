"""The classifier's training step: the loss on each single view, on a pair of views, and on all sampled views."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainer.classification.config import ClassificationTrainConfig
from trainer.classification.dataset import TrainValidationSplit
from trainer.classification.losses import compute_classification_loss
from trainer.classification.network import ClassificationNetwork
from trainer.classification.view_datasets import MultiViewSample, TrainingViewDataset
from trainer.core.train_loop import TrainingSpec
from trainer.models.mvcnn import POSE_EMBEDDING_SIZE

OFFSET_HIDDEN_SIZE = 128
OFFSET_LOSS_WEIGHT = 0.3


class ClassifierWithLoss(nn.Module):
    """The encoder and the head with their training loss.

    An auxiliary, self-supervised task trains the pose embeddings: given two of them, classify the index offset between
    their cameras. Submodule names are checkpoint keys.
    """

    def __init__(self, network: ClassificationNetwork) -> None:
        super().__init__()
        self.encoder = network.encoder
        self.head = network.head
        self.bearings = nn.Sequential(nn.ReLU(), nn.Linear(POSE_EMBEDDING_SIZE, 2 * OFFSET_HIDDEN_SIZE))
        self.offsets = nn.Linear(OFFSET_HIDDEN_SIZE, network.layout.camera_count)

    def forward(self, batch: MultiViewSample) -> Tensor:
        """Return the scalar loss of `batch`."""
        batch_size, view_count = batch.camera_indices.shape
        view_features, pose_embeddings = self.encoder(batch.frames.flatten(0, 1))
        view_features = view_features.unflatten(0, (batch_size, view_count))
        pose_embeddings = pose_embeddings.unflatten(0, (batch_size, view_count))

        losses = [self._compute_single_view_loss(view_features, batch)]
        for subset_size in sorted({min(2, view_count), view_count} - {1}):
            logits, _ = self.head(view_features[:, :subset_size], augmentation_hint=batch.augmentation_hint)
            losses.append(compute_classification_loss(logits, batch.label, batch.visibility_mask[:, :subset_size]))
        return torch.stack(losses).mean() + OFFSET_LOSS_WEIGHT * self._compute_offset_loss(pose_embeddings, batch)

    def _compute_single_view_loss(self, view_features: Tensor, batch: MultiViewSample) -> Tensor:
        view_count = view_features.shape[1]
        hints = batch.augmentation_hint.repeat_interleave(view_count, dim=0)
        logits, _ = self.head(view_features.flatten(0, 1)[:, None], augmentation_hint=hints)
        labels = batch.label.repeat_interleave(view_count)
        return compute_classification_loss(logits, labels, batch.visibility_mask.reshape(-1, 1))

    def _compute_offset_loss(self, pose_embeddings: Tensor, batch: MultiViewSample) -> Tensor:
        """Return the mean cross-entropy of the camera offset, over ordered pairs of views that contain the object."""
        source_features, target_features = self.bearings(pose_embeddings).chunk(2, dim=-1)
        logits = self.offsets(source_features[:, :, None] * target_features[:, None]).float()
        offsets = batch.camera_indices[:, None] - batch.camera_indices[:, :, None]
        is_flipped = batch.augmentation_hint[:, 1, None, None] > 0  # a flip reverses the order of a camera ring
        offsets = torch.where(is_flipped, -offsets, offsets) % logits.shape[-1]
        pair_mask = batch.visibility_mask[:, None] & batch.visibility_mask[:, :, None] & (offsets != 0)
        pair_losses = functional.cross_entropy(logits.movedim(-1, 1), offsets, reduction="none")
        return (pair_losses * pair_mask).sum() / pair_mask.sum().clamp(min=1)


def create_classification_training_spec(
    network: ClassificationNetwork, split: TrainValidationSplit, config: ClassificationTrainConfig, process_count: int
) -> TrainingSpec[MultiViewSample]:
    """Return the module, dataset and loss that train the classifier. Freezes a pretrained encoder's early stages."""
    if config.pretrained:
        network.encoder.freeze_early_stages()
    head = network.head
    pretrained_modules = nn.ModuleList([network.encoder.stages, head.stages, head.fc6, head.fc7])
    if head.reinforce:
        pretrained_modules.append(head.reinforce)
    dataset = TrainingViewDataset(
        split,
        network.layout.input_size,
        config.seed,
        config.augmentation,
        view_count=config.views_per_object,
        total_sample_count=config.steps * config.objects_per_step * process_count,
    )
    return TrainingSpec(
        name="classifier",
        module=ClassifierWithLoss(network),
        pretrained_parameters=pretrained_modules.parameters(),
        dataset=dataset,
        batch_size=config.objects_per_step,
        compute_loss=_compute_loss,
    )


def _compute_loss(module: nn.Module, batch: MultiViewSample, rng: np.random.Generator) -> Tensor:
    return module(batch)
