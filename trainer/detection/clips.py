"""Short training clips, sampled from labeled sequences and read from disk on demand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edge.geometry.camera_model import Calibration
from edge.imaging.image_io import Size
from edge.inference.detector import MAX_GAP_S
from edge.inference.manifest import DetectionLayout
from trainer.detection.augmentation import augment_camera
from trainer.detection.config import DetectionTrainConfig
from trainer.detection.copy_paste import can_paste, paste_people
from trainer.detection.dataset import LabeledSequence
from trainer.detection.targets import create_floor_target

FRAME_INTERVAL_RANGE_S = (0.08, 0.6)  # sampled log-uniformly
PASTE_SOURCE_ATTEMPT_COUNT = 6
BASE_SAMPLING_WEIGHT = 2  # of a labeled frame; each person in it adds 1


class Clip(NamedTuple):
    """One training sample."""

    frames: Tensor  # (frames, cameras, height, width, 3) uint8
    grids: Tensor  # (cameras, heights, rows, columns, 2)
    targets: Tensor  # (frames, 4, rows, columns)
    elapsed_s: Tensor  # (frames,): the time since the previous frame


class ClipSpec(NamedTuple):
    """The frames of `sequence` that make up a clip."""

    sequence: LabeledSequence
    frame_indices: Sequence[int]

    def get_positions(self) -> list[np.ndarray | None]:
        """Return the labeled positions of each frame, or None for an unlabeled frame."""
        return [self.sequence.positions.get(frame_index) for frame_index in self.frame_indices]

    def read_frames(self, camera_ids: Sequence[str], size: Size) -> np.ndarray:
        """Read the (frames, cameras, height, width, 3) images."""
        readers = [self.sequence.recording.readers[camera_id] for camera_id in camera_ids]
        return np.array([[reader.read_frame(index, size) for reader in readers] for index in self.frame_indices])


class ClipReader:
    """Reads clips and builds their targets. Sampling grids are cached per calibration."""

    def __init__(self, layout: DetectionLayout) -> None:
        self._layout = layout
        self._loss_mask = layout.grid.compute_overlap_mask(layout.grid.floor)
        self._sampling_grids: dict[Calibration, np.ndarray] = {}

    def read_clip(self, spec: ClipSpec, camera_ids: Sequence[str], paste_source: ClipSpec | None = None) -> Clip:
        """Read `spec` from the cameras `camera_ids`, and paste in the people of `paste_source` if it is given."""
        layout = self._layout
        frames = spec.read_frames(camera_ids, layout.input_size)
        positions = spec.get_positions()
        calibrations = [spec.sequence.recording.calibrations[camera_id] for camera_id in camera_ids]
        if paste_source is not None:
            source_frames = paste_source.read_frames(camera_ids, layout.input_size)
            for index, source_positions in enumerate(paste_source.get_positions()):
                target_positions = positions[index]
                assert target_positions is not None and source_positions is not None
                views = zip(frames[index], source_frames[index], calibrations, strict=True)
                for target_image, source_image, calibration in views:
                    paste_people(target_image, target_positions, source_image, source_positions, calibration)
                positions[index] = np.concatenate([target_positions, source_positions])

        grids = np.stack([self._get_sampling_grid(calibration) for calibration in calibrations])
        targets = np.stack(
            [create_floor_target(layout.grid, frame_positions, self._loss_mask) for frame_positions in positions]
        )
        timestamps_s = np.divide(spec.frame_indices, spec.sequence.fps)
        elapsed_s = np.minimum(np.diff(timestamps_s, prepend=-np.inf), MAX_GAP_S).astype(np.float32)
        return Clip(*map(torch.from_numpy, (frames, grids, targets, elapsed_s)))

    def _get_sampling_grid(self, calibration: Calibration) -> np.ndarray:
        if calibration not in self._sampling_grids:
            layout = self._layout
            self._sampling_grids[calibration] = layout.grid.compute_sampling_grid(calibration, layout.heights_m)
        return self._sampling_grids[calibration]


class RandomClipDataset(torch.utils.data.Dataset[Clip]):
    """An infinite dataset of augmented clips.

    A clip depends only on `config` and its index, so a resumed run sees the same clips.
    """

    def __init__(
        self, sequences: Sequence[LabeledSequence], layout: DetectionLayout, config: DetectionTrainConfig
    ) -> None:
        self._sequences = sequences
        self._reader = ClipReader(layout)
        self._config = config
        self._labeled_indices = [sequence.labeled_frame_indices for sequence in sequences]
        self._anchors = np.array(
            [
                (sequence_index, frame_index)
                for sequence_index, frame_indices in enumerate(self._labeled_indices)
                for frame_index in frame_indices
            ]
        )
        # Most errors occur in crowds, so crowded frames are sampled more often.
        self._cumulative_weights = np.cumsum(
            [
                BASE_SAMPLING_WEIGHT + len(positions)
                for sequence in sequences
                for positions in sequence.positions.values()
            ]
        )

    def __getitem__(self, clip_index: int) -> Clip:
        config = self._config
        rng = np.random.default_rng([config.seed, clip_index])
        interval_s = np.exp(rng.uniform(*np.log(FRAME_INTERVAL_RANGE_S)))
        spec = self._sample_spec(interval_s, rng)
        camera_ids = list(spec.sequence.recording.calibrations)
        if len(camera_ids) > config.max_cameras:
            camera_ids = rng.choice(camera_ids, config.max_cameras, replace=False).tolist()
        paste_source = None
        if rng.random() < config.copy_paste_probability:
            paste_source = self._sample_paste_source(spec, interval_s, rng)
        clip = self._reader.read_clip(spec, camera_ids, paste_source)

        # These arrays share memory with the clip's tensors.
        frames = clip.frames.numpy()
        grids = clip.grids.numpy()
        for camera_index in range(len(camera_ids)):
            frames[:, camera_index], grids[camera_index] = augment_camera(
                list(frames[:, camera_index]), grids[camera_index], config.augmentation, rng
            )
        return clip

    def _sample_paste_source(self, target: ClipSpec, interval_s: float, rng: np.random.Generator) -> ClipSpec | None:
        """Sample a clip of the same recording whose people fit between those of `target`; None on a crowded floor."""
        for _ in range(PASTE_SOURCE_ATTEMPT_COUNT):
            source = self._sample_spec(interval_s, rng)
            is_same_recording = source.sequence.recording is target.sequence.recording
            if is_same_recording and all(map(can_paste, target.get_positions(), source.get_positions())):
                return source
        return None

    def _sample_spec(self, interval_s: float, rng: np.random.Generator) -> ClipSpec:
        """Extend a clip from a random labeled frame in steps of about `interval_s`, preferring labeled frames.

        At the end of the sequence the direction reverses once; after that, the last frame is repeated.
        """
        weights = self._cumulative_weights
        sequence_index, anchor_index = self._anchors[weights.searchsorted(rng.integers(weights[-1]), side="right")]
        sequence = self._sequences[sequence_index]
        max_distance = MAX_GAP_S * sequence.fps
        frame_indices = [int(anchor_index)]
        direction = rng.choice([-1, 1])
        has_reversed = False
        while len(frame_indices) < self._config.clip_length:
            end_index = max(frame_indices) if direction > 0 else min(frame_indices)
            offset = direction * interval_s * sequence.fps
            next_index = _find_nearest_frame(self._labeled_indices[sequence_index], end_index, offset, max_distance)
            if next_index is None:
                next_index = _find_nearest_frame(sequence.frame_indices, end_index, offset, max_distance)
            if next_index is None and not has_reversed:
                direction = -direction
                has_reversed = True
            else:
                frame_indices.append(end_index if next_index is None else next_index)
        return ClipSpec(sequence, sorted(frame_indices))


def _find_nearest_frame(frame_indices: np.ndarray, start_index: int, offset: float, max_distance: float) -> int | None:
    """Return the frame index nearest to `start_index + offset`, or None if there is no candidate.

    The candidates are 1 to `max_distance` frames from `start_index`, in the direction of `offset`.
    """
    min_index = start_index + 1 if offset > 0 else start_index - max_distance
    max_index = start_index + max_distance if offset > 0 else start_index - 1
    candidates = frame_indices[frame_indices.searchsorted(min_index) : frame_indices.searchsorted(max_index, "right")]
    if len(candidates) == 0:
        return None
    return int(candidates[np.abs(candidates - start_index - offset).argmin()])
