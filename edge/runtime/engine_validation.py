"""Validate an engine: run a model's check frames through it, and compare the outputs with the trained network's."""

import io
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from edge.config.camera import FULL_CROP
from edge.datasets.object_dataset import ObjectDataset
from edge.datasets.recording import Recording
from edge.enums import Precision
from edge.inference.classifier import Classifier
from edge.inference.detector import Detector
from edge.inference.engine import Engine
from edge.inference.manifest import ClassificationManifest, DetectionManifest, Manifest
from edge.inference.model_directory import CHECK_FRAMES_DIRECTORY, ModelDirectory
from edge.selection.policies import SelectionState
from edge.utils.records import Record


class Tolerance(NamedTuple):
    """The largest deviation from the reference outputs that an engine may have."""

    relative_error: float  # of each output, in the L2 norm
    offset_error_cells: float  # the heat-weighted mean error of a detector's position offsets


TOLERANCES = {
    Precision.FP32: Tolerance(0.01, 0.01),
    Precision.FP16: Tolerance(0.03, 0.03),
    Precision.INT8: Tolerance(0.12, 0.15),
}
MIN_OCCUPIED_HEAT_RATIO = 0.1  # offsets are undefined where the heat is below this fraction of its maximum
OUTPUT_LABELS = {"maps": "heat maps", "logits": "classes", "embedding": "embeddings", "values": "selector"}

TimedOutputs = tuple[float, dict[str, np.ndarray]]  # one tick's duration in seconds, and its rows of each output


@dataclass(frozen=True)
class InferenceOutputs:
    """Graph outputs by tensor name, concatenated over ticks, and the median duration of a tick."""

    arrays: dict[str, np.ndarray]
    tick_ms: float = 0.0

    def to_bytes(self) -> bytes:
        """Serialize the arrays as `reference.npz`. Maps are stored in FP16 without undefined offsets, to save space."""
        arrays = dict(self.arrays)
        if "maps" in arrays:
            maps = arrays["maps"].astype(np.float16)
            maps[:, 1:] *= _compute_occupied_mask(maps)[:, None]
            arrays["maps"] = maps
        archive = io.BytesIO()
        np.savez_compressed(archive, **arrays)  # type: ignore[arg-type]
        return archive.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "InferenceOutputs":
        """Deserialize the result of `to_bytes`, as FP32."""
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        return cls({name: array.astype(np.float32) for name, array in arrays.items()})


class ValidationResult(Record):
    """Whether the engine of one precision may be used. It is stored in the engine cache."""

    precision: Precision
    is_accepted: Annotated[bool, Field(alias="accepted")]
    summary: Annotated[str, Field(alias="text")]  # the measurements, or the error that prevented them
    is_error: bool = False  # the engine could not be built or run, which may be transient

    def __str__(self) -> str:
        status = "accepted" if self.is_accepted else "REJECTED"
        return f"{self.precision.value}: {status}; {self.summary}"


def run_inference(
    engine: Engine, model: ModelDirectory[Manifest], frames_directory: str = CHECK_FRAMES_DIRECTORY
) -> InferenceOutputs:
    """Run the frames in the model's `frames_directory` through `engine`.

    Every stored frame is used and no view is selected, so all engines get the same inputs.
    """
    for name in model.manifest.hashes:
        if name.startswith(frames_directory):
            model.read_file(name)  # report a corrupt frame as such, and not as an engine mismatch
    if isinstance(model.manifest, ClassificationManifest):
        ticks = _run_classifier(engine, model.require_task(ClassificationManifest), frames_directory)
    else:
        ticks = _run_detector(engine, model.require_task(DetectionManifest), frames_directory)
    durations_s, tick_outputs = zip(*ticks, strict=True)
    arrays = {name: np.concatenate([outputs[name] for outputs in tick_outputs]) for name in tick_outputs[0]}
    return InferenceOutputs(arrays, 1000 * float(np.median(durations_s)))


def compare_outputs(precision: Precision, actual: InferenceOutputs, reference: InferenceOutputs) -> ValidationResult:
    """Check that `actual` matches `reference` within the `TOLERANCES` of `precision`."""
    tolerance = TOLERANCES[precision]
    actual_arrays = dict(actual.arrays)
    expected_arrays = dict(reference.arrays)
    if "maps" in expected_arrays:
        offset_error_cells = _compute_offset_error(actual_arrays["maps"], expected_arrays["maps"])
        details = (
            f", positions within {offset_error_cells:.3f} cells (limit {tolerance.offset_error_cells}); "
            f"{actual.tick_ms:.1f} ms per tick"
        )
        # The relative error is that of the heat channel alone.
        actual_arrays["maps"] = actual_arrays["maps"][:, 0]
        expected_arrays["maps"] = expected_arrays["maps"][:, 0]
    else:
        offset_error_cells = 0.0
        details = f"; {actual.tick_ms:.1f} ms per view"
    errors = {
        label: _compute_relative_error(actual_arrays[name], expected_arrays[name])
        for name, label in OUTPUT_LABELS.items()
        if name in expected_arrays
    }
    is_accepted = (
        max(errors.values()) <= tolerance.relative_error and offset_error_cells <= tolerance.offset_error_cells
    )
    agreements = ", ".join(f"{label} {1 - error:.1%}" for label, error in errors.items())
    summary = f"agreement with the trained network: {agreements} (minimum {1 - tolerance.relative_error:.0%}){details}"
    return ValidationResult(precision=precision, is_accepted=is_accepted, summary=summary)


def _run_detector(
    engine: Engine, model: ModelDirectory[DetectionManifest], frames_directory: str
) -> Iterator[TimedOutputs]:
    """Run one tick for each frame index. The selector runs twice: before the tick's views and after them."""
    manifest = model.manifest
    recording = Recording(model.path / frames_directory, manifest.cameras)
    detector = Detector(engine, manifest, recording.calibrations, manifest.layout.grid.floor)
    camera_count = len(manifest.cameras)
    context = SelectionState(np.zeros(camera_count, bool), np.full(camera_count, np.inf), 1).build_context()
    previous_timestamp_s = -np.inf
    for frame_index in recording.frame_indices:
        frame_set = recording.get_frame_set(frame_index)
        images = {
            camera_id: recording.readers[camera_id].read_frame(frame_index, detector.input_size)
            for camera_id in frame_set.camera_ids
        }
        start_s = time.perf_counter()
        detector.begin_tick(frame_set.timestamp_s - previous_timestamp_s)
        values_before = detector.compute_action_values(context)
        for camera_id, image in images.items():
            detector.add_view(detector.camera_ids.index(camera_id), image)
        maps = detector.finish_tick()
        values_after = detector.compute_action_values(context)
        yield time.perf_counter() - start_s, {"maps": maps[None], "values": np.stack([values_before, values_after])}
        previous_timestamp_s = frame_set.timestamp_s


def _run_classifier(
    engine: Engine, model: ModelDirectory[ClassificationManifest], frames_directory: str
) -> Iterator[TimedOutputs]:
    """Run one tick for each view of each object, adding one view at a time so that every head graph runs."""
    classifier = Classifier(engine, model.manifest)
    camera_count = len(classifier.camera_ids)
    dataset = ObjectDataset(model.path / frames_directory, dict.fromkeys(classifier.camera_ids, FULL_CROP), None)
    for sample in dataset.samples:
        classifier.set_views()
        for camera_index, camera_id in enumerate(classifier.camera_ids):
            image = sample.get_image(camera_id, classifier.input_size)
            used_mask = np.arange(camera_count) < camera_index
            context = SelectionState(used_mask, np.full(camera_count, np.inf), camera_index + 1).build_context()
            start_s = time.perf_counter()
            values = classifier.compute_action_values(context)
            classifier.add_view(camera_index, image)
            logits = classifier.compute_logits()
            outputs = {
                "logits": (logits - logits.mean())[None],  # softmax ignores a constant offset
                "embedding": classifier.compute_embedding()[None],
                "values": values[None],
            }
            yield time.perf_counter() - start_s, outputs


def _compute_occupied_mask(maps: np.ndarray) -> np.ndarray:
    heat = maps[:, 0]
    return heat >= MIN_OCCUPIED_HEAT_RATIO * heat.max()


def _compute_offset_error(actual_maps: np.ndarray, expected_maps: np.ndarray) -> float:
    """Return the mean distance between the offsets of (ticks, 3, rows, columns) maps, weighted by expected heat."""
    distances = np.linalg.norm(actual_maps[:, 1:] - expected_maps[:, 1:], axis=1)
    weights = expected_maps[:, 0] * _compute_occupied_mask(expected_maps) + 1e-12
    return float(np.average(distances, weights=weights))


def _compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), 1e-6))
