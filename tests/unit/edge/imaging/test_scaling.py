"""Scaling of decoded video frames."""

import av
import cv2
import numpy as np
import pytest

from edge.imaging.scaling import FrameScaler, resize_image

TARGET_SIZE = (448, 256)


@pytest.mark.parametrize("native_size", [(1920, 1080), (1000, 564), (1002, 566), (640, 360)])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "yuv422p", "yuv420p10le"])
@pytest.mark.parametrize(("colorspace", "color_range"), [("ITU601", "MPEG"), ("ITU709", "MPEG"), ("ITU709", "JPEG")])
def test_yuv_scaling_matches_rgb_scaling(native_size, pixel_format, colorspace, color_range):
    pattern = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    frame = av.VideoFrame.from_ndarray(cv2.resize(pattern, native_size), "rgb24")
    frame = frame.reformat(format=pixel_format, dst_colorspace=colorspace, dst_color_range=color_range)
    expected = resize_image(frame.to_ndarray(format="rgb24"), TARGET_SIZE)
    assert cv2.absdiff(FrameScaler()(frame, TARGET_SIZE), expected).mean() < 1.5
