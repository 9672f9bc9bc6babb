"""The implementation of `trainer.train`: validates the options, and runs the pipeline with the rig's task.

Modules that need torch are imported after the options are validated, so that a usage error is reported at once.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edge.config.rig import ClassificationRig, DetectionRig
from edge.inference.manifest import ClassificationManifest, DetectionManifest
from edge.inference.model_directory import (
    ModelDirectory,
    find_classification_model,
    find_detection_model,
    resolve_model_path,
)
from trainer.options import CLASSIFICATION_OPTIONS, DETECTION_OPTIONS, TrainOptions

if TYPE_CHECKING:
    from trainer.core.task import Task


@dataclass(frozen=True)
class TrainingSummary:
    """The location of a saved model, and lines that report its validation results."""

    model_directory: Path
    validation_lines: list[str]


def train_model(rig: DetectionRig | ClassificationRig, options: TrainOptions) -> TrainingSummary | None:
    """Train and save a model for `rig`. In a distributed run, every process but the main one returns None."""
    if options.init or options.selector_only:
        flag = "--init" if options.init else "--selector-only"
        reason = f"{flag} keeps the architecture of the initial model"
        options.reject_flags(reason, "preset", "backbone", *CLASSIFICATION_OPTIONS)
    if isinstance(rig, ClassificationRig):
        task = _create_classification_task(rig, options)
    else:
        task = _create_detection_task(rig, options)

    from trainer.core.pipeline import run_training

    model_directory = resolve_model_path(rig, options.model)
    is_main_process = run_training(task, model_directory, options.restart)
    return TrainingSummary(model_directory, task.summarize_validation()) if is_main_process else None


def _create_classification_task(rig: ClassificationRig, options: TrainOptions) -> "Task":
    options.reject_flags("This rig's task is classification", *DETECTION_OPTIONS)
    init_model = None
    if options.selector_only:
        init_model = find_classification_model(rig, options.init or options.model, allow_new_cameras=True)
    elif options.init:
        init_model = ModelDirectory.open(options.init).require_task(ClassificationManifest)

    from trainer.classification.task import ClassificationTask

    return ClassificationTask(rig, options, init_model)


def _create_detection_task(rig: DetectionRig, options: TrainOptions) -> "Task":
    options.reject_flags("This rig's task is detection", *CLASSIFICATION_OPTIONS)
    init_model = None
    if options.selector_only:
        # A simulator-only model is accepted here, and the retrained model inherits that restriction.
        init_model = find_detection_model(rig, options.init or options.model, simulated=True)
    elif options.init:
        init_model = ModelDirectory.open(options.init).require_task(DetectionManifest)

    from trainer.detection.task import DetectionTask

    return DetectionTask(rig, options, init_model)
