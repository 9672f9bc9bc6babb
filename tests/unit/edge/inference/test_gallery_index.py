import hashlib
import os

import numpy as np
import pytest

from edge.datasets.object_dataset import UNKNOWN_CLASS, ObjectSample
from edge.imaging.preprocessing import CropPreprocessor
from edge.inference.gallery import Gallery, compute_cache_key


def test_objects_are_ranked_by_nearest_embedding_and_unknown_never_matches():
    labels = {"far": "ball", "near": "brick", "empty": UNKNOWN_CLASS}
    samples = [ObjectSample(name, label, {}, {}) for name, label in labels.items()]
    embeddings = [np.array([[3.0, 4]]), np.array([[9.0, 9], [0, 1]]), np.zeros((1, 2))]
    matches = Gallery(samples, embeddings).find_nearest(np.zeros(2))
    assert [match.name for match in matches] == ["near", "far"]
    assert [match.distance for match in matches] == pytest.approx([1, 5])


def test_cache_key_hashes_the_released_text(tmp_path):
    path = tmp_path / "view.jpg"
    path.write_bytes(b"12345")
    os.utime(path, ns=(0, 7_000_000_000))
    preprocessor = CropPreprocessor((0.5, 0.0, 1.0, 1.0))
    files = {"C1": str(path), "C2": str(path)}
    sample = ObjectSample("o'ring", "cône", files, dict.fromkeys(files, preprocessor))
    released_text = (
        """('abc', 2, 'cône', "o'ring", [('C1', 5, 7000000000, Cropped(crop=(0.5, 0.0, 1.0, 1.0))), """
        "('C2', 5, 7000000000, Cropped(crop=(0.5, 0.0, 1.0, 1.0)))])"
    )
    assert compute_cache_key(sample, "abc", 2) == hashlib.sha256(released_text.encode()).hexdigest()
