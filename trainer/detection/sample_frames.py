"""The frames that a model directory stores, so that it can be quantized and validated without its recording."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge.datasets.recording import RecordingSettings
from edge.imaging.image_io import Size, write_image
from edge.inference.model_directory import CALIBRATION_FRAMES_DIRECTORY, CHECK_FRAMES_DIRECTORY
from trainer.detection.dataset import LabeledSequence, TrainValidationSplit

CHECK_FRAME_COUNT = 6
CALIBRATION_CLIP_COUNT = 5
CALIBRATION_CLIP_LENGTH = 2
CALIBRATION_CLIP_OFFSET = 0.9  # the position of each clip within its equal part of the training data
MIN_VIEWS_PER_FRAME = 3  # the cameras are stored in round-robin order
CLIP_GAP_MS = 10_000
JPEG_QUALITY = 70  # comparable to a camera's stream


def write_sample_frames(model_directory: Path, split: TrainValidationSplit, size: Size) -> None:
    """Write the check frames and the INT8 calibration frames, as two small recordings with images of `size`."""
    check_clip = _select_check_clip(split.validation)
    # Displacement detection takes each camera's reference image from the check frames, so every camera needs one.
    camera_count = len(check_clip.recording.calibrations)
    view_count = max(MIN_VIEWS_PER_FRAME, math.ceil(camera_count / len(check_clip.frame_indices)))
    _write_recording(model_directory / CHECK_FRAMES_DIRECTORY, [check_clip], size, view_count)
    calibration_clips = _select_calibration_clips(split.training)
    _write_recording(model_directory / CALIBRATION_FRAMES_DIRECTORY, calibration_clips, size, MIN_VIEWS_PER_FRAME)


def _select_check_clip(blocks: Sequence[LabeledSequence]) -> LabeledSequence:
    """Return the start of the validation block with the most people."""
    block = max(blocks, key=lambda candidate: candidate.position_count)
    return block.select_frames(block.frame_indices[:CHECK_FRAME_COUNT])


def _select_calibration_clips(segments: Sequence[LabeledSequence]) -> list[LabeledSequence]:
    """Return clips that are spread evenly through the training `segments`."""
    starts = [(segment, frame_index) for segment in segments for frame_index in segment.positions]
    start_indices = (np.arange(CALIBRATION_CLIP_COUNT) + CALIBRATION_CLIP_OFFSET) * len(starts) / CALIBRATION_CLIP_COUNT
    clips = []
    for start_index in start_indices.astype(int):
        segment, first_frame_index = starts[start_index]
        later_indices = segment.frame_indices[segment.frame_indices >= first_frame_index]
        clips.append(segment.select_frames(later_indices[:CALIBRATION_CLIP_LENGTH]))
    # The clips are stored as one recording, which has one calibration per camera.
    return [clip for clip in clips if clip.recording.calibrations == clips[-1].recording.calibrations]


def _write_recording(directory: Path, clips: Sequence[LabeledSequence], size: Size, view_count: int) -> None:
    """Write `view_count` views of each frame of `clips`, as a recording whose frame indices are milliseconds."""
    calibrations = clips[0].recording.calibrations
    camera_cycle = itertools.cycle(calibrations)
    timestamp_ms = 0
    for clip in clips:
        start_ms = timestamp_ms + CLIP_GAP_MS
        for frame_index in clip.frame_indices.tolist():
            timestamp_ms = start_ms + round(1000 * (frame_index - clip.frame_indices[0]) / clip.fps)
            for camera_id in itertools.islice(camera_cycle, min(view_count, len(calibrations))):
                image = clip.recording.readers[camera_id].read_frame(frame_index, size)
                write_image(directory / camera_id / f"{timestamp_ms}.jpg", image, JPEG_QUALITY)
    rescaled_calibrations = {camera_id: calibration.rescale(size) for camera_id, calibration in calibrations.items()}
    is_simulated = all(clip.recording.settings.simulated for clip in clips)
    RecordingSettings(fps=1000, simulated=is_simulated, calibration=rescaled_calibrations).write(directory)
