"""Reading other tools' calibration files."""

import cv2
import numpy as np
import pytest

from edge.calibration.importers import read_calibration
from edge.errors import FewviewError
from testing.calibration import ROOM_CALIBRATIONS, measure_max_projection_error_px
from testing.rigs import IMAGE_SIZE

WORLD_POINTS = np.random.default_rng(0).uniform(0, (5, 4, 2), (50, 3))
MAX_ERROR_PX = 0.02


@pytest.mark.parametrize("suffix", ["xml", "yaml"])
@pytest.mark.parametrize("ground_truth", ROOM_CALIBRATIONS, ids=["pinhole", "barrel", "fisheye"])
def test_opencv_file_is_imported_in_its_units(tmp_path, suffix, ground_truth):
    path = tmp_path / f"camera.{suffix}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", IMAGE_SIZE[0])
    storage.write("image_height", IMAGE_SIZE[1])
    storage.write("K", np.array(ground_truth.matrix))
    storage.write("R", ground_truth.rotation)
    storage.write("distCoeffs", np.array([ground_truth.distortion or [0.0] * 4]))
    storage.write("T", 1000 * np.array([ground_truth.tvec]))
    storage.release()

    calibration = read_calibration([path], 0.001, None, is_fisheye=ground_truth.model == "fisheye")
    assert measure_max_projection_error_px(calibration, ground_truth, WORLD_POINTS) < MAX_ERROR_PX
    with pytest.raises(FewviewError, match="Check --units"):
        read_calibration([path], 1, None)


@pytest.mark.parametrize("scale, delimiter", [(1, " "), (-0.003, ", ")])
def test_projection_matrix_is_imported_at_any_scale(tmp_path, scale, delimiter):
    ground_truth = ROOM_CALIBRATIONS[0]
    extrinsics_cm = np.column_stack([ground_truth.rotation, 100 * np.array(ground_truth.tvec)])
    path = tmp_path / "P.txt"
    np.savetxt(path, scale * np.array(ground_truth.matrix) @ extrinsics_cm, delimiter=delimiter, header="in cm")
    calibration = read_calibration([path], 0.01, IMAGE_SIZE)
    assert measure_max_projection_error_px(calibration, ground_truth, WORLD_POINTS) < MAX_ERROR_PX


@pytest.mark.parametrize(
    "content, expected_message",
    [
        ("", "not a projection matrix"),
        ("1 2 3", "not a projection matrix"),
        ("0 " * 12, "not a projection matrix"),
        ("<a><b></a>", "unsupported format"),
        ("text", "unsupported format"),
        ("kappa1", "unsupported format"),
        ("%YAML:1.0\nK: hello", "expected `camera_matrix` with 9 values"),
    ],
)
def test_invalid_file_is_rejected_with_its_path(tmp_path, content, expected_message):
    path = tmp_path / "camera.txt"
    path.write_text(content)
    with pytest.raises(FewviewError, match=f"camera.txt: {expected_message}"):
        read_calibration([path], 1, IMAGE_SIZE)
