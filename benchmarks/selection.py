"""python -m benchmarks.selection: the accuracy and cost of the learned camera selection policy and its baselines."""

import tempfile
from enum import Enum
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.options import DEFAULT_WORK_DIRECTORY, WorkOption
from benchmarks.scenes import Scene, copy_writable, simulate_plaza, simulate_shop
from benchmarks.training import train_detection_model
from edge.cli import SeedOption, run_command
from edge.config.loading import load_detection_rig
from edge.config.rig import DetectionRig
from edge.imaging.image_io import read_image, write_image
from edge.runtime.engine_cache import open_engine
from trainer.detection.comparison import ComparisonMethod, ComparisonSetup, compare_policies
from trainer.detection.dataset import DatasetSplit, LabeledSequence
from trainer.detection.evaluator import PolicyEvaluator
from trainer.detection.metrics import compute_moda_difference

COVERED_PIXEL_MEAN = 20
COVERED_PIXEL_SIGMA = 5


class SceneName(str, Enum):
    """The benchmark scenes."""

    TERRACE = "terrace"
    PLAZA = "plaza"
    SHOP = "shop"


def main(
    name: Annotated[SceneName, typer.Argument(help="The scene.")],
    data_directory: Annotated[Path, typer.Option("--data", help="The directory with terrace/ and wildtrack/.")],
    work_directory: WorkOption = DEFAULT_WORK_DIRECTORY,
    seed: SeedOption = 0,
) -> None:
    """Train with the default options, unless the model exists, and compare the learned policy with its baselines."""
    scene = _prepare_scene(name, data_directory, work_directory)
    rig = load_detection_rig(scene.rig_name)
    model = train_detection_model(scene, work_directory / f"{name.value}-{seed}", seed)
    sequence = LabeledSequence.open(scene.directory / "test", rig, DatasetSplit.ALL)

    all_views = ComparisonSetup(ComparisonMethod.LEARNED, len(rig.cameras))
    learned = ComparisonSetup(ComparisonMethod.LEARNED, rig.views)
    fixed = ComparisonSetup(ComparisonMethod.FIXED, rig.views)
    round_robin = ComparisonSetup(ComparisonMethod.ROUND_ROBIN, rig.views)
    setups = [
        all_views,
        learned,
        ComparisonSetup(ComparisonMethod.LEARNED_WITH_DECODE_COST, rig.views),
        fixed,
        round_robin,
        ComparisonSetup(ComparisonMethod.PER_FRAME, rig.views),
        ComparisonSetup(ComparisonMethod.LEARNED, 1),
    ]
    engine, engine_name = open_engine(model)
    with engine, tempfile.TemporaryDirectory() as temporary_directory:
        evaluators = compare_policies(engine, model.manifest, rig, sequence, setups)
        reference = evaluators[learned]
        top_camera_id = max(reference.camera_usage, key=lambda camera_id: reference.camera_usage[camera_id])
        covered_sequence = _copy_with_covered_camera(sequence, rig, top_camera_id, Path(temporary_directory, "covered"))
        covered_evaluator = compare_policies(engine, model.manifest, rig, covered_sequence, [learned])[learned]

    timestamps_s = np.array(list(sequence.positions)) / sequence.fps
    print(f"\n{name.value}, seed {seed}: {reference.metrics.ground_truth_count} positions, on {engine_name}")
    print(f"| Views and policy | MODA | Difference from learned with {rig.views} | Encoded | Decoded | Forced |")
    for setup, evaluator in evaluators.items():
        print(_format_row(f"{setup.max_views}, {setup.method.value}", evaluator, reference, timestamps_s))
    covered_label = f"{rig.views}, learned, {top_camera_id} covered in the second half"
    print(_format_row(covered_label, covered_evaluator, reference, timestamps_s))
    baseline_moda = max(evaluators[fixed].metrics.moda, evaluators[round_robin].metrics.moda)
    print(
        f"Over the better of the fixed subset and round robin, learned gains "
        f"{reference.metrics.moda - baseline_moda:.1f}, "
        f"and all views {evaluators[all_views].metrics.moda - baseline_moda:.1f}."
    )


def _prepare_scene(name: SceneName, data_directory: Path, work_directory: Path) -> Scene:
    if name is SceneName.TERRACE:
        return Scene("terrace.yaml", data_directory / "terrace")
    if name is SceneName.PLAZA:
        return simulate_plaza(work_directory / "plaza", data_directory / "wildtrack")
    return simulate_shop(work_directory / "shop")


def _copy_with_covered_camera(
    sequence: LabeledSequence, rig: DetectionRig, camera_id: str, output_directory: Path
) -> LabeledSequence:
    """Copy `sequence`, and replace the second half of the frames of `camera_id` with dark sensor noise."""
    copy_writable(sequence.recording.directory, output_directory)
    paths = sorted((output_directory / camera_id).iterdir())
    rng = np.random.default_rng(0)
    for path in paths[len(paths) // 2 :]:
        noise = rng.normal(COVERED_PIXEL_MEAN, COVERED_PIXEL_SIGMA, read_image(path).shape)
        write_image(path, noise.clip(0, 255).astype(np.uint8))
    return LabeledSequence.open(output_directory, rig, DatasetSplit.ALL)


def _format_row(label: str, evaluator: PolicyEvaluator, reference: PolicyEvaluator, timestamps_s: np.ndarray) -> str:
    costs = evaluator.compute_costs()
    metrics = evaluator.metrics
    difference = "" if evaluator is reference else compute_moda_difference(metrics, reference.metrics, timestamps_s)
    return (
        f"| {label} | {metrics.moda:.1f} | {difference} | {costs['encoded_views']:.1f} "
        f"| {costs['decoded_share']:.0%} | {costs['forced_share']:.0%} |"
    )


if __name__ == "__main__":
    run_command(main)
