"""Wall-clock timing of individual calls."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

InputT = TypeVar("InputT")


def time_calls(function: Callable[[InputT], object], inputs: Iterator[InputT], count: int) -> list[float]:
    """Call `function` with each of the next `count` inputs, and return the durations in milliseconds."""
    durations_ms = []
    for argument in itertools.islice(inputs, count):
        start_s = time.perf_counter()
        function(argument)
        durations_ms.append(1000 * (time.perf_counter() - start_s))
    return durations_ms
