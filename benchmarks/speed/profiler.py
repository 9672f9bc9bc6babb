"""Profiling of the detection loop: each tick's time is divided among the engines, image scaling and Python."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import numpy as np

from edge.inference.engine import Buffer, Engine
from edge.inference.manifest import GraphName
from edge.selection.detection_loop import DetectionLoop, DetectionResult
from edge.video.frame_set import FrameSet

ResultT = TypeVar("ResultT")
Section = Literal["tick", "engines", "scaling", "python"]


class ProfilingEngine(Engine):
    """A proxy for `engine` that times the calls made during `profile_tick`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_profiling = False
        self._durations_ms: dict[Section, list[float]] = {"tick": [], "engines": [], "scaling": []}

    def profile_tick(self, loop: DetectionLoop, frame_set: FrameSet) -> DetectionResult | None:
        """Run and time one tick of `loop`, whose detector must use this engine."""
        for durations_ms in self._durations_ms.values():
            durations_ms.append(0)
        get_image = functools.partial(self._time_call, "scaling", frame_set.get_image)
        timed_frame_set = dataclasses.replace(frame_set, get_image=get_image)
        self._is_profiling = True
        result = self._time_call("tick", loop.run_tick, timed_frame_set)
        self._is_profiling = False
        return result

    def get_durations_ms(self, section: Section) -> np.ndarray:
        """Return the time spent in `section` in each tick, except the first, which is the warm-up."""
        if section == "python":
            return self.get_durations_ms("tick") - self.get_durations_ms("engines") - self.get_durations_ms("scaling")
        return np.array(self._durations_ms[section][1:])

    def compute_median_ms(self, section: Section) -> float:
        """Return the median of `get_durations_ms(section)`."""
        return float(np.median(self.get_durations_ms(section)))

    def create_buffer(self, array: np.ndarray) -> Buffer:
        return self._engine.create_buffer(array)

    def write_buffer(self, buffer: Buffer, array: np.ndarray) -> None:
        self._time_call("engines", self._engine.write_buffer, buffer, array)

    def read_buffer(self, buffer: Buffer) -> np.ndarray:
        return self._time_call("engines", self._engine.read_buffer, buffer)

    def run_graph(self, graph_name: GraphName, buffers: Mapping[str, Buffer]) -> None:
        self._time_call("engines", self._engine.run_graph, graph_name, buffers)

    def close(self) -> None:
        self._engine.close()

    def _time_call(self, section: Section, function: Callable[..., ResultT], *arguments: Any) -> ResultT:
        start_s = time.perf_counter()
        result = function(*arguments)
        if self._is_profiling:
            self._durations_ms[section][-1] += 1000 * (time.perf_counter() - start_s)
        return result
