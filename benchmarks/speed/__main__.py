"""python -m benchmarks.speed: run the speed benchmarks, and print a Markdown table for each."""

import importlib
import importlib.util
import json
import os
import platform
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.options import DEFAULT_WORK_DIRECTORY, WorkOption
from edge.cli import TRAINING_PACKAGES, run_command
from edge.errors import FewviewError


class BenchmarkName(str, Enum):
    """Each value names a module of this package with a function `run_benchmark(workload)` that yields table rows."""

    TICK = "tick"
    LIVE = "live"
    BASELINES = "baselines"
    GROWTH = "growth"
    WORK = "work"
    COMMANDS = "commands"
    DECISION = "decision"


RUNTIME_ONLY_BENCHMARKS = (BenchmarkName.TICK, BenchmarkName.LIVE)


def main(
    names: Annotated[
        list[BenchmarkName] | None, typer.Argument(help="The benchmarks to run.", show_default="all")
    ] = None,
    data_directory: Annotated[
        Path | None,
        typer.Option("--data", help="The directory with wildtrack/ and terrace/.", show_default="simulated data only"),
    ] = None,
    model_directory: Annotated[
        Path | None, typer.Option("--model", help="An exported model for wildtrack.yaml.", show_default="train one")
    ] = None,
    work_directory: WorkOption = DEFAULT_WORK_DIRECTORY,
) -> None:
    """Time the runtime and the commands, and print the results. Run this on an otherwise idle machine."""
    from benchmarks.speed.workload import Workload
    from edge.inference.backends import create_backend
    from edge.inference.model_directory import BUNDLED_MODEL_DIRECTORY

    if not all(importlib.util.find_spec(package) for package in TRAINING_PACKAGES):
        if set(names or ()) - set(RUNTIME_ONLY_BENCHMARKS):
            raise FewviewError('Only tick and live run without the trainer. Install it: pip install ".[train]"')
        names = names or list(RUNTIME_ONLY_BENCHMARKS)
        if model_directory is None:
            print("Without the trainer or --model, this times the demo's model, which is smaller than the default.")
            model_directory = BUNDLED_MODEL_DIRECTORY
    workload = Workload(
        work_directory=work_directory.resolve(),
        data_directory=data_directory.resolve() if data_directory else None,
        model_directory=model_directory.resolve() if model_directory else None,
    )
    machine = f"{os.cpu_count()} {platform.machine()} cores"
    print(f"{machine}; {create_backend().identity}; the simulated {workload.scene_name}.")
    print(f"The model in {workload.model.path}: {json.dumps(workload.model.manifest.architecture)}")
    for name in names or BenchmarkName:
        rows = list(importlib.import_module(f"benchmarks.speed.{name.value}").run_benchmark(workload))
        print(f"\n| {name.value.capitalize()} | Value | Target |\n|---|---|---|", *rows, sep="\n", flush=True)


if __name__ == "__main__":
    run_command(main)
