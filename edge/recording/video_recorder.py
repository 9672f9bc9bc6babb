"""Records synchronized frames from a detection rig. Files are written atomically, so an interruption is harmless."""

import itertools
import logging
import shlex
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edge.config.rig import DetectionRig
from edge.datasets.recording import RecordingSettings
from edge.errors import FewviewError
from edge.imaging.image_io import encode_image
from edge.imaging.preprocessing import ThumbnailPreprocessor
from edge.runtime.cameras import iter_frame_sets, open_cameras
from edge.utils.files import require_empty_directory, write_atomic
from edge.video.frame_set import FrameSet
from edge.video.reconnect import LoginBackoff

logger = logging.getLogger(__name__)

FRAME_INDICES_PER_S = 1000  # a frame index is a time in milliseconds, which preserves irregular frame intervals
MAX_IMAGE_SIZE = (1920, 1920)
JPEG_QUALITY = 88
BYTES_PER_GB = 1e9


@dataclass(frozen=True)
class RecorderConfig:
    """Schedule and limits of a recording.

    Attributes:
        clip_duration_s: Duration of each clip.
        max_fps: Maximum number of frame sets per second.
        clip_interval_s: Time from the start of one clip to the start of the next.
        clip_count: Number of clips; None records until interrupted.
        min_free_bytes: Recording stops when the free disk space falls to this.
    """

    clip_duration_s: float
    max_fps: float
    clip_interval_s: float
    clip_count: int | None
    min_free_bytes: float


class VideoRecorder:
    """Writes `<camera id>/<frame index>.jpg` and the recording's settings into the empty `output_directory`.

    Attributes:
        frame_set_count: Number of frame sets written.
        complete_frame_set_count: Number of those with an image from every camera.
    """

    def __init__(self, rig: DetectionRig, output_directory: Path, config: RecorderConfig) -> None:
        require_empty_directory(output_directory)
        self.frame_set_count = 0
        self.complete_frame_set_count = 0
        self._rig = rig
        self._output_directory = output_directory
        self._config = config
        self._first_timestamp_s: float | None = None  # of frame index 0
        self._fault_reasons: Mapping[str, str | None] = {}
        self._login_backoffs = {camera_id: LoginBackoff() for camera_id in rig.camera_ids}  # shared by all clips
        if not self._has_free_space():
            raise FewviewError(
                f"The disk of {output_directory} has less free space than --keep-free-gb "
                f"({config.min_free_bytes / BYTES_PER_GB:g}). Free some space, or lower that value."
            )

    def record_clips(self) -> None:
        """Record the configured clips, or until the disk is full. The cameras are disconnected between clips."""
        start_s = time.monotonic()
        for clip_index in itertools.islice(itertools.count(), self._config.clip_count):
            time.sleep(max(start_s + clip_index * self._config.clip_interval_s - time.monotonic(), 0))
            self._record_clip()
            if not self._has_free_space():
                logger.warning("Stopping: the free disk space has fallen to --keep-free-gb.")
                return
            logger.info("Finished clip %d; %d frame sets in total.", clip_index + 1, self.frame_set_count)

    def _record_clip(self) -> None:
        preprocessors = {
            camera_id: ThumbnailPreprocessor(calibration) for camera_id, calibration in self._rig.calibrations.items()
        }
        with open_cameras(self._rig, preprocessors, login_backoffs=self._login_backoffs) as cameras:
            end_s = time.monotonic() + self._config.clip_duration_s
            for frame_set in iter_frame_sets(cameras, self._config.max_fps):
                self._log_new_faults(cameras.get_fault_reasons())
                if time.monotonic() > end_s or not self._has_free_space():
                    break
                if frame_set:
                    self._write_frame_set(frame_set)
                    cameras.prefetch(frame_set.camera_ids, frame_set.timestamp_s)

    def _log_new_faults(self, fault_reasons: Mapping[str, str | None]) -> None:
        for camera_id, fault_reason in fault_reasons.items():
            if fault_reason and fault_reason != self._fault_reasons.get(camera_id):
                logger.warning("Camera %s is not being recorded: %s.", camera_id, fault_reason)
        self._fault_reasons = fault_reasons

    def _write_frame_set(self, frame_set: FrameSet) -> None:
        images = {}
        for camera_id in frame_set.camera_ids:
            image = frame_set.get_image(camera_id, MAX_IMAGE_SIZE)
            if image is not None:
                images[camera_id] = image
        if not images:
            return
        if self._first_timestamp_s is None:
            self._first_timestamp_s = frame_set.timestamp_s
            settings = RecordingSettings(
                fps=FRAME_INDICES_PER_S, simulated=self._rig.is_simulated, calibration=self._rig.calibrations
            )
            settings.write(self._output_directory)
        frame_index = round((frame_set.timestamp_s - self._first_timestamp_s) * FRAME_INDICES_PER_S)
        for camera_id, image in images.items():
            path = self._output_directory / camera_id / f"{frame_index:09}.jpg"
            write_atomic(path, encode_image(path.suffix, image, JPEG_QUALITY), is_private=True)
        self.frame_set_count += 1
        if len(images) == len(self._rig.cameras):
            self.complete_frame_set_count += 1

    def _has_free_space(self) -> bool:
        candidates = (self._output_directory, *self._output_directory.resolve().parents)
        existing_directory = next(path for path in candidates if path.exists())
        return shutil.disk_usage(existing_directory).free > self._config.min_free_bytes


def record_video(rig: DetectionRig, output_directory: Path, config: RecorderConfig) -> tuple[int, int]:
    """Record until the schedule ends or a stop signal arrives.

    Returns:
        The number of frame sets written, and the number of those with an image from every camera.

    Raises:
        FewviewError: No frame was recorded.
    """
    recorder = VideoRecorder(rig, output_directory, config)
    with suppress(KeyboardInterrupt, SystemExit):
        recorder.record_clips()
    if not recorder.frame_set_count:
        raise FewviewError(f"Nothing was recorded. Run: python -m edge.check --rig {shlex.quote(rig.source)}")
    return recorder.frame_set_count, recorder.complete_frame_set_count
