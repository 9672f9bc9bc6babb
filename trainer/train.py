"""python -m trainer.train: train a model for a rig."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from edge.cli import ModelOption, RigOption, SeedOption, run_command
from edge.enums import SelectionScheme
from trainer.options import Preset, Reinforcing, TrainOptions


def main(
    rig: RigOption,
    data: Annotated[
        list[Path], typer.Option(help="A recording, with or without labels, or an object dataset. May be repeated.")
    ],
    model: ModelOption = None,
    seed: SeedOption = 0,
    preset: Annotated[
        Preset | None, typer.Option(help="The architecture and its hyperparameters.", show_default="lean")
    ] = None,
    backbone: Annotated[str | None, typer.Option(help="A timm model that replaces the preset's backbone.")] = None,
    pretrained: Annotated[
        bool | None,
        typer.Option(help="Initialize the backbone with pretrained weights.", show_default="yes, except for tiny"),
    ] = None,
    init: Annotated[
        Path | None, typer.Option(help="Initialize the task network from this model, which may be of any rig.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="The number of training steps.", show_default="the preset's")
    ] = None,
    selector_only: Annotated[
        bool,
        typer.Option("--selector-only", help="Freeze the task network and retrain the selector, after camera changes."),
    ] = False,
    restart: Annotated[bool, typer.Option("--restart", help="Discard the checkpoint of an interrupted run.")] = False,
    scheme: Annotated[
        SelectionScheme | None,
        typer.Option(
            help="Detection: whether the selector reads earlier ticks (video) or not (per-frame, as in MVSelect).",
            show_default="video",
        ),
    ] = None,
    simulator_only: Annotated[
        bool, typer.Option("--simulator-only", help="Detection: make the model reject real cameras, as the demo does.")
    ] = False,
    reinforcing: Annotated[
        Reinforcing | None,
        typer.Option(
            help="Classification: normalize the Reinforcing block's matches inside each view or across all views.",
            show_default="inside",
        ),
    ] = None,
    reinforce_after: Annotated[
        int | None,
        typer.Option(
            min=0, help="Classification: the backbone stage before the Reinforcing block.", show_default="the last"
        ),
    ] = None,
    integrating: Annotated[
        bool | None,
        typer.Option(
            help="Classification: weight the views with the Integrating block, instead of max pooling.",
            show_default="yes",
        ),
    ] = None,
    input_px: Annotated[
        int | None,
        typer.Option(min=32, max=512, help="Classification: the side of a square input image.", show_default="128"),
    ] = None,
) -> None:
    """Train the task network and the view selector. After an interruption, the same command resumes the run."""
    from edge.config.loading import load_rig
    from trainer.training import train_model

    options = TrainOptions(
        data=data,
        seed=seed,
        preset=preset,
        backbone=backbone,
        pretrained=pretrained,
        steps=steps,
        selector_only=selector_only,
        scheme=scheme,
        simulator_only=simulator_only or None,
        reinforcing=reinforcing,
        reinforce_after=reinforce_after,
        integrating=integrating,
        input_px=input_px,
        model=model,
        init=init,
        restart=restart,
    )
    summary = train_model(load_rig(rig), options)
    if summary:
        print(f"Saved {summary.model_directory}. On the validation set:", *summary.validation_lines, sep="\n  ")
        model_argument = f" --model {shlex.quote(str(model))}" if model else ""
        print(f"Next: python -m export.build_engines --rig {shlex.quote(rig)}{model_argument}")


if __name__ == "__main__":
    run_command(main)
