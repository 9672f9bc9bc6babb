import numpy as np
import pytest

from edge.video.frame_set import FrameSet
from trainer.detection.decode_cost import DecodeCostModel

CAMERA_IDS = list("ABCDEFG")


@pytest.mark.parametrize(
    ("keyframe_s", "camera_shift_per_tick", "expected_fraction"),
    [(1, 0, 3 / 7), (1, 3, 0.9), (0, 3, 3 / 7)],
    ids=["fixed_cameras", "round_robin", "round_robin_with_independent_frames"],
)
def test_decoded_fraction_with_three_of_seven_views(keyframe_s, camera_shift_per_tick, expected_fraction):
    model = DecodeCostModel(CAMERA_IDS, keyframe_s)
    for tick_index in range(700):
        frame_set = model.wrap_frame_set(FrameSet(tick_index / 10, CAMERA_IDS, lambda *_: np.zeros(1)))
        for view_index in range(3):
            camera_index = (camera_shift_per_tick * tick_index + view_index) % len(CAMERA_IDS)
            frame_set.get_image(CAMERA_IDS[camera_index], (1, 1))
    assert model.decoded_fraction == pytest.approx(expected_fraction, abs=0.03)
