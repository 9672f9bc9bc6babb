"""The best fixed camera subset of each size, selected by the detection loss on validation clips."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from accelerate.utils import send_to_device

from edge.inference.manifest import DetectionLayout
from trainer.detection.clips import RandomClipDataset
from trainer.detection.config import DetectionTrainConfig
from trainer.detection.dataset import LabeledSequence
from trainer.detection.environment import EncodedClip, SelectionEnvironment
from trainer.models.mvdet import MVDet
from trainer.selection.subset_search import Subset, find_best_subsets

MAX_EXHAUSTIVE_SUBSET_COUNT = 40
MAX_CLIP_COUNT = 16
CLIP_LENGTH = 3
SUBSET_BATCH_SIZE = 8


def encode_validation_clips(
    detector: MVDet, layout: DetectionLayout, blocks: Sequence[LabeledSequence], config: DetectionTrainConfig
) -> list[EncodedClip]:
    """Sample and encode clips of the validation `blocks`, with all cameras.

    The validation set is small and often easy, so copy-paste augmentation stays enabled.
    """
    camera_count = len(blocks[0].recording.calibrations)
    overrides = {"clip_length": CLIP_LENGTH, "augmentation": 0, "max_cameras": camera_count}
    dataset = RandomClipDataset(blocks, layout, config.model_copy(update=overrides))
    device = next(detector.parameters()).device
    clip_count = min(MAX_CLIP_COUNT, sum(len(block.frame_indices) for block in blocks))
    return [EncodedClip.from_clip(send_to_device(dataset[index], device), detector) for index in range(clip_count)]


@torch.no_grad()
def find_best_fixed_subsets(detector: MVDet, clips: Sequence[EncodedClip]) -> list[Subset]:
    """Return the camera indices with the lowest loss on `clips`, for each subset size from 1."""
    fold_losses = [functools.partial(_compute_subset_losses, detector, clip) for clip in clips]
    return find_best_subsets(clips[0].camera_count, fold_losses, MAX_EXHAUSTIVE_SUBSET_COUNT)


def _compute_subset_losses(detector: MVDet, clip: EncodedClip, subsets: np.ndarray) -> np.ndarray:
    """Return the total loss on `clip` of each of the (subset_count, subset_size) `subsets`."""
    losses = np.zeros(len(subsets))
    for start in range(0, len(subsets), SUBSET_BATCH_SIZE):
        batch_slice = slice(start, start + SUBSET_BATCH_SIZE)
        batch = subsets[batch_slice]
        environment = SelectionEnvironment(detector, clip, *batch.shape)
        for _ in environment.iter_ticks():
            for camera_indices in batch.T:
                environment.add_views(camera_indices)
            losses[batch_slice] += environment.finish_tick().cpu().numpy()
    return losses
