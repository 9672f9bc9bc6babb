import numpy as np

from edge.selection.loop import SelectionConfig, SelectionLoop, find_masked_argmax
from edge.video.frame_set import FrameSet

CAMERA_IDS = ["C1", "C2", "C3", "C4"]


class FakeModel:
    camera_ids = CAMERA_IDS
    input_size = (4, 4)

    def add_view(self, camera_index, image):
        pass


class LowestIndexLoop(SelectionLoop):
    """Prefers the lowest camera index, and passes the same mask on every tick."""

    def __init__(self):
        super().__init__(FakeModel(), SelectionConfig(max_views=2))
        self.available_mask = np.ones(4, bool)

    def run_tick(self, frame_set):
        def choose_camera(available_mask, state):
            return find_masked_argmax(-np.arange(4), available_mask & ~state.used_mask), False

        return self._select_views(frame_set, self.available_mask, np.zeros(4), choose_camera)


def create_frame_set(unusable_id=None):
    image = np.zeros((4, 4, 3), np.uint8)
    return FrameSet(0, CAMERA_IDS, lambda camera_id, size: None if camera_id == unusable_id else image)


def test_unusable_camera_is_replaced_without_modifying_the_input_mask():
    loop = LowestIndexLoop()
    selection = loop.run_tick(create_frame_set(unusable_id="C1"))
    assert selection.camera_indices == [1, 2]
    assert selection.available_mask.tolist() == [False, True, True, True]
    assert loop.available_mask.tolist() == [True] * 4


def test_default_prediction_is_the_cameras_of_both_last_ticks():
    loop = LowestIndexLoop()
    loop.run_tick(create_frame_set())
    loop.run_tick(create_frame_set(unusable_id="C1"))
    assert loop.predict_next_cameras(create_frame_set()) == ["C2"]
