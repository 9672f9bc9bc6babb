"""The `edge.check` command: diagnoses a rig's cameras, broker and calibration."""

from pathlib import Path
from typing import Annotated

import typer

from edge.cli import ModelOption, RigOption, run_command


def main(
    rig_name: RigOption,
    duration_s: Annotated[
        float, typer.Option("--seconds", min=1, max=60, help="Time for which each camera is probed.")
    ] = 4,
    image_directory: Annotated[
        Path | None,
        typer.Option("--pictures", help="Output directory for annotated images.", show_default="./checks/<rig name>"),
    ] = None,
    should_print_json: Annotated[bool, typer.Option("--json", help="Print the report as one JSON object.")] = False,
    model_directory: ModelOption = None,
) -> None:
    """Probe every camera and the broker, and recommend changes. The exit status is 1 if any of them has a fault."""
    from edge.config.loading import load_rig_or_draft
    from edge.diagnostics.rig_check import check_rig

    rig = load_rig_or_draft(rig_name)
    report = check_rig(rig, duration_s, image_directory or Path("checks", rig.name), model_directory)
    print(report.model_dump_json() if should_print_json else report.format_text())
    raise typer.Exit(0 if report.ok else 1)


if __name__ == "__main__":
    run_command(main)
