import cv2
import numpy as np
import pytest

from edge.monitoring.appearance import Appearance
from edge.monitoring.freeze import FROZEN_REASON, MOTIONLESS_PEOPLE_REASON, NO_NOISE_REASON
from edge.monitoring.image_quality import ImageQualityMonitor
from edge.monitoring.lighting import DIM_REASON, MONOCHROME_REASON, measure_brightness
from edge.monitoring.obstruction import BLANK_REASON, OBSTRUCTED_REASON
from edge.monitoring.thumbnail import TILE_COLUMNS, TILE_ROWS, Thumbnail
from testing.clips import Clip
from testing.image_effects import add_noise, draw_no_signal_card, remove_color

ALL_TILES = np.ones((TILE_ROWS, TILE_COLUMNS), bool)
SCENE = cv2.resize(np.random.default_rng(0).integers(60, 200, (18, 24, 3), np.uint8), (128, 96))
CONSTANT_BITRATE_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "b": "30k", "maxrate": "30k", "bufsize": "30k"}


def draw_person(x_px):
    image = np.full((192, 256, 3), 150, np.uint8)
    return cv2.line(image, (x_px, 60), (x_px, 120), (40, 40, 90), 16)


def draw_time(image, timestamp_s):
    return cv2.putText(image.copy(), f"{int(timestamp_s):04}", (4, 11), cv2.FONT_HERSHEY_PLAIN, 0.8, (255,) * 3)


def create_monitor(supports_monochrome=True, expects_noise=True):
    """Return a monitor of camera C1, which sees the only floor cell, for a model that was trained on `SCENE`."""
    thumbnail = Thumbnail(SCENE)
    brightness = measure_brightness(thumbnail, ALL_TILES)
    appearance = Appearance(ALL_TILES, brightness, [thumbnail], lambda: supports_monochrome)
    return ImageQualityMonitor({"C1": np.ones((1, 1), bool)}, {"C1": appearance}, expects_noise=expects_noise)


def inspect_images(monitor, images, tick_s=1.0, person_count=0):
    """Return the fault reason after each of `images`. `person_count` people are detected in each usable image."""
    fault_reasons = []
    for tick_index, image in enumerate(images):
        timestamp_s = tick_index * tick_s
        if monitor.inspect_image("C1", image, timestamp_s) is not None:
            monitor.record_detections(
                ["C1"], np.zeros((person_count, 2)), np.zeros((person_count, 2), int), timestamp_s
            )
        fault_reasons.append(monitor.fault_reasons.get("C1"))
    return fault_reasons


def encode_still_scene(noise_levels, keyframe_interval=5, options=None):
    """Return `SCENE` with a clock after H.264 compression at 1 fps, with one noise standard deviation per frame."""
    rng = np.random.default_rng(0)
    images = (
        draw_time((SCENE + rng.normal(0, noise_level, (*SCENE.shape[:2], 1))).round().astype(np.uint8), frame_index)
        for frame_index, noise_level in enumerate(noise_levels)
    )
    with Clip(images, keyframe_interval, options=options, declared_fps=1).open() as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def scale_brightness(image, factor):
    return cv2.convertScaleAbs(image, alpha=factor)


def replace_left_half(image, replacement):
    return np.hstack([replacement[:, :64], image[:, 64:]]).astype(np.uint8)


def test_person_on_a_featureless_floor_is_a_usable_image():
    assert ImageQualityMonitor({}, {"C1": Appearance(ALL_TILES)}).inspect_image("C1", draw_person(100), 0) is not None


@pytest.mark.parametrize("tick_s", [0.1, 0.5])
def test_static_image_with_a_clock_is_frozen_if_people_move_in_its_view(tick_s):
    visibility_mask = np.array([[True, False]])
    masks = {"static": visibility_mask, "moving": visibility_mask}
    monitor = ImageQualityMonitor(masks, dict.fromkeys(masks, Appearance(ALL_TILES)))

    def run_ticks(first_tick_index, detection_cell):
        for step in range(20):
            timestamp_s = tick_s * (first_tick_index + step)
            monitor.inspect_image("static", draw_time(draw_person(100), timestamp_s), timestamp_s)
            monitor.inspect_image("moving", draw_person(40 + 8 * step), timestamp_s)
            monitor.record_detections(["moving"], np.array([[0.3 * step, 0]]), np.array([detection_cell]), timestamp_s)

    run_ticks(0, detection_cell=(0, 1))
    assert monitor.fault_reasons == {}
    run_ticks(20, detection_cell=(0, 0))
    assert monitor.fault_reasons == {"static": FROZEN_REASON}


@pytest.mark.parametrize(("keyframe_interval", "options"), [(35, None), (2, CONSTANT_BITRATE_OPTIONS)])
def test_still_empty_scene_is_usable_for_ten_minutes(keyframe_interval, options):
    images = encode_still_scene([0.5] * 600, keyframe_interval, options)
    assert set(inspect_images(create_monitor(), images)) == {None}


def test_frozen_empty_scene_is_masked_until_sensor_noise_returns():
    fault_reasons = inspect_images(create_monitor(), encode_still_scene([0] * 80 + [0.5] * 30))
    assert set(fault_reasons[:40]) == {None}
    assert set(fault_reasons[65:80]) == {NO_NOISE_REASON}
    assert set(fault_reasons[100:]) == {None}


def test_one_change_of_quantization_does_not_unmask_a_frozen_image():
    requantized = add_noise(SCENE, 1).round().astype(np.uint8)
    assert set(inspect_images(create_monitor(), [SCENE] * 50 + [requantized] * 20)[45:]) == {NO_NOISE_REASON}


@pytest.mark.parametrize(
    ("keyframe_interval", "options", "timeout_s"), [(1, None, 12), (5, CONSTANT_BITRATE_OPTIONS, 31)]
)
def test_frozen_people_are_masked_without_another_camera_until_they_move(keyframe_interval, options, timeout_s):
    moved = cv2.circle(SCENE.copy(), (60, 50), 4, (0, 0, 0), -1)
    images = [*encode_still_scene([0] * 60, keyframe_interval, options), moved]
    fault_reasons = inspect_images(create_monitor(), images, person_count=1)
    assert set(fault_reasons[timeout_s:-1]) == {MOTIONLESS_PEOPLE_REASON}
    assert fault_reasons[-1] is None


def test_standing_person_who_sways_by_one_pixel_is_not_frozen():
    columns_px = [60 + tick_index // 8 % 2 for tick_index in range(60)]
    images = [cv2.line(SCENE.copy(), (column, 40), (column, 60), (20, 20, 20), 5) for column in columns_px]
    assert set(inspect_images(create_monitor(), images, person_count=1)) == {None}


def test_one_false_detection_does_not_mask_a_still_scene():
    monitor = create_monitor()
    for timestamp_s, image in enumerate(encode_still_scene([0.5] * 50)):
        assert monitor.inspect_image("C1", image, timestamp_s) is not None
        cells = np.zeros((int(timestamp_s == 35), 2), int)
        monitor.record_detections(["C1"], cells.astype(float), cells, timestamp_s)


@pytest.mark.parametrize("person_count", [0, 1])
def test_noise_free_simulated_image_is_not_frozen(person_count):
    assert set(inspect_images(create_monitor(expects_noise=False), [SCENE] * 60, person_count=person_count)) == {None}


def test_no_signal_card_is_masked_on_its_first_frame():
    card = draw_time(draw_no_signal_card(SCENE), 0)
    assert inspect_images(create_monitor(), [card, SCENE]) == [BLANK_REASON, None]


@pytest.mark.parametrize(("level", "noise_level"), [(10, 4), (70, 1), (130, 1), (235, 1)])
def test_half_covered_lens_is_masked_within_three_seconds(level, noise_level):
    covered = replace_left_half(SCENE, add_noise(np.full_like(SCENE, level), noise_level))
    fault_reasons = inspect_images(create_monitor(), [SCENE] * 6 + [covered] * 10 + [SCENE], tick_s=0.5)
    assert set(fault_reasons[11:-1]) <= {OBSTRUCTED_REASON, BLANK_REASON}
    assert fault_reasons[-1] is None


def test_person_who_passes_close_to_the_lens_is_not_an_obstruction():
    occluded = cv2.rectangle(SCENE.copy(), (0, 0), (44, 96), (20, 20, 30), -1)
    assert set(inspect_images(create_monitor(), ([SCENE] + [occluded] * 5) * 3, tick_s=0.5)) == {None}


def test_shadow_is_not_an_obstruction():
    shadowed = replace_left_half(SCENE, scale_brightness(SCENE, 0.33))
    assert set(inspect_images(create_monitor(), [shadowed] * 9)) == {None}


def test_image_with_the_training_brightness_is_not_modified():
    image = scale_brightness(SCENE, 0.8)
    assert create_monitor().inspect_image("C1", image, 0) is image


@pytest.mark.parametrize("factor", [0.7, 0.4, 0.2])
def test_dim_image_is_restored_to_the_training_brightness(factor):
    assert np.allclose(create_monitor().inspect_image("C1", scale_brightness(SCENE, factor), 0), SCENE, atol=4)


def test_too_dim_image_is_masked_with_hysteresis():
    images = [scale_brightness(SCENE, factor) for factor in (0.18, 0.15, 0.18, 0.22)]
    assert inspect_images(create_monitor(), images) == [None, DIM_REASON, DIM_REASON, None]


@pytest.mark.parametrize(("supports_monochrome", "expected_reason"), [(True, None), (False, MONOCHROME_REASON)])
def test_monochrome_image_is_masked_only_if_the_model_requires_color(supports_monochrome, expected_reason):
    images = [remove_color(SCENE), scale_brightness(remove_color(SCENE), 0.3), scale_brightness(SCENE, 0.2)]
    assert inspect_images(create_monitor(supports_monochrome), images) == [expected_reason, expected_reason, None]
