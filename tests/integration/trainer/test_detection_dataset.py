"""Labeled sequences, their split, and the clips and sample frames that are read from them."""

import shutil

import numpy as np
import pytest
import torch

from edge.config.loading import load_rig
from edge.datasets.recording import Recording
from edge.errors import FewviewError
from edge.inference.model_directory import CHECK_FRAMES_DIRECTORY
from testing.rigs import IMAGE_SIZE, create_detection_rig, write_rig
from trainer.detection.clips import RandomClipDataset
from trainer.detection.config import PRESETS, DetectionTrainConfig
from trainer.detection.dataset import VALIDATION_GAP_S, DatasetSplit, LabeledSequence, split_sequences
from trainer.detection.sample_frames import write_sample_frames
from trainer.options import Preset


@pytest.fixture(scope="module")
def rig(detection_site):
    return load_rig(detection_site.rig)


@pytest.fixture(scope="module")
def layout(rig):
    architecture, _ = PRESETS[Preset.TINY]
    return architecture.compute_layout(rig)


@pytest.fixture(scope="module")
def sequence(detection_site, rig):
    return LabeledSequence.open(detection_site.train_recording, rig, DatasetSplit.TRAIN)


@pytest.fixture
def open_with_labels(detection_site, rig, tmp_path):
    def open_sequence(label_rows):
        directory = shutil.copytree(detection_site.test_recording, tmp_path / "recording")
        (directory / "labels.csv").write_text("instant,x,y\n" + label_rows)
        return LabeledSequence.open(directory, rig, DatasetSplit.TRAIN)

    return open_sequence


def test_validation_blocks_are_spread_and_separated_from_training(sequence):
    split = split_sequences([sequence])
    training_indices = np.concatenate([segment.frame_indices for segment in split.training])
    validation_indices = np.concatenate([block.frame_indices for block in split.validation])
    assert len(split.validation) == 5
    assert len(training_indices) > 0.7 * len(sequence.frame_indices)
    assert np.abs(training_indices[:, None] - validation_indices).min() / sequence.fps > VALIDATION_GAP_S


def test_clip_depends_only_on_seed_and_index(sequence, layout):
    clip, same_seed_clip, other_seed_clip = (
        RandomClipDataset([sequence], layout, DetectionTrainConfig(seed=seed))[7] for seed in (0, 0, 1)
    )
    torch.testing.assert_close(clip, same_seed_clip, rtol=0, atol=0)
    assert not torch.equal(clip.frames, other_seed_clip.frames)


def test_frame_without_label_rows_is_excluded_from_the_loss(open_with_labels, layout):
    clip = RandomClipDataset([open_with_labels("10,2,2\n")], layout, DetectionTrainConfig())[0]
    loss_masks = clip.targets[:, 3]
    assert sorted(loss_masks.amax(dim=(1, 2)).tolist()) == [0, 0, 1]


@pytest.mark.parametrize(
    ("label_rows", "expected_message"),
    [("1,200,300\n", "in meters"), ("999,1,1\n", "no label matches a frame"), ("1,1,1\n", "Not enough labeled data")],
)
def test_unusable_labels_are_rejected(open_with_labels, label_rows, expected_message):
    with pytest.raises(FewviewError, match=expected_message):
        split_sequences([open_with_labels(label_rows)])


@pytest.mark.parametrize(
    ("split", "expected_indices"),
    [(DatasetSplit.TRAIN, range(9)), (DatasetSplit.TEST, [9]), (DatasetSplit.ALL, range(10))],
)
def test_last_tenth_of_a_public_dataset_is_the_test_split(public_data, split, expected_indices):
    sequence = LabeledSequence.open(public_data / "multiviewx", load_rig("multiviewx"), split)
    assert list(sequence.positions) == list(expected_indices)


def test_every_camera_of_a_large_rig_gets_a_reference_image(detection_site, tmp_path):
    rig_content = create_detection_rig()
    rig_content["cameras"] = [rig_content["cameras"][0] | {"id": f"K{index}"} for index in range(25)]
    rig = load_rig(write_rig(tmp_path / "large.yaml", rig_content))
    recording_directory = tmp_path / "recording"
    recording_directory.mkdir()
    shutil.copy(detection_site.test_recording / "labels.csv", recording_directory)
    (recording_directory / "recording.yaml").write_text("fps: 10")
    for camera_id in rig.camera_ids:
        (recording_directory / camera_id).symlink_to(detection_site.test_recording / "C1")

    split = split_sequences([LabeledSequence.open(recording_directory, rig, DatasetSplit.ALL)])
    write_sample_frames(tmp_path / "model", split, IMAGE_SIZE)
    assert Recording(tmp_path / "model" / CHECK_FRAMES_DIRECTORY, rig.calibrations).missing_camera_ids == []
