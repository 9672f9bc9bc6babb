"""How the tick's duration scales with the camera count, the floor area and the number of people."""

import functools
import itertools
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from benchmarks.speed.profiler import ProfilingEngine
from benchmarks.speed.table import format_row, format_target_row
from benchmarks.speed.untrained import build_int8_engine, create_untrained_loop, derive_manifest
from benchmarks.speed.workload import Workload
from edge.config.rig import DetectionRig
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid
from edge.imaging.image_io import Size
from edge.inference.postprocessing import PeakFinder
from edge.simulation.crowd import simulate_crowd
from edge.tracking.counter import PeopleCounter
from edge.video.frame_set import FrameSet
from trainer.detection.targets import create_floor_target
from trainer.models.detection_architecture import DetectionArchitecture

TICK_COUNT = 150
PERSON_COUNT = 25
SCALE_FACTOR = 10  # of the floor area, and of the number of people
CAMERA_OFFSETS_M = ((0, 0, 0), (1.5, 0, 0), (0, 3, 0), (-1.5, -3, 0))
DETECTION_THRESHOLD = 0.5


def run_benchmark(workload: Workload) -> Iterator[str]:
    """Yield the durations for larger sites, and their ratios to those of the plaza."""
    rigs = [workload.rig, _replicate_cameras(workload.rig), _enlarge_floor(workload.rig)]
    profilers = _profile_rigs(workload, rigs)
    for label, profiler in zip(("7 cameras", "28 cameras", f"{SCALE_FACTOR} times the floor"), profilers, strict=True):
        engines_ms = profiler.compute_median_ms("engines")
        yield format_row(label, f"engines {engines_ms:.1f} ms, Python {profiler.compute_median_ms('python'):.2f} ms")

    baseline, more_cameras, larger_floor = profilers
    engines_ratio = more_cameras.compute_median_ms("engines") / baseline.compute_median_ms("engines")
    yield format_target_row("28 cameras: engines", engines_ratio - 1, "{:+.0%}", max_value=0.15)
    tick_ratio = larger_floor.compute_median_ms("tick") / baseline.compute_median_ms("tick")
    label = f"{SCALE_FACTOR} times the floor: one tick"
    yield format_target_row(label, tick_ratio, "{:.1f} times", max_value=SCALE_FACTOR)

    grid = workload.model.manifest.layout.grid
    small_crowd_ms = _time_counting_ms(workload.rig, grid, PERSON_COUNT)
    large_crowd_ms = _time_counting_ms(workload.rig, grid, SCALE_FACTOR * PERSON_COUNT)
    label = (
        f"{SCALE_FACTOR * PERSON_COUNT} people, from floor maps to counts: {large_crowd_ms:.1f} ms, "
        f"relative to {PERSON_COUNT} people"
    )
    yield format_target_row(label, large_crowd_ms / small_crowd_ms, "{:.1f} times", max_value=SCALE_FACTOR)


def _profile_rigs(workload: Workload, rigs: list[DetectionRig]) -> list[ProfilingEngine]:
    """Run interleaved ticks of `rigs`, with untrained networks of the model's architecture."""
    template = workload.model.manifest
    architecture = DetectionArchitecture.model_validate(template.architecture)
    profilers = []
    loops = []
    with ExitStack() as stack:
        for rig in rigs:
            manifest = derive_manifest(template, rig, architecture)
            profilers.append(stack.enter_context(ProfilingEngine(build_int8_engine(manifest))))
            loops.append(create_untrained_loop(profilers[-1], manifest, rig))
        for frame_set in itertools.islice(workload.iter_frame_sets(), TICK_COUNT):
            get_image = functools.partial(_get_source_image, frame_set)
            for profiler, loop, rig in zip(profilers, loops, rigs, strict=True):
                profiler.profile_tick(loop, FrameSet(frame_set.timestamp_s, rig.camera_ids, get_image))
    return profilers


def _get_source_image(frame_set: FrameSet, camera_id: str, size: Size) -> np.ndarray | None:
    """Return the image of the camera that `camera_id` is a replica of."""
    return frame_set.get_image(camera_id.partition("-")[0], size)


def _replicate_cameras(rig: DetectionRig) -> DetectionRig:
    cameras = []
    for (replica_index, offset_m), camera in itertools.product(enumerate(CAMERA_OFFSETS_M), rig.cameras):
        tvec = tuple(camera.calibration.tvec - camera.calibration.rotation @ offset_m)
        calibration = Calibration.model_validate(camera.calibration.model_dump() | {"tvec": tvec})
        cameras.append(camera.model_copy(update={"id": f"{camera.id}-{replica_index}", "calibration": calibration}))
    return rig.model_copy(update={"cameras": cameras})


def _enlarge_floor(rig: DetectionRig) -> DetectionRig:
    center = np.mean(rig.floor.area, axis=0)
    area = center + math.sqrt(SCALE_FACTOR) * (rig.floor.area - center)
    return rig.model_copy(update={"floor": Floor.model_validate({"area": area.tolist()})})


def _time_counting_ms(rig: DetectionRig, grid: FloorGrid, person_count: int) -> float:
    """Return the median duration of peak finding and counting, on the maps of a perfect detector."""
    peak_finder = PeakFinder(grid, rig.floor)
    counter = PeopleCounter(rig.regions, grid, rig.floor, rig.calibrations)
    loss_mask = np.ones(grid.shape, bool)
    crowd = itertools.islice(simulate_crowd(rig.floor, person_count, rig.rate_hz, seed=0), TICK_COUNT)
    durations_ms = []
    for tick_index, labels in enumerate(crowd):
        maps = create_floor_target(grid, labels.positions[rig.floor.contains(labels.positions)], loss_mask)[:3]
        start_s = time.perf_counter()
        positions = peak_finder.find_peaks(maps, DETECTION_THRESHOLD).positions
        counter.update(tick_index / rig.rate_hz, positions, rig.camera_ids, rig.camera_ids)
        durations_ms.append(1000 * (time.perf_counter() - start_s))
    return float(np.median(durations_ms))
