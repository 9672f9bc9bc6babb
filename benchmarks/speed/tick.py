"""The duration of one tick, from decoded 1080p frames to positions, and its breakdown."""

import dataclasses
import io
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from benchmarks.speed.profiler import ProfilingEngine
from benchmarks.speed.table import format_percentiles, format_row, format_target_row
from benchmarks.speed.workload import Workload
from benchmarks.timing import time_calls
from edge.enums import PolicyName
from edge.outputs.event_store import EventStore
from edge.outputs.json_lines import JsonLinesOutput
from edge.outputs.messages import Envelope
from edge.runtime.engine_cache import open_engine
from edge.runtime.factory import create_detection_loop
from edge.runtime.publishers import DetectionPublisher
from edge.video.frame_set import FrameSet
from trainer.detection.metrics import DetectionMetrics


@dataclasses.dataclass(frozen=True)
class TickProfile:
    """The durations and the accuracy of the same ticks."""

    engine_name: str
    profiler: ProfilingEngine
    publish_durations_ms: list[float] = dataclasses.field(default_factory=list)
    prediction_durations_ms: list[float] = dataclasses.field(default_factory=list)
    metrics: DetectionMetrics = dataclasses.field(default_factory=DetectionMetrics)

    def __str__(self) -> str:
        return f"{format_percentiles(self.profiler.get_durations_ms('tick'))}, at MODA {self.metrics.moda:.1f}"


def run_benchmark(workload: Workload) -> Iterator[str]:
    """Yield the rows of the tick's breakdown."""
    profile = profile_ticks(workload)
    profiler = profile.profiler
    yield format_row(f"Decoded frames to positions, on {profile.engine_name}", str(profile))
    yield format_row("Of that, the engines", f"{profiler.compute_median_ms('engines'):.1f} ms")
    yield format_row("Scaling and color conversion", f"{profiler.compute_median_ms('scaling'):.1f} ms")
    yield format_target_row("The rest, in Python", profiler.compute_median_ms("python"), "{:.2f} ms", max_value=1)
    publish_ms = np.median(profile.publish_durations_ms)
    yield format_row("After the tick: tracking, counting and publishing", f"{publish_ms:.2f} ms")
    prediction_ms = np.median(profile.prediction_durations_ms)
    yield format_row("After publishing: predicting the next cameras to prefetch", f"{prediction_ms:.2f} ms")


def profile_ticks(workload: Workload, on_tick: Callable[[int, FrameSet], None] | None = None) -> TickProfile:
    """Time and score the loop as `edge.run` configures it. `on_tick(tick_index, frame_set)` is called untimed."""
    rig = workload.rig
    engine, engine_name = open_engine(workload.model)
    event_store = EventStore(None, [line.name for line in rig.lines], now_s=0, should_queue_events=False)
    with ProfilingEngine(engine) as profiler, closing(event_store):
        loop = create_detection_loop(profiler, workload.model, rig, None, rig.views, PolicyName.LEARNED, seed=0)
        output = JsonLinesOutput(io.StringIO())
        publisher = DetectionPublisher(rig, loop, output, event_store, None)
        profile = TickProfile(engine_name, profiler)
        for tick_index, frame_set in enumerate(workload.iter_frame_sets()):
            timestamp_s = frame_set.timestamp_s
            result = profiler.profile_tick(loop, frame_set)
            assert result is not None

            start_s = time.perf_counter()
            publisher.publish_result(Envelope.create(rig.name, tick_index, timestamp_s, 0), result, timestamp_s)
            profile.publish_durations_ms.append(1000 * (time.perf_counter() - start_s))

            next_frame_set = dataclasses.replace(frame_set, timestamp_s=timestamp_s + 1 / rig.rate_hz)
            profile.prediction_durations_ms.extend(time_calls(loop.predict_next_cameras, iter([next_frame_set]), 1))
            profile.metrics.update(workload.get_true_positions(timestamp_s), result.detections.positions)
            if on_tick:
                on_tick(tick_index, frame_set)
    return profile
