"""Search for the best fixed camera subset of each size, on cached validation features."""

import functools

import numpy as np
import torch
from torch.nn import functional

from trainer.classification.feature_cache import FeatureCache
from trainer.classification.network import ClassificationNetwork
from trainer.selection.subset_search import find_best_subsets

MAX_EXHAUSTIVE_SUBSET_COUNT = 220
FOLD_COUNT = 10


@torch.no_grad()
def find_best_fixed_subsets(network: ClassificationNetwork, cache: FeatureCache) -> list[tuple[int, ...]]:
    """Return the camera indices with the lowest cross-entropy on `cache`, for 1, 2, ... cameras."""

    def compute_subset_losses(object_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        subset_count = len(subsets)
        camera_indices = subsets.repeat(len(object_indices), axis=0)
        logits, _ = cache.run_head(network.head, np.tile(object_indices, subset_count), camera_indices)
        labels = cache.labels[object_indices].repeat(subset_count)
        losses = functional.cross_entropy(logits, labels, reduction="none")
        return losses.view(subset_count, -1).sum(dim=1).cpu().numpy()

    folds = np.array_split(np.arange(cache.object_count), min(FOLD_COUNT, cache.object_count))
    fold_losses = [functools.partial(compute_subset_losses, fold) for fold in folds]
    return find_best_subsets(network.layout.camera_count, fold_losses, MAX_EXHAUSTIVE_SUBSET_COUNT)
