"""The canonical text of stored digests, which must never change."""

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor, Obstacle
from edge.geometry.floor_grid import FloorGrid
from edge.imaging.preprocessing import CropPreprocessor
from edge.utils.hashing import format_digest_value


def test_floor_grid_digest_text_is_stable():
    obstacle = Obstacle(polygon=((1, 0), (2, 0), (2, 1)), height=2)
    grid = FloorGrid(floor=Floor(area=((0, 0), (4, 0), (4, 4)), obstacles=(obstacle,)), cell_m=0.5)
    assert grid.to_digest_text() == (
        "FloorGrid(floor=Floor(area=((0.0, 0.0), (4.0, 0.0), (4.0, 4.0)), "
        "obstacles=(Obstacle(polygon=((1.0, 0.0), (2.0, 0.0), (2.0, 1.0)), height=2.0),)), cell_m=0.5, margin=0)"
    )


def test_nested_calibration_digest_text_is_stable():
    calibration = Calibration(size=(64, 32), matrix=((9, 0, 8), (0, 9, 7), (0, 0, 1)), rvec=(3, 0, 0), tvec=(0, 0, 2))
    assert format_digest_value(({"C1": calibration}, 25.0)) == (
        "({'C1': Calibration(size=(64, 32), matrix=((9.0, 0.0, 8.0), (0.0, 9.0, 7.0), (0.0, 0.0, 1.0)), "
        "model='standard', distortion=(), rvec=(3.0, 0.0, 0.0), tvec=(0.0, 0.0, 2.0), ignore=())}, 25.0)"
    )


def test_crop_digest_text_is_stable():
    assert CropPreprocessor().to_digest_text() == "Cropped(crop=(0, 0, 1, 1))"
