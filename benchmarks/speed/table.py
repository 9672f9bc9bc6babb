"""Formatting of the benchmarks' Markdown rows, whose columns are the label, the value and the target."""

import math
from collections.abc import Sequence

import numpy as np


def format_row(label: str, value: str) -> str:
    """Return a row without a target."""
    return f"| {label} | {value} | |"


def format_target_row(
    label: str, value: float, template: str, *, max_value: float = math.inf, min_value: float = -math.inf
) -> str:
    """Return a row that compares `value` with one bound. `template` is the format string for both."""
    has_maximum = max_value < math.inf
    target = f"at most {template.format(max_value)}" if has_maximum else f"at least {template.format(min_value)}"
    status = "met" if min_value <= value <= max_value else "MISSED"
    return f"| {label} | {template.format(value)} | {target}: {status} |"


def format_percentiles(durations_ms: Sequence[float] | np.ndarray) -> str:
    """Return the median and the 99th percentile of `durations_ms` as text."""
    median_ms, p99_ms = np.percentile(durations_ms, [50, 99])
    return f"{median_ms:.1f} ms (99th percentile {p99_ms:.1f})"
