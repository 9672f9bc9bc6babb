"""The two blocks of the Relation Network (Yang and Wang, ICCV 2019). Equation numbers refer to that paper.

`view_mask` is a boolean (batch, views) tensor with at least one True per row. The features of masked views must be
zero; they then do not affect the output. Submodule names are keys of the weights file.
"""

import torch
from torch import Tensor, nn


class ReinforcingBlock(nn.Module):
    """Residual attention from every region of every view to the regions of all views.

    Args:
        channel_count: Feature dimension of a region.
        match_size: Dimension of the embedding in which regions are matched.
        normalize_across_views: Take one softmax over all views (equation 8) instead of one per view (equation 9).
    """

    def __init__(self, channel_count: int, match_size: int, normalize_across_views: bool) -> None:
        super().__init__()
        self._normalize_across_views = normalize_across_views
        self.embed = nn.Linear(channel_count, match_size, bias=False)
        self.g = nn.Linear(channel_count, match_size, bias=False)
        self.f = nn.Linear(match_size, channel_count, bias=False)
        nn.init.zeros_(self.f.weight)  # the block is initially the identity

    def compute_attention(self, regions: Tensor, view_mask: Tensor) -> Tensor:
        """Return the normalized matching scores of `regions` (batch, views, regions, channels).

        The result has the shape (batch, views * regions, views, regions).
        """
        embeddings = self.embed(regions).flatten(1, 2)
        similarities = (embeddings @ embeddings.mT).unflatten(2, regions.shape[1:3])
        scores = similarities * embeddings.shape[-1] ** -0.5  # equations 4 and 5
        key_mask = view_mask[:, None, :, None]
        if self._normalize_across_views:
            masked_scores = torch.where(key_mask, scores, -torch.inf)
            return masked_scores.flatten(2).softmax(dim=-1).view_as(scores)  # equation 8
        view_weights = key_mask.to(scores.dtype)
        return scores.softmax(dim=-1) * (view_weights / view_weights.sum(dim=2, keepdim=True))  # equation 9

    def forward(self, regions: Tensor, view_mask: Tensor) -> Tensor:
        """Add to each region the attention-weighted features of its matches. The shape of `regions` is kept."""
        attention = self.compute_attention(regions, view_mask).flatten(2)
        attended = attention @ self.g(regions).flatten(1, 2)
        return regions + self.f(attended).reshape(regions.shape)  # equation 7


class IntegratingBlock(nn.Module):
    """Attention pooling that weights each view by its similarity to all views."""

    def __init__(self, channel_count: int, match_size: int) -> None:
        super().__init__()
        self.embed = nn.Linear(channel_count, match_size, bias=False)

    def compute_importance(self, view_vectors: Tensor, view_mask: Tensor) -> Tensor:
        """Return the (batch, views) pooling weights of `view_vectors` (batch, views, channels).

        Where equation 13 would divide by zero, the unmasked views get equal weights.
        """
        embeddings = self.embed(view_vectors).float()
        mean_embedding = embeddings.mean(dim=1, keepdim=True)
        scores = (embeddings * mean_embedding).mean(dim=-1).relu()  # equation 12, up to a constant factor
        has_positive_score = scores.sum(dim=1, keepdim=True) > 0
        scores = torch.where(has_positive_score, scores, view_mask.to(scores.dtype))
        return scores / scores.sum(dim=1, keepdim=True)  # equation 13

    def forward(self, view_vectors: Tensor, view_mask: Tensor) -> Tensor:
        """Pool `view_vectors` (batch, views, channels) to (batch, channels)."""
        importance = self.compute_importance(view_vectors, view_mask)
        return (importance[..., None] * view_vectors).sum(dim=1)  # equation 14
