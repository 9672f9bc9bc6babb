"""The single-pass comparison of selection methods, with the frozen detection model."""

import pytest

from edge.config.loading import load_rig
from edge.enums import PolicyName
from edge.runtime.factory import create_detection_loop, open_model
from trainer.detection.comparison import KEYFRAME_S, ComparisonMethod, ComparisonSetup, compare_policies
from trainer.detection.dataset import DatasetSplit, LabeledSequence
from trainer.detection.evaluator import PolicyEvaluator


@pytest.fixture(scope="module")
def rig(detection_site):
    return load_rig(detection_site.rig)


@pytest.fixture(scope="module")
def sequence(detection_site, rig):
    return LabeledSequence.open(detection_site.test_recording, rig, DatasetSplit.ALL)


@pytest.fixture(scope="module")
def loaded(rig, detection_model):
    with open_model(rig, detection_model, simulated=True) as loaded_model:
        yield loaded_model


@pytest.fixture(scope="module")
def evaluators(loaded, rig, sequence):
    setups = [ComparisonSetup(method, max_views) for method in ComparisonMethod for max_views in (1, 2)]
    return compare_policies(loaded.engine, loaded.model.manifest, rig, sequence, setups)


@pytest.mark.parametrize(
    ("method", "policy"),
    [
        (ComparisonMethod.LEARNED_WITH_DECODE_COST, PolicyName.LEARNED),
        (ComparisonMethod.ROUND_ROBIN, PolicyName.ROUND_ROBIN),
    ],
)
def test_cached_evaluation_equals_standalone_evaluation(loaded, rig, sequence, evaluators, method, policy):
    loop = create_detection_loop(loaded.engine, loaded.model, rig, sequence.recording, 2, policy, seed=0)
    standalone = PolicyEvaluator(loop, KEYFRAME_S)
    standalone.evaluate_sequence(sequence)
    cached = evaluators[ComparisonSetup(method, 2)]
    assert cached.metrics.frame_count == 60
    assert cached.metrics == standalone.metrics
    assert cached.compute_costs() == standalone.compute_costs()


def test_no_single_view_policy_beats_the_oracle_and_downscaled_baselines(evaluators):
    best_method = max(ComparisonMethod, key=lambda method: evaluators[ComparisonSetup(method, 1)].metrics.moda)
    assert best_method in (ComparisonMethod.ORACLE, ComparisonMethod.DOWNSCALED)


@pytest.mark.parametrize("max_views", [1, 2])
def test_fallback_policy_is_as_accurate_as_round_robin(evaluators, max_views):
    fallback = evaluators[ComparisonSetup(ComparisonMethod.COVERAGE, max_views)]
    round_robin = evaluators[ComparisonSetup(ComparisonMethod.ROUND_ROBIN, max_views)]
    assert fallback.metrics.moda >= round_robin.metrics.moda
