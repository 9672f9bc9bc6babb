"""Indexing of object datasets."""

import numpy as np
import pytest

from edge.config.camera import FULL_CROP
from edge.datasets.object_dataset import ObjectDataset
from edge.enums import Split
from edge.errors import FewviewError
from edge.imaging.image_io import write_image

CROPS = {"A": FULL_CROP, "B": FULL_CROP}


def write_blank_images(directory, relative_paths):
    for relative_path in relative_paths:
        write_image(directory / relative_path, np.zeros((8, 8, 3), np.uint8))


def test_objects_are_sorted_by_name_and_views_by_number(tmp_path):
    write_blank_images(
        tmp_path, ["nut/test/b_2.JPG", "nut/test/b_1.png", "bolt/Test/c_002.jpg", "Unknown/test/a_1.jpg"]
    )
    write_blank_images(tmp_path, ["nut/train/d_1.jpg", "nut/test/._b_1.png", "__MACOSX/nut/test/b_1.png"])
    (tmp_path / "nut/test/Thumbs.db").touch()
    samples = ObjectDataset(tmp_path, CROPS, Split.TEST).samples
    actual = [(sample.name, sample.label, list(sample.files)) for sample in samples]
    assert actual == [("a", "unknown", ["A"]), ("b", "nut", ["A", "B"]), ("c", "bolt", ["B"])]


@pytest.mark.parametrize(
    ("relative_paths", "expected"),
    [
        (["nut/test/b_3.jpg"], "the rig has 2 cameras"),
        (["nut/test/photo.jpg"], "the file name must be <object>_<view number>"),
        (["nut/test/b_1.jpg", "nut/test/b_01.png"], "the same view"),
        (["test/nut/b_1.jpg"], "split directories must be inside class directories"),
        (["nut/train/b_1.jpg"], "no objects for `test`"),
    ],
)
def test_invalid_layout_is_rejected(tmp_path, relative_paths, expected):
    write_blank_images(tmp_path, relative_paths)
    with pytest.raises(FewviewError, match=expected):
        ObjectDataset(tmp_path, CROPS, Split.TEST)
