"""Evaluates several view selection methods on one sequence, in a single pass."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum

from tqdm import tqdm

from edge.config.rig import DetectionRig
from edge.enums import PolicyName
from edge.inference.engine import Engine
from edge.inference.manifest import DetectionManifest
from edge.runtime.factory import create_selection_config
from edge.selection.detection_loop import DetectionLoop
from trainer.detection.cached_detector import CachedDetector
from trainer.detection.dataset import LabeledSequence
from trainer.detection.evaluator import PolicyEvaluator
from trainer.detection.oracle import OraclePolicy

KEYFRAME_S = 1.0  # of the simulated streams


class ComparisonMethod(str, Enum):
    """A view selection method or baseline. The values are stored in report.json."""

    LEARNED = "learned"
    LEARNED_WITH_DECODE_COST = "learned, decoding priced"
    COVERAGE = "coverage"  # replaces the selector after a camera change
    FIXED = "best fixed set"
    ROUND_ROBIN = "round robin"
    RANDOM = "random"
    PER_FRAME = "the paper's scheme"
    ORACLE = "per-instant oracle"
    DOWNSCALED = "all views, fewer pixels"  # with the same total pixel count as `max_views` full views


BASELINE_POLICIES = {
    ComparisonMethod.COVERAGE: PolicyName.COVERAGE,
    ComparisonMethod.FIXED: PolicyName.FIXED,
    ComparisonMethod.ROUND_ROBIN: PolicyName.ROUND_ROBIN,
    ComparisonMethod.RANDOM: PolicyName.RANDOM,
    ComparisonMethod.PER_FRAME: PolicyName.PER_FRAME,
}


@dataclass(frozen=True)
class ComparisonSetup:
    """One configuration to evaluate."""

    method: ComparisonMethod
    max_views: int
    disabled_camera_ids: frozenset[str] = frozenset()


def compare_policies(
    engine: Engine,
    manifest: DetectionManifest,
    rig: DetectionRig,
    sequence: LabeledSequence,
    setups: Iterable[ComparisonSetup],
    seed: int = 0,
) -> dict[ComparisonSetup, PolicyEvaluator]:
    """Evaluate each of `setups` on `sequence`, with the same detector and a recurrent state of its own."""
    recording = sequence.recording
    shared_detector = CachedDetector(engine, manifest, recording.calibrations, rig.floor)
    camera_count = len(shared_detector.camera_ids)
    evaluators = {}
    oracles = []
    for setup in dict.fromkeys(setups):
        is_downscaled = setup.method is ComparisonMethod.DOWNSCALED
        detector = shared_detector.clone(setup.max_views / camera_count if is_downscaled else 1)
        max_views = camera_count if is_downscaled else setup.max_views
        policy_name = BASELINE_POLICIES.get(setup.method, PolicyName.LEARNED)
        config = create_selection_config(rig, recording, max_views, policy_name, seed)
        if setup.method is not ComparisonMethod.LEARNED_WITH_DECODE_COST:
            config = replace(config, decoding_price=0)
        oracle = None
        if setup.method is ComparisonMethod.ORACLE:
            oracle = OraclePolicy(detector)
            oracles.append(oracle)
        loop = DetectionLoop(detector, config, oracle)
        evaluators[setup] = PolicyEvaluator(loop, KEYFRAME_S, setup.disabled_camera_ids)

    for frame_index in tqdm(sequence.frame_indices.tolist(), "comparing", leave=False, disable=None):
        frame_set = shared_detector.cache_frame_set(recording.get_frame_set(frame_index))
        true_positions = sequence.positions.get(frame_index)
        for oracle in oracles:
            oracle.set_frame(frame_set, true_positions)
        for evaluator in evaluators.values():
            evaluator.evaluate_frame(frame_set, true_positions)
    return evaluators
