"""Runs the trainer's commands for the benchmarks, which cache their models in a work directory."""

import subprocess
import time
from pathlib import Path

from benchmarks.scenes import Scene
from edge.inference.manifest import DetectionManifest
from edge.inference.model_directory import ModelDirectory
from testing.commands import build_command_line


def capture_stdout(module: str, *arguments: object) -> str:
    """Run `python -m module` without a timeout, and return its standard output. Its progress stays visible."""
    return subprocess.run(build_command_line(module, *arguments), check=True, stdout=subprocess.PIPE, text=True).stdout


def train_and_export(rig_name: str, data_directory: Path, model_directory: Path, seed: int) -> ModelDirectory:
    """Train with the default options unless `model_directory` exists, and then export the model."""
    if not model_directory.exists():
        start_s = time.monotonic()
        arguments = ("--rig", rig_name, "--data", data_directory, "--model", model_directory, "--seed", seed)
        print(capture_stdout("trainer.train", *arguments), end="")
        print(f"Training took {(time.monotonic() - start_s) / 60:.1f} minutes.")
    print(capture_stdout("export.build_engines", "--model", model_directory), end="")
    return ModelDirectory.open(model_directory)


def train_detection_model(scene: Scene, model_directory: Path, seed: int) -> ModelDirectory[DetectionManifest]:
    """Call `train_and_export` on the training split of `scene`."""
    model = train_and_export(scene.rig_name, scene.directory / "train", model_directory, seed)
    return model.require_task(DetectionManifest)
