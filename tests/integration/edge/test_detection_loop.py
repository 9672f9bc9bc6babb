from dataclasses import replace

import numpy as np
import pytest

from edge.config.loading import load_rig
from edge.datasets.recording import Recording
from edge.enums import PolicyName
from edge.geometry.floor import Floor, Obstacle
from edge.inference.detector import Detector
from edge.inference.model_directory import ModelDirectory
from edge.monitoring.displacement import DISPLACED_REASON, create_displacement_detectors
from edge.monitoring.freeze import FROZEN_REASON, MOTIONLESS_PEOPLE_REASON
from edge.monitoring.image_quality import COVERED_REASON, OVEREXPOSED_REASON
from edge.monitoring.lighting import DIM_REASON, MONOCHROME_REASON
from edge.monitoring.obstruction import BLANK_REASON, OBSTRUCTED_REASON
from edge.runtime.engine_cache import open_engine
from edge.runtime.factory import create_detection_loop
from edge.selection.detection_loop import DetectionLoop
from edge.selection.loop import SelectionConfig
from testing.floor_maps import create_floor_maps
from testing.image_effects import draw_no_signal_card, remove_color, rotate_camera
from trainer.detection.evaluator import PolicyEvaluator

WALL = Obstacle(polygon=((2.4, -9), (2.6, -9), (2.6, 9), (2.4, 9)), height=5)  # C1 and C2 are on opposite sides


@pytest.fixture(scope="module")
def rig(detection_site):
    return load_rig(detection_site.rig)


@pytest.fixture(scope="module")
def recording(detection_site, rig):
    """60 frames at 10 fps."""
    return Recording(detection_site.test_recording, rig.calibrations)


@pytest.fixture(scope="module")
def long_recording(detection_site, rig):
    """300 frames at 5 fps."""
    return Recording(detection_site.train_recording, rig.calibrations)


@pytest.fixture(scope="module")
def model(detection_model):
    return ModelDirectory.open(detection_model)


@pytest.fixture(scope="module")
def engine(model):
    engine, _ = open_engine(model)
    with engine:
        yield engine


@pytest.fixture(scope="module")
def create_detector(engine, model, rig):
    return lambda *obstacles: Detector(
        engine, model.manifest, rig.calibrations, Floor(area=rig.floor.area, obstacles=obstacles)
    )


@pytest.fixture(scope="module")
def create_runtime_loop(engine, model, rig, recording):
    """Create the loop of `edge.run --replay`, which compares images with the model's training images."""
    return lambda: create_detection_loop(engine, model, rig, recording, 2, PolicyName.LEARNED, 0)


@pytest.fixture(scope="module")
def create_loop(create_detector):
    return lambda *args, **kwargs: DetectionLoop(create_detector(), SelectionConfig(*args, **kwargs))


def replace_images(frame_set, transform):
    """Return `frame_set` with each image replaced by `transform(camera_id, image)`."""
    return replace(
        frame_set, get_image=lambda camera_id, size: transform(camera_id, frame_set.get_image(camera_id, size))
    )


def run_ticks(loop, recording, frame_indices, transform=lambda camera_id, image: image):
    return [loop.run_tick(replace_images(recording.get_frame_set(index), transform)) for index in frame_indices]


@pytest.mark.parametrize("policy", PolicyName)
@pytest.mark.parametrize("max_views", [1, 2, 3])
def test_only_selected_cameras_are_read(create_loop, recording, policy, max_views):
    loop = create_loop(max_views, policy)
    read_ids = []

    def record_read(camera_id, image):
        read_ids.append(camera_id)
        return image

    for frame_index in range(5):
        read_ids.clear()
        (result,) = run_ticks(loop, recording, [frame_index], record_read)
        assert result.camera_ids == read_ids
        assert len(read_ids) == max_views
        assert len(set(read_ids)) == max_views


@pytest.mark.parametrize("policy", PolicyName)
def test_missing_and_unusable_frames_are_skipped(create_loop, recording, policy):
    frame_set = recording.get_frame_set(0)
    loop = create_loop(1, policy)
    for usable_id in ("C1", "C2", "C3"):
        one_usable = replace_images(
            frame_set, lambda camera_id, image, usable_id=usable_id: image if camera_id == usable_id else None
        )
        assert loop.run_tick(one_usable).camera_ids == [usable_id]
        assert loop.run_tick(replace(frame_set, camera_ids=[usable_id])).camera_ids == [usable_id]
    assert loop.run_tick(replace(frame_set, get_image=lambda *_: None)) is None


def get_selections(loop, recording):
    return [sorted(result.camera_ids) for result in run_ticks(loop, recording, range(12))]


@pytest.mark.parametrize(
    ("max_views", "cycle"), [(1, [["C1"], ["C2"], ["C3"]]), (2, [["C1", "C2"], ["C1", "C3"], ["C2", "C3"]])]
)
def test_round_robin_policy_cycles_through_the_cameras(create_loop, recording, max_views, cycle):
    assert get_selections(create_loop(max_views, PolicyName.ROUND_ROBIN), recording) == cycle * 4


def test_fixed_policy_uses_the_best_subset(create_loop, recording):
    loop = create_loop(2, PolicyName.FIXED)
    assert get_selections(loop, recording) == [loop.detector.manifest.fixed_sets[1]] * 12


def test_random_policy_depends_only_on_the_seed(create_loop, recording):
    first, repeated, reseeded = (
        get_selections(create_loop(1, PolicyName.RANDOM, seed), recording) for seed in (1, 1, 2)
    )
    assert repeated == first
    assert reseeded != first


@pytest.mark.parametrize(("previous_index", "is_state_kept"), [(39, True), (0, False)])
def test_recurrent_state_is_kept_between_ticks_but_reset_by_a_gap(
    create_loop, recording, previous_index, is_state_kept
):
    (stateless_result,) = run_ticks(create_loop(3), recording, [40])
    _, result = run_ticks(create_loop(3), recording, [previous_index, 40])
    assert np.array_equal(result.maps, stateless_result.maps) != is_state_kept


def test_cached_pool_reproduces_a_tick_and_preview_keeps_the_state(create_detector, recording):
    detector = create_detector()
    clone = detector.clone()
    for frame_index in range(3):
        image = recording.get_frame_set(frame_index).get_image("C2", detector.input_size)
        detector.begin_tick(0.1)
        detector.add_view(1, image)
        expected_maps = detector.finish_tick()

        clone.begin_tick(0.1)
        pool = clone.encode_view(1, image)
        clone.set_pool(None)
        assert not np.array_equal(clone.preview_maps(), expected_maps)
        clone.set_pool(pool)
        assert np.array_equal(clone.preview_maps(), expected_maps)
        assert np.array_equal(clone.finish_tick(), expected_maps)


def test_higher_decoding_price_reduces_decoded_fraction(create_detector, recording):
    def measure_decoded_fraction(decoding_price):
        rng = np.random.default_rng(0)
        detector = create_detector()
        detector.compute_action_values = lambda *_: rng.random(3)  # a selector that often changes cameras
        loop = DetectionLoop(detector, SelectionConfig(1, coverage_s=60, decoding_price=decoding_price))
        evaluator = PolicyEvaluator(loop, keyframe_s=1)
        for frame_index in range(60):
            evaluator.evaluate_frame(recording.get_frame_set(frame_index), None)
        return evaluator.compute_costs()["decoded_share"]

    assert measure_decoded_fraction(0) > 0.5
    assert measure_decoded_fraction(1000) < 0.36


def test_detections_are_dropped_where_no_camera_has_observed_for_a_second(create_detector, recording):
    detector = create_detector(WALL)
    maps = create_floor_maps(detector.grid, np.array([[1.0, 2], [4, 2]]))
    detector.finish_tick = lambda: maps  # a recurrent state that never decays
    loop = DetectionLoop(detector, SelectionConfig(2))
    detection_counts = []
    for frame_index in range(12):
        camera_ids = ["C1", "C2"] if frame_index == 0 else ["C1"]
        result = loop.run_tick(replace(recording.get_frame_set(frame_index), camera_ids=camera_ids))
        detection_counts.append(len(result.detections.scores))
    assert detection_counts == [2] * 10 + [1] * 2


@pytest.mark.parametrize(("tick_s", "ticks_per_frame", "period_s"), [(0.1, 1, 1), (0.1, 3, 1), (0.1, 7, 1), (2, 1, 4)])
def test_low_scoring_camera_keeps_the_period_with_slow_ticks_or_sparse_frames(
    create_detector, long_recording, tick_s, ticks_per_frame, period_s
):
    detector = create_detector(WALL)
    detector.compute_action_values = lambda *_: np.array([1.0, 0, 0])
    loop = DetectionLoop(detector, SelectionConfig(1))
    use_times_s = []
    for tick_index in range(60):
        camera_ids = ["C1", "C2"] if tick_index % ticks_per_frame == 0 else ["C1"]
        timestamp_s = tick_index * tick_s
        frame_set = replace(long_recording.get_frame_set(tick_index), timestamp_s=timestamp_s, camera_ids=camera_ids)
        if "C2" in loop.run_tick(frame_set).camera_ids:
            use_times_s.append(timestamp_s)
    assert len(use_times_s) > 4
    assert np.diff(use_times_s[1:]).max() <= period_s + 1e-6


def test_prediction_matches_the_selection_and_keeps_the_recurrent_state(create_loop, recording):
    plain_loop = create_loop(1)
    predicting_loop = create_loop(1)
    is_correct = []
    for frame_index in range(30):
        frame_set = recording.get_frame_set(frame_index)
        predicted_ids = predicting_loop.predict_next_cameras(frame_set) if frame_index else None
        expected = plain_loop.run_tick(frame_set)
        actual = predicting_loop.run_tick(frame_set)
        assert actual.camera_ids == expected.camera_ids
        assert np.array_equal(actual.maps, expected.maps)
        is_correct.append(predicted_ids == actual.camera_ids)
    assert is_correct[1:] == [True] * 29


def test_prefetch_miss_penalty_applies_to_the_next_tick_only(create_detector, recording):
    detector = create_detector()
    action_values = np.array([0, 0.001, 0])
    detector.compute_action_values = lambda *_: action_values
    loop = DetectionLoop(detector, SelectionConfig(1, coverage_s=60))
    run_ticks(loop, recording, [0])
    assert loop.predict_next_cameras(recording.get_frame_set(1)) == ["C2"]
    action_values[2] = 0.002
    assert [result.camera_ids for result in run_ticks(loop, recording, [1, 2])] == [["C2"], ["C3"]]


@pytest.mark.parametrize("max_views", [1, 2])
@pytest.mark.parametrize(
    "reason", [COVERED_REASON, OVEREXPOSED_REASON, FROZEN_REASON], ids=["black", "white", "frozen"]
)
def test_preferred_camera_is_masked_while_faulty_and_then_restored(create_loop, long_recording, rig, reason, max_views):
    loop = create_loop(max_views, tick_s=0.2)
    used_ids = [camera_id for result in run_ticks(loop, long_recording, range(20)) for camera_id in result.camera_ids]
    assert loop.fault_reasons == {}

    faulty_id = max(rig.camera_ids, key=used_ids.count)
    last_image = long_recording.get_frame_set(19).get_image(faulty_id, loop.input_size)
    faulty_image = {
        COVERED_REASON: np.zeros_like(last_image),
        OVEREXPOSED_REASON: np.full_like(last_image, 255),
        FROZEN_REASON: last_image,
    }[reason]
    results = run_ticks(
        loop, long_recording, range(20, 70), lambda camera_id, image: faulty_image if camera_id == faulty_id else image
    )
    assert loop.fault_reasons == {faulty_id: reason}
    detection_delay_ticks = 30 if reason == FROZEN_REASON else 0
    for result in results[detection_delay_ticks:]:
        assert faulty_id not in result.camera_ids
        assert len(result.camera_ids) == max_views

    results = run_ticks(loop, long_recording, range(70, 90))
    assert loop.fault_reasons == {}
    assert any(faulty_id in result.camera_ids for result in results)


def rotate_first_camera(camera_id, image):
    return rotate_camera(image, pan_deg=4) if camera_id == "C1" else image


@pytest.mark.parametrize(
    ("displacement_detectors", "expected"), [(None, {"C1": DISPLACED_REASON}), ({}, {})], ids=["default", "disabled"]
)
def test_displacement_detection_is_on_by_default(create_detector, recording, displacement_detectors, expected):
    loop = DetectionLoop(create_detector(), SelectionConfig(3), displacement_detectors=displacement_detectors)
    run_ticks(loop, recording, [0])
    run_ticks(loop, recording, [10, 20, 30], rotate_first_camera)
    assert loop.fault_reasons == expected


def test_reference_image_reveals_a_displacement_before_the_first_tick(create_detector, recording):
    detector = create_detector()
    reference_images = {"C1": [recording.get_frame_set(0).get_image("C1", detector.input_size)]}
    displacement_detectors = create_displacement_detectors(detector.camera_ids, reference_images)
    loop = DetectionLoop(detector, SelectionConfig(3), displacement_detectors=displacement_detectors)
    (result,) = run_ticks(loop, recording, [0], rotate_first_camera)
    assert result.camera_ids == ["C2", "C3"]


def test_camera_that_is_never_selected_is_inspected_once(create_loop, recording):
    loop = create_loop(2, PolicyName.FIXED)
    run_ticks(loop, recording, range(12), lambda camera_id, image: image * (camera_id != "C1"))
    assert loop.fault_reasons == {"C1": COVERED_REASON}


def test_all_cameras_are_masked_when_all_streams_freeze(create_loop, recording, rig):
    loop = create_loop(2, tick_s=0.25)
    frame_set = recording.get_frame_set(30)
    results = [loop.run_tick(replace(frame_set, timestamp_s=0.25 * tick_index)) for tick_index in range(56)]
    assert len(results[20].detections.scores) > 0
    assert results[-1] is None
    assert loop.fault_reasons == dict.fromkeys(rig.camera_ids, MOTIONLESS_PEOPLE_REASON)


def cover_left_half(image):
    covered = image.copy()
    covered[:, : image.shape[1] // 2] = 128
    return covered


@pytest.mark.parametrize(
    ("transform", "frame_indices", "expected_reasons"),
    [
        pytest.param(draw_no_signal_card, [0], {BLANK_REASON}, id="no signal"),
        pytest.param(cover_left_half, range(0, 50, 2), {OBSTRUCTED_REASON, BLANK_REASON}, id="half covered"),
        pytest.param(lambda image: image // 8, [0], {DIM_REASON}, id="dark"),
        pytest.param(lambda image: remove_color(image) // 3, [0], {MONOCHROME_REASON}, id="infrared"),
    ],
)
def test_degraded_images_give_no_result(create_runtime_loop, recording, transform, frame_indices, expected_reasons):
    loop = create_runtime_loop()
    results = run_ticks(loop, recording, frame_indices, lambda camera_id, image: transform(image))
    assert results[-1] is None
    assert set(loop.fault_reasons.values()) <= expected_reasons


def test_dim_images_give_the_count_of_bright_images(create_runtime_loop, recording):
    def count_detections(divisor):
        results = run_ticks(create_runtime_loop(), recording, range(20), lambda camera_id, image: image // divisor)
        return sum(len(result.detections.scores) for result in results)

    assert count_detections(4) == pytest.approx(count_detections(1), rel=0.05)
