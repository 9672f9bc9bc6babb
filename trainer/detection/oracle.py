"""The oracle policy, which selects views with access to the ground truth."""

import numpy as np

from edge.inference.postprocessing import PeakFinder
from edge.selection.policies import SelectionState, score_by_idle_time
from edge.video.frame_set import FrameSet
from trainer.detection.cached_detector import CachedDetector
from trainer.detection.metrics import DetectionMetrics
from trainer.selection.subset_search import Subset, find_best_subset

MAX_EXHAUSTIVE_SUBSET_COUNT = 10


class OraclePolicy:
    """Selects the cameras that give the fewest errors on the current frame, given the recurrent state.

    It does not plan ahead, and falls back to round robin on unlabeled frames. Call `set_frame` before each tick.
    """

    def __init__(self, detector: CachedDetector) -> None:
        self._detector = detector
        self._peak_finder = PeakFinder(detector.grid, detector.floor)

    def set_frame(self, frame_set: FrameSet, true_positions: np.ndarray | None) -> None:
        """Provide the next tick's frames and their ground truth, which is None for an unlabeled frame."""
        self._frame_set = frame_set
        self._true_positions = true_positions
        self._best_subset: Subset = ()

    def __call__(self, state: SelectionState) -> np.ndarray:
        """Return (cameras,) values: 1 for the members of the best subset, and 0 for the other cameras."""
        if self._true_positions is None:
            return score_by_idle_time(state)
        if not self._best_subset:
            self._best_subset = find_best_subset(
                self._cache_available_views(), state.max_views, self._compute_cost, MAX_EXHAUSTIVE_SUBSET_COUNT
            )
        return np.isin(np.arange(len(state.used_mask)), self._best_subset).astype(float)

    def _cache_available_views(self) -> list[int]:
        """Encode the view of every camera that has an image, and return the indices of those cameras."""
        camera_indices = []
        for camera_index, camera_id in enumerate(self._detector.camera_ids):
            if camera_id not in self._frame_set.camera_ids:
                continue
            image = self._frame_set.get_image(camera_id, self._detector.input_size)
            if image is not None:
                self._detector.cache_view(camera_index, image)
                camera_indices.append(camera_index)
        return camera_indices

    def _compute_cost(self, subset: Subset) -> tuple[int, float]:
        """Return a sort key: the error count, with ties broken by localization accuracy."""
        assert self._true_positions is not None
        maps = self._detector.preview_subset(subset)
        detections = self._peak_finder.find_peaks(maps, self._detector.manifest.threshold)
        metrics = DetectionMetrics()
        metrics.update(self._true_positions, detections.positions)
        return metrics.error_count, -metrics.localization_score
