"""The `python -m export.build_engines` command."""

from typing import Annotated

import typer

from edge.cli import ModelOption, PrecisionOption, run_command


def main(
    rig_name: Annotated[
        str | None,
        typer.Option("--rig", help="The rig whose model is built.", show_default="every model under ./models"),
    ] = None,
    model_path: ModelOption = None,
    precision: PrecisionOption = None,
) -> None:
    """Export a model's ONNX graphs, build engines for this machine, and validate them against the trained network.

    Exporting requires the trainer. A model directory that already has its graphs builds with the runtime alone.
    """
    from export.pipeline import build_engines

    build_engines(rig_name, model_path, precision)


if __name__ == "__main__":
    run_command(main)
