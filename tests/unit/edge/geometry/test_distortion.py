"""The lens models equal OpenCV's."""

import cv2
import numpy as np
import pytest

from edge.geometry.camera_model import DISTORTION_COEFFICIENT_COUNTS, Lens

MATRIX = np.array([[500.0, 3, 320], [0, 510, 240], [0, 0, 1]])
LENS_MODELS = [(model, count) for model, counts in DISTORTION_COEFFICIENT_COUNTS.items() for count in counts]


@pytest.mark.parametrize(("model", "coefficient_count"), LENS_MODELS)
def test_projection_equals_opencv(model, coefficient_count):
    rng = np.random.default_rng(0)
    distortion = rng.uniform(-0.1, 0.1, coefficient_count)
    rays = np.vstack([rng.uniform((-1, -1, 1), (1, 1, 3), (100, 3)), (0, 0, 1), (0.2, 0.1, -1), (0.2, 0.1, 0)])
    lens = Lens(size=(640, 480), matrix=MATRIX.tolist(), model=model, distortion=distortion.tolist())
    arguments = (np.zeros(3), np.zeros(3), MATRIX, distortion if coefficient_count else np.zeros(4))
    if model == "fisheye":
        expected, _ = cv2.fisheye.projectPoints(rays[None], *arguments, alpha=MATRIX[0, 1] / MATRIX[0, 0])
    else:
        expected, _ = cv2.projectPoints(rays, *arguments)
    np.testing.assert_allclose(lens.project_rays(rays), expected.reshape(-1, 2), rtol=0, atol=1e-9)
