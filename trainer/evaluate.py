"""python -m trainer.evaluate: evaluate a model on labeled data."""

import json
from pathlib import Path
from typing import Annotated

import typer

from edge.cli import ModelOption, PolicyOption, PrecisionOption, RigOption, SeedOption, ViewsOption, run_command
from edge.enums import PolicyName
from trainer.options import DEFAULT_REPORT_FRAME_COUNT, DEFAULT_REPORT_OBJECT_COUNT, EvaluationOptions


def main(
    rig: RigOption,
    data_path: Annotated[Path, typer.Option("--data", help="A recording, or an object dataset.")],
    model_path: ModelOption = None,
    views: ViewsOption = None,
    policy: PolicyOption = PolicyName.LEARNED,
    seed: SeedOption = 0,
    precision: PrecisionOption = None,
    use_torch: Annotated[bool, typer.Option("--torch", help="Run the PyTorch network instead of its engines.")] = False,
    use_all_splits: Annotated[
        bool, typer.Option("--whole", help="Evaluate all of a public dataset or an object dataset, not its test split.")
    ] = False,
    keyframe_s: Annotated[
        float, typer.Option(min=0, max=2, help="Detection: simulate streams with this keyframe interval, in seconds.")
    ] = 0,
    all_first_views: Annotated[
        bool, typer.Option("--all-first-views", help="Classification: evaluate each object from every first view.")
    ] = False,
    counts_path: Annotated[
        Path | None,
        typer.Option("--counts", help="Detection: evaluate against this CSV table of instant,count instead of labels."),
    ] = None,
    report_directory: Annotated[
        Path | None,
        typer.Option("--report", help="Also compare policies and cameras, and write an HTML report to this directory."),
    ] = None,
    report_sample_count: Annotated[
        int | None,
        typer.Option(
            "--report-instants",
            min=10,
            help="The number of labeled frames or objects that the report evaluates.",
            show_default=f"{DEFAULT_REPORT_FRAME_COUNT} or {DEFAULT_REPORT_OBJECT_COUNT}",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Evaluate a model on labeled data, with the selection loop and the engines that edge.run uses.

    A model that has not been exported runs in PyTorch.
    """
    from edge.config.loading import load_rig
    from trainer.evaluation.dispatch import evaluate_model

    options = EvaluationOptions(
        data_path=data_path,
        model_path=model_path,
        views=views,
        policy=policy,
        seed=seed,
        precision=precision,
        use_torch=use_torch,
        use_all_splits=use_all_splits,
        keyframe_s=keyframe_s,
        all_first_views=all_first_views,
        counts_path=counts_path,
        report_directory=report_directory,
        report_sample_count=report_sample_count,
    )
    summary = evaluate_model(load_rig(rig), options)
    print(json.dumps(summary.values) if as_json else "\n".join(summary.lines))


if __name__ == "__main__":
    run_command(main)
