"""`PersonDetector` with real Transformers models."""

import os
import re
import shutil

import numpy as np
import pytest
import torch
import transformers

from edge.errors import FewviewError
from testing.commands import invoke_checked
from trainer.pseudo_labels import person_detector
from trainer.pseudo_labels.person_detector import PersonDetector

BLACK_IMAGE = np.zeros((90, 200, 3), np.uint8)
QUERY_COUNT = 5


def save_tiny_yolos(directory, class_names):
    """Save an untrained YOLOS, which unlike DETR has a fixed input size, that predicts class 1 for every query."""
    config = transformers.YolosConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
        image_size=[64, 64],
        num_detection_tokens=QUERY_COUNT,
        id2label=dict(enumerate(class_names)),
    )
    model = transformers.YolosForObjectDetection(config)
    model.class_labels_classifier.layers[-1].bias.data[1] = 10
    model.save_pretrained(directory)
    transformers.YolosImageProcessor(size={"height": 64, "width": 64}).save_pretrained(directory)
    return str(directory)


def test_person_boxes_are_normalized(tmp_path):
    boxes = PersonDetector(save_tiny_yolos(tmp_path, ["car", "Person"])).detect(BLACK_IMAGE)
    assert boxes.shape == (QUERY_COUNT, 5)
    assert boxes.min() > 0
    assert boxes.max() <= 1


def test_other_classes_are_discarded(tmp_path):
    boxes = PersonDetector(save_tiny_yolos(tmp_path, ["person", "car"])).detect(BLACK_IMAGE)
    assert boxes.shape == (0, 5)


def test_box_head_runs_in_fp32_under_autocast(tmp_path, monkeypatch):
    monkeypatch.setattr(person_detector, "configure_device", lambda: (torch.device("cpu"), torch.bfloat16))
    boxes = PersonDetector(save_tiny_yolos(tmp_path, ["car", "person"])).detect(BLACK_IMAGE)
    doubled_centers = torch.tensor(boxes[:, 0] + boxes[:, 2])
    assert (doubled_centers - doubled_centers.bfloat16()).abs().max() > 1e-6


def test_directory_without_model_is_rejected(tmp_path):
    with pytest.raises(FewviewError, match="could not be loaded"):
        PersonDetector(str(tmp_path))


def test_model_without_person_class_is_rejected(tmp_path):
    with pytest.raises(FewviewError, match="has no class `person`"):
        PersonDetector(save_tiny_yolos(tmp_path, ["car", "bus"]))


@pytest.mark.skipif(not os.environ.get("FEWVIEW_DETECTOR"), reason="FEWVIEW_DETECTOR is not set to a DETR directory")
def test_detr_pseudo_labels_match_terrace_ground_truth(tmp_path, public_data):
    source = public_data / "terrace" / "train"
    for path in [*source.glob("C?/0018[0-4]?.jpg"), source / "recording.yaml", source / "labels.csv"]:
        destination = tmp_path / path.relative_to(source)
        destination.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, destination)
    arguments = ("--rig", "terrace.yaml", "--data", tmp_path, "--detector", os.environ["FEWVIEW_DETECTOR"])
    stdout = invoke_checked("trainer.label", *arguments).stdout
    assert float(re.search(r"MODA ([\d.]+)", stdout)[1]) > 85
