from trainer.detection.environment import EncodedClip

CLIP = EncodedClip(features=None, grids=None, targets=None, ticks=[(0, 1.0), (1, 0.1), (2, 0.2)])


def test_reversing_a_clip_twice_steps_only_between_adjacent_frames():
    ticks = CLIP.append_reversed_ticks().append_reversed_ticks().ticks
    assert [frame_index for frame_index, _ in ticks] == [0, 1, 2, 1, 0, 1, 2, 1, 0]
    assert [elapsed_s for _, elapsed_s in ticks] == [1.0, 0.1, 0.2, 0.2, 0.1, 0.1, 0.2, 0.2, 0.1]


def test_upsampling_splits_every_tick_after_the_first():
    assert CLIP.upsample_ticks(2).ticks == [(0, 1.0), (1, 0.05), (1, 0.05), (2, 0.1), (2, 0.1)]
