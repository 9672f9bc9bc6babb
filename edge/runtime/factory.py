"""Opens a rig's model and engine, and creates its selection loop. Runs and evaluation share these functions."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

import numpy as np

from edge.config.rig import ClassificationRig, DetectionRig
from edge.datasets.recording import Recording
from edge.enums import PolicyName, Precision
from edge.imaging.image_io import IMAGE_SUFFIXES
from edge.inference.classifier import Classifier
from edge.inference.detector import Detector
from edge.inference.engine import Engine
from edge.inference.gallery import Gallery, resolve_gallery_directory
from edge.inference.manifest import ClassificationManifest, DetectionManifest, Manifest
from edge.inference.model_directory import (
    BUNDLED_MODEL_DIRECTORY,
    MODELS_DIRECTORY,
    ModelDirectory,
    find_classification_model,
    find_detection_model,
    format_train_command,
)
from edge.monitoring.appearance import load_appearances
from edge.runtime.coverage_warnings import warn_about_coverage
from edge.runtime.engine_cache import open_engine
from edge.runtime.reference_views import load_displacement_detectors
from edge.selection.classification_loop import ClassificationLoop
from edge.selection.detection_loop import DetectionLoop
from edge.selection.loop import SelectionConfig

logger = logging.getLogger(__name__)

ManifestT_co = TypeVar("ManifestT_co", bound=Manifest, covariant=True)
EngineLoader = Callable[[ModelDirectory[Any]], tuple[Engine, str] | None]


@dataclass(frozen=True)
class LoadedModel(Generic[ManifestT_co]):
    """A model and the engine that runs it. `engine_name` is the backend and the precision, such as "OpenVINO int8"."""

    model: ModelDirectory[ManifestT_co]
    engine: Engine
    engine_name: str


@overload
def open_model(
    rig: DetectionRig,
    model_directory: Path | None,
    *,
    simulated: bool = ...,
    precision: Precision | None = ...,
    thread_count: int | None = ...,
    load_engine: EngineLoader | None = ...,
) -> AbstractContextManager[LoadedModel[DetectionManifest]]: ...


@overload
def open_model(
    rig: ClassificationRig,
    model_directory: Path | None,
    *,
    simulated: bool = ...,
    precision: Precision | None = ...,
    thread_count: int | None = ...,
    load_engine: EngineLoader | None = ...,
) -> AbstractContextManager[LoadedModel[ClassificationManifest]]: ...


def open_model(
    rig: DetectionRig | ClassificationRig,
    model_directory: Path | None,
    *,
    simulated: bool = False,
    precision: Precision | None = None,
    thread_count: int | None = None,
    load_engine: EngineLoader | None = None,
) -> AbstractContextManager[LoadedModel[Manifest]]:
    """Find the model for `rig`, and return a context manager that loads its engine.

    A missing or incompatible model raises `FewviewError` immediately. The engine is loaded on entering the context,
    which takes minutes if it must be built, and is closed on leaving it.

    Args:
        rig: The rig that the model must be compatible with.
        model_directory: The model; None for the rig's default.
        simulated: Whether the images come from the simulator. Applies to detection rigs only.
        precision: The precision to use; None for the automatic choice.
        thread_count: The number of CPU inference threads; None for the backend's default.
        load_engine: Returns an engine and its name to use instead of the compiled engines, or None to use those.
    """
    model: ModelDirectory[Manifest]
    if isinstance(rig, DetectionRig):
        model = find_detection_model(rig, model_directory, simulated=simulated)
    else:
        model = find_classification_model(rig, model_directory)
    return _load_model(model, precision, thread_count, load_engine)


@contextmanager
def _load_model(
    model: ModelDirectory[Manifest],
    precision: Precision | None,
    thread_count: int | None,
    load_engine: EngineLoader | None,
) -> Iterator[LoadedModel[Manifest]]:
    substitute = load_engine(model) if load_engine else None
    engine, engine_name = substitute or open_engine(model, precision, thread_count)
    with engine:
        yield LoadedModel(model, engine, engine_name)


def create_selection_config(
    rig: DetectionRig, recording: Recording | None, max_views: int, policy: PolicyName, seed: int
) -> SelectionConfig:
    """Create the selection settings of `rig`, with the tick interval of `recording`, or of the rig if it is None."""
    return SelectionConfig(
        max_views=max_views,
        policy=policy,
        seed=seed,
        coverage_s=rig.coverage_s,
        decoding_price=rig.decoding_price,
        tick_s=recording.typical_interval_s if recording else 1 / rig.rate_hz,
        lines=rig.lines,
        is_simulated=recording.settings.simulated if recording else rig.is_simulated,
    )


def create_detection_loop(
    engine: Engine,
    model: ModelDirectory[DetectionManifest],
    rig: DetectionRig,
    recording: Recording | None,
    max_views: int,
    policy: PolicyName,
    seed: int,
) -> DetectionLoop:
    """Create the selection loop for `recording`, or for the live cameras if it is None.

    Logs a warning if the selector does not match the cameras, or if the cameras cannot meet the coverage settings.
    """
    detector = Detector(engine, model.manifest, (recording or rig).calibrations, rig.floor)
    config = create_selection_config(rig, recording, max_views, policy, seed)
    displacement_detectors = load_displacement_detectors(rig, model, recording)
    appearances = load_appearances(engine, model, detector, config.is_simulated)
    loop = DetectionLoop(detector, config, displacement_detectors=displacement_detectors, appearances=appearances)
    if detector.camera_changes and policy in (PolicyName.LEARNED, PolicyName.PER_FRAME):
        logger.warning(
            "%s since the selector was trained, so cameras are chosen by coverage alone, in round-robin order. "
            "To retrain the selector: %s",
            ", ".join(detector.camera_changes),
            _format_selector_training_command(model, rig),
        )
    missing_camera_ids = recording.missing_camera_ids if recording else ()
    available_mask = np.array([camera_id not in missing_camera_ids for camera_id in detector.camera_ids])
    warn_about_coverage(loop, available_mask)
    return loop


def create_classification_loop(
    engine: Engine,
    model: ModelDirectory[ClassificationManifest],
    rig: ClassificationRig,
    config: SelectionConfig,
    gallery_directory: Path | None,
) -> ClassificationLoop:
    """Create the selection loop. If `gallery_directory` is None, the rig's default gallery is used if it has images."""
    classifier = Classifier(engine, model.manifest)
    directory = resolve_gallery_directory(rig, gallery_directory)
    gallery = None
    if gallery_directory is not None or _contains_images(directory):
        gallery = Gallery.open(directory, rig, classifier, config.max_views)
    return ClassificationLoop(classifier, rig, config, gallery)


def _contains_images(directory: Path) -> bool:
    return any(path.suffix.lower() in IMAGE_SUFFIXES for path in directory.rglob("*"))


def _format_selector_training_command(model: ModelDirectory[Manifest], rig: DetectionRig) -> str:
    if model.path == BUNDLED_MODEL_DIRECTORY:
        return f"{format_train_command(rig, None)} --selector-only --init {BUNDLED_MODEL_DIRECTORY}"
    is_default_path = model.path == MODELS_DIRECTORY / rig.name
    return f"{format_train_command(rig, None if is_default_path else model.path)} --selector-only"
