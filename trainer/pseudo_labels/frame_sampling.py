"""Selection of the frames to run the 2D detector on: all of a short recording, or the active clips of a long one."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from edge.datasets.recording import Recording
from edge.errors import FewviewError
from trainer.core.sampling import subsample_frame_indices
from trainer.pseudo_labels.tiling import Tile

DEFAULT_PIXEL_COUNT = 400e6  # total detector input, subject to DEFAULT_FRAME_COUNT_RANGE
DEFAULT_FRAME_COUNT_RANGE = (120, 600)
SAMPLING_INTERVALS_S = (0.19, 0.39)  # the second is used if the first yields too many frames
MAX_SEGMENT_GAP_S = 1.1  # people are not tracked across a longer gap
CLIP_FRAME_COUNT = 16
MAX_SCORED_CLIP_COUNT = 300
THUMBNAIL_SIZE = (96, 64)
PIXEL_CHANGE_THRESHOLD = 20  # intensity levels
MIN_ACTIVE_MOTION_RATIO = 0.2  # relative to the clip at REFERENCE_MOTION_RANK
REFERENCE_MOTION_RANK = 3  # counted from the highest motion score
INACTIVE_CLIP_FRACTION = 0.1  # inactive clips are sampled too, so that the model learns the empty floor


def compute_default_max_frames(tiles_by_camera: Mapping[str, Sequence[Tile]]) -> int:
    """Return the frame count at which the detector processes about `DEFAULT_PIXEL_COUNT` pixels in total."""
    pixels_per_frame = sum(tile.size[0] * tile.size[1] for tiles in tiles_by_camera.values() for tile in tiles)
    return int(np.clip(DEFAULT_PIXEL_COUNT / pixels_per_frame, *DEFAULT_FRAME_COUNT_RANGE))


def sample_frame_indices(recording: Recording, max_frames: int) -> np.ndarray:
    """Return about `max_frames` or fewer sorted frame indices at which every camera has a frame."""
    if not len(recording.complete_frame_indices):
        raise FewviewError(f"{recording.directory}: no frame index has a frame from every camera.")
    for interval_s in SAMPLING_INTERVALS_S:
        frame_indices = subsample_frame_indices(recording.complete_frame_indices, interval_s * recording.settings.fps)
        if len(frame_indices) <= max_frames:
            return frame_indices
    return _sample_active_clips(recording, frame_indices, max_frames)


def split_into_segments(timestamps_s: np.ndarray) -> list[np.ndarray]:
    """Split the indices of `timestamps_s` at every gap longer than `MAX_SEGMENT_GAP_S`."""
    segment_starts = np.flatnonzero(np.diff(timestamps_s) > MAX_SEGMENT_GAP_S) + 1
    return np.split(np.arange(len(timestamps_s)), segment_starts)


def _sample_active_clips(recording: Recording, frame_indices: np.ndarray, max_frames: int) -> np.ndarray:
    """Split `frame_indices` into clips, and select evenly spaced ones, most of them with motion."""
    clip_length = min(CLIP_FRAME_COUNT, max_frames)
    clips = [
        frame_indices[chunk]
        for segment in split_into_segments(frame_indices / recording.settings.fps)
        for chunk in np.array_split(segment, math.ceil(len(segment) / clip_length))
    ]
    target_count = max(max_frames * len(clips) // len(frame_indices), 1)
    clips = _select_evenly(clips, max(MAX_SCORED_CLIP_COUNT, 2 * target_count))

    motion_scores = np.array([_compute_motion_score(recording, clip) for clip in clips])
    reference_score = np.sort(motion_scores)[-min(REFERENCE_MOTION_RANK, len(motion_scores))]
    is_active = motion_scores >= MIN_ACTIVE_MOTION_RATIO * reference_score
    active_clips = [clips[index] for index in np.flatnonzero(is_active)]
    inactive_clips = [clips[index] for index in np.flatnonzero(~is_active)]

    reserved_count = min(int(INACTIVE_CLIP_FRACTION * target_count), len(inactive_clips))
    selected_clips = _select_evenly(active_clips, target_count - reserved_count)
    inactive_count = min(target_count - len(selected_clips), len(selected_clips))
    return np.sort(np.concatenate(selected_clips + _select_evenly(inactive_clips, inactive_count)))


def _select_evenly(clips: list[np.ndarray], max_count: int) -> list[np.ndarray]:
    count = min(max_count, len(clips))
    return [clips[int((index + 0.5) * len(clips) / count)] for index in range(count)]


def _compute_motion_score(recording: Recording, clip: np.ndarray) -> float:
    """Return the fraction of pixels, over all cameras, that differ between the clip's first and middle frames."""

    def read_thumbnails(frame_index: int) -> np.ndarray:
        thumbnails = [reader.read_frame(frame_index, THUMBNAIL_SIZE) for reader in recording.readers.values()]
        return np.array(thumbnails, np.int16)

    difference = read_thumbnails(int(clip[0])) - read_thumbnails(int(clip[len(clip) // 2]))
    return float((np.abs(difference).max(axis=-1) > PIXEL_CHANGE_THRESHOLD).mean())
