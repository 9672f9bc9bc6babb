"""The loss of the detection head."""

import torch
from torch import Tensor
from torch.nn import functional

OFFSET_LOSS_WEIGHT = 0.25
OFFSET_HEATMAP_THRESHOLD = 0.4  # offsets are supervised where the target heatmap exceeds this


def compute_cell_losses(output: Tensor, target: Tensor) -> Tensor:
    """Return the (..., rows, columns) loss of each cell: a heatmap term plus an L1 offset term.

    The heatmap term is the quality focal loss (Li et al., 2020): cross-entropy with the soft target, weighted by the
    squared error, so that the empty floor contributes almost nothing.

    Args:
        output: (..., 3, rows, columns) heatmap logits and offsets.
        target: (..., 4, rows, columns) from `create_floor_target`. It is broadcast against `output`.
    """
    logits = output[..., 0, :, :]
    target_heatmap = target[..., 0, :, :]
    loss_mask = target[..., 3, :, :]
    cross_entropy = functional.binary_cross_entropy_with_logits(
        logits, target_heatmap.expand_as(logits), reduction="none"
    )
    offset_errors = (output[..., 1:, :, :] - target[..., 1:3, :, :]).abs().sum(dim=-3)
    heatmap_losses = cross_entropy * (logits.sigmoid() - target_heatmap).square()
    offset_losses = OFFSET_LOSS_WEIGHT * offset_errors * torch.relu(target_heatmap - OFFSET_HEATMAP_THRESHOLD)
    return (heatmap_losses + offset_losses) * loss_mask
