import cv2
import numpy as np
import pytest

from edge.imaging.image_io import read_image
from edge.imaging.scaling import resize_image
from edge.monitoring.appearance import Appearance
from edge.monitoring.image_quality import COVERED_REASON, OVEREXPOSED_REASON, ImageQualityMonitor
from edge.monitoring.thumbnail import TILE_COLUMNS, TILE_ROWS
from testing.image_effects import add_noise, draw_clock


@pytest.fixture(scope="module")
def real_images(public_data):
    """One float image from each of 17 cameras, by path."""
    directories = [*public_data.glob("terrace/train/C?"), *public_data.glob("multiviewx/Image_subsets/C?")]
    paths = [*(min(directory.iterdir()) for directory in directories), *public_data.glob("wildtrack/backgrounds/*")]
    assert len(paths) == 17
    return {path: resize_image(read_image(path), (256, 192)).astype(float) for path in paths}


@pytest.mark.parametrize(
    ("transform", "expected_reason"),
    [
        pytest.param(lambda image: image, None, id="unchanged"),
        pytest.param(lambda image: add_noise(0.2 * image, 2), None, id="low light"),
        pytest.param(np.zeros_like, COVERED_REASON, id="black"),
        pytest.param(lambda image: np.full_like(image, 128), COVERED_REASON, id="gray"),
        pytest.param(lambda image: draw_clock(add_noise(np.full_like(image, 20), 5)), COVERED_REASON, id="dark, clock"),
        pytest.param(lambda image: add_noise(np.full_like(image, 40), 25), COVERED_REASON, id="dark, high gain"),
        pytest.param(lambda image: cv2.GaussianBlur(image, (0, 0), 25), COVERED_REASON, id="blurred"),
        pytest.param(lambda image: np.full_like(image, 250), OVEREXPOSED_REASON, id="white"),
        pytest.param(lambda image: np.minimum(8 * image + 150, 255), OVEREXPOSED_REASON, id="glare"),
    ],
)
def test_fault_reason_of_real_images(real_images, transform, expected_reason):
    for path, image in real_images.items():
        monitor = ImageQualityMonitor({}, {"C1": Appearance(np.ones((TILE_ROWS, TILE_COLUMNS), bool))})
        is_usable = monitor.inspect_image("C1", transform(image).astype(np.uint8), 0) is not None
        assert is_usable == (expected_reason is None), path
        assert monitor.fault_reasons.get("C1") == expected_reason, path
