"""The command `python -m edge.totals`: prints, backs up or resets the stored totals of a rig's lines."""

from pathlib import Path
from typing import Annotated

import typer

from edge.cli import run_command
from edge.errors import FewviewError


def main(
    rig_file: Annotated[str | None, typer.Option("--rig", help="The rig file whose default database to use.")] = None,
    totals_path: Annotated[Path | None, typer.Option("--totals", help="The database, instead of --rig.")] = None,
    backup_path: Annotated[
        Path | None, typer.Option("--backup", help="Write a consistent copy of the database to this new file.")
    ] = None,
    reset_line_name: Annotated[
        str | None,
        typer.Option("--reset", metavar="LINE", help="Restart this line's totals at 0. Stop the run first."),
    ] = None,
) -> None:
    """Print the stored totals of each line as JSON. Printing and --backup also work while the rig is running."""
    from edge.config.loading import load_rig
    from edge.outputs.totals_database import format_totals, reset_stored_line
    from edge.outputs.totals_files import back_up_database, find_totals_path

    if totals_path is None:
        if rig_file is None:
            raise FewviewError("Specify --rig or --totals.")
        totals_path = find_totals_path(load_rig(rig_file).name)
    if backup_path:
        back_up_database(totals_path, backup_path)
    if reset_line_name is not None:
        reset_stored_line(totals_path, reset_line_name)
    print(format_totals(totals_path))


if __name__ == "__main__":
    run_command(main)
