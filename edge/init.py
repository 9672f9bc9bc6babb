"""The `python -m edge.init` command, which writes a rig file template."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from edge.cli import run_command


def main(
    urls: Annotated[list[str], typer.Argument(help="URL of each camera, such as rtsp://viewer@door.example/sub.")],
    rig_path: Annotated[Path, typer.Option("--rig", help="Rig file to create. Its stem becomes the rig's name.")],
    is_classification: Annotated[
        bool, typer.Option("--objects", help="Create an object classification rig instead of a detection rig.")
    ] = False,
) -> None:
    """Write a commented rig file for the given cameras."""
    from edge.config.template import write_rig_template

    variable_names = write_rig_template(rig_path, urls, is_classification)
    print(f"Wrote {rig_path}.")
    if variable_names:
        print(f"It reads passwords from the environment. Set {', '.join(variable_names)}.")
    print(f"Next: python -m edge.check --rig {shlex.quote(str(rig_path))}")


if __name__ == "__main__":
    run_command(main)
