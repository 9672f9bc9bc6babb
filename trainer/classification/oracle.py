"""The oracle policy, which chooses views using the true label."""

import numpy as np

from edge.video.frame_set import FrameSet
from trainer.classification.cached_classifier import CachedClassifier


def evaluate_oracle(
    classifier: CachedClassifier, frame_set: FrameSet, true_label: str, max_greedy_views: int
) -> list[bool]:
    """Greedily add the view that maximizes the score of `true_label`. All views must already be encoded.

    After `max_greedy_views` views, the remaining cameras keep their last ranking, to avoid rescoring each of them.

    Returns:
        Whether the top-1 class is correct after 1, 2, ... views.
    """
    true_class_index = classifier.manifest.classes.index(true_label)
    remaining_indices = [classifier.camera_ids.index(camera_id) for camera_id in frame_set.camera_ids]
    selected_indices: list[int] = []

    def compute_scores(camera_indices: list[int]) -> np.ndarray:
        classifier.set_views(camera_indices)
        return classifier.compute_scores()

    def score_candidate(camera_index: int) -> float:
        return compute_scores([*selected_indices, camera_index])[true_class_index]

    is_correct = []
    while remaining_indices:
        if len(selected_indices) < max_greedy_views:
            remaining_indices.sort(key=score_candidate)
        selected_indices.append(remaining_indices.pop())
        is_correct.append(bool(compute_scores(selected_indices).argmax() == true_class_index))
    return is_correct
