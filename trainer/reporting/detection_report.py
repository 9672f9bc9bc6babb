"""The detection report: a comparison of all policies, and each camera's contribution."""

from functools import partial
from pathlib import Path

from edge.config.rig import DetectionRig
from edge.inference.engine import Engine
from edge.inference.manifest import DetectionManifest
from trainer.detection.comparison import ComparisonMethod
from trainer.detection.dataset import LabeledSequence
from trainer.reporting.detection_plots import plot_accuracy, plot_cameras
from trainer.reporting.detection_results import DetectionResults, compute_detection_results, sample_sequence
from trainer.reporting.html import write_report
from trainer.reporting.plots import render_png


def write_detection_report(
    directory: Path,
    *,
    engine: Engine,
    engine_name: str,
    manifest: DetectionManifest,
    rig: DetectionRig,
    sequence: LabeledSequence,
    max_views: int,
    seed: int,
    max_frame_count: int,
) -> Path:
    """Compare the policies on about `max_frame_count` labeled frames of `sequence`, and return the page's path."""
    sampled_sequence = sample_sequence(sequence, max_frame_count)
    results = compute_detection_results(engine, engine_name, manifest, rig, sampled_sequence, max_views, seed)
    return write_detection_results(directory, results)


def write_detection_results(directory: Path, results: DetectionResults) -> Path:
    """Write the page, the plots and report.json for `results`, and return the page's path."""
    images = {
        "accuracy.png": render_png(partial(plot_accuracy, results)),
        "cameras.png": render_png(partial(plot_cameras, results)),
    }
    return write_report(directory, "detection.html", results, images, methods=ComparisonMethod)
