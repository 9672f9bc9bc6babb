"""The duration and peak memory of each command, on a small input and on one ten times as large."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.machine_parts import write_part_meshes
from benchmarks.scenes import PLAZA_RIG
from benchmarks.speed.process_stats import read_peak_memory_mb
from benchmarks.speed.table import format_row, format_target_row
from benchmarks.speed.workload import Workload
from edge.errors import FewviewError
from testing.commands import build_command_line

COMMANDS = (
    *(f"edge.{name}" for name in ("init", "check", "calibrate", "record", "simulate", "run", "enrol", "schemas")),
    *(f"trainer.{name}" for name in ("label", "render", "train", "evaluate")),
    "export.build_engines",
)
SCALES = (1, 10)
TRAINING_STEP_COUNT = 12
HELP_REPEAT_COUNT = 3
POLL_INTERVAL_S = 0.01


class CommandCost(NamedTuple):
    """The wall-clock time and the peak resident memory of one run."""

    duration_s: float
    peak_memory_mb: float

    def __str__(self) -> str:
        return f"{self.duration_s:.1f} s in {self.peak_memory_mb:,.0f} MB"


def run_benchmark(workload: Workload) -> Iterator[str]:
    """Yield a row for the slowest `--help`, and one for each command."""
    help_durations_s = {
        module: min(_measure_command(module, "--help").duration_s for _ in range(HELP_REPEAT_COUNT))
        for module in COMMANDS
    }
    slowest = max(COMMANDS, key=lambda module: help_durations_s[module])
    label = f"The slowest `--help`, of `{slowest}`"
    yield format_target_row(label, help_durations_s[slowest], "{:.2f} s", max_value=0.5)
    with tempfile.TemporaryDirectory() as temporary_directory:
        yield from _measure_detection_commands(workload, Path(temporary_directory))
        yield from _measure_classification_commands(Path(temporary_directory))


def _measure_detection_commands(workload: Workload, directory: Path) -> Iterator[str]:
    rig = ("--rig", PLAZA_RIG)
    model = ("--model", workload.model.path)
    recording = directory / "crowd{scale}"
    simulation = ("--output", recording, "--seconds", "{scale}0", "--seed", 7)
    yield _measure_scales("Simulating 10 s of the rig", "edge.simulate", *rig, *simulation)
    replay = ("--replay", recording, "--output", directory / "people")
    yield _measure_scales("Replaying it", "edge.run", *rig, *model, *replay)
    yield _measure_scales("Evaluating on it", "trainer.evaluate", *rig, *model, "--data", recording)
    training = ("--data", recording, "--model", directory / "detector{scale}", "--steps", TRAINING_STEP_COUNT)
    yield _measure_scales(f"Training on it for {TRAINING_STEP_COUNT} steps", "trainer.train", *rig, *training)
    yield _measure_export("a detector", directory / "detector1")
    if workload.data_directory:
        terrace = ("--rig", "terrace.yaml", "--data", workload.data_directory / "terrace/test")
        labeling = ("--output", directory / "labels{scale}", "--instants", "{scale}0")
        yield _measure_scales("Labeling 10 frames of Terrace", "trainer.label", *terrace, *labeling)


def _measure_classification_commands(directory: Path) -> Iterator[str]:
    rig = ("--rig", "modelnet12.yaml")
    model = ("--model", directory / "classifier1")
    dataset = directory / "parts{scale}"
    write_part_meshes(directory / "cad")
    rendering = ("--meshes", directory / "cad", "--output", dataset, "--units", "mm", "--variants", "{scale}0")
    yield _measure_scales("Rendering 80 objects in 12 views", "trainer.render", *rig, *rendering)
    training = ("--data", dataset, "--model", directory / "classifier{scale}", "--steps", TRAINING_STEP_COUNT)
    yield _measure_scales(f"Training on them for {TRAINING_STEP_COUNT} steps", "trainer.train", *rig, *training)
    yield _measure_export("a classifier", directory / "classifier1")
    replay = ("--replay", dataset, "--output", directory / "classes")
    yield _measure_scales("Classifying their test split", "edge.run", *rig, *model, *replay)
    yield _measure_scales("Evaluating on it", "trainer.evaluate", *rig, *model, "--data", dataset)


def _measure_export(description: str, model_directory: Path) -> str:
    export_cost = _measure_command("export.build_engines", "--model", model_directory)
    shutil.rmtree(model_directory / "engines")
    rebuild_cost = _measure_command("export.build_engines", "--model", model_directory)
    return format_row(f"Exporting {description}; rebuilding its engines", f"{export_cost}; {rebuild_cost}")


def _measure_scales(label: str, module: str, *arguments: object) -> str:
    """Run the command for each of `SCALES`, which replaces `{scale}` in `arguments`, and return a row."""
    small_cost, large_cost = (
        _measure_command(module, *(str(argument).replace("{scale}", str(scale)) for argument in arguments))
        for scale in SCALES
    )
    return format_row(label, f"{small_cost}; with ten times the data, {large_cost}")


def _measure_command(module: str, *arguments: object) -> CommandCost:
    start_s = time.perf_counter()
    peak_memory_mb = 0.0
    with (
        tempfile.TemporaryFile("w+") as log_file,
        subprocess.Popen(build_command_line(module, *arguments), stdout=log_file, stderr=log_file) as process,
    ):
        while process.poll() is None:  # the peak that wait4 reports would include this process's memory
            peak_memory_mb = max(peak_memory_mb, read_peak_memory_mb(process.pid))
            time.sleep(POLL_INTERVAL_S)
        if process.returncode:
            log_file.seek(0)
            raise FewviewError(f"{module} exited with status {process.returncode}:\n{log_file.read()}")
    return CommandCost(time.perf_counter() - start_s, peak_memory_mb)
