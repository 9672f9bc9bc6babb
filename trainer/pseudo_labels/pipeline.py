"""The pseudo-labeling pipeline: frame sampling, 2D detection, static filtering, multi-view fusion and tracking."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from edge.config.rig import DetectionRig
from edge.datasets.labels import FrameLabels, Labels
from edge.datasets.recording import PSEUDO_LABELS_DIRECTORY, Recording
from edge.errors import FewviewError
from edge.geometry.floor import Floor
from edge.utils.hashing import compute_sha256, format_digest_value
from trainer.pseudo_labels.contact_sheet import render_contact_sheet
from trainer.pseudo_labels.detection_cache import BoxesByCamera, detect_people
from trainer.pseudo_labels.frame_sampling import compute_default_max_frames, sample_frame_indices, split_into_segments
from trainer.pseudo_labels.fusion import FusedDetection
from trainer.pseudo_labels.output import LabelDirectory, LabelOptions, LabelSummary
from trainer.pseudo_labels.refinement import fuse_recording
from trainer.pseudo_labels.static_filter import StaticFigure, find_static_figures
from trainer.pseudo_labels.tiling import plan_tiles
from trainer.pseudo_labels.tracklets import build_tracklets

logger = logging.getLogger(__name__)

# Detectors differ in the score of a clearly visible person, so scores are divided by this quantile of them.
REFERENCE_SCORE_QUANTILE = 0.9
MIN_REFERENCE_SCORE = 0.7


class PseudoLabeler:
    """Generates the pseudo-labels of one recording.

    Attributes:
        output: `output_directory`, or by default the recording's `model-labels` directory.
    """

    def __init__(self, rig: DetectionRig, recording_directory: Path, output_directory: Path | None = None) -> None:
        self._floor = rig.floor
        self._recording = Recording(recording_directory, rig.calibrations)
        self._recording.require_all_cameras()
        self.output = LabelDirectory(output_directory or recording_directory / PSEUDO_LABELS_DIRECTORY)
        self._inputs_digest = compute_inputs_digest(self._floor, self._recording)
        self._lock = FileLock(self.output.path / ".lock", thread_local=False)

    def ensure_labels(self) -> LabelSummary:
        """Keep labels that match this rig and recording, even edited ones; otherwise regenerate them.

        Regeneration uses the options of the previous run.
        """
        if summary := self._read_current_summary():
            return summary
        self._create_output_directory()
        with self._lock:  # the processes of a distributed training run arrive here concurrently
            if summary := self._read_current_summary():
                return summary
            previous_summary = self.output.read_summary()
            return self.generate_labels(previous_summary.options if previous_summary else LabelOptions())

    def generate_labels(self, options: LabelOptions) -> LabelSummary:
        """Run the pipeline and write its outputs. Raise `FewviewError` if that would overwrite edited labels."""
        recording = self._recording
        self._create_output_directory()
        with self._lock:
            self.output.require_unedited_labels()
            frame_indices, boxes_by_camera = self._detect_people(options)
            static_figures = find_static_figures(recording, frame_indices, boxes_by_camera)
            excluded_figures = [] if options.keep_static else static_figures
            boxes_by_camera = _preprocess_boxes(boxes_by_camera, recording, excluded_figures)
            timestamps_s = frame_indices / recording.settings.fps
            detections_by_frame, camera_errors = fuse_recording(
                boxes_by_camera, timestamps_s, recording.calibrations, self._floor
            )
            labels = _build_labels(recording, self._floor, frame_indices, detections_by_frame)
            summary = LabelSummary(
                options=options,
                inputs_digest=self._inputs_digest,
                sampled_frame_count=len(frame_indices),
                frame_count=len(labels),
                position_count=sum(len(frame_labels.ids) for frame_labels in labels.values()),
                camera_errors=camera_errors,
                static_figures=static_figures,
            )
            contact_sheet = render_contact_sheet(recording, self._floor, labels, static_figures)
            self.output.write_outputs(labels, summary, contact_sheet)
            return summary

    def _read_current_summary(self) -> LabelSummary | None:
        summary = self.output.read_summary()
        if summary and summary.inputs_digest == self._inputs_digest and self.output.labels_path.is_file():
            return summary
        return None

    def _create_output_directory(self) -> None:
        try:
            self.output.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FewviewError(
                f"Labels cannot be written to {self.output.path}: {error.strerror}. Use a copy of the recording."
            ) from None

    def _detect_people(self, options: LabelOptions) -> tuple[np.ndarray, BoxesByCamera]:
        """Return the sampled frame indices, and the detector's boxes in those frames."""
        recording = self._recording
        tiles_by_camera = {
            camera_id: plan_tiles(calibration, self._floor, recording.readers[camera_id].get_native_size())
            for camera_id, calibration in recording.calibrations.items()
        }
        if not any(tiles_by_camera.values()):
            raise FewviewError(f"{recording.directory}: according to the calibrations, no camera sees floor.area.")
        max_frames = options.max_frames or compute_default_max_frames(tiles_by_camera)
        frame_indices = sample_frame_indices(recording, max_frames)
        logger.info(
            "Detecting people in %d frames of %s with %s.", len(frame_indices), recording.directory, options.detector
        )
        boxes_by_camera = detect_people(
            recording, frame_indices.tolist(), tiles_by_camera, options.detector, self.output.cache_path
        )
        return frame_indices, boxes_by_camera


def compute_inputs_digest(floor: Floor, recording: Recording) -> str:
    """Return the digest by which stored labels are recognized as current. Its value is a stored format."""
    geometry_text = format_digest_value((floor, recording.calibrations, recording.settings.fps))
    return compute_sha256(geometry_text.encode() + recording.complete_frame_indices.tobytes())


def _preprocess_boxes(
    boxes_by_camera: BoxesByCamera, recording: Recording, excluded_figures: Sequence[StaticFigure]
) -> BoxesByCamera:
    """Remove the boxes in ignore regions and on `excluded_figures`, and normalize the scores."""
    scores = np.concatenate([boxes[:, 4] for boxes_by_frame in boxes_by_camera.values() for boxes in boxes_by_frame])
    score_quantile = np.quantile(scores, REFERENCE_SCORE_QUANTILE) if len(scores) else 0
    reference_score = max(score_quantile, MIN_REFERENCE_SCORE)

    def preprocess_frame(camera_id: str, boxes: np.ndarray) -> np.ndarray:
        calibration = recording.calibrations[camera_id]
        normalized_centers = (boxes[:, :2] + boxes[:, 2:4]) / calibration.size - 1
        is_kept = calibration.is_in_image(normalized_centers)
        for figure in excluded_figures:
            if figure.camera_id == camera_id:
                is_kept &= ~figure.match_boxes(boxes, calibration.size)
        return np.column_stack([boxes[is_kept, :4], np.minimum(boxes[is_kept, 4] / reference_score, 1)])

    return {
        camera_id: [preprocess_frame(camera_id, boxes) for boxes in boxes_by_frame]
        for camera_id, boxes_by_frame in boxes_by_camera.items()
    }


def _build_labels(
    recording: Recording, floor: Floor, sampled_indices: np.ndarray, detections_by_frame: list[list[FusedDetection]]
) -> Labels:
    """Label every frame of each sampled segment, by interpolating its tracklets, and drop positions off the floor."""
    fps = recording.settings.fps
    all_indices = recording.complete_frame_indices
    positions_by_frame: dict[int, dict[str, np.ndarray]] = {}  # by frame index, then by person id
    person_count = 0
    for segment in split_into_segments(sampled_indices / fps):
        segment_indices = sampled_indices[segment]
        frame_indices = all_indices[(all_indices >= segment_indices[0]) & (all_indices <= segment_indices[-1])]
        timestamps_s = frame_indices / fps
        positions_by_frame |= {frame_index: {} for frame_index in frame_indices.tolist()}
        for tracklet in build_tracklets(segment_indices / fps, detections_by_frame[segment[0] : segment[-1] + 1]):
            is_tracked = (timestamps_s >= tracklet.timestamps_s[0]) & (timestamps_s <= tracklet.timestamps_s[-1])
            positions = tracklet.interpolate_positions(timestamps_s[is_tracked])
            is_on_floor = floor.contains(positions)
            if not is_on_floor.any():
                continue
            person_count += 1
            labeled_indices = frame_indices[is_tracked][is_on_floor].tolist()
            for frame_index, position in zip(labeled_indices, positions[is_on_floor], strict=True):
                positions_by_frame[frame_index][str(person_count)] = position
    return {
        frame_index: FrameLabels(np.reshape(list(people.values()), (-1, 2)), tuple(people), is_pseudo_label=True)
        for frame_index, people in positions_by_frame.items()
    }
