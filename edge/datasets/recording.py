"""Multi-camera recordings: fewview's directory layout, and the Wildtrack and MultiviewX datasets as published."""

import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import yaml
from pydantic import Field

from edge.config.yaml_loader import load_yaml
from edge.datasets.frame_readers import FrameReader, open_frame_reader
from edge.datasets.labels import Labels, read_annotations, read_labels
from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from edge.imaging.image_io import Size
from edge.utils.files import write_atomic
from edge.utils.validation import ConfigModel
from edge.video.frame_set import FrameSet

logger = logging.getLogger(__name__)

SETTINGS_FILE = "recording.yaml"
LABELS_FILE = "labels.csv"
PSEUDO_LABELS_DIRECTORY = "model-labels"
PUBLIC_ANNOTATIONS_DIRECTORY = "annotations_positions"
PUBLIC_IMAGES_DIRECTORY = "Image_subsets"
MAX_SUGGESTION_COUNT = 3
TYPICAL_INTERVAL_QUANTILE = 0.9


class RecordingSettings(ConfigModel):
    """The content of `recording.yaml`. `calibration` holds the calibrations at the time of recording, by camera ID."""

    version: Literal["1"] = "1"
    fps: Annotated[float, Field(gt=0)]
    simulated: bool = False
    calibration: dict[str, Calibration] = Field(default_factory=dict)

    def write(self, directory: Path) -> None:
        """Write `recording.yaml` in `directory`, omitting default values."""
        content = self.model_dump(mode="json", exclude_defaults=True)
        text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)
        write_atomic(directory / SETTINGS_FILE, text.encode())


@dataclass(frozen=True)
class PublicDataset:
    """The frame rate and annotation grid of a public dataset, which `marker_directory` identifies."""

    marker_directory: str
    fps: float
    column_count: int
    origin_m: tuple[float, float]


WILDTRACK = PublicDataset("calibrations/intrinsic_zero", fps=10, column_count=480, origin_m=(-3, -9))
MULTIVIEWX = PublicDataset("calibrations/intrinsic", fps=2, column_count=1000, origin_m=(0, 0))


def _detect_public_dataset(directory: Path) -> PublicDataset | None:
    if (directory / SETTINGS_FILE).exists():
        return None
    for public_dataset in (WILDTRACK, MULTIVIEWX):
        if (directory / public_dataset.marker_directory).is_dir():
            return public_dataset
    return None


def read_recording_settings(directory: Path) -> RecordingSettings:
    """Read the `recording.yaml` in `directory`, or return the settings of the public dataset that it contains."""
    if not directory.is_dir():
        raise FewviewError(f"{directory}: no such directory.")
    if public_dataset := _detect_public_dataset(directory):
        return RecordingSettings(fps=public_dataset.fps)
    if not (directory / SETTINGS_FILE).is_file():
        nested_recordings = sorted(str(path.parent) for path in directory.glob(f"*/{SETTINGS_FILE}"))
        if nested_recordings:
            fix = f"Did you mean {' or '.join(nested_recordings[:MAX_SUGGESTION_COUNT])}?"
        else:
            fix = "Add one with a line such as `fps: 25`."
        raise FewviewError(f"{directory}: not a recording, since it has no {SETTINGS_FILE}. {fix}")
    return load_yaml(directory / SETTINGS_FILE, lambda _content: RecordingSettings)


def has_ground_truth(directory: Path) -> bool:
    """Return True if the recording in `directory` has labels outside `PSEUDO_LABELS_DIRECTORY`."""
    labels_name = PUBLIC_ANNOTATIONS_DIRECTORY if _detect_public_dataset(directory) else LABELS_FILE
    return (directory / labels_name).exists()


def read_recording_labels(directory: Path) -> Labels:
    """Read the ground truth of the recording in `directory`, or else its pseudo-labels. Frames are not required."""
    if not has_ground_truth(directory):
        pseudo_labels_path = directory / PSEUDO_LABELS_DIRECTORY / LABELS_FILE
        if not pseudo_labels_path.is_file():
            raise FewviewError(
                f"{directory}: has no {LABELS_FILE}. Add one, with the columns instant, x and y, or run trainer.label."
            )
        return read_labels(pseudo_labels_path)
    if public_dataset := _detect_public_dataset(directory):
        annotations_directory = directory / PUBLIC_ANNOTATIONS_DIRECTORY
        return read_annotations(annotations_directory, public_dataset.column_count, public_dataset.origin_m)
    return read_labels(directory / LABELS_FILE)


class Recording:
    """An index of a recording's frames, which are read on demand.

    Args:
        directory: The recording's directory.
        calibrations: The rig's calibrations by camera ID, which select the cameras to read. A calibration stored in the
            recording takes precedence.

    Attributes:
        readers: The frame readers of the cameras that have frames, by camera ID.
        missing_camera_ids: The requested cameras that have no frames.
        frame_indices: The sorted indices at which at least one camera has a frame.
    """

    def __init__(self, directory: Path, calibrations: Mapping[str, Calibration]) -> None:
        self.directory = directory
        self.settings = read_recording_settings(directory)
        self.is_public_dataset = _detect_public_dataset(directory) is not None
        self.calibrations = self._resolve_calibrations(calibrations)

        frames_directory = directory / PUBLIC_IMAGES_DIRECTORY if self.is_public_dataset else directory
        self.readers: dict[str, FrameReader] = {}
        for camera_id, calibration in self.calibrations.items():
            reader = open_frame_reader(frames_directory, camera_id, calibration)
            if reader and len(reader.frame_indices):
                self.readers[camera_id] = reader
        self.missing_camera_ids = [camera_id for camera_id in calibrations if camera_id not in self.readers]
        if not self.readers:
            self.require_all_cameras()
        self.frame_indices = functools.reduce(np.union1d, (reader.frame_indices for reader in self.readers.values()))

    @functools.cached_property
    def complete_frame_indices(self) -> np.ndarray:
        """The sorted indices at which every camera in `readers` has a frame."""
        return functools.reduce(np.intersect1d, (reader.frame_indices for reader in self.readers.values()))

    @property
    def typical_interval_s(self) -> float:
        """The 90th percentile of the interval between consecutive stored frames."""
        index_steps = np.diff(self.frame_indices)
        typical_step = np.quantile(index_steps, TYPICAL_INTERVAL_QUANTILE, method="lower") if len(index_steps) else 1
        return float(typical_step) / self.settings.fps

    def require_all_cameras(self) -> None:
        """Raise `FewviewError` if a requested camera has no frames."""
        if self.missing_camera_ids:
            camera_id = self.missing_camera_ids[0]
            raise FewviewError(
                f"{self.directory}: no frames of {', '.join(self.missing_camera_ids)}. Each camera of the rig requires "
                f"{camera_id}/<frame index>.jpg or .png, or {camera_id}.mp4, .mkv or .avi."
            )

    def get_frame_set(self, frame_index: int) -> FrameSet:
        """Return the lazily decoded frames at `frame_index`."""

        def has_frame(reader: FrameReader) -> bool:
            insertion_index = reader.frame_indices.searchsorted(frame_index)
            return reader.frame_indices.take(insertion_index, mode="clip") == frame_index

        def get_image(camera_id: str, size: Size) -> np.ndarray:
            return self.readers[camera_id].read_frame(frame_index, size)

        camera_ids = [camera_id for camera_id, reader in self.readers.items() if has_frame(reader)]
        return FrameSet(frame_index / self.settings.fps, camera_ids, get_image)

    def _resolve_calibrations(self, rig_calibrations: Mapping[str, Calibration]) -> dict[str, Calibration]:
        stored_calibrations = self.settings.calibration
        calibrations = dict(rig_calibrations)
        for camera_id, rig_calibration in rig_calibrations.items():
            stored_calibration = stored_calibrations.get(camera_id, rig_calibration)
            # If only `ignore` differs, use the rig's calibration: regions added after recording apply too.
            if stored_calibration.model_copy(update={"ignore": rig_calibration.ignore}) != rig_calibration:
                calibrations[camera_id] = stored_calibration
        fallback_camera_ids = [camera_id for camera_id in rig_calibrations if camera_id not in stored_calibrations]
        if stored_calibrations and fallback_camera_ids:
            logger.warning(
                "%s has no calibration for %s, so the rig's is used.",
                self.directory / SETTINGS_FILE,
                ", ".join(fallback_camera_ids),
            )
        return calibrations
