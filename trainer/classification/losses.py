"""The classification loss, shared by classifier training and joint training."""

import torch
from torch import Tensor
from torch.nn import functional

LABEL_SMOOTHING = 0.1


def mask_labels(labels: Tensor, visibility_mask: Tensor, class_count: int) -> Tensor:
    """Replace `labels` by the last class, `unknown`, where no view in `visibility_mask` (batch, views) is True."""
    return torch.where(visibility_mask.any(dim=1), labels, class_count - 1)


def compute_classification_loss(logits: Tensor, labels: Tensor, visibility_mask: Tensor) -> Tensor:
    """Return the label-smoothed cross-entropy. The target is `unknown` where no view contains the object."""
    targets = mask_labels(labels, visibility_mask, class_count=logits.shape[1])
    return functional.cross_entropy(logits, targets, label_smoothing=LABEL_SMOOTHING)
