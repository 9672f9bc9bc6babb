"""Select among a model's validated engines: a lower precision must be measurably faster, with the same results."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

import numpy as np
from scipy.spatial.distance import cdist

from edge.enums import Precision
from edge.inference.classifier import Classifier
from edge.inference.detector import Detector
from edge.inference.engine import Backend, Engine, NonFiniteOutputError, Plans
from edge.inference.manifest import ClassificationManifest, DetectionManifest
from edge.inference.model_directory import CALIBRATION_FRAMES_DIRECTORY, CHECK_FRAMES_DIRECTORY, ModelDirectory
from edge.inference.postprocessing import NMS_RADIUS_M, PeakFinder
from edge.runtime.engine_validation import run_inference
from edge.utils.records import Record

MIN_SPEEDUP = 1.15
MAX_MISMATCH_RATIO = 0.02  # above 0, since any rounding moves a few scores across the threshold
MATCH_RADIUS_M = NMS_RADIUS_M / 2  # so that a detection matches at most one other

TIMED_VIEW_COUNT = 3
MIN_TIMING_ROUND_COUNT = 5
MIN_TIMING_DURATION_S = 1.0


class PrecisionChoice(Record):
    """The selected precision, and a sentence on each comparison that led to it. It is stored in the engine cache."""

    precision: Precision
    comparisons: list[str]


def select_precision(
    model: ModelDirectory, backend: Backend, plans_by_precision: Mapping[Precision, Plans]
) -> PrecisionChoice:
    """Select one of the precisions in `plans_by_precision`, starting with the highest.

    A lower one replaces the selection if it is at least `MIN_SPEEDUP` times as fast, and at most `MAX_MISMATCH_RATIO`
    of its results on the model's stored frames differ from those of the highest.
    """
    highest, *candidates = (precision for precision in reversed(Precision) if precision in plans_by_precision)
    error_types: tuple[type[Exception], ...] = (*backend.error_types, NonFiniteOutputError)
    selected = highest
    comparisons = []
    for candidate in candidates:
        try:
            speedup = _measure_speedup(model, backend, plans_by_precision[candidate], plans_by_precision[selected])
            comparison = f"{candidate.value} is {speedup:.2f} times as fast as {selected.value} (minimum {MIN_SPEEDUP})"
            if speedup >= MIN_SPEEDUP:
                actual = _compute_results(model, backend, plans_by_precision[candidate])
                expected = _compute_results(model, backend, plans_by_precision[highest])
                mismatch_count, result_count = count_mismatches(model, actual, expected)
                comparison += (
                    f", and differs from {highest.value} in {mismatch_count} of {result_count} results "
                    f"(maximum {MAX_MISMATCH_RATIO:.0%})"
                )
                if result_count and mismatch_count <= MAX_MISMATCH_RATIO * result_count:
                    selected = candidate
        except error_types as error:
            comparison = f"{candidate.value} could not be compared with {selected.value}: {str(error).strip()}"
        comparisons.append(f"{comparison}.")
    return PrecisionChoice(precision=selected, comparisons=comparisons)


def count_mismatches(model: ModelDirectory, actual: np.ndarray, expected: np.ndarray) -> tuple[int, int]:
    """Return the number of results that differ, and the number of expected results.

    `actual` and `expected` have each tick's floor maps, whose results are detections, or its logits, whose result is
    the top class. A missed detection and an additional one each count as a mismatch.
    """
    manifest = model.manifest
    if not isinstance(manifest, DetectionManifest):
        return int(np.count_nonzero(actual.argmax(axis=1) != expected.argmax(axis=1))), len(expected)
    peak_finder = PeakFinder(manifest.layout.grid, manifest.layout.grid.floor)
    mismatch_count = 0
    result_count = 0
    for actual_maps, expected_maps in zip(actual, expected, strict=True):
        actual_positions = peak_finder.find_peaks(actual_maps, manifest.threshold).positions
        expected_positions = peak_finder.find_peaks(expected_maps, manifest.threshold).positions
        match_count = int(np.count_nonzero(cdist(actual_positions, expected_positions) < MATCH_RADIUS_M))
        mismatch_count += len(actual_positions) + len(expected_positions) - 2 * match_count
        result_count += len(expected_positions)
    return mismatch_count, result_count


def measure_min_durations(
    functions: Sequence[Callable[[], None]], get_time_s: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Return the shortest duration of each function, in seconds.

    The calls alternate, so that a change of clock frequency affects all alike. The minimum excludes warm-up and
    preemption by other processes.
    """
    durations_s = [np.inf] * len(functions)
    deadline_s = get_time_s() + MIN_TIMING_DURATION_S
    round_count = 0
    while round_count < MIN_TIMING_ROUND_COUNT or get_time_s() < deadline_s:
        for index, function in enumerate(functions):
            start_s = get_time_s()
            function()
            durations_s[index] = min(durations_s[index], get_time_s() - start_s)
        round_count += 1
    return durations_s


def _measure_speedup(model: ModelDirectory, backend: Backend, plans: Plans, baseline_plans: Plans) -> float:
    with ExitStack() as stack:
        engines = [stack.enter_context(backend.load_engine(engine_plans)) for engine_plans in (plans, baseline_plans)]
        duration_s, baseline_duration_s = measure_min_durations([_create_tick(model, engine) for engine in engines])
    return baseline_duration_s / duration_s


def _create_tick(model: ModelDirectory, engine: Engine) -> Callable[[], None]:
    """Return a function that runs the graphs whose precision varies, as one tick does. Image content is irrelevant."""
    manifest = model.manifest
    width, height = manifest.layout.input_size
    image = np.zeros((height, width, 3), np.uint8)
    camera_indices = range(min(TIMED_VIEW_COUNT, len(manifest.cameras)))
    if isinstance(manifest, ClassificationManifest):
        classifier = Classifier(engine, manifest)

        def run_classifier_tick() -> None:
            classifier.set_views()
            for camera_index in camera_indices:
                classifier.add_view(camera_index, image)
            classifier.compute_logits()

        return run_classifier_tick

    detector = Detector(engine, manifest, manifest.cameras, manifest.layout.grid.floor)

    def run_detector_tick() -> None:
        detector.begin_tick(elapsed_s=0.1)
        for camera_index in camera_indices:
            detector.add_view(camera_index, image)
        detector.finish_tick()

    return run_detector_tick


def _compute_results(model: ModelDirectory, backend: Backend, plans: Plans) -> np.ndarray:
    """Return the floor maps or the logits of every tick of the model's stored frames."""
    output_name = "maps" if isinstance(model.manifest, DetectionManifest) else "logits"
    with backend.load_engine(plans) as engine:
        directories = (CHECK_FRAMES_DIRECTORY, CALIBRATION_FRAMES_DIRECTORY)
        return np.concatenate(
            [run_inference(engine, model, directory).arrays[output_name] for directory in directories]
        )
