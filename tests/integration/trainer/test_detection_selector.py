"""The detection selector, with the frozen detector."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from edge.config.loading import load_rig
from edge.datasets.recording import Recording
from edge.enums import PolicyName, SelectionScheme
from edge.imaging.image_io import write_image
from edge.inference.detector import Detector
from edge.inference.manifest import get_context_size
from edge.inference.model_directory import ModelDirectory
from edge.selection.detection_loop import DetectionLoop
from edge.selection.loop import SelectionConfig
from testing.rigs import IMAGE_SIZE
from trainer.core.distributed import create_accelerator
from trainer.core.torch_engine import TorchEngine
from trainer.detection.clips import ClipReader, ClipSpec
from trainer.detection.config import DetectionTrainConfig
from trainer.detection.dataset import DatasetSplit, LabeledSequence
from trainer.detection.environment import EncodedClip
from trainer.detection.fixed_subsets import find_best_fixed_subsets
from trainer.detection.selector_training import DetectionSelectorTrainer
from trainer.model_loading import load_network
from trainer.models.mvselect_detection import DetectionSelector


@pytest.fixture(scope="module")
def rig(detection_site):
    return load_rig(detection_site.rig)


@pytest.fixture(scope="module")
def model(unexported_detection_model):
    return ModelDirectory.open(unexported_detection_model)


@pytest.fixture(scope="module")
def recording(detection_site, rig):
    return Recording(detection_site.test_recording, rig.calibrations)


def copy_with_blank_camera(recording, rig, camera_id, destination):
    shutil.copytree(recording.directory, destination)
    for path in (destination / camera_id).iterdir():
        write_image(path, np.full((*IMAGE_SIZE[::-1], 3), 128, np.uint8))
    return LabeledSequence.open(destination, rig, DatasetSplit.ALL)


@pytest.mark.parametrize(
    ("blank_camera_id", "scheme"),
    [("C1", SelectionScheme.VIDEO), ("C3", SelectionScheme.VIDEO), ("C2", SelectionScheme.PER_FRAME)],
)
def test_selector_learns_to_avoid_a_blank_camera(rig, model, recording, tmp_path, blank_camera_id, scheme):
    sequence = copy_with_blank_camera(recording, rig, blank_camera_id, tmp_path / "recording")
    network = load_network(model)
    torch.manual_seed(0)
    view_channels = network.layout.pool_channels // 2
    network.selector = DetectionSelector(network.layout, list(rig.calibrations.values()), view_channels)
    network.scheme = scheme
    config = DetectionTrainConfig(steps=200)
    DetectionSelectorTrainer(network, [sequence], 2, config, create_accelerator()).train_selector()

    # The original recording has no blank images to mask, so only the selector can exclude the camera.
    manifest = model.manifest.model_copy(update={"scheme": scheme})
    detector = Detector(TorchEngine(network), manifest, rig.calibrations, rig.floor)
    loop = DetectionLoop(detector, SelectionConfig(2, coverage_s=60))
    selections = [loop.run_tick(recording.get_frame_set(frame_index)).camera_ids for frame_index in range(0, 60, 2)]
    first_views, second_views = zip(*selections, strict=True)
    assert second_views.count(blank_camera_id) <= 2
    if scheme is SelectionScheme.VIDEO:
        assert first_views.count(blank_camera_id) <= 2
    else:
        assert first_views.count(blank_camera_id) > 5  # the per-frame scheme's first view is random


@pytest.mark.parametrize("blank_camera_id", ["C1", "C2", "C3"])
def test_best_fixed_pair_excludes_a_blank_camera(rig, model, recording, tmp_path, blank_camera_id):
    sequence = copy_with_blank_camera(recording, rig, blank_camera_id, tmp_path / "recording")
    network = load_network(model)
    clip = ClipReader(network.layout).read_clip(ClipSpec(sequence, range(0, 60, 5)), rig.camera_ids)
    _, best_pair, _ = find_best_fixed_subsets(network.detector, [EncodedClip.from_clip(clip, network.detector)])
    assert {rig.camera_ids[index] for index in best_pair} == set(rig.camera_ids) - {blank_camera_id}


@pytest.mark.parametrize(
    ("input_name", "index"),
    [("pool", ...), ("state", ...), ("context", (0, 0)), ("context", (0, 3))],
    ids=["views", "recurrent_state", "first_camera_used", "first_camera_recency"],
)
def test_every_input_affects_the_values_of_the_other_cameras(model, input_name, index):
    network = load_network(model)
    layout = network.layout
    inputs = {
        "pool": torch.zeros(1, layout.pool_channels, *layout.grid.shape),
        "state": torch.zeros(1, layout.state_channels, *layout.grid.shape),
        "context": torch.zeros(1, get_context_size(3)),
    }
    baseline_values = network.selector(**inputs)[0, 1:].detach()
    inputs[input_name][index] = 1
    assert not torch.allclose(network.selector(**inputs)[0, 1:], baseline_values)


def test_per_frame_policy_is_independent_of_earlier_ticks(rig, model, recording):
    action_values = []

    class RecordingDetector(Detector):
        def compute_action_values(self, context, use_state=True):
            action_values.append(super().compute_action_values(context, use_state))
            return action_values[-1]

    detector = RecordingDetector(TorchEngine(load_network(model)), model.manifest, rig.calibrations, rig.floor)
    frame_set = recording.get_frame_set(20)
    for previous_index in (0, 50):
        loop = DetectionLoop(detector, SelectionConfig(2, PolicyName.PER_FRAME))
        loop.run_tick(replace(recording.get_frame_set(previous_index), timestamp_s=frame_set.timestamp_s - 0.1))
        loop.run_tick(frame_set)

    on_frame_0, after_frame_0, on_frame_50, after_frame_50 = action_values
    assert not np.array_equal(on_frame_0, on_frame_50)
    np.testing.assert_array_equal(after_frame_0, after_frame_50)
