"""The trainer reads the release's weights and pseudo-labels, and reports the release's metrics."""

import json
import shutil

import pytest

from edge.config.loading import load_detection_rig
from edge.datasets.recording import PSEUDO_LABELS_DIRECTORY
from testing.assertions import read_directory_contents
from testing.colored_figures import install_color_detector
from testing.commands import invoke_checked
from testing.golden import RELEASED_DIRECTORY, find_differences, read_golden_file
from trainer.classification import config as classification_config
from trainer.classification.network import ClassificationNetwork
from trainer.detection import config as detection_config
from trainer.detection.network import DetectionNetwork
from trainer.options import Preset
from trainer.pseudo_labels.pipeline import PseudoLabeler

RELEASED_WEIGHT_SHAPES = read_golden_file("weight_shapes")
DETECTION_OPTIONS = ("--rig", "room.yaml", "--model", "detection_model", "--data", "recording")
EVALUATION_OPTIONS = {
    "labels": DETECTION_OPTIONS,
    "counts": (*DETECTION_OPTIONS, "--counts", "counts.csv"),
    "objects": ("--rig", "bench.yaml", "--model", "classification_model", "--data", "object_set"),
}


@pytest.fixture(scope="module")
def rig():
    return load_detection_rig(str(RELEASED_DIRECTORY / "room.yaml"))


@pytest.mark.parametrize("network_name", RELEASED_WEIGHT_SHAPES)
def test_preset_has_released_weight_keys_and_shapes(network_name, rig):
    task, preset = network_name.split("/")
    if task == "detection":
        architecture, _ = detection_config.PRESETS[Preset(preset)]
        network = DetectionNetwork(architecture, architecture.compute_layout(rig), rig.calibrations)
    else:
        architecture, _ = classification_config.PRESETS[Preset(preset)]
        network = ClassificationNetwork(architecture, (architecture.input_px,) * 2, camera_count=4, class_count=4)
    shapes = {key: list(tensor.shape) for key, tensor in network.state_dict().items()}
    assert shapes == RELEASED_WEIGHT_SHAPES[network_name]


@pytest.mark.parametrize("mode", EVALUATION_OPTIONS)
@pytest.mark.parametrize("engine_options", [("--precision", "fp32"), ("--torch",)], ids=["engine", "weights"])
def test_evaluation_gives_released_metrics(mode, engine_options, released_directory):
    options = (*EVALUATION_OPTIONS[mode], *engine_options, "--json")
    metrics = json.loads(invoke_checked("trainer.evaluate", *options, cwd=released_directory).stdout)
    expected = read_golden_file("evaluations")[mode]
    if "--torch" in engine_options:
        expected["engine"] = "torch fp32"
    assert list(find_differences(metrics, expected, tolerance=0.02)) == []


@pytest.fixture
def detector(monkeypatch):
    return install_color_detector(monkeypatch)


@pytest.fixture
def recording_directory(tmp_path, detector):
    return shutil.copytree(RELEASED_DIRECTORY / "pseudo_labeled_recording", tmp_path / "recording")


def test_edited_pseudo_labels_are_still_current(rig, recording_directory):
    labels_path = recording_directory / PSEUDO_LABELS_DIRECTORY / "labels.csv"
    labels_path.write_text("".join(labels_path.read_text().splitlines(keepends=True)[:-1]))
    contents = read_directory_contents(recording_directory)

    summary = PseudoLabeler(rig, recording_directory).ensure_labels()

    assert read_directory_contents(recording_directory) == contents
    assert json.loads(summary.model_dump_json()) == json.loads(labels_path.with_name("summary.json").read_text())


def test_relabeling_uses_the_released_box_cache(rig, recording_directory, detector):
    labeler = PseudoLabeler(rig, recording_directory)
    summary = labeler.ensure_labels()
    assert labeler.generate_labels(summary.options).position_count == summary.position_count
    assert detector.call_count == 0
