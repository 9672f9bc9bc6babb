"""The implementation of `trainer.label`: generates pseudo-labels, and compares them with any ground truth."""

import logging
import shlex
from pathlib import Path

from edge.config.loading import load_detection_rig
from edge.datasets.labels import read_labels
from edge.datasets.recording import has_ground_truth, read_recording_labels
from trainer.detection.metrics import compare_labels
from trainer.pseudo_labels.output import LabelDirectory, LabelOptions, LabelSummary
from trainer.pseudo_labels.pipeline import PseudoLabeler

logger = logging.getLogger(__name__)


def label_recording(
    rig_name: str, recording_directory: Path, options: LabelOptions, output_directory: Path | None = None
) -> None:
    """Generate the pseudo-labels of a recording, and print their summary."""
    rig = load_detection_rig(rig_name)
    labeler = PseudoLabeler(rig, recording_directory, output_directory)
    # Read first, so that an invalid file is reported before the detector runs.
    ground_truth = read_recording_labels(recording_directory) if has_ground_truth(recording_directory) else None
    if Path(options.detector).is_dir():  # training may reuse the options from another working directory
        options = options.model_copy(update={"detector": str(Path(options.detector).resolve())})
    _print_summary(labeler.generate_labels(options), labeler.output)

    if ground_truth is not None:
        metrics = compare_labels(ground_truth, read_labels(labeler.output.labels_path), rig.floor)
        print("The recording has its own labels, which training uses.")
        if metrics.ground_truth_count:
            print(f"Pseudo-labels against those, in {metrics.frame_count} frames: {metrics}")
    elif not output_directory:
        data_argument = shlex.quote(str(recording_directory))
        print(f"Next: python -m trainer.train --rig {shlex.quote(rig_name)} --data {data_argument}")


def _print_summary(summary: LabelSummary, output: LabelDirectory) -> None:
    print(f"Model-labelled {summary.position_count} positions in {summary.frame_count} frames: {output.labels_path}")
    if summary.camera_errors:
        errors = ", ".join(f"{camera_id} {error.error_m:.2f} m" for camera_id, error in summary.camera_errors.items())
        print(f"Median reprojection error against the other cameras: {errors}")
    for warning in summary.get_warnings():
        logger.warning("%s", warning)
    print(f"Check the contact sheet: {output.contact_sheet_path}")
