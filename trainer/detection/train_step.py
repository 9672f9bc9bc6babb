"""The detector's training step: unroll it over short clips, with a random subset of the cameras on each tick."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from edge.inference.manifest import DetectionLayout
from trainer.core.train_loop import TrainingSpec
from trainer.detection.clips import Clip, RandomClipDataset
from trainer.detection.config import DetectionTrainConfig
from trainer.detection.dataset import LabeledSequence
from trainer.detection.losses import compute_cell_losses
from trainer.models.mvdet import MVDet

REVERSAL_INTERVAL_RANGE_S = (0.03, 0.15)
CONSTANT_SUBSET_PROBABILITY = 0.3  # that one pass over a clip uses the same cameras on every tick


def create_detector_training_spec(
    detector: MVDet, layout: DetectionLayout, sequences: Sequence[LabeledSequence], config: DetectionTrainConfig
) -> TrainingSpec[Clip]:
    """Return the spec that trains `detector` on random clips of `sequences`."""
    return TrainingSpec(
        name="detector",
        module=detector,
        pretrained_parameters=detector.encoder.backbone.parameters(),
        dataset=RandomClipDataset(sequences, layout, config),
        batch_size=config.clips_per_step,
        compute_loss=_compute_loss,
    )


def _compute_loss(detector: nn.Module, batch: Clip, rng: np.random.Generator) -> Tensor:
    clip_count, clip_length, camera_count = batch.frames.shape[:3]
    frame_order, elapsed_s = _schedule_ticks(batch.elapsed_s, rng)
    view_mask = _sample_view_mask((clip_count, len(frame_order), camera_count), clip_length, rng)
    outputs = detector(batch.frames, batch.grids, frame_order, view_mask, elapsed_s)
    return compute_cell_losses(outputs, batch.targets[:, frame_order]).sum(dim=(-2, -1)).mean()


def _schedule_ticks(frame_elapsed_s: Tensor, rng: np.random.Generator) -> tuple[list[int], Tensor]:
    """Return the frame index of each tick and the (clips, ticks) time steps, given the (clips, frames) ones.

    The encoder costs far more than the head, so each clip is run forward and then in reverse, with other cameras. The
    last frame is repeated at the reversal, which simulates a tick rate above the recording's frame rate.
    """
    clip_count, clip_length = frame_elapsed_s.shape
    frame_order = list(range(clip_length))
    if clip_length == 1:
        return frame_order, frame_elapsed_s
    reversal_elapsed_s = frame_elapsed_s.new_tensor(rng.uniform(*REVERSAL_INTERVAL_RANGE_S, (clip_count, 1)))
    elapsed_s = torch.cat([frame_elapsed_s, reversal_elapsed_s, frame_elapsed_s[:, 1:].flip(1)], dim=1)
    return frame_order + frame_order[::-1], elapsed_s


def _sample_view_mask(shape: tuple[int, int, int], clip_length: int, rng: np.random.Generator) -> np.ndarray:
    """Sample the (clips, ticks, cameras) mask of used views. Each pass of `clip_length` ticks has one view count."""
    clip_count, tick_count, camera_count = shape
    view_mask = np.zeros(shape, bool)
    for clip_index in range(clip_count):
        for tick_index in range(tick_count):
            is_pass_start = tick_index % clip_length == 0
            if is_pass_start:
                view_count = rng.integers(1, camera_count + 1)
                is_subset_constant = rng.random() < CONSTANT_SUBSET_PROBABILITY
            if is_pass_start or not is_subset_constant:
                camera_indices = rng.choice(camera_count, view_count, replace=False)
            view_mask[clip_index, tick_index, camera_indices] = True
    return view_mask
