"""Cropping and letterboxing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.imaging.preprocessing import CropPreprocessor

SIZES = st.tuples(st.integers(2, 400), st.integers(2, 400))


@given(SIZES, SIZES, st.tuples(*[st.floats(0, 0.49)] * 4))
def test_any_crop_fills_target_size(native_size, target_size, margins):
    preprocessor = CropPreprocessor((margins[0], margins[1], 1 - margins[2], 1 - margins[3]))
    output = preprocessor.apply(np.full((*native_size[::-1], 3), 7, np.uint8), target_size)
    assert output.shape == (*target_size[::-1], 3)
    assert (output == 7).all()


def test_crop_preserves_aspect_ratio_and_excludes_surroundings():
    image = np.zeros((200, 800, 3), np.uint8)
    image[:, :400] = 100  # Outside the crop.
    image[50:150, 420:520] = 255  # A square inside the crop.

    output = CropPreprocessor((0.5, 0, 1, 1)).apply(image, (100, 100))[..., 0]

    rows, columns = np.nonzero(output > 127)
    assert np.ptp(rows) == pytest.approx(24, abs=1)
    assert np.ptp(columns) == pytest.approx(24, abs=1)
    assert not output[:, :3].any()
