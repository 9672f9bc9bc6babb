"""Search for the best subset of cameras: exhaustive when there are few subsets, greedy forward selection otherwise."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MIN_SURVIVOR_COUNT = 3

Subset = tuple[int, ...]  # camera indices
# Maps (subset_count, subset_size) camera indices to each subset's loss on one fold of the data.
FoldLoss = Callable[[np.ndarray], np.ndarray]


def find_best_subset(
    camera_indices: Sequence[int], size: int, compute_cost: Callable[[Subset], Any], max_exhaustive_count: int
) -> Subset:
    """Return the subset of `size` of `camera_indices` that minimizes `compute_cost`.

    If there are more than `max_exhaustive_count` such subsets, cameras are added greedily, one at a time.
    """
    if math.comb(len(camera_indices), size) <= max_exhaustive_count:
        return min(itertools.combinations(camera_indices, size), key=compute_cost)
    subset: Subset = ()
    for _ in range(size):
        subset = min(_list_extensions(subset, camera_indices), key=compute_cost)
    return subset


def find_best_subsets(camera_count: int, fold_losses: Sequence[FoldLoss], max_exhaustive_count: int) -> list[Subset]:
    """Return the subset of lowest loss for each size from 1 to `camera_count`, by successive halving.

    If a size has more than `max_exhaustive_count` subsets, only the extensions of the previous size's best subset are
    candidates.
    """
    camera_indices = range(camera_count)
    best_subsets: list[Subset] = []
    for size in range(1, camera_count + 1):
        if size == 1 or math.comb(camera_count, size) <= max_exhaustive_count:
            candidates = list(itertools.combinations(camera_indices, size))
        else:
            candidates = _list_extensions(best_subsets[-1], camera_indices)
        best_subsets.append(_run_successive_halving(fold_losses, np.sort(candidates, axis=1)))
    return best_subsets


def _list_extensions(subset: Subset, camera_indices: Sequence[int]) -> list[Subset]:
    """List the subsets that append one unused camera to `subset`: the candidates of one greedy step."""
    return [(*subset, camera_index) for camera_index in camera_indices if camera_index not in subset]


def _run_successive_halving(fold_losses: Sequence[FoldLoss], candidates: np.ndarray) -> Subset:
    """Return the candidate of lowest total loss, dropping the worse half after every second fold."""
    total_losses = np.zeros(len(candidates))
    if len(candidates) > 1:
        for fold_index, compute_losses in enumerate(fold_losses):
            total_losses += compute_losses(candidates)
            if fold_index % 2:
                survivors = total_losses.argsort()[: max(len(candidates) // 2, MIN_SURVIVOR_COUNT)]
                candidates = candidates[survivors]
                total_losses = total_losses[survivors]
    return tuple(candidates[total_losses.argmin()].tolist())
