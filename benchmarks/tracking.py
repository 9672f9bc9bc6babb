"""python -m benchmarks.tracking: the accuracy and speed of tracking, occupancy and line counting."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.options import DEFAULT_WORK_DIRECTORY, WorkOption
from benchmarks.scenes import simulate_shop_door
from benchmarks.timing import time_calls
from edge.cli import run_command
from edge.config.loading import load_detection_rig
from edge.config.regions import CountingLine, Zone
from edge.config.rig import DetectionRig
from edge.datasets.labels import ANNOTATION_CELL_M, Labels
from edge.datasets.recording import Recording, read_recording_labels
from edge.enums import PolicyName
from edge.geometry.floor_grid import FloorGrid
from edge.runtime.factory import create_detection_loop, open_model
from edge.simulation.crowd import simulate_crowd
from edge.tracking.counter import CountResult, PeopleCounter
from edge.tracking.line_counter import Direction, LineCounter
from testing.tracking_metrics import score_tracks

WILDTRACK_RIG = "wildtrack.yaml"
WILDTRACK_FPS = 10
TERRACE_CENTER_LINES = [
    CountingLine(name="across", start=(-0.5, 4), end=(7, 4)),
    CountingLine(name="along", start=(3.25, -1.5), end=(3.25, 9.5)),
]

# The load of the speed test.
PERSON_COUNT = 200
REGION_COUNT = 20  # of zones, and of lines
REGION_SIZE_M = 5
POSITION_NOISE_M = 0.07
TICK_COUNT = 600


class TrackedFrame(NamedTuple):
    """The detected positions of one frame, and the counter's result for them."""

    frame_index: int
    positions: np.ndarray
    counts: CountResult


def main(
    data_directory: Annotated[Path, typer.Option("--data", help="The directory with terrace/ and wildtrack/.")],
    terrace_model: Annotated[Path | None, typer.Option("--terrace", help="An exported model of Terrace.")] = None,
    shop_model: Annotated[Path | None, typer.Option("--shop", help="An exported model of the simulated shop.")] = None,
    work_directory: WorkOption = DEFAULT_WORK_DIRECTORY,
) -> None:
    """Evaluate tracks and counts, and time their computation."""
    _report_wildtrack_tracks(data_directory / "wildtrack")
    _report_speed()
    if terrace_model:
        rig = load_detection_rig("terrace.yaml")
        rig_with_lines = rig.model_copy(update={"lines": TERRACE_CENTER_LINES})
        test_directory = data_directory / "terrace" / "test"
        for max_views in (len(rig.cameras), rig.views):
            frames = _replay_recording(rig, terrace_model, test_directory, max_views)
            _report_tracks(f"Terrace, {max_views} views", frames, read_recording_labels(test_directory))
            _report_crossings(rig_with_lines, terrace_model, test_directory, max_views)
    if shop_model:
        rig, recording_directory = simulate_shop_door(work_directory / "shop")
        _report_crossings(rig, shop_model, recording_directory, rig.views)


def _replay_recording(
    rig: DetectionRig, model_directory: Path, recording_directory: Path, max_views: int
) -> Iterator[TrackedFrame]:
    """Detect and track as `edge.run --replay` does."""
    recording = Recording(recording_directory, rig.calibrations)
    with open_model(rig, model_directory, simulated=True) as loaded:
        loop = create_detection_loop(loaded.engine, loaded.model, rig, recording, max_views, PolicyName.LEARNED, 0)
        counter = PeopleCounter(rig.regions, loop.detector.grid, rig.floor, loop.detector.calibrations)
        for frame_index in recording.frame_indices.tolist():
            frame_set = recording.get_frame_set(frame_index)
            if result := loop.run_tick(frame_set):
                positions = result.detections.positions
                counts = counter.update(
                    frame_set.timestamp_s, positions, result.camera_ids, result.recent_camera_ids, result.period_s
                )
                yield TrackedFrame(frame_index, positions, counts)


def _create_counter(rig: DetectionRig) -> PeopleCounter:
    return PeopleCounter(rig.regions, FloorGrid(floor=rig.floor, cell_m=0.15, margin=3), rig.floor, rig.calibrations)


def _report_wildtrack_tracks(wildtrack_directory: Path) -> None:
    rig = load_detection_rig(WILDTRACK_RIG)
    counter = _create_counter(rig)
    rows = np.loadtxt(wildtrack_directory / "mvdet-detections.txt")  # frame index, and x and y in cells
    frames = []
    for frame_index in np.unique(rows[:, 0]).astype(int).tolist():
        positions = rows[rows[:, 0] == frame_index, 1:] * ANNOTATION_CELL_M + np.min(rig.floor.area, axis=0)
        counts = counter.update(frame_index / WILDTRACK_FPS, positions, rig.camera_ids, rig.camera_ids)
        frames.append(TrackedFrame(frame_index, positions, counts))
    _report_tracks("Wildtrack, MVDet's detections", frames, read_recording_labels(wildtrack_directory))


def _report_tracks(title: str, frames: Iterable[TrackedFrame], ground_truth: Labels) -> None:
    pairs = [(ground_truth[frame.frame_index], frame) for frame in frames if frame.frame_index in ground_truth]
    scores = score_tracks((labels, frame.counts.track_ids.tolist(), frame.positions) for labels, frame in pairs)
    errors = [abs((frame.counts.floor.people_count or 0) - len(labels.ids)) for labels, frame in pairs]
    scores_text = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
    print(f"{title}: {scores_text}; mean absolute occupancy error {np.mean(errors):.2f}")


def _report_crossings(rig: DetectionRig, model_directory: Path, recording_directory: Path, max_views: int) -> None:
    detected_counts = Counter(
        (crossing.line_name, crossing.direction)
        for frame in _replay_recording(rig, model_directory, recording_directory, max_views)
        for crossing in frame.counts.crossings
    )
    true_counts = _count_true_crossings(rig, read_recording_labels(recording_directory))
    counts_text = ", ".join(
        f"{line_name} {direction} {detected_counts[line_name, direction]} of {true_count}"
        for (line_name, direction), true_count in sorted(true_counts.items())
    )
    print(f"{rig.name}, {max_views} views, crossings: {counts_text}")


def _count_true_crossings(rig: DetectionRig, ground_truth: Labels) -> Counter[tuple[str, Direction]]:
    line_counter = LineCounter(rig.lines)
    track_ids: dict[str, int] = {}  # by person id
    counts: Counter[tuple[str, Direction]] = Counter()
    for labels in ground_truth.values():
        frame_track_ids = np.array([track_ids.setdefault(person_id, len(track_ids)) for person_id in labels.ids], int)
        crossings = line_counter.update(frame_track_ids, labels.positions)
        counts.update((crossing.line_name, crossing.direction) for crossing in crossings)
    return counts


def _report_speed() -> None:
    rig = load_detection_rig(WILDTRACK_RIG)
    rng = np.random.default_rng(0)
    zone_origins, line_starts = rng.uniform((-3, -9), (4, 22), (2, REGION_COUNT, 2))
    square = REGION_SIZE_M * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    zones = [Zone(name=str(index), polygon=(origin + square).tolist()) for index, origin in enumerate(zone_origins)]
    lines = [
        CountingLine(name=str(index), start=start, end=start + REGION_SIZE_M) for index, start in enumerate(line_starts)
    ]
    counter = _create_counter(rig.model_copy(update={"zones": zones, "lines": lines}))
    camera_ids = rig.camera_ids
    crowd = itertools.islice(simulate_crowd(rig.floor, PERSON_COUNT, rig.rate_hz, 0), TICK_COUNT)
    positions_by_tick = [labels.positions + rng.normal(0, POSITION_NOISE_M, (PERSON_COUNT, 2)) for labels in crowd]

    def update_counter(tick_index: int) -> None:
        counter.update(tick_index / rig.rate_hz, positions_by_tick[tick_index], camera_ids, camera_ids)

    median_ms, p99_ms = np.percentile(time_calls(update_counter, itertools.count(), TICK_COUNT), [50, 99])
    print(
        f"{PERSON_COUNT} people, {REGION_COUNT} zones and {REGION_COUNT} lines: "
        f"{median_ms:.2f} ms per tick (99th percentile {p99_ms:.2f})"
    )


if __name__ == "__main__":
    run_command(main)
