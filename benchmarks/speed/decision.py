"""The duration of one classification, from 224-pixel images in memory to a class, against a 12-view MVCNN."""

import functools
import itertools
import json
from collections.abc import Iterator

import numpy as np
import torch
from timm.models.resnet import ResNet, resnet18

from benchmarks.speed.table import format_percentiles, format_row, format_target_row
from benchmarks.speed.workload import Workload
from benchmarks.timing import time_calls
from benchmarks.training import capture_stdout
from edge.config.loading import load_classification_rig
from edge.datasets.object_dataset import ObjectDataset
from edge.enums import Split
from edge.imaging.image_io import Size
from edge.imaging.preprocessing import CropPreprocessor
from edge.inference.classifier import Classifier
from edge.runtime.factory import open_model
from edge.selection.classification_loop import ClassificationLoop
from edge.selection.loop import SelectionConfig
from edge.video.frame_set import FrameSet

IMAGE_SIZE = (224, 224)
OBJECT_COUNT = 50
ROUND_COUNT = 10
MODEL_CALLS_PER_ROUND = 100
BASELINE_CALLS_PER_ROUND = 3
TARGET_SPEEDUP = 30

ImagesByCamera = dict[str, np.ndarray]


def run_benchmark(workload: Workload) -> Iterator[str]:
    """Interleave two selected views on the engines, without early stopping, with the MVCNN in eager PyTorch."""
    dataset_directory = workload.work_directory / "modelnet10"
    model_directory = workload.work_directory / "modelnet10-0"
    if not model_directory.exists():
        yield format_row("Not timed", "first run `python -m benchmarks.objects modelnet10`")
        return
    rig = load_classification_rig("modelnet12.yaml").model_copy(update={"stop_early": False})
    samples = ObjectDataset.from_rig(rig, dataset_directory, Split.TEST).samples
    samples = samples[:: max(len(samples) // OBJECT_COUNT, 1)]
    inputs = itertools.cycle(
        [{camera_id: sample.get_image(camera_id, IMAGE_SIZE) for camera_id in sample.files} for sample in samples]
    )
    run_baseline = functools.partial(_run_mvcnn, resnet18(num_classes=10).eval())

    with open_model(rig, model_directory) as loaded:
        loop = ClassificationLoop(Classifier(loaded.engine, loaded.model.manifest), rig, SelectionConfig(max_views=2))

        def run_model(images: ImagesByCamera) -> object:
            return loop.run_tick(FrameSet(0, list(images), functools.partial(_preprocess_image, images)))

        run_baseline(next(inputs))  # warm-up
        model_durations_ms = []
        baseline_durations_ms = []
        for _ in range(ROUND_COUNT):
            model_durations_ms += time_calls(run_model, inputs, MODEL_CALLS_PER_ROUND)
            baseline_durations_ms += time_calls(run_baseline, inputs, BASELINE_CALLS_PER_ROUND)

    arguments = ("--rig", rig.source, "--data", dataset_directory, "--model", model_directory, "--json")
    accuracy = json.loads(capture_stdout("trainer.evaluate", *arguments))["instance_accuracy"]
    summary = f"{format_percentiles(model_durations_ms)}, at {accuracy:.1f}% accuracy"
    yield format_row(f"Two views on {loaded.engine_name}", summary)
    baseline_ms = np.median(baseline_durations_ms)
    label = f"Speedup over ResNet-18 MVCNN on 12 views in eager PyTorch, which takes {baseline_ms:.0f} ms"
    speedup = baseline_ms / np.median(model_durations_ms)
    yield format_target_row(label, speedup, "{:.0f} times", min_value=TARGET_SPEEDUP)


def _preprocess_image(images: ImagesByCamera, camera_id: str, size: Size) -> np.ndarray:
    return CropPreprocessor().apply(images[camera_id], size)


@torch.inference_mode()
def _run_mvcnn(network: ResNet, images: ImagesByCamera) -> int:
    """Encode all views in one batch, max-pool them, and return the class index. `network` may be untrained."""
    batch = torch.from_numpy(np.stack(list(images.values()))).permute(0, 3, 1, 2).contiguous() / 255
    view_features = network.forward_features(batch).mean(dim=(2, 3))
    return int(network.fc(view_features.amax(dim=0)).argmax())
