"""The command `python -m edge.schemas`: writes the JSON Schemas in docs/schemas."""

from pathlib import Path
from typing import Annotated

import typer

from edge.cli import run_command


def main(output_directory: Annotated[Path, typer.Option("--output", help="The output directory.")]) -> None:
    """Write the JSON Schemas of the rig file and of every message."""
    from edge.outputs.json_schemas import write_schemas

    write_schemas(output_directory)


if __name__ == "__main__":
    run_command(main)
