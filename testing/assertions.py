"""Reads and scores the outputs of commands, for assertions."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from edge.datasets.recording import read_recording_labels
from testing.commands import invoke_checked, parse_json_lines
from trainer.detection.metrics import DetectionMetrics

Message = dict[str, Any]


def run_replay(rig: object, model: object, recording: object, *options: object, **invoke_options: Any) -> list[Message]:
    """Replay `recording` through `edge.run` in this process, and return its messages."""
    arguments = ("--rig", rig, "--model", model, "--replay", recording, "--output", "-", *options)
    return parse_json_lines(invoke_checked("edge.run", *arguments, **invoke_options).stdout)


def compute_moda(pairs: Iterable[tuple[np.ndarray, Message]]) -> float:
    """Return the MODA, in percent, of pairs of true positions and a detection message."""
    metrics = DetectionMetrics()
    for true_positions, message in pairs:
        detected_positions = np.array([(detection["x"], detection["y"]) for detection in message["detections"]])
        metrics.update(true_positions, detected_positions)
    assert metrics.ground_truth_count > 0
    return metrics.moda


def compute_replay_moda(recording_directory: Path, messages: Iterable[Message]) -> float:
    """Return the MODA of a replay's `messages` against the recording's labels."""
    labels = read_recording_labels(recording_directory)
    return compute_moda((labels[message["instant"]].positions, message) for message in messages)


def read_directory_contents(directory: Path) -> dict[Path, bytes]:
    """Return the content of every file under `directory`, by relative path."""
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
