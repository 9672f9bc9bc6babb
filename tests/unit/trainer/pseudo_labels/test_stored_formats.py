"""The digests and keys in `model-labels/` keep their released values."""

import json
import os

import numpy as np
import pytest

from edge.datasets.recording import Recording, RecordingSettings
from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.imaging.image_io import write_image
from trainer.pseudo_labels.detection_cache import format_key_prefix
from trainer.pseudo_labels.output import LabelDirectory, LabelSummary
from trainer.pseudo_labels.pipeline import compute_inputs_digest
from trainer.pseudo_labels.tiling import Tile

RELEASED_SUMMARY = {
    "version": 1,
    "source": "model-labelled",
    "choices": {"detector": "facebook/detr-resnet-50", "instants": None, "keep_still": False},
    "inputs": "9412912e785696f9722a49aa946595b4da9b80a96743cfc1affdee3e361472ea",
    "searched": 110,
    "instants": 110,
    "positions": 330,
    "offsets": {"C1": {"metres": 0.08, "late_s": None, "by_chance_m": 0.12}},
    "still_figures": [{"camera": "C1", "box": [0.336, 0.238, 0.382, 0.48]}],
    "table": "66c68dbf590e2dfd3d08c5997d49bec91729ef7d422b2ae758aee05753581f92",
}


def test_inputs_digest_has_released_value(tmp_path):
    matrix = ((170, 0, 127.5), (0, 170, 79.5), (0, 0, 1))
    calibration = Calibration(size=(256, 160), matrix=matrix, rvec=(2, 0, 0), tvec=(0, 2, 4))
    for frame_index in range(2):
        write_image(tmp_path / f"C1/{frame_index}.png", np.zeros((160, 256, 3), np.uint8))
    RecordingSettings(fps=5).write(tmp_path)
    digest = compute_inputs_digest(Floor(area=((0, 0), (5, 0), (5, 4))), Recording(tmp_path, {"C1": calibration}))
    assert digest == "4b45d79c78d8382a4c5f13cc6d85b17ddfe87f996195f9699671f251b8d23551"


def test_cache_key_of_hub_detector_has_released_text():
    tiles = [Tile((0, 1, 2, 3), (4, 5)), Tile((6, 7, 8, 9), (10, 11))]
    assert format_key_prefix("owner/model", tiles) == (
        "(('owner/model', []), [Tile(window=(0, 1, 2, 3), size=(4, 5)), Tile(window=(6, 7, 8, 9), size=(10, 11))])"
    )


def test_cache_key_of_local_detector_includes_modification_times(tmp_path):
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (1, 1))
    files_text = "[('config.json', 1000000000), ('model.safetensors', 1000000000)]"
    assert format_key_prefix(str(tmp_path), []) == f"(('{tmp_path}', {files_text}), [])"


def test_released_summary_round_trips():
    text = json.dumps(RELEASED_SUMMARY, indent=1)
    assert LabelSummary.model_validate_json(text).model_dump_json(indent=1) == text


def test_invalid_summary_is_rejected(tmp_path):
    (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(FewviewError, match="is not a valid pseudo-label summary"):
        LabelDirectory(tmp_path).read_summary()
