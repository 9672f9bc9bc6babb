"""Annotations are drawn at the projected positions."""

import numpy as np
import pytest

from edge.config.loading import load_detection_rig
from edge.imaging.annotators import AREA_COLOR, PERSON_COLORS, annotate_crop, annotate_floor, annotate_people
from edge.imaging.image_io import get_image_size
from testing.rigs import IMAGE_SIZE, create_detection_rig, write_rig


@pytest.fixture
def rig(tmp_path):
    return load_detection_rig(write_rig(tmp_path / "room.yaml", create_detection_rig()))


@pytest.fixture
def black_image():
    return np.zeros((*IMAGE_SIZE[::-1], 3), np.uint8)


@pytest.mark.parametrize("camera_id", ["C1", "C2", "C3"], ids=["pinhole", "distorted", "fisheye"])
def test_floor_outline_is_drawn_at_its_projection(rig, black_image, camera_id):
    calibration = rig.calibrations[camera_id]
    annotated = annotate_floor(black_image, calibration, rig.floor, rig.regions)
    normalized_xy = calibration.project_points(np.array([2.5, 4, 0]))
    x, y = (normalized_xy + 1) * get_image_size(annotated) / 2
    assert tuple(annotated[int(y), int(x)]) == AREA_COLOR


def test_person_box_has_the_color_of_its_id(rig, black_image):
    annotated = annotate_people(black_image, rig.calibrations["C1"], rig.floor, rig.regions, np.array([[2.5, 2]]), [7])
    assert (annotated == PERSON_COLORS[7 % len(PERSON_COLORS)]).all(axis=-1).any()
    assert not black_image.any()


def test_crop_outline_is_drawn_at_the_crop_boundary(black_image):
    annotated = annotate_crop(black_image, (0.25, 0, 1, 1))
    assert np.flatnonzero(annotated[80].any(axis=-1)).tolist() == [64, 255]
    assert not black_image.any()
