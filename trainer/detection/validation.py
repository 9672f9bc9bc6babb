"""Tunes the detection threshold on the validation blocks, through the same loop that `edge.run` uses."""

from collections.abc import Sequence

import numpy as np

from edge.config.rig import DetectionRig
from edge.enums import PolicyName
from edge.inference.detector import Detector
from edge.inference.engine import Engine
from edge.inference.manifest import DetectionAccuracy, DetectionManifest
from edge.inference.postprocessing import Detections
from edge.runtime.factory import create_selection_config
from edge.selection.detection_loop import DetectionLoop
from trainer.detection.dataset import LabeledSequence
from trainer.detection.evaluator import PolicyEvaluator
from trainer.detection.metrics import DetectionMetrics

CANDIDATE_THRESHOLDS = np.arange(0.1, 0.8, 0.02).round(2)
# With a few hundred positions the MODA curve is noisy, and the maximum of the smoothed curve generalizes better.
THRESHOLD_SMOOTHING_SIGMA = 0.05

FrameResults = list[tuple[np.ndarray, Detections]]  # the true positions and the detections of each labeled frame


def tune_threshold(
    engine: Engine, manifest: DetectionManifest, blocks: Sequence[LabeledSequence], rig: DetectionRig
) -> DetectionManifest:
    """Return a copy of `manifest` with the best threshold on the validation `blocks`, and the accuracy at it."""
    permissive_manifest = manifest.model_copy(update={"threshold": CANDIDATE_THRESHOLDS[0]})
    results = {
        (max_views, policy): _collect_results(engine, permissive_manifest, blocks, rig, max_views, policy)
        for max_views, policy in _list_runs(len(manifest.cameras), rig.views)
    }
    threshold = _select_threshold(list(results.values()))
    accuracies = [
        DetectionAccuracy(max_views=max_views, policy=policy.value, **_compute_metrics(frames, threshold).to_dict())
        for (max_views, policy), frames in results.items()
    ]
    return manifest.model_copy(update={"threshold": threshold, "validation": accuracies})


def _list_runs(camera_count: int, rig_max_views: int) -> list[tuple[int, PolicyName]]:
    """List the (max_views, policy) pairs to validate."""
    runs = [(camera_count, PolicyName.LEARNED)]
    if rig_max_views < camera_count:
        runs += [(rig_max_views, PolicyName.LEARNED), (rig_max_views, PolicyName.FIXED)]
    if camera_count > 1:
        # With many views MODA is insensitive to the threshold; a single view supplies low-confidence detections.
        runs.append((1, PolicyName.ROUND_ROBIN))
    return runs


def _collect_results(
    engine: Engine,
    manifest: DetectionManifest,
    blocks: Sequence[LabeledSequence],
    rig: DetectionRig,
    max_views: int,
    policy: PolicyName,
) -> FrameResults:
    """Run a new loop over each of `blocks`."""
    results: FrameResults = []
    for block in blocks:
        recording = block.recording
        detector = Detector(engine, manifest, recording.calibrations, manifest.layout.grid.floor)
        loop = DetectionLoop(detector, create_selection_config(rig, recording, max_views, policy, seed=0))
        for frame_index, detections in PolicyEvaluator(loop).iter_detections(recording, block.frame_indices.tolist()):
            if frame_index in block.positions:
                results.append((block.positions[frame_index], detections))
    return results


def _compute_metrics(results: FrameResults, threshold: float) -> DetectionMetrics:
    metrics = DetectionMetrics()
    for true_positions, detections in results:
        metrics.update(true_positions, detections.filter_by_score(threshold).positions)
    return metrics


def _select_threshold(run_results: Sequence[FrameResults]) -> float:
    """Return the threshold that maximizes the Gaussian-smoothed sum of the runs' MODA."""
    thresholds = CANDIDATE_THRESHOLDS
    total_modas = np.array(
        [sum(_compute_metrics(results, threshold).moda for results in run_results) for threshold in thresholds]
    )
    kernel = np.exp(-(((thresholds[:, None] - thresholds) / THRESHOLD_SMOOTHING_SIGMA) ** 2) / 2)
    smoothed_modas = kernel @ total_modas / kernel.sum(axis=1)
    return float(thresholds[smoothed_modas.argmax()])
