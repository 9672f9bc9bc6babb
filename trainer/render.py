"""The `python -m trainer.render` command: render meshes as a multi-view classification dataset."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from edge.cli import RigOption, SeedOption, run_command
from edge.enums import LengthUnit
from trainer.rendering.options import Axis, Pose, RenderOptions


def main(
    rig_name: RigOption,
    mesh_directory: Annotated[
        Path, typer.Option("--meshes", help="A directory with one file or one subdirectory per class.")
    ],
    output_directory: Annotated[Path, typer.Option("--output", help="A new or empty directory for the dataset.")],
    units: Annotated[
        LengthUnit | None,
        typer.Option(
            help="Length unit of the files. Preserves true scale.", show_default="each mesh is scaled to fill the view"
        ),
    ] = None,
    variant_count: Annotated[
        int | None,
        typer.Option(
            "--variants",
            min=1,
            max=10_000,
            help="Objects rendered per file. Above 1, position, lighting and background are randomized.",
            show_default="200 per class if any class has fewer than 3 files, otherwise 1",
        ),
    ] = None,
    pose: Annotated[
        Pose | None,
        typer.Option(help="Distribution of orientations.", show_default="resting if randomized, otherwise upright"),
    ] = None,
    up_axis: Annotated[
        Axis | None, typer.Option("--up", help="Up axis of the files.", show_default="y for .glb and .bin, otherwise z")
    ] = None,
    image_size: Annotated[
        int, typer.Option("--size", min=32, max=1024, help="Image width and height in pixels.")
    ] = RenderOptions.image_size,
    seed: SeedOption = 0,
) -> None:
    """Render OFF, OBJ, PLY, STL and GLB meshes, or point clouds, through a rig's cameras."""
    from edge.config.loading import load_classification_rig
    from trainer.rendering.dataset_writer import render_dataset

    rig = load_classification_rig(rig_name)
    options = RenderOptions(image_size, variant_count, pose, units, up_axis, seed)
    object_count, skipped_file_count = render_dataset(rig, mesh_directory, output_directory, options)
    summary = f"Wrote {object_count} objects in {len(rig.cameras)} views to {output_directory}."
    if skipped_file_count:
        summary += f" Skipped {skipped_file_count} invalid {'file' if skipped_file_count == 1 else 'files'}."
    print(summary)
    print(f"Next: python -m trainer.train --rig {shlex.quote(rig_name)} --data {shlex.quote(str(output_directory))}")


if __name__ == "__main__":
    run_command(main)
