"""The `python -m edge.simulate` command: write a labeled recording of a simulated crowd."""

from pathlib import Path
from typing import Annotated

import typer

from edge.cli import RigOption, SeedOption, run_command


def main(
    rig_name: RigOption,
    output_directory: Annotated[Path, typer.Option("--output", help="A new or empty directory for the recording.")],
    duration_s: Annotated[
        float | None,
        typer.Option(
            "--seconds",
            min=0.1,
            max=1e6,
            help="Duration of the recording.",
            show_default="60, or the length of --trajectories",
        ),
    ] = None,
    fps: Annotated[float, typer.Option(min=0.1, max=100, help="Frames per second.")] = 5,
    width: Annotated[int, typer.Option(min=64, max=8192, help="Image width in pixels.")] = 640,
    person_count: Annotated[
        int | None,
        typer.Option(
            "--people",
            min=0,
            max=1000,
            help="Number of people on and around the floor.",
            show_default="proportional to the floor's area",
        ),
    ] = None,
    background_directory: Annotated[
        Path | None, typer.Option("--backgrounds", help="A directory of <camera id>.jpg images without people.")
    ] = None,
    trajectory_directory: Annotated[
        Path | None, typer.Option("--trajectories", help="A recording whose labels, with ids, are the trajectories.")
    ] = None,
    seed: SeedOption = 0,
) -> None:
    """Write a labeled recording of a simulated crowd, rendered through a rig's cameras."""
    from edge.config.loading import load_detection_rig
    from edge.simulation.recorder import simulate_recording

    rig = load_detection_rig(rig_name)
    simulate_recording(
        rig,
        output_directory,
        duration_s=duration_s,
        fps=fps,
        width=width,
        person_count=person_count,
        background_directory=background_directory,
        trajectory_directory=trajectory_directory,
        seed=seed,
    )
    print(f"Wrote a simulated recording of {len(rig.cameras)} cameras to {output_directory}.")


if __name__ == "__main__":
    run_command(main)
