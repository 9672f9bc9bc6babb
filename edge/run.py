"""The command `python -m edge.run`: runs a model on live cameras or on a recording."""

from pathlib import Path
from typing import Annotated

import typer

from edge.cli import (
    GalleryOption,
    ModelOption,
    PolicyOption,
    PrecisionOption,
    RigOption,
    SeedOption,
    ViewsOption,
    run_command,
)
from edge.enums import PolicyName
from edge.utils.malloc import use_single_arena
from edge.utils.stdout import STDOUT_TARGETS, reserve_stdout


def main(
    rig_file: RigOption,
    model_directory: ModelOption = None,
    views: ViewsOption = None,
    policy: PolicyOption = PolicyName.LEARNED,
    seed: SeedOption = 0,
    precision: PrecisionOption = None,
    replay_directory: Annotated[
        Path | None,
        typer.Option("--replay", help="Process this recording or object dataset instead of the cameras, then exit."),
    ] = None,
    output_file: Annotated[
        str | None,
        typer.Option("--output", metavar="FILE", help="Write JSON lines instead of using MQTT; - is standard output."),
    ] = None,
    gallery_directory: GalleryOption = None,
    events_file: Annotated[
        str | None, typer.Option("--events", metavar="FILE", help="Also write zone and line events as JSON lines.")
    ] = None,
    totals_path: Annotated[
        Path | None,
        typer.Option(
            "--totals",
            help="The database of line totals.",
            show_default="~/.local/state/fewview/totals/<rig name>.sqlite",
        ),
    ] = None,
) -> None:
    """Detect people or classify objects with a rig's cameras, and publish the results."""
    if output_file in STDOUT_TARGETS or events_file in STDOUT_TARGETS:
        reserve_stdout()  # Before the imports, which load native libraries.

    from edge.config.loading import load_rig
    from edge.runtime.pipeline import RunOptions, run_pipeline

    options = RunOptions(
        model_directory=model_directory,
        views=views,
        policy=policy,
        seed=seed,
        precision=precision,
        replay_directory=replay_directory,
        output_file=output_file,
        gallery_directory=gallery_directory,
        events_file=events_file,
        totals_path=totals_path,
    )
    run_pipeline(load_rig(rig_file), options)


if __name__ == "__main__":
    use_single_arena()
    run_command(main)
