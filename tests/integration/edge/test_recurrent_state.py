"""Properties of the recurrent state that need long or scripted scenes. The model was trained at 5 fps."""

import pytest

from edge.config.loading import load_rig
from edge.inference.model_directory import ModelDirectory
from edge.runtime.engine_cache import open_engine
from testing.scripted_scenes import EMPTY_FLOOR, ScriptedSceneRunner, sample_standing_people

STATIC_SCENES = [(2, 600), (25, 48)]  # tick rate in Hz, duration in seconds: 1,200 ticks each


@pytest.fixture(scope="module")
def rig(detection_site):
    return load_rig(detection_site.rig)


@pytest.fixture(scope="module")
def create_runner(rig, detection_model):
    model = ModelDirectory.open(detection_model)
    engine, _ = open_engine(model)
    with engine:
        yield lambda max_views, rate_hz: ScriptedSceneRunner(engine, model.manifest, rig, max_views, rate_hz)


def test_accuracy_is_independent_of_the_tick_rate(create_runner):
    moda = [create_runner(2, rate_hz).evaluate_walking_crowd(7, 20).moda for rate_hz in (2, 5, 25)]
    assert min(moda) > 93
    assert max(moda) - min(moda) < 3


@pytest.mark.parametrize("rate_hz", [2, 10, 25])
@pytest.mark.parametrize("max_views", [1, 2])
def test_detections_of_removed_people_end_within_a_second(create_runner, max_views, rate_hz):
    runner = create_runner(max_views, rate_hz)
    assert max(runner.measure_ghost_duration_s(7, seed) for seed in range(2)) < 1


@pytest.mark.parametrize(("rate_hz", "duration_s"), STATIC_SCENES)
def test_motionless_person_is_detected_on_every_tick(create_runner, rig, rate_hz, duration_s):
    metrics = create_runner(2, rate_hz).evaluate_static_scene(sample_standing_people(rig, 1), duration_s)
    assert metrics.ground_truth_count == rate_hz * (duration_s - 1)
    assert metrics.false_negatives == 0
    assert metrics.false_positives == 0


@pytest.mark.parametrize(("rate_hz", "duration_s"), STATIC_SCENES)
def test_empty_floor_has_no_detections(create_runner, rate_hz, duration_s):
    metrics = create_runner(2, rate_hz).evaluate_static_scene(EMPTY_FLOOR, duration_s)
    assert metrics.frame_count == rate_hz * (duration_s - 1)
    assert metrics.false_positives == 0
