"""python -m benchmarks.objects: the accuracy of object classification and retrieval."""

import json
import time
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
import yaml

from benchmarks.machine_parts import write_part_meshes
from benchmarks.options import DEFAULT_WORK_DIRECTORY, WorkOption
from benchmarks.training import capture_stdout, train_and_export
from edge.cli import SeedOption, run_command
from edge.config.loading import find_rig_file, load_classification_rig
from edge.errors import FewviewError
from trainer.reporting.classification_results import ClassificationResults
from trainer.reporting.html import RESULTS_FILE

MODELNET_RIG = "modelnet12.yaml"


class DatasetName(str, Enum):
    """The benchmark datasets."""

    MODELNET10 = "modelnet10"
    ETH80 = "eth80"
    PARTS = "parts"


def main(
    name: Annotated[DatasetName, typer.Argument(help="The dataset.")],
    data_directory: Annotated[
        Path | None, typer.Option("--data", help="ModelNet10's meshes, or ETH-80 as an object dataset.")
    ] = None,
    work_directory: WorkOption = DEFAULT_WORK_DIRECTORY,
    seed: SeedOption = 0,
) -> None:
    """Render and train with the default options, unless the results exist, and evaluate the policies on the engines."""
    rig_name, dataset_directory = _prepare_dataset(name, data_directory, work_directory)
    model = train_and_export(rig_name, dataset_directory, work_directory / f"{name.value}-{seed}", seed)
    arguments = ("--rig", rig_name, "--data", dataset_directory, "--model", model.path)
    report_directory = Path(f"{model.path}-report")
    all_views_metrics = json.loads(capture_stdout("trainer.evaluate", *arguments, "--views", "all", "--json"))
    print(capture_stdout("trainer.evaluate", *arguments, "--all-first-views", "--report", report_directory), end="")

    report = ClassificationResults.model_validate_json((report_directory / RESULTS_FILE).read_bytes())
    rig = load_classification_rig(rig_name)
    print("| Views and policy, without early stopping | Instance | Class | Difference from learned |")
    for row in report.results:
        if row.views in (1, rig.views, len(rig.cameras)):
            accuracies = f"{row.instance_accuracy:.1f} | {row.class_accuracy:.1f}"
            print(f"| {row.views}, {row.method.value} | {accuracies} | {row.against_learned} |")
    print(
        f"Retrieval with all views: mAP {all_views_metrics['map']}, "
        f"and {all_views_metrics['map_without_metric']} without metric learning"
    )


def _prepare_dataset(name: DatasetName, data_directory: Path | None, work_directory: Path) -> tuple[str, Path]:
    """Return the rig name and the directory of the object dataset, which is rendered if necessary."""
    rendered_directory = work_directory / name.value
    if name is DatasetName.PARTS:
        write_part_meshes(work_directory / "cad")
        rig_path = work_directory / "parts.yaml"
        rig_content = yaml.safe_load(find_rig_file(MODELNET_RIG).read_text())
        rig_path.write_text(yaml.safe_dump(rig_content | {"name": "parts", "views": 3}))
        _render_dataset(str(rig_path), work_directory / "cad", rendered_directory, "--units", "mm", "--pose", "turned")
        return str(rig_path), rendered_directory
    if data_directory is None:
        raise FewviewError(f"--data is required for {name.value}.")
    if name is DatasetName.MODELNET10:
        _render_dataset(MODELNET_RIG, data_directory, rendered_directory)
        return MODELNET_RIG, rendered_directory
    return MODELNET_RIG, data_directory


def _render_dataset(rig_name: str, mesh_directory: Path, output_directory: Path, *options: str) -> None:
    if output_directory.exists():
        return
    start_s = time.monotonic()
    arguments = ("--rig", rig_name, "--meshes", mesh_directory, "--output", output_directory, *options)
    print(capture_stdout("trainer.render", *arguments), end="")
    print(f"Rendering took {(time.monotonic() - start_s) / 60:.1f} minutes.")


if __name__ == "__main__":
    run_command(main)
