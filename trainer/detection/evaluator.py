"""Runs a detection loop over recorded frames. Validation, evaluation and the reports all use this."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from edge.datasets.recording import Recording
from edge.inference.postprocessing import EMPTY_DETECTIONS, Detections
from edge.selection.detection_loop import DetectionLoop
from edge.video.frame_set import FrameSet
from trainer.detection.dataset import LabeledSequence
from trainer.detection.decode_cost import DecodeCostModel
from trainer.detection.mask_statistics import MaskStatistics
from trainer.detection.metrics import DetectionMetrics


class PolicyEvaluator:
    """Accumulates the accuracy and the cost of the selection policy of `loop`.

    Args:
        loop: The loop to run.
        keyframe_s: The keyframe interval of the simulated streams; see `DecodeCostModel`.
        disabled_camera_ids: Cameras that are hidden from the loop.
        missing_camera_ids: Cameras that the recording lacks, which are reported as masked.
    """

    def __init__(
        self,
        loop: DetectionLoop,
        keyframe_s: float = 0,
        disabled_camera_ids: Collection[str] = (),
        missing_camera_ids: Collection[str] = (),
    ) -> None:
        self.loop = loop
        self.metrics = DetectionMetrics()
        self.mask_statistics = MaskStatistics(missing_camera_ids)
        self._disabled_camera_ids = disabled_camera_ids
        self._decode_cost_model = DecodeCostModel(loop.detector.camera_ids, keyframe_s)
        self._view_counts: Counter[str] = Counter()
        self._tick_count = 0
        self._forced_count = 0
        self._coverage_sum = 0.0

    def evaluate_frame(self, frame_set: FrameSet, true_positions: np.ndarray | None) -> Detections:
        """Run one tick and return its detections. They are scored unless `true_positions` is None."""
        frame_set = self._decode_cost_model.wrap_frame_set(frame_set)
        camera_ids = [camera_id for camera_id in frame_set.camera_ids if camera_id not in self._disabled_camera_ids]
        result = self.loop.run_tick(replace(frame_set, camera_ids=camera_ids))
        self._tick_count += 1
        self.mask_statistics.add_tick(self.loop.fault_reasons)
        detections = EMPTY_DETECTIONS
        if result:
            detections = result.detections
            self._view_counts.update(result.camera_ids)
            self._forced_count += result.forced_count
            self._coverage_sum += result.coverage
        if true_positions is not None:
            self.metrics.update(true_positions, detections.positions)
        return detections

    def iter_detections(self, recording: Recording, frame_indices: Iterable[int]) -> Iterator[tuple[int, Detections]]:
        """Run one tick on each of `frame_indices`, and yield the frame index with the detections, without scoring."""
        for frame_index in frame_indices:
            yield frame_index, self.evaluate_frame(recording.get_frame_set(frame_index), None)

    def evaluate_sequence(self, sequence: LabeledSequence) -> None:
        """Run one tick on every frame of `sequence`, and score the labeled ones. A terminal shows a progress bar."""
        for frame_index in tqdm(sequence.frame_indices.tolist(), "frames", leave=False, disable=None):
            self.evaluate_frame(sequence.recording.get_frame_set(frame_index), sequence.positions.get(frame_index))

    @property
    def camera_usage(self) -> dict[str, float]:
        """The fraction of ticks on which each camera was used."""
        return {
            camera_id: round(self._view_counts[camera_id] / self._tick_count, 4)
            for camera_id in self.loop.detector.camera_ids
        }

    def compute_costs(self) -> dict[str, float]:
        """Return the views per tick and the decoded, covered and coverage-forced fractions, under their JSON keys."""
        view_count = self._view_counts.total()
        costs = {
            "encoded_views": view_count / self._tick_count,
            "decoded_share": self._decode_cost_model.decoded_fraction,
            "coverage": self._coverage_sum / self._tick_count,
            "forced_share": self._forced_count / max(view_count, 1),
        }
        return {key: round(value, 4) for key, value in costs.items()}
