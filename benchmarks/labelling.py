"""python -m benchmarks.labelling: the accuracy of pseudo-labels, and of a model trained on them."""

import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import numpy as np
import typer
import yaml

from benchmarks.options import DEFAULT_WORK_DIRECTORY, WorkOption
from benchmarks.scenes import copy_writable
from benchmarks.training import capture_stdout, train_and_export
from edge.cli import SeedOption, run_command
from edge.config.loading import find_rig_file, load_detection_rig
from edge.datasets.labels import read_labels
from edge.datasets.recording import LABELS_FILE, read_recording_labels
from edge.imaging.image_io import read_image, write_image
from trainer.detection.metrics import compare_labels

TERRACE_RIG = "terrace.yaml"


class Corruption(NamedTuple):
    """An image transform, and the JPEG quality with which its result is saved."""

    transform: Callable[[np.ndarray], np.ndarray]
    jpeg_quality: int = 95


CORRUPTIONS = {
    "half brightness": Corruption(lambda image: image // 2),
    "a warm color cast": Corruption(lambda image: cv2.transform(image, np.diag([1.25, 1, 0.7]))),
    "a cold color cast": Corruption(lambda image: cv2.transform(image, np.diag([0.7, 1, 1.25]))),
    "JPEG quality 10": Corruption(lambda image: image, jpeg_quality=10),
}


def main(
    data_directory: Annotated[Path, typer.Option("--data", help="The directory with terrace/ and multiviewx/.")],
    work_directory: WorkOption = DEFAULT_WORK_DIRECTORY,
    seed: SeedOption = 0,
) -> None:
    """Train on Terrace without its labels, unless the model exists, and evaluate the model and the pseudo-labels."""
    test_directory = data_directory / "terrace" / "test"
    model_directory = _train_on_pseudo_labels(data_directory / "terrace" / "train", work_directory, seed)
    _report_model_accuracy(model_directory, test_directory, work_directory / "terrace-changed")

    _report_label_accuracy("multiviewx.yaml", data_directory / "multiviewx", work_directory / "multiviewx-labels")
    _report_label_accuracy(TERRACE_RIG, test_directory, work_directory / "terrace-labels")
    rig_content = yaml.safe_load(find_rig_file(TERRACE_RIG).read_bytes())
    pair_rig_path = work_directory / "pair.yaml"
    for camera_pair in itertools.combinations(rig_content["cameras"], 2):
        pair_rig_path.write_text(yaml.safe_dump(rig_content | {"cameras": list(camera_pair)}))
        _report_label_accuracy(str(pair_rig_path), test_directory, work_directory / "terrace-labels")


def _train_on_pseudo_labels(recording_directory: Path, work_directory: Path, seed: int) -> Path:
    unlabeled_directory = work_directory / "terrace-unlabelled"
    if not unlabeled_directory.exists():
        copy_writable(recording_directory, unlabeled_directory)
        (unlabeled_directory / LABELS_FILE).unlink()
    start_s = time.monotonic()
    model = train_and_export(TERRACE_RIG, unlabeled_directory, work_directory / f"terrace-unlabelled-{seed}", seed)
    print(f"Labeling, training and export took {(time.monotonic() - start_s) / 60:.1f} minutes.")
    return model.path


def _report_model_accuracy(model_directory: Path, test_directory: Path, corrupted_directory: Path) -> None:
    all_views_moda = _evaluate_moda(model_directory, test_directory, "all")
    two_views_moda = _evaluate_moda(model_directory, test_directory, "2")
    print(f"The model on terrace/test: MODA {all_views_moda:.1f}; two views {two_views_moda:.1f}")
    for name, corruption in CORRUPTIONS.items():
        for path in copy_writable(test_directory, corrupted_directory).glob("*/*.jpg"):
            write_image(path, corruption.transform(read_image(path)), corruption.jpeg_quality)
        print(f"  with {name}: {_evaluate_moda(model_directory, corrupted_directory, 'all'):.1f}")


def _evaluate_moda(model_directory: Path, recording_directory: Path, views: str) -> float:
    arguments = ("--rig", TERRACE_RIG, "--model", model_directory, "--data", recording_directory, "--views", views)
    return float(json.loads(capture_stdout("trainer.evaluate", *arguments, "--json"))["moda"])


def _report_label_accuracy(rig_name: str, recording_directory: Path, output_directory: Path) -> None:
    capture_stdout("trainer.label", "--rig", rig_name, "--data", recording_directory, "--output", output_directory)
    rig = load_detection_rig(rig_name)
    ground_truth = read_recording_labels(recording_directory)
    metrics = compare_labels(ground_truth, read_labels(output_directory / LABELS_FILE), rig.floor)
    print(f"Pseudo-labels for {recording_directory.name} from {' '.join(rig.camera_ids)}: {metrics}")


if __name__ == "__main__":
    run_command(main)
