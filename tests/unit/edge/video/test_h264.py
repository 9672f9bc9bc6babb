"""Detection of missing H.264 frames."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from edge.video.codecs import MICROSECONDS_PER_S, SoftwareCodec
from edge.video.h264 import FrameGapDetector
from testing.synthetic_video import FPS, STREAM_FRAME_COUNT, STREAM_GOP_SIZE, encode_stream

VARIANTS = ["h264", "h264-b-frames"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_complete_stream_has_no_gap(variant):
    detector = FrameGapDetector(b"")
    gaps = [detector.detect_gap(packet.data) for packet in encode_stream(variant).packets]
    assert gaps == [False] * STREAM_FRAME_COUNT


@pytest.mark.parametrize("variant", VARIANTS)
@given(lost_index=st.integers(1, STREAM_FRAME_COUNT - 4))
def test_lost_frame_is_detected_before_it_corrupts_the_output(variant, lost_index):
    packets, reference_frames = encode_stream(variant)
    # In the B-frame variant, frame_num wraps exactly where a keyframe resets it, so a lost keyframe is undetectable.
    assume(variant == "h264" or not packets[lost_index].is_keyframe)
    detector = FrameGapDetector(b"")
    codec = SoftwareCodec(packets[0].format)
    for packet in packets[:lost_index] + packets[lost_index + 1 :]:
        if detector.detect_gap(packet.data):
            return
        for frame in codec.decode(packet) or []:
            frame_index = round(frame.pts_us * FPS / MICROSECONDS_PER_S)
            assert np.array_equal(frame.pixels.to_ndarray(), reference_frames[frame_index])


def test_detection_is_disabled_for_a_stream_that_always_skips_frame_numbers():
    detector = FrameGapDetector(b"")
    packets = encode_stream("h264").packets
    decimated = [packet for index, packet in enumerate(packets) if index % STREAM_GOP_SIZE % 2 == 0]
    gaps = [detector.detect_gap(packet.data) for packet in decimated]
    assert gaps[1]
    assert not any(gaps[STREAM_GOP_SIZE // 2 :])
